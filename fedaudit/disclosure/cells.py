"""Cells: how finely each site's people may be told apart. They are fixed before any statistic of features leaves.

Within one part of the split, people form a table of sites by levels of the target. Pooled sums give its column totals,
and a site's own sums give its row total or its entries. Adding and subtracting those can single out a small entry that
nobody released. So, as statistical offices do, further entries are held back until every such combination rests on
``min_cell`` people.

For example, with ``min_cell = 5``::

    site   controls   patients   may release
    A          7          2      the sum over all 9
    B         30         30      the sum over each level
    C          6          7      the sum over all 13

A's patients are too few to be a cell. If both B and C released their patients' sums, the pooled one less those two
would be A's. So C, the smaller one, holds its levels back, and *covers* A.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import combinations

Levels = tuple[int, ...]
"""Some columns of the table: positions among the levels of the target."""


class Grain(IntEnum):
    """How finely the people in one part may be divided. A larger value is finer. A node's history stores the values."""

    NONE = 0
    """No sum over these people may be seen."""
    WHOLE = 1
    """They form one cell."""
    BY_LEVEL = 2
    """They form one cell for each level of the target."""


@dataclass(frozen=True)
class People:
    """One site's people in one part: a row of the table."""

    n: int
    levels: Sequence[int]
    """The people at each level of the target. These are lower bounds, which are zero only where there is nobody."""
    min_cell: int
    allow_dominant: bool = False
    """The site accepts that harmonized sums may bring out a small group of its people."""
    at_coordinator: bool = False
    """The coordinator can subtract these people's sums, so they cover nobody."""

    def finest(self) -> Grain:
        """The finest grain at which each cell is empty or has ``min_cell`` people, whatever other sites have."""
        if all(count == 0 or count >= self.min_cell for count in (self.n, *self.levels)):
            return Grain.BY_LEVEL
        if self.n >= self.min_cell:
            return Grain.WHOLE
        return Grain.NONE

    def left_in(self, summed: Levels, grain: Grain) -> int:
        """How few of them stay in the pooled sum over some levels, if the site releases its own sums at that grain.

        For example, of 7 controls and 2 patients, 7 stay in the controls' sum if the site releases nothing. If it
        releases the sum over all 9, subtracting that leaves the 2 patients. If it releases each level, nobody stays.
        """
        if len(summed) == len(self.levels):
            return self.n if grain is Grain.NONE else 0
        at_summed_levels = sum(self.levels[level] for level in summed)
        at_other_levels = sum(self.levels) - at_summed_levels
        if grain is Grain.NONE:
            return at_summed_levels
        if grain is Grain.WHOLE:
            return min(at_summed_levels, at_other_levels)
        return 0


@dataclass(frozen=True)
class Cells:
    """The finest grains at which sums over one part may leave."""

    sites: Mapping[str, Grain]
    """For each site's own sums."""
    pooled: Grain
    """For sums over all sites."""


def plan_raw_and_harmonized_cells(
    table: Mapping[str, People], harmonized: int, strict: Collection[str]
) -> tuple[Cells, Cells]:
    """The cells of one part for sums of raw features, and those for sums after a harmonizer.

    They are the same, unless harmonized sums would force the pooled grain to be coarser than raw sums alone need.
    Then only the harmonized sums become coarser.

    Parameters
    ----------
    table
        Each site's people in the part.
    harmonized
        The number of harmonized versions in which the list of releases has the part's pooled sums.
    strict
        The sites with ``allow_dominant = false``.
    """
    common = plan_cells(table, harmonized)
    # A coordinator can steer a harmonizer until a pooled sum is one site's. So it must be safe as that site's own.
    harmonized_grain = min([common.pooled, *(table[site].finest() for site in strict)])
    if harmonized_grain == plan_cells(table).pooled:
        return common, common
    raw = plan_cells(table, harmonized, harmonized_grain)
    no_finer = {site: min(grain, harmonized_grain) for site, grain in raw.sites.items()}
    return raw, Cells(no_finer, harmonized_grain)


