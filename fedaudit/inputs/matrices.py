"""One file with everyone's features: a table, a Parquet file, or NumPy arrays with ids."""

import re
import zipfile
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, groupby, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedaudit.errors import InputError, listing
from fedaudit.inputs.limits import check_archive, check_shape, format_of, opened, seekable
from fedaudit.inputs.numbers import DIGIT, MISSING_CODES, Numbers, is_missing, is_words
from fedaudit.inputs.rows import LOOKAHEAD, PARQUET, as_text, read_parquet, read_rows
from fedaudit.inputs.tables import ID_HEADERS, Table, folded, id_column, label

NUMPY = (".npy", ".npz")
_CELLS_AT_ONCE = 250_000


class Matrix(NamedTuple):
    ids: tuple[str, ...]
    columns: tuple[str, ...]
    values: NDArray[np.float64]
    """NaN where a cell is not a number."""


def read_matrix(path: Path, skipped: Collection[str]) -> Matrix:
    """Without empty rows, and without the columns whose folded names are among ``skipped``."""
    kind = format_of(path)
    if kind not in (*NUMPY, *PARQUET):
        return _from_table(path, skipped)
    return trimmed(_from_arrays(path) if kind in NUMPY else _from_parquet(path, skipped), skipped)


def trimmed(matrix: Matrix, skipped: Collection[str]) -> Matrix:
    ids, columns, values = matrix
    if len(places := [place for place, name in enumerate(columns) if folded(name) not in skipped]) < len(columns):
        columns, values = tuple(columns[place] for place in places), values[:, places]
    if (empty := np.isnan(values).all(axis=1)).any():
        ids, values = tuple(ids[row] for row in np.flatnonzero(~empty)), values[~empty]
    return Matrix(ids, columns, values)


def numbered(width: int) -> tuple[str, ...]:
    """The names of columns that have none. They are those that pandas gives, so its tables match bare arrays."""
    return tuple(map(str, range(width)))


def _from_table(path: Path, skipped: Collection[str]) -> Matrix:
    table, numbers = Table(path), Numbers(path)
    places = [p for p, name in enumerate(table.folded) if p != table.id_column and name not in skipped]
    rest = iter(table)
    head = list(islice(rest, LOOKAHEAD))
    fullest = max((row for _, row in head), key=lambda row: len(row.text), default=None)
    sample = fullest.text.split(fullest.separator) if fullest else table.header
    # Columns that may be words are kept as text, so that the others can be parsed in bulk.
    doubtful: dict[int, list[str]] = {place: [] for place in places if not DIGIT.search(sample[place])}
    plain = [place for place in places if place not in doubtful]
    rows, spans, ids, blocks = chain(iter(head), rest), list(_spans(plain)), [], [np.empty((0, len(plain)))]
    del head, sample  # tens of megabytes in a wide table
    while batch := list(islice(rows, 1 + _CELLS_AT_ONCE // len(table.header))):
        block = numbers.read_all([row for _, row in batch], spans)
        held = np.asarray(~(np.isnan(block) | np.isin(block, MISSING_CODES)).all(axis=1))
        for number, (participant, row) in enumerate(batch):
            if held[number] or not all(is_missing(row.cells[place]) for place in plain or places):
                held[number] = True
                ids.append(participant)
                for place, cells in doubtful.items():
                    cells.append(row.cells[place])
        blocks.append(block[held])
    values = np.vstack(blocks)
    if late := {place: numbers.read(cells) for place, cells in doubtful.items() if not is_words(cells)}:
        values = np.column_stack([values, *late.values()])[:, np.argsort([*plain, *late])]
    numbers.check()
    return Matrix(tuple(ids), tuple(table.header[place] for place in sorted([*plain, *late])), values)


def _spans(places: Sequence[int]) -> Iterator[tuple[int, int]]:
    for _, pairs in groupby(enumerate(places), key=lambda pair: pair[1] - pair[0]):
        run = [place for _, place in pairs]
        yield run[0], run[-1] + 1


def _from_parquet(path: Path, skipped: Collection[str]) -> Matrix:
    from pyarrow import types

    table, numbers = read_parquet(path), Numbers(path)
    if (key := id_column(table.column_names)) is None:
        raise InputError(f"{path} has no column participant_id. Its columns are {listing(table.column_names)}.")
    ids = _ids(table.column(key).to_pylist(), path)
    columns: list[str] = []
    blocks, lists = [np.empty((len(ids), 0))], 0
    for place, (name, column) in enumerate(zip(table.column_names, table.columns, strict=True)):
        if place == key or folded(name) in skipped:
            continue
        if types.is_nested(column.type):
            blocks.append(_stacked(column.to_numpy(), f"{path}, column {name}"))
            columns += numbered(blocks[-1].shape[1])
            if (lists := lists + 1) > 1:
                raise InputError(f"{path} has more than one column of lists. Give each embedding a file of its own.")
        elif types.is_floating(column.type) or types.is_integer(column.type):
            blocks.append(column.to_numpy())
            columns.append(label(name))
        elif not is_words(cells := [as_text(value) for value in column.to_pylist()]):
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


def read_arrays(path: Path) -> dict[str, NDArray[Any]]:
    """The arrays of an npz file by name, or that of an npy file under ``values``."""
    with opened(path) as packed:
        try:
            file = seekable(path, packed)
            if format_of(path) == ".npy":
                return {"values": _array(file, path)}
            check_archive(path, file)
            with zipfile.ZipFile(file) as archive:
                return {name.removesuffix(".npy"): _array(archive.open(name), path) for name in archive.namelist()}
        except (ValueError, RuntimeError, MemoryError, zipfile.BadZipFile) as error:
            raise InputError(f"Cannot read {path} as NumPy arrays: {error}") from None


def _array(file: Any, path: Path) -> NDArray[Any]:
    """The header is checked first, as NumPy would set aside whatever memory it claims."""
    npy: Any = np.lib.format
    header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = header(file)
    check_shape(path, shape[0] if shape else 1, int(np.prod(shape[1:], dtype=object)))
    if dtype.hasobject:
        raise InputError(
            f"{path} holds Python objects, and loading those could run code. Save ids as np.array(ids, dtype=str)."
        )
    file.seek(0)
    return npy.read_array(file, allow_pickle=False)


def _from_arrays(path: Path) -> Matrix:
    arrays = read_arrays(path)
    key = next((name for name in arrays if folded(name).removesuffix("s") in ID_HEADERS), None)
    ids = _ids(arrays.pop(key).ravel().tolist(), path) if key else _ids_beside(path)
    named = arrays.pop("columns", None)
    matrices = {name: array for name, array in arrays.items() if array.ndim == 2 and array.dtype.kind in "fiu"}
    if "values" not in matrices and len(matrices) != 1:
        held = listing(f"{name} of shape {array.shape} and type {array.dtype}" for name, array in arrays.items())
        raise InputError(f"{path} needs one matrix of numbers, with a row for each id. It holds {held or 'none'}.")
    values = matrices.get("values", next(iter(matrices.values())))
    columns = numbered(values.shape[1]) if named is None else tuple(label(as_text(n)) for n in named.ravel().tolist())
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
    return _ids(cells[1:] if id_column(cells[:1]) == 0 else cells, beside)


def _ids(values: Sequence[object], path: Path) -> tuple[str, ...]:
    ids = tuple(label(as_text(value)) for value in values)
    if lacking := [row for row, participant in enumerate(ids, 1) if is_missing(participant)]:
        raise InputError(f"{path}, row {lacking[0]}: the participant's id is missing.")
    return ids
