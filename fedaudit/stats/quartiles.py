"""The consortium's median and interquartile range of each region's signal, from pooled histograms.

Quantiles cannot be averaged over sites, but counts can be added. The bins are the same for every study: the first
round counts in bins that grow fourfold, and the second divides the three that hold a region's quartiles.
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
        if len(self.divided.bins) * POOLED_FRAMES != self.view.width * self.is_fine:
            raise ValueError("each region needs its bins")
        return self


class Histogram(Result):
    counts: Array


@statistic(Release.POOLED)
def region_histograms(rows: Rows, query: Bins) -> Histogram:
    """For each region, how many values of the demeaned signal fall into each of a fixed set of bins.

    A person adds up to 200 frames. The sum shows the consortium's distribution of amplitudes, without the order of
    frames or the link between regions. Its outermost bins may hold one person's values, whose size they give to
    within a factor of four.
    """
    values = rows.features(query.view).reshape(-1, query.view.width // POOLED_FRAMES)
    counts = []
    for region, column in enumerate(values.T):
        signal = column[column != 0]
        bins = np.searchsorted(EDGES, signal, side="right")
        if query.is_fine:
            divided = query.divided.bins[region]
            counts.append([np.histogram(signal[bins == i], PARTS, (EDGES[i - 1], EDGES[i]))[0] for i in divided])
        else:
            counts.append([np.bincount(bins, minlength=len(EDGES) + 1)])
    return Histogram(counts=np.array(counts))


@releases_of(None)
def _releases(scope: Scope) -> Entries:
    """Of the series alone. A histogram of any other view has one value from each person, and would list them."""
    if SERIES in scope.widths:
        view = scope.view(SERIES)
        regions = view.width // POOLED_FRAMES
        for is_fine, shape in ((False, (regions, 1, len(EDGES) + 1)), (True, (regions, len(_QUARTILES), PARTS))):
            yield allow(region_histograms, {"counts": shape}, view=view, rows=ALL_ROWS, is_fine=is_fine)


async def pooled_quartiles(federation: Federation, view: View) -> Array:
    """Of shape (regions, 3), and 0 for a region that is flat in everyone."""
    bound = POOLED_FRAMES * sum(federation.sizes(ALL_ROWS).values())
    query = Bins(rows=ALL_ROWS, view=view, is_fine=False)
    coarse = (await federation.sum(region_histograms, query, bound=bound)).counts
    totals = coarse.sum(axis=2)
    bins, ranks = _find(coarse, totals * _QUARTILES)
    bins = np.where(totals > 0, bins, len(_POWERS))
    if not ((bins > 0) & (bins < len(EDGES)) & ((bins != len(_POWERS)) | (totals == 0) | [False, True, False])).all():
        raise InputError(
            f"The quartiles of some region's signal are not between {_POWERS[0]:.0e} and {_POWERS[-1]:.0e} in size. "
            'Check the units of the series, or set scaling = "scan".'
        )
    query = Bins(rows=ALL_ROWS, view=view, is_fine=True, divided=Division(bins=bins.tolist()))
    fine = (await federation.sum(region_histograms, query, bound=bound)).counts
    parts, ranks = _find(fine, ranks)
    within = ranks / np.maximum(np.take_along_axis(fine, parts[..., None], axis=2)[..., 0], 1)
    quartiles = EDGES[bins - 1] + (parts + within) / PARTS * (EDGES[bins] - EDGES[bins - 1])
    return np.where(totals > 0, quartiles, 0)


def _find(counts: Array, ranks: Array) -> tuple[NDArray[np.intp], Array]:
    """The bin in which each rank is reached, and how much of the rank is left for that bin."""
    is_passed = counts.cumsum(axis=2) < ranks[..., None]
    return is_passed.sum(axis=2), ranks - (counts * is_passed).sum(axis=2)