def plan_cells(table: Mapping[str, People], harmonized: int = 0, harmonized_grain: Grain = Grain.BY_LEVEL) -> Cells:
    """Find grains that are safe together.

    Each site starts at its finest grain. As long as some pooled sum exposes a small group, the smallest site that can
    cover it becomes coarser. If no site can, that kind of pooled sum is given up.

    Parameters
    ----------
    table
        Each site's people in one part.
    harmonized
        The number of harmonized versions in which the pooled sums leave too. Each weighs the sites differently, and so
        is one more equation, with which one more site can be taken out of a sum.
    harmonized_grain
        The finest grain at which those versions leave.
    """
    grains = {site: people.finest() for site, people in table.items()}
    pooled = Grain.BY_LEVEL
    sums = _pooled_sums(table)

    def first_exposed_sum() -> Levels | None:
        for summed, grain in sums.items():
            equations = harmonized if grain <= harmonized_grain else 0
            if grain <= pooled and _is_exposed(table, grains, summed, equations):
                return summed
        return None

    while True:
        summed = first_exposed_sum()
        if summed is None:
            return Cells(grains, pooled)
        coarser = Grain.WHOLE if sums[summed] is Grain.BY_LEVEL else Grain.NONE
        cover = _smallest_cover(table, grains, summed, coarser)
        if cover is None:
            pooled = coarser
        else:
            grains[cover] = coarser


def _pooled_sums(table: Mapping[str, People]) -> dict[Levels, Grain]:
    """Each set of levels whose pooled sum can be worked out, with the grain that it takes. That of all comes first."""
    count = max((len(people.levels) for people in table.values()), default=0)
    sums = {tuple(range(count)): Grain.WHOLE}
    for size in range(1, count):
        sums |= dict.fromkeys(combinations(range(count), size), Grain.BY_LEVEL)
    return sums


def _smallest_cover(
    table: Mapping[str, People], grains: Mapping[str, Grain], summed: Levels, coarser: Grain
) -> str | None:
    """The smallest site that would leave more people in this pooled sum if it had the coarser grain."""
    candidates = []
    for site, people in table.items():
        if not people.at_coordinator and people.left_in(summed, coarser) > people.left_in(summed, grains[site]):
            candidates.append(site)
    return min(candidates, key=lambda site: (table[site].n, tuple(table[site].levels), site), default=None)


def _is_exposed(table: Mapping[str, People], grains: Mapping[str, Grain], summed: Levels, harmonized: int) -> bool:
    """Whether the pooled sum, less all that can be taken out of it, rests on fewer than some site's ``min_cell``.

    The sums that sites release themselves can be subtracted. So can one further site for each harmonizer: it weighs
    the sites differently, so its pooled sum is one more equation in the same unknown sums.

    For example, A has 2 patients, B has 3 and C has 4, none of them releases its patients' sum or its total, and
    ``min_cell`` is 5. The raw pooled sum rests on 9 people. With one harmonizer, a combination of the two pooled sums
    drops C, the largest, and still rests on 5. With two harmonizers it drops B as well, and A's 2 are exposed.
    """
    left = {site: people.left_in(summed, grains[site]) for site, people in table.items()}
    unknown = {site: count for site, count in left.items() if not table[site].at_coordinator}
    for site, people in table.items():
        if not 0 < left[site] < people.min_cell:
            continue
        equations = 0 if people.allow_dominant else harmonized
        # An equation cancels one site whose sum is unknown. For each further level, it also cancels one site whose
        # sum is known, by giving two of its levels the same weight.
        further_levels = max(len(people.levels) - 1, 0)
        sites_cancelled = {Grain.NONE: equations, Grain.WHOLE: equations * further_levels}
        staying = left[site]
        for grain, cancelled in sites_cancelled.items():
            others = [count for other, count in unknown.items() if other != site and grains[other] is grain]
            largest_first = sorted(others, reverse=True)
            staying += sum(largest_first[cancelled:])
        if staying < people.min_cell:
            return True
    return False
