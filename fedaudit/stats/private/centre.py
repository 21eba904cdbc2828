"""Finding a feature set's centre and typical length from noisy answers, whatever its unit and its origin."""

import numpy as np

from fedaudit.federation.federation import Federation
from fedaudit.protocol.registry import Release, Rows, statistic
from fedaudit.protocol.selection import ALL_ROWS
from fedaudit.protocol.wire import Array
from fedaudit.stats.moments import Values
from fedaudit.stats.private.forecast import Forecast
from fedaudit.stats.private.groups import Grouped, Noisy, private_sums, total
from fedaudit.stats.private.space import Around, Ball, Projection, lengths

_MOST_STEPS = 5
_OCTAVES = np.arange(-50, 51)
"""The histogram has a bin for each of these powers of two."""
_WINDOW = np.array([0.2, 0.6, 1, 0.6, 0.2])
"""About how people's distances spread over neighbouring bins."""
_PEOPLE_PER_NOISE = 12
"""The first histogram has to find the features' unit, and needs about this many people for each SD of its noise."""
_OCTAVES_PER_NOISE = 3
"""Noise of a tenth of the people on each bin moves the median by about 0.3 powers of two."""
_MEAN_PULL = 0.88
"""Clipping at the median distance shortens a deviation to about this share, on average. A step makes up for it."""


@statistic(Release.PRIVATE, sensitivity=1)
def private_lengths(rows: Rows, query: Around) -> Values:
    """A histogram of people's distances from a centre. Each person is divided between the two nearest powers of 2."""
    distances = np.clip(lengths(query.deviations(rows)), 2.0 ** _OCTAVES[0], 2.0 ** _OCTAVES[-1])
    nearness = 1 - np.abs(np.log2(distances)[:, None] - _OCTAVES)
    return Values(values=np.maximum(nearness, 0).sum(axis=0))


async def find_ball(federation: Federation, features: str, columns: int, forecast: Forecast) -> tuple[Ball, float]:
    """Find the point around which clipped deviations average zero, and people's median distance from it.

    Each step takes the median distance from the present centre as the radius, and moves the centre by the mean of the
    clipped deviations. Its noise is in proportion to the radius, so each step can be finer than the last.

    Parameters
    ----------
    federation
        The consortium to ask.
    features
        The name of the feature set.
    columns
        The most columns of its projection to work in.
    forecast
        It has the noisy sizes, and what the usual number of steps may cost.

    Returns
    -------
    ball : Ball
        The centre and the radius.
    spent : float
        The part of the run's budget that the steps have cost.
    """
    view = federation.view(features).then(Projection())
    centre = np.zeros(min(columns, view.width))
    n = forecast.sizes.sum()

    async def radius_here(share: float, before: float | None) -> float:
        around = Around(view=view, rows=ALL_ROWS, centre=centre, share=share)
        return _median_distance(await total(federation, private_lengths, around), n, before)

    to_find_the_unit = min(forecast.total_noise(1) * (_PEOPLE_PER_NOISE / n) ** 2, forecast.centre_share / 2)
    last_look = spent = max(forecast.histogram_share, to_find_the_unit)
    radius = await radius_here(last_look, before=None)
    for _ in range(_MOST_STEPS):
        share = forecast.step_share
        query = Grouped(view=view, rows=ALL_ROWS, centre=centre, radius=radius, by_level=False, share=share)
        step, was_near = _step(await total(federation, private_sums, query), n)
        spent += share
        if not step.any() and last_look == forecast.histogram_share:
            break  # the same question would get the same histogram
        centre = centre + radius * step
        last_look = forecast.histogram_share
        before, radius = radius, await radius_here(last_look, before=radius)
        spent += last_look
        if was_near and before / 3 < radius < 3 * before:
            break
    return Ball(view, centre, radius), spent


def _step(pull: Noisy, n: float) -> tuple[Array, bool]:
    """How to move the centre, in radii, and whether it was so near already that another step would gain little."""
    mean = pull.values.ravel() / n
    observed = float(mean @ mean)
    from_noise = len(mean) * pull.variance / n**2
    # A step is taken only as far as it is more than noise, and is never longer than the radius.
    step = mean * (1 - from_noise / observed) / _MEAN_PULL if observed > from_noise else np.zeros_like(mean)
    step /= max(float(np.linalg.norm(step)), 1)
    near_enough = np.clip(2.5 * from_noise**0.5, 0.15, 0.45)
    return step, bool(observed - from_noise < near_enough**2)


def _median_distance(histogram: Noisy, n: float, before: float | None) -> float:
    """The median of a noisy histogram of distances. ``before`` is the one from the last centre, if there was one.

    Most bins hold only noise. So the median is taken among the bins around the peak, and those far above the noise.
    """
    sd = histogram.variance**0.5
    # Bins that are less likely need more evidence: those far from 1 at first, and then those far from the last radius.
    doubt = np.abs(_OCTAVES) / 10 if before is None else np.abs(_OCTAVES - np.log2(before)) / 1.5
    peaks = np.convolve(histogram.values, _WINDOW, mode="same") - sd * np.minimum(doubt, 4)
    is_near_peak = np.abs(_OCTAVES - _OCTAVES[peaks.argmax()]) <= len(_WINDOW) // 2
    counts = np.where(is_near_peak | (histogram.values > 4 * sd), np.maximum(histogram.values, 1e-9), 0)
    running = np.cumsum(counts)
    half = running[-1] / 2
    middle = int(np.searchsorted(running, half))
    octave = _OCTAVES[middle] + 0.5 - (running[middle] - half) / counts[middle]
    # A radius that is too long does more harm than one that is too short, so about one standard error is taken off.
    return float(2.0 ** (octave - min(_OCTAVES_PER_NOISE * sd / n, 0.5)))
