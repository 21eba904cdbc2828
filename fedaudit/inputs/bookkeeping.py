"""Columns of numbers that measure nothing: row numbers, and the ids once more.

Tables are mostly sorted by site, so such a column would pass for a strong site effect.
"""

import re
from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray

from fedaudit.inputs.ids import canonical

_INDEX_HEADER = re.compile(
    r"(?P<stem>Unnamed[:.]?[ ._]?\d+|index|level_\d+|__index_level_\d+__"  # pandas
    r"|X|\.\.\.\d+|row[ ._]?(names?|id|num|number|nr|index)?|rn)"  # R, the tidyverse and data.table
    r"(?P<suffix>([._][xy]|_left|_right|\.\d+|\.\.\.\d+)*)",  # what merges add to a name that both tables have
    re.IGNORECASE,
)
_FEWEST_ROWS = 5
"""In fewer rows, counts and scores too often look like row numbers by chance."""
_FEWEST_RISES = 10
_LARGEST_RISE = 3
_SHORTEST_STACKED = 12
"""Shorter stacked counters, once shuffled, look like deciles or a rating scale."""
_TIES_EXPECTED = 12
"""Measurements among which so many ties are expected have none about once in 160,000 times."""


def bookkeeping_columns(ids: Sequence[str], columns: Sequence[str], values: NDArray[np.float64]) -> list[int]:
    """The places of the columns of whole numbers that count the rows or repeat the ids.

    Row numbers are known by a name that R or pandas gives them, or under any name by their values.
    """
    maybe = np.flatnonzero(_is_whole(values[:_FEWEST_ROWS]))
    places = maybe[_is_whole(values[:, maybe])]
    if not len(places) or not len(ids):
        return []
    whole = values[:, places]
    headers = set(map(str.casefold, columns))
    found = np.array([_names_row_numbers(columns[place], headers) for place in places])
    if len(ids) >= _FEWEST_ROWS:
        found |= _repeats_ids(whole, ids)
        found |= _counts_rows(whole, found, ids)
        found |= _counts_stacked_rows(whole, found)
    # Among thousands of counts of streamlines between two regions, one would look like row numbers by chance.
    return [place for place in places[found].tolist() if "~" not in columns[place]]


def _names_row_numbers(name: str, headers: Collection[str]) -> bool:
    """Whether R or pandas calls row numbers so. ``X`` beside ``Y``, and ``index_x`` beside ``index_z``, are axes."""
    match = _INDEX_HEADER.fullmatch(name.casefold())
    if not match:
        return False
    other_axes = set()
    if match["stem"] == "x":
        other_axes.add(f"y{match['suffix']}")
    if match["suffix"].endswith(("x", "y")):
        other_axes.add(f"{match[0][:-1]}z")
    if match[0] in ("x.x", "x.y", "x_x", "x_y"):  # one of the merged tables may have had coordinates
        other_axes.add("y")
    return not any(axis in headers for axis in other_axes)


def _is_whole(values: NDArray[np.float64]) -> NDArray[np.bool_]:
    return np.asarray(((values == np.floor(values)) & (values >= 0) & (values < np.inf)).all(axis=0))


def _repeats_ids(whole: NDArray[np.float64], ids: Sequence[str]) -> NDArray[np.bool_]:
    if not all(canonical(participant).isdecimal() for participant in ids):
        return np.zeros(whole.shape[1], bool)
    numbers = np.array([float(canonical(participant)) for participant in ids])
    return np.asarray((whole == numbers[:, None]).all(axis=0))


def _are_sorted(ids: Sequence[str]) -> bool:
    """Whether the ids rise, as text or as numbers."""
    return list(ids) in (sorted(ids), sorted(ids, key=lambda participant: (len(participant), participant)))


def _counts_rows(whole: NDArray[np.float64], known: NDArray[np.bool_], ids: Sequence[str]) -> NDArray[np.bool_]:
    """Whether each column counts the rows, also if rows were later deleted or sorted, or tables were stacked."""
    n_rows = len(whole)
    steps = np.diff(whole, axis=0)
    in_order = (steps == 1).all(axis=0) | (steps == -1).all(axis=0)

    # Deleted rows leave gaps, and stacked tables start again.
    rises = ((steps >= 1) & (steps <= _LARGEST_RISE)).sum(axis=0)
    in_order |= rises >= max(_FEWEST_RISES, 0.8 * len(steps))

    # Wider gaps may also be those of a feature by which the table was sorted, unless it is sorted by its ids.
    if len(steps) >= _FEWEST_RISES and _are_sorted(ids):
        in_order |= (steps > 0).all(axis=0)

    # Sorted rows leave numbers that lie close together, and yet have no ties. Several such columns are ranks.
    ordered = np.sort(whole, axis=0)
    has_ties = (np.diff(ordered, axis=0) == 0).any(axis=0)
    span = ordered[-1] - ordered[0] + 1
    shuffled = ~has_ties & (n_rows**2 / (2 * span) >= _TIES_EXPECTED)
    if (shuffled & ~in_order & ~known).sum() > 1:
        return in_order
    return in_order | shuffled


def _counts_stacked_rows(whole: NDArray[np.float64], known: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Whether each column holds the row numbers of several tables, in any order. Several such columns are ranks."""
    first = whole.min(axis=0)
    span = whole.max(axis=0) - first + 1
    stacked = ~known & (first <= 1) & (span >= _SHORTEST_STACKED) & (span < len(whole))
    for place in np.flatnonzero(stacked):
        # A number occurs once for each table that is long enough to have it.
        tables = np.bincount((whole[:, place] - first[place]).astype(int))
        stacked[place] = (np.diff(tables) <= 0).all() and tables[0] == tables[_SHORTEST_STACKED - 1]
    if stacked.sum() > 1:
        return np.zeros_like(stacked)
    return stacked
