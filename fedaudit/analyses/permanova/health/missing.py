"""Columns and regions that some sites lack. Tools write 0 for them, which PERMANOVA takes for a site effect."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedaudit.analyses.permanova.health.forms import Columns
from fedaudit.analyses.permanova.health.names import columns_of_regions, regions_of
from fedaudit.disclosure.releases import Entries, allow
from fedaudit.federation.federation import Federation
from fedaudit.protocol.registry import Release, Rows, statistic
from fedaudit.protocol.selection import ALL_ROWS
from fedaudit.protocol.views import View
from fedaudit.protocol.wire import Array, Layout, Result
from fedaudit.stats.moments import OfView

MOST_GAPS = 32
_NONE = -1
_SMALL_COUNT = 5
"""In a column of whole numbers that come down to this, 0 is a count like any other."""
_STANDARD_ERRORS = 6
"""Where rounding can give 0, zeros must outnumber the most common other value by this many."""
_CHANCE = 0.01


class Gaps(Result):
    positions: Array
    """Of columns and regions, as in ``names.py``. Places that are not needed hold −1."""
    unlisted: float
    """How many more columns are 0 for a group of people. Those that are constant are not counted.

    It is −1 at a site that is itself too small to be a group, which its head count and its policy show anyway.
    """
    is_sparse: float
    """1 if zeros are ordinary values of this feature set, as in a thresholded matrix."""


@statistic(Release.SITE, points_at_columns=True)
def gaps(rows: Rows, query: OfView) -> Gaps:
    """Up to 32 columns or regions that are constant at the site or 0 for a group there, and how many more there are.

    A group has at least min_cell and min_count people. Discloses which columns those are, and whether zeros are
    common. It holds no count of people.
    """
    if rows.n < rows.smallest_group:
        return Gaps(positions=np.full(MOST_GAPS, float(_NONE)), unlisted=_NONE, is_sparse=False)
    x = rows.features(query.view)
    width = query.view.width
    is_constant = (x == x[0]).all(axis=0)
    regions, is_in_a_lacking_region = _regions_without_signal(x, rows.columns(query.view), rows.smallest_group)
    in_such_a_region = np.zeros(width, bool)
    for columns in regions.values():
        in_such_a_region[columns] = True

    # Four people who lack one region and one who lacks another are no group of five, though they share a zero.
    n_zeros = ((x == 0) & ~is_in_a_lacking_region).sum(axis=0)
    is_filled = _filled_with_zeros(x, n_zeros, ~in_such_a_region & ~is_constant & (n_zeros >= rows.smallest_group))
    is_sparse = _are_scattered(x[:, is_filled] == 0)
    if is_sparse:
        is_filled[:] = False

    # What is constant comes last, because the pooled moments show it anyway, though not at which site.
    found = [position for position, columns in regions.items() if not is_constant[columns].all()]
    found += np.flatnonzero(is_filled).tolist()
    found += [position for position, columns in regions.items() if is_constant[columns].all()]
    found += np.flatnonzero(is_constant & ~in_such_a_region).tolist()
    listed = sorted(found[:MOST_GAPS])

    is_unlisted = (is_filled | in_such_a_region) & ~is_constant
    for position in listed:
        is_unlisted[regions.get(position, position)] = False
    positions = np.full(MOST_GAPS, float(_NONE))
    positions[: len(listed)] = listed
    return Gaps(positions=positions, unlisted=is_unlisted.sum(), is_sparse=is_sparse)


def _regions_without_signal(
    x: Array, names: list[str], smallest_group: int
) -> tuple[dict[int, list[int]], NDArray[np.bool_]]:
    """Find the regions whose connections are all 0 for some people.

    Returns
    -------
    dict
        The position and the columns of each region for which those people are a group.
    array of bool
        For each person and column, whether the column belongs to a region that the person lacks.
    """
    is_zero = x == 0
    found = {}
    is_in_a_lacking_region = np.zeros_like(is_zero)
    for position, columns in enumerate(regions_of(names).values(), start=len(names)):
        lacks_it = is_zero[:, columns].all(axis=1)
        is_in_a_lacking_region[np.ix_(lacks_it, columns)] = True
        if lacks_it.sum() >= smallest_group:
            found[position] = columns
    return found, is_in_a_lacking_region


def _filled_with_zeros(x: Array, n_zeros: NDArray[np.intp], among: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Which of some columns are 0 far more often than rounding or counting would explain."""
    is_filled = among.copy()
    for column in np.flatnonzero(is_filled):
        values, counts = np.unique(x[x[:, column] != 0, column], return_counts=True)
        is_count = (values == np.rint(values)).all() and np.abs(values).min() <= _SMALL_COUNT
        most_common = counts.max()
        is_rounded_near_zero = most_common > 1 and np.abs(values).min() <= values.std()
        margin = _STANDARD_ERRORS * np.sqrt(most_common) if is_rounded_near_zero else 0
        is_filled[column] = not is_count and n_zeros[column] > most_common + margin
    return is_filled


