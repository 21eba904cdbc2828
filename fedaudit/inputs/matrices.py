"""Features as a reader gives them, and the rows and columns that are dropped whatever their source."""

from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedaudit.errors import listing
from fedaudit.inputs.bookkeeping import bookkeeping_columns
from fedaudit.inputs.numbers import MISSING_CODES
from fedaudit.inputs.rows import as_text
from fedaudit.inputs.tables import folded


class Matrix(NamedTuple):
    ids: tuple[str, ...]
    columns: tuple[str, ...]
    values: NDArray[np.float64]
    """Not finite where a cell is not a number."""
    account: tuple[str, ...] = ()
    """Sentences on how it was read."""
    labels: Mapping[str, tuple[str, ...]] = {}
    """The columns that were passed over, by their headers, with a cell for each row."""


def trimmed(matrix: Matrix, skipped: Collection[str]) -> Matrix:
    """Drop the ``skipped`` columns, those that count the rows, and empty rows, and account for what is left.

    With nothing to drop, nothing is copied.
    """
    account = list(matrix.account)
    matrix = _without_columns(matrix, [place for place, name in enumerate(matrix.columns) if folded(name) in skipped])
    if matrix.labels:
        account.append(f"Passed over: {listing((name or 'a column without a name' for name in matrix.labels), 12)}.")

    # An empty row may lack its row number, as after a merge, or hold nothing else.
    matrix = _without_empty_rows(matrix)
    if counters := bookkeeping_columns(matrix.ids, matrix.columns, matrix.values):
        account.append(f"Passed over, as row numbers or ids: {listing(matrix.columns[place] for place in counters)}.")
        matrix = _without_empty_rows(_without_columns(matrix, counters))

    count = "1 feature" if len(matrix.columns) == 1 else f"{len(matrix.columns):,} features"
    account.append(f"{count}: {listing(matrix.columns, 3)}.")
    return matrix._replace(account=tuple(account))


def _without_columns(matrix: Matrix, dropped: Sequence[int]) -> Matrix:
    """Turn these columns into labels."""
    if not dropped:
        return matrix
    labels = dict(matrix.labels)
    for place in dropped:
        labels[matrix.columns[place]] = tuple(map(as_text, matrix.values[:, place].tolist()))
    kept = np.delete(np.arange(len(matrix.columns)), dropped)
    columns = tuple(matrix.columns[place] for place in kept)
    return matrix._replace(columns=columns, values=matrix.values[:, kept], labels=labels)


def _without_empty_rows(matrix: Matrix) -> Matrix:
    kept = np.flatnonzero(~is_empty(matrix.values)).tolist()
    if len(kept) == len(matrix.ids):
        return matrix
    ids = tuple(matrix.ids[row] for row in kept)
    return matrix._replace(ids=ids, values=matrix.values[kept], labels=labels_at(matrix, kept))


def labels_at(matrix: Matrix, rows: Sequence[int]) -> dict[str, tuple[str, ...]]:
    """The labels of some rows."""
    labels = {}
    for header, cells in matrix.labels.items():
        labels[header] = tuple(cells[row] for row in rows)
    return labels


def is_empty(values: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Whether all of a row is missing. The first column settles it for nearly all rows."""

    def all_missing(block: NDArray[np.float64]) -> NDArray[np.bool_]:
        return np.asarray((np.isnan(block) | np.isin(block, MISSING_CODES)).all(axis=1))

    empty = all_missing(values[:, :1])
    empty[empty] = all_missing(values[empty])
    return empty


@lru_cache(maxsize=8)  # every vector of a site has the same width
def numbered(width: int) -> tuple[str, ...]:
    """The names of columns that have none. They are those that pandas gives, so its tables match bare arrays."""
    return tuple(map(str, range(width)))
