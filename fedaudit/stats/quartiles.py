"""The consortium's median and interquartile range of each region's signal, from pooled histograms.

Quantiles cannot be averaged over sites, but counts can be added. The first round counts in fixed bins that grow
fourfold. The second divides three bins of each region, for which the coordinator chooses those that hold the quartiles.
"""

from typing import Annotated, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from fedaudit.config.embedding import SERIES
from fedaudit.disclosure.releases import Entries, Scope, allow, releases_of
from fedaudit.embedding.scaling import POOLED_FRAMES
from fedaudit.errors import InputError
from fedaudit.federation.federation import Federation
from fedaudit.protocol.registry import Query, Release, Rows, statistic
from fedaudit.protocol.selection import ALL_ROWS
from fedaudit.protocol.views import Numbers, View
from fedaudit.protocol.wire import Array, Result

_POWERS = 4.0 ** np.arange(-20, 21)
EDGES = np.concatenate([-_POWERS[::-1], _POWERS])
"""Bin i ends at ``EDGES[i]``. The first bin and the last are open."""
_BIN_AROUND_ZERO = len(_POWERS)
PARTS = 256
_QUARTILES = (0.25, 0.5, 0.75)

ClosedBin = Annotated[int, Field(ge=1, lt=len(EDGES))]


class Division(Numbers):
    bins: tuple[tuple[ClosedBin, ClosedBin, ClosedBin], ...] = ()
    """For each region, the three bins to count in ``PARTS`` equal parts."""


class Bins(Query):
    view: View
    is_fine: bool
    """Count in the parts of the ``divided`` bins, and not in all bins."""
    divided: Division = Division()

    @model_validator(mode="after")
    def _divides_each_region(self) -> Self:
        divided_columns = self.view.width if self.is_fine else 0
        if len(self.divided.bins) * POOLED_FRAMES != divided_columns:
            raise ValueError("each region needs its bins")
        return self


class Histogram(Result):
    counts: Array


@statistic(Release.POOLED)
def region_histograms(rows: Rows, query: Bins) -> Histogram:
    """For each region, how many values of the demeaned signal fall into each of a fixed set of bins.

    A person adds up to 200 frames. The sum shows the consortium's distribution of amplitudes, without the order of
    frames or the link between regions. Its outermost bins may hold one person's values, whose size they give to
    within a factor of four. A coordinator who has those bins divided, in place of the quartiles', gets it to about 1 %.
    """
    values = rows.features(query.view).reshape(-1, query.view.width // POOLED_FRAMES)
    counts = []
    for region, column in enumerate(values.T):
        signal = column[column != 0]
        bins = np.searchsorted(EDGES, signal, side="right")
        if query.is_fine:
            counts.append([_count_in_parts(signal[bins == index], index) for index in query.divided.bins[region]])
        else:
            counts.append([np.bincount(bins, minlength=len(EDGES) + 1)])
    return Histogram(counts=np.array(counts))


def _count_in_parts(values: Array, index: int) -> NDArray[np.intp]:
    counts, _ = np.histogram(values, PARTS, range=(EDGES[index - 1], EDGES[index]))
    return counts


@releases_of(None)
def _releases(scope: Scope) -> Entries:
    """Of the series alone. A histogram of any other view has one value from each person, and would list them."""
    if SERIES in scope.widths:
        view = scope.view(SERIES)
        regions = view.width // POOLED_FRAMES
        coarse = (regions, 1, len(EDGES) + 1)
        fine = (regions, len(_QUARTILES), PARTS)
        yield allow(region_histograms, {"counts": coarse}, view=view, rows=ALL_ROWS, is_fine=False)
        yield allow(region_histograms, {"counts": fine}, view=view, rows=ALL_ROWS, is_fine=True)


async def pooled_quartiles(federation: Federation, view: View) -> Array:
    """The three quartiles of each region's signal over the whole consortium. It takes two rounds.

    Returns
    -------
    Array
        Of shape (regions, 3), and 0 for a region that is flat in everyone.

    Raises
    ------
    InputError
        If a quartile is too large or too small for the fixed bins.
    """
    bound = POOLED_FRAMES * sum(federation.sizes(ALL_ROWS).values())
    query = Bins(rows=ALL_ROWS, view=view, is_fine=False)
    coarse = (await federation.sum(region_histograms, query, bound=bound)).counts
    totals = coarse.sum(axis=2)
    is_flat = totals == 0
    bins, ranks_in_bin = _locate(coarse, totals * _QUARTILES)
    _require_measurable(bins[~is_flat[:, 0]])
    bins = np.where(is_flat, _BIN_AROUND_ZERO, bins)

    query = Bins(rows=ALL_ROWS, view=view, is_fine=True, divided=Division(bins=bins.tolist()))
    fine = (await federation.sum(region_histograms, query, bound=bound)).counts
    parts, ranks_in_part = _locate(fine, ranks_in_bin)

    # Within its part of a bin, a quartile is interpolated as if the values were spread evenly.
    part_counts = np.take_along_axis(fine, parts[..., None], axis=2)[..., 0]
    share_of_part = ranks_in_part / np.maximum(part_counts, 1)
    bin_widths = EDGES[bins] - EDGES[bins - 1]
    quartiles = EDGES[bins - 1] + (parts + share_of_part) / PARTS * bin_widths
    return np.where(is_flat, 0, quartiles)


def _require_measurable(bins: NDArray[np.intp]) -> None:
    """Stop if a quartile is in one of the two open bins, or if any but the median is in the bin around zero."""
    is_too_large = (bins == 0) | (bins == len(EDGES))
    is_too_small = bins[:, [0, 2]] == _BIN_AROUND_ZERO
    if is_too_large.any() or is_too_small.any():
        raise InputError(
            f"The quartiles of some region's signal are not between {_POWERS[0]:.0e} and {_POWERS[-1]:.0e} in size. "
            'Check the units of the series, or set scaling = "scan".'
        )


def _locate(counts: Array, ranks: Array) -> tuple[NDArray[np.intp], Array]:
    """The bin in which each rank is reached, and how much of the rank is left for that bin."""
    is_passed = counts.cumsum(axis=2) < ranks[..., None]
    return is_passed.sum(axis=2), ranks - (counts * is_passed).sum(axis=2)
