"""Cells: how finely each site's people may be told apart, fixed before any feature statistic leaves.

Within one part of the split, people form a table of sites by levels of the target. Pooled sums give its column
totals, and site releases give its row totals or its entries. Adding and subtracting those can single out a small
entry that nobody released. So, as statistical offices do, further entries are held back until every such
combination rests on ``min_cell`` people.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import combinations


class Grain(IntEnum):
    NONE = 0
    """No sum over these people may be seen."""
    WHOLE = 1
    """They form one cell."""
    BY_LEVEL = 2
    """They form one cell for each level of the target."""


@dataclass(frozen=True)
class People:
    """One site's people in one part."""

    n: int
    levels: Sequence[int]
    """Lower bounds, which are zero only where there is nobody."""
    min_cell: int
    allow_dominant: bool = False

    def finest(self) -> Grain:
        if all(count == 0 or count >= self.min_cell for count in (self.n, *self.levels)):
            return Grain.BY_LEVEL
        return Grain.WHOLE if self.n >= self.min_cell else Grain.NONE

    def left_in(self, side: Sequence[int], grain: Grain) -> int:
        """How many stay in the pooled sum over the levels ``side`` after the best use of this site's cells."""
        if len(side) == len(self.levels):
            return self.n if grain is Grain.NONE else 0
        inside = sum(self.levels[level] for level in side)
        return (inside, min(inside, sum(self.levels) - inside), 0)[grain]


@dataclass(frozen=True)
class Cells:
    sites: Mapping[str, Grain]
    pooled: Grain


def plan_cells(table: Mapping[str, People], harmonized: int = 0, harmonized_grain: Grain = Grain.BY_LEVEL) -> Cells:
    """The finest grains that are safe together. The smallest sites give up theirs first.

    ``harmonized`` is the number of harmonized versions in which the pooled sums leave too, no finer than
    ``harmonized_grain``. Each weighs the sites differently, and so is one more equation, with which one more site can
    be taken out of a sum.
    """

    def equations(side: Sequence[int]) -> int:
        needed = Grain.WHOLE if len(side) == len(levels) else Grain.BY_LEVEL
        return harmonized if needed <= harmonized_grain else 0

    grains = {site: people.finest() for site, people in table.items()}
    levels = range(max((len(people.levels) for people in table.values()), default=0))
    sides = [tuple(levels), *(side for size in levels[1:] for side in combinations(levels, size))]
    pooled = Grain.BY_LEVEL
    while exposed := [side for side in sides if _is_exposed(table, grains, side, equations(side))]:
        side = exposed[0]
        is_all = len(side) == len(levels)
        coarser = Grain.NONE if is_all else Grain.WHOLE
        cover = [
            site for site, people in table.items() if people.left_in(side, coarser) > people.left_in(side, grains[site])
        ]
        if cover:
            grains[min(cover, key=lambda site: (table[site].n, tuple(table[site].levels), site))] = coarser
        else:
            pooled, sides = (Grain.NONE, []) if is_all else (Grain.WHOLE, sides[:1])
    return Cells(grains, pooled)


def _is_exposed(table: Mapping[str, People], grains: Mapping[str, Grain], side: Sequence[int], harmonized: int) -> bool:
    left = {site: people.left_in(side, grains[site]) for site, people in table.items()}
    for site, people in table.items():
        if not 0 < left[site] < people.min_cell:
            continue
        equations = 0 if people.allow_dominant else harmonized
        # An equation cancels one site whose sum is unknown. For each further level, it also cancels one site whose
        # sum is known, by giving two of its levels the same weight.
        cancelled = {Grain.NONE: equations, Grain.WHOLE: equations * max(len(people.levels) - 1, 0)}
        staying = 0
        for grain, most in cancelled.items():
            others = [count for other, count in left.items() if other != site and grains[other] is grain]
            staying += sum(sorted(others, reverse=True)[most:])
        if left[site] + staying < people.min_cell:
            return True
    return False
