"""One file with everyone's features: a table, a Parquet file, or NumPy arrays with ids."""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, groupby, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedaudit.errors import InputError, listing
from fedaudit.inputs.arrays import ARRAYS, read_arrays
from fedaudit.inputs.limits import format_of
from fedaudit.inputs.numbers import DIGIT, MISSING_CODES, Numbers, is_missing, is_words
from fedaudit.inputs.rows import LOOKAHEAD, PARQUET, Row, as_text, read_parquet, read_rows
from fedaudit.inputs.tables import ID_HEADERS, Table, folded, id_column, label

_CELLS_AT_ONCE = 250_000


class Matrix(NamedTuple):
    ids: tuple[str, ...]
    columns: tuple[str, ...]
    values: NDArray[np.float64]
    """NaN where a cell is not a number."""


def read_matrix(path: Path, skipped: Collection[str]) -> Matrix:
    """Read a file's features, without empty rows and without the columns whose folded names are ``skipped``."""
    kind = format_of(path)
    if kind in ARRAYS:
        return trimmed(_from_arrays(path), skipped)
    if kind in PARQUET:
        return trimmed(_from_parquet(path, skipped), skipped)
    return _from_table(path, skipped)


def trimmed(matrix: Matrix, skipped: Collection[str]) -> Matrix:
    """Drop the ``skipped`` columns, and then the rows that hold no number. With neither, nothing is copied."""
    ids, columns, values = matrix
    places = [place for place, name in enumerate(columns) if folded(name) not in skipped]
    if len(places) < len(columns):
        columns = tuple(columns[place] for place in places)
        values = values[:, places]
    empty = np.isnan(values).all(axis=1)
    if empty.any():
        ids = tuple(ids[row] for row in np.flatnonzero(~empty))
        values = values[~empty]
    return Matrix(ids, columns, values)


def numbered(width: int) -> tuple[str, ...]:
    """The names of columns that have none. They are those that pandas gives, so its tables match bare arrays."""
    return tuple(map(str, range(width)))


def _from_table(path: Path, skipped: Collection[str]) -> Matrix:
    """Parse the columns that are surely numbers in bulk. Keep the others as text, until all their cells are known."""
    table = Table(path)
    numbers = Numbers(path)
    places = [place for place, name in enumerate(table.folded) if place != table.id_column and name not in skipped]
    rest = iter(table)
    head = list(islice(rest, LOOKAHEAD))
    texts: dict[int, list[str]] = {place: [] for place in _without_digits(places, head, table.header)}
    numeric = [place for place in places if place not in texts]
    spans = list(_spans(numeric))
    rows = chain(iter(head), rest)
    del head  # tens of megabytes in a wide table

    ids = []
    blocks = [np.empty((0, len(numeric)))]
    rows_at_once = 1 + _CELLS_AT_ONCE // len(table.header)
    while batch := list(islice(rows, rows_at_once)):
        block = numbers.read_all([row for _, row in batch], spans)
        has_number = np.asarray(~(np.isnan(block) | np.isin(block, MISSING_CODES)).all(axis=1))
        kept = []
        for index, (participant, row) in enumerate(batch):
            # A row of text that is no code for "missing" is kept, to be reported.
            if not has_number[index] and all(is_missing(row.cells[place]) for place in numeric or places):
                continue
            kept.append(index)
            ids.append(participant)
            for place, cells in texts.items():
                cells.append(row.cells[place])
        blocks.append(block[kept])
    values = np.vstack(blocks)

    also_numeric = {place: numbers.read(cells) for place, cells in texts.items() if not is_words(cells)}
    feature_places = [*numeric, *also_numeric]
    if also_numeric:
        values = np.column_stack([values, *also_numeric.values()])
        values = values[:, np.argsort(feature_places)]
    numbers.check()
    columns = tuple(table.header[place] for place in sorted(feature_places))
    return Matrix(tuple(ids), columns, values)


def _without_digits(places: Sequence[int], head: Sequence[tuple[str, Row]], header: list[str]) -> list[int]:
    """The columns that may hold words: those without a digit in the longest of the first rows."""
    longest = max((row for _, row in head), key=lambda row: len(row.text), default=None)
    cells = longest.text.split(longest.separator) if longest else header
    return [place for place in places if not DIGIT.search(cells[place])]


