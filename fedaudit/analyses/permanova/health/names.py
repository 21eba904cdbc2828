"""The names of a few columns and regions. They are the same at all nodes, and hold nothing about people.

A column is known by its *position* among the sorted column names. The sorted regions follow after the last column.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray

from fedaudit.disclosure.releases import Entries, allow
from fedaudit.errors import printable
from fedaudit.federation.federation import Federation
from fedaudit.federation.jobs import if_possible
from fedaudit.protocol.registry import Group, Release, statistic
from fedaudit.protocol.selection import TRAINING_ROWS
from fedaudit.protocol.views import View
from fedaudit.protocol.wire import Vector
from fedaudit.stats.moments import OfView, Values

MOST_NAMES = 24
_NAME_BYTES = 80


class AtPositions(OfView):
    positions: Vector


def regions_of(columns: Sequence[str]) -> dict[str, list[int]]:
    """The sorted regions with the positions of their columns, if every column is a pair such as ``2~10``."""
    regions = defaultdict(list)
    for position, column in enumerate(columns):
        pair = column.split("~")
        if len(pair) != 2:
            return {}
        for region in pair:
            regions[region].append(position)
    return dict(sorted(regions.items()))


@statistic(Release.SITE, points_at_columns=True)
def column_names(group: Group, query: AtPositions) -> Values:
    """The names of up to 24 columns or regions, as 80 bytes each. It involves no values of features.

    The handshake has shown that all nodes have the same names. Even so, a name that is a fraction does not leave.
    """
    columns = group.columns(query.view)
    names = [*columns, *regions_of(columns)]
    wanted = np.flatnonzero(np.isin(np.arange(len(names)), query.positions))
    letters = np.zeros((MOST_NAMES, _NAME_BYTES))
    for row, position in enumerate(wanted[:MOST_NAMES]):
        if not _is_fraction(names[position]):
            encoded = names[position].encode(errors="replace")[:_NAME_BYTES]
            letters[row, : len(encoded)] = list(encoded)
    return Values(values=letters)


def _is_fraction(name: str) -> bool:
    """A table that lost its header has a person's values in the place of names."""
    try:
        return not float(name.replace(",", ".")).is_integer()
    except ValueError:
        return False


@statistic(Release.SITE, points_at_columns=True)
def region_columns(group: Group, query: AtPositions) -> Values:
    """1 for each column whose name pairs one of some regions with another. It involves no values of features."""
    width = query.view.width
    regions = list(regions_of(group.columns(query.view)).values())
    belongs = np.zeros(width)
    for region in np.flatnonzero(np.isin(width + np.arange(len(regions)), query.positions)):
        belongs[regions[region]] = 1
    return Values(values=belongs)


def plan_names(view: View) -> Entries:
    """What the two functions below ask for."""
    yield allow(column_names, {"values": (MOST_NAMES, _NAME_BYTES)}, view=view, rows=TRAINING_ROWS)
    yield allow(region_columns, {"values": (view.width,)}, view=view, rows=TRAINING_ROWS)


async def names_at(federation: Federation, view: View, positions: Collection[int]) -> dict[int, str]:
    """The name at each of at most ``MOST_NAMES`` positions. Where none leaves, its number stands in."""
    ordered = sorted(positions)
    names = {position: _by_number(position, view.width) for position in ordered}
    if not ordered:
        return names
    total = await if_possible(federation.sum(column_names, _query(view, ordered), bound=256))
    if total is None:
        return names
    letters = np.rint(total.values / len(federation.sites)).astype(np.uint8)
    for position, row in zip(ordered, letters, strict=False):
        if name := row.tobytes().rstrip(b"\0").decode(errors="ignore"):
            names[position] = printable(name)
    return names


async def columns_of_regions(federation: Federation, view: View, positions: Collection[int]) -> NDArray[np.bool_]:
    """Which columns belong to the regions at these positions."""
    if not positions:
        return np.zeros(view.width, bool)
    total = await federation.sum(region_columns, _query(view, sorted(positions)), bound=1)
    return total.values > 0.5


def _query(view: View, positions: Sequence[int]) -> AtPositions:
    return AtPositions(view=view, rows=TRAINING_ROWS, positions=np.array(positions, float))


def _by_number(position: int, width: int) -> str:
    number = position + 1 if position < width else position - width + 1
    return f"no. {number} in the order of names"
