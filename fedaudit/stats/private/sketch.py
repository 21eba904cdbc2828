"""The space of ``dp`` mode: every person is a unit vector in at most 32 dimensions, so no bound comes from the data."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import AfterValidator, Field

from fedaudit.federation.federation import Federation
from fedaudit.protocol.registry import PrivateQuery, Release, Rows, statistic
from fedaudit.protocol.selection import ALL_ROWS
from fedaudit.protocol.views import PublicStep, View
from fedaudit.protocol.wire import Array, Result

_PROJECTED = 30
_CENTRING_ROUNDS = 3
_NEAREST = 1e-6
"""No shorter difference is stretched to unit length, which would let rounding turn a row around."""


class Sketch(PublicStep):
    """A seeded projection's direction, and the logarithm of its length as a point on a circle.

    Close rows keep their geometry, amplitude included, in whatever unit they come.
    """

    def width(self, before: int) -> int:
        return min(before, _PROJECTED) + 2

    def apply(self, x: Array, seed: int) -> Array:
        # A row that overflowed would end the run, and so tell that its owner is there.
        x = np.clip(np.nan_to_num(x), -1e100, 1e100)
        if x.shape[1] > _PROJECTED:
            projection = np.random.default_rng(seed).normal(size=(_PROJECTED, x.shape[1]))
            # Row by row, so that not even the rounding of one row depends on the others.
            x = np.array([projection @ row.copy() for row in x]).reshape(-1, _PROJECTED)
        lengths = np.maximum(_lengths(x), 1e-150)
        angles = np.log(lengths)
        return np.hstack([x / lengths, np.cos(angles), np.sin(angles)]) / np.sqrt(2)


def _lengths(x: Array) -> Array:
    return np.sqrt(np.square(x).sum(axis=1, keepdims=True))


def _require_bounded(array: Array) -> Array:
    if np.abs(array).max(initial=0) > 1e6:
        raise ValueError("too large")
    return array


Bounded = Annotated[Array, AfterValidator(_require_bounded)]
"""An array small enough that no row can overflow, which would end the run for some data and not for others."""


class Space(PrivateQuery):
    """A query that sees each person as a direction from a centre."""

    view: View
    centre: Bounded

    def directions(self, rows: Rows, radius: float = _NEAREST) -> Array:
        """Each person's way from the centre, cut off at ``radius`` and divided by it: no longer than 1."""
        differences = rows.features(self.view) - self.centre.reshape(self.view.width)
        return differences / np.maximum(_lengths(differences), radius)


class Within(Space):
    radius: float = Field(ge=_NEAREST)


class Pull(Result):
    total: Array
    half_squares: float


@statistic(Release.PRIVATE, sensitivity=1.25**0.5)
def private_pull(rows: Rows, query: Within) -> Pull:
    """Σd and Σ‖d‖²/2, where d is a person's way from a centre, cut off at a radius and divided by it."""
    d = query.directions(rows, query.radius)
    return Pull(total=d.sum(axis=0), half_squares=np.square(d).sum() / 2)


@dataclass(frozen=True)
class Centre:
    """A sketch, and the point near its mean from which directions are taken."""

    view: View
    centre: Array


async def centred_sketch(federation: Federation, features: str, n: float, share: float) -> Centre:
    """Find the mean of a feature set's sketch, in a few noisy rounds.

    Each round clips people's deviations from the current centre to a radius, and moves the centre by their noisy mean.
    The noise is proportional to the radius, so the radius then shrinks to the spread that is left.

    Parameters
    ----------
    federation
        The consortium to ask.
    features
        The name of the feature set.
    n
        The noisy number of people.
    share
        The part of the run's budget that all rounds together cost.
    """
    view = federation.view(features).then(Sketch())
    centre = np.zeros(view.width)
    radius = 1.0
    for _ in range(_CENTRING_ROUNDS):
        query = Within(view=view, rows=ALL_ROWS, centre=centre, radius=radius, share=share / _CENTRING_ROUNDS)
        pulls, sd = await federation.noisy(private_pull, query)

        # These are in units of the radius.
        step = np.sum([pull.total for pull in pulls], axis=0) / n
        mean_square = 2 * sum(pull.half_squares for pull in pulls) / n
        noise_variance = len(pulls) * (sd / n) ** 2
        noise_in_step = view.width * noise_variance

        # A step is taken only as far as it is more than noise, and is never longer than the radius.
        taken = max(1 - noise_in_step / (step @ step), 0)
        centre = centre + radius * taken * step / max(np.linalg.norm(taken * step), 1)

        mean_square_left = mean_square - taken * (step @ step - noise_in_step)
        at_most_left = max(mean_square_left, 0) + 4 * np.sqrt(noise_variance)
        shrinkage = min(np.sqrt(2 * at_most_left), 1)
        radius = max(radius * shrinkage, _NEAREST)
    return Centre(view, centre)