def _spans(places: Sequence[int]) -> Iterator[tuple[int, int]]:
    """Rising places as ranges: 1, 2, 3, 7 give (1, 4) and (7, 8)."""
    for _, pairs in groupby(enumerate(places), key=lambda pair: pair[1] - pair[0]):
        adjacent = [place for _, place in pairs]
        yield adjacent[0], adjacent[-1] + 1


def _from_parquet(path: Path, skipped: Collection[str]) -> Matrix:
    from pyarrow import types

    table = read_parquet(path)
    numbers = Numbers(path)
    id_place = id_column(table.column_names)
    if id_place is None:
        raise InputError(f"{path} has no column participant_id. Its columns are {listing(table.column_names)}.")
    ids = _ids(table.column(id_place).to_pylist(), path)
    columns: list[str] = []
    blocks = [np.empty((len(ids), 0))]
    has_lists = False
    for place, (name, column) in enumerate(zip(table.column_names, table.columns, strict=True)):
        if place == id_place or folded(name) in skipped:
            continue
        if types.is_nested(column.type):
            blocks.append(_stacked(column.to_numpy(), f"{path}, column {name}"))
            columns += numbered(blocks[-1].shape[1])
            if has_lists:
                raise InputError(f"{path} has more than one column of lists. Give each embedding a file of its own.")
            has_lists = True
        elif types.is_floating(column.type) or types.is_integer(column.type):
            blocks.append(column.to_numpy())
            columns.append(label(name))
        else:
            cells = [as_text(value) for value in column.to_pylist()]
            if not is_words(cells):
                blocks.append(numbers.read(cells))
                columns.append(label(name))
    numbers.check()
    return Matrix(ids, tuple(columns), np.column_stack(blocks))


def _stacked(vectors: Sequence[Any], source: str) -> NDArray[np.float64]:
    try:
        width = next((len(vector) for vector in vectors if vector is not None), 0)
        rows = [np.full(width, np.nan) if vector is None else vector for vector in vectors]
        return np.array(rows, dtype=np.float64).reshape(len(rows), width)
    except (ValueError, TypeError):
        raise InputError(f"{source} must hold lists of numbers, all of one length.") from None


def _from_arrays(path: Path) -> Matrix:
    arrays = read_arrays(path)
    ids_name = next((name for name in arrays if folded(name).removesuffix("s") in ID_HEADERS), None)
    ids = _ids(arrays.pop(ids_name).ravel().tolist(), path) if ids_name else _ids_beside(path)
    names = arrays.pop("columns", None)
    matrices = {name: array for name, array in arrays.items() if array.ndim == 2 and array.dtype.kind in "fiu"}
    if "values" not in matrices and len(matrices) != 1:
        held = listing(f"{name} of shape {array.shape} and type {array.dtype}" for name, array in arrays.items())
        raise InputError(f"{path} needs one matrix of numbers, with a row for each id. It holds {held or 'none'}.")
    values = matrices.get("values", next(iter(matrices.values())))
    if names is None:
        columns = numbered(values.shape[1])
    else:
        columns = tuple(label(as_text(name)) for name in names.ravel().tolist())
    if values.shape != (len(ids), len(columns)):
        raise InputError(f"{path} has {len(ids)} ids and {len(columns)} columns, but values of {values.shape}.")
    return Matrix(ids, columns, values.astype(np.float64, copy=False))


def _ids_beside(path: Path) -> tuple[str, ...]:
    beside = path.with_name(re.sub(r"\.np[yz](\.gz)?$", ".ids.txt", path.name, flags=re.IGNORECASE))
    if not beside.exists():
        raise InputError(
            f"{path} has no ids, and rows are never matched by position. List them in {beside}, one a line, "
            "or save both with np.savez(file, ids=..., values=...)."
        )
    cells = [" ".join(row.cells) for row in read_rows(beside)]
    has_header = id_column(cells[:1]) is not None
    return _ids(cells[1:] if has_header else cells, beside)


def _ids(values: Sequence[object], path: Path) -> tuple[str, ...]:
    ids = tuple(label(as_text(value)) for value in values)
    for row, participant in enumerate(ids, 1):
        if is_missing(participant):
            raise InputError(f"{path}, row {row}: the participant's id is missing.")
    return ids
