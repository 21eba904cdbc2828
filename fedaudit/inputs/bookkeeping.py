"""Columns of numbers that measure nothing: row numbers, and the ids once more.

Tables are mostly sorted by site, so such a column would pass for a strong site effect.
"""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fedaudit.inputs.ids import canonical

_INDEX_HEADER = re.compile(
    r"Unnamed[:.]?[ ._]?\d+(\.\d+)*|index|level_\d+|__index_level_\d+__"  # pandas
    r"|X(\.\d+)?|\.\.\.\d+|row[ ._]?(names?|id|num|number|nr|index)?|rn",  # R, the tidyverse and data.table
    re.IGNORECASE,
)
_FEWEST_ROWS = 5
"""In fewer rows, counts and scores too often look like row numbers by chance."""
_FEWEST_RISES = 10
_LARGEST_RISE = 3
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
    found = np.array([bool(_INDEX_HEADER.fullmatch(columns[place])) for place in places])
    if "y" in map(str.casefold, columns):  # X is then a coordinate
        found &= [columns[place].casefold() != "x" for place in places]
    if len(ids) >= _FEWEST_ROWS:
        found |= _repeats_ids(whole, ids)
        found |= _counts_rows(whole, found, ids)
    # Among thousands of counts of streamlines between two regions, one would look like row numbers by chance.
    return [place for place in places[found].tolist() if "~" not in columns[place]]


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