def _are_scattered(is_zero: NDArray[np.bool_]) -> bool:
    """Whether most people have a pattern of zeros of their own. What is missing is missing for several alike."""
    patterns = {row.tobytes() for row in is_zero}
    return len(patterns) > max(len(is_zero) / 2, 1)


def plan_gaps(view: View) -> Entries:
    """Of all rows alone: answers for two sets of rows would tell about the few people between them."""
    shapes: Layout = {"positions": (MOST_GAPS,), "unlisted": (), "is_sparse": ()}
    yield allow(gaps, shapes, view=view, rows=ALL_ROWS, separately=True)


@dataclass(frozen=True)
class ListedGaps:
    """What the sites say that they lack."""

    sites_at: dict[int, list[str]]
    """For the position of each column and region, the sites that list it."""
    in_regions: NDArray[np.bool_]
    """The columns that belong to a listed region."""
    unlisted: int
    is_sparse: bool
    silent: list[str]
    """The sites that may not answer."""


async def listed_gaps(federation: Federation, view: View) -> ListedGaps:
    replies = await federation.each(gaps, OfView(view=view, rows=ALL_ROWS))
    answers = {site: reply for site, reply in replies.items() if reply.unlisted != _NONE}
    sites_at = defaultdict(list)
    for site, answer in answers.items():
        for position in answer.positions[answer.positions >= 0]:
            sites_at[int(position)].append(site)
    regions = [position for position in sites_at if position >= view.width]
    return ListedGaps(
        sites_at=dict(sorted(sites_at.items())),
        in_regions=await columns_of_regions(federation, view, regions),
        unlisted=round(sum(answer.unlisted for answer in answers.values())),
        is_sparse=any(answer.is_sparse for answer in answers.values()),
        silent=[site for site in federation.sites if site not in answers],
    )


def lacking_somewhere(
    columns: Columns, is_flat: NDArray[np.bool_], listed: ListedGaps, sizes: list[int]
) -> NDArray[np.bool_]:
    """The columns that vary in the consortium, and that some site lacks.

    Parameters
    ----------
    columns
        Their pooled moments.
    is_flat
        Which of them the pooled moments show to be constant at some site.
    listed
        What the sites list.
    sizes
        Of the sites.
    """
    varies = columns.sd > 0
    is_lacking = is_flat.copy()
    is_lacking[[position for position in listed.sites_at if position < len(varies)]] = True
    if listed.is_sparse:
        # A column that is rarely other than 0 can be 0 at a whole site by chance. This is the most that its share of
        # zeros can be, by the Cauchy–Schwarz inequality.
        share_of_zeros = columns.sd[varies] ** 2 / (columns.sd[varies] ** 2 + columns.mean[varies] ** 2)
        chance = sum(share_of_zeros**size for size in sizes)
        is_lacking[varies] &= chance < _CHANCE / varies.sum()
    return varies & (is_lacking | listed.in_regions)
