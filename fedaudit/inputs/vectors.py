"""A file of features for each participant."""

from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fedaudit.errors import InputError, listing
from fedaudit.inputs.arrays import ARRAYS, read_arrays
from fedaudit.inputs.ids import canonical
from fedaudit.inputs.limits import check_shape, format_of
from fedaudit.inputs.matrices import Matrix, numbered
from fedaudit.inputs.numbers import MISSING_CODES, Numbers, is_value
from fedaudit.inputs.patterns import find_files
from fedaudit.inputs.rows import read_rows
from fedaudit.inputs.tables import folded, id_column, label
from fedaudit.inputs.timeseries import is_header

Vector = tuple[tuple[str, ...], NDArray[np.float64]]


def read_vectors(pattern: Path, ids: Sequence[str], skipped: Collection[str]) -> Matrix:
    """A row for each of ``ids`` who has a file. Several files of one person are runs, and are averaged."""
    # The folders that exist are taken as they are spelt, so that a [ in one of them is no wildcard.
    folder = next(parent for parent in pattern.parents if "{id}" not in str(parent) and parent.is_dir())
    files = find_files(str(pattern.relative_to(folder)), ids, folder)
    if not files:
        raise InputError(f"No file matches {pattern} for any of the participants ({listing(ids, 3)}).")
    someone = next(iter(files))
    first = files[someone][0]
    columns, _ = _vector(first, someone, skipped)
    check_shape(pattern, len(files), len(columns))

    def aligned(path: Path, participant: str) -> NDArray[np.float64]:
        names, values = _vector(path, participant, skipped)
        if names == columns:
            return values
        if len(names) != len(columns):
            raise InputError(f"{path} has {len(names)} features, but {first} has {len(columns)}.")
        place = {name: number for number, name in enumerate(names)}
        if absent := [name for name in columns if name not in place]:
            raise InputError(f"{path} lacks the feature {absent[0]}, which {first} has.")
        return values[[place[name] for name in columns]]

    rows = []
    for participant, paths in files.items():
        runs = [aligned(path, participant) for path in paths]
        rows.append(np.mean(runs, axis=0))
    return Matrix(tuple(files), columns, np.array(rows))


def _vector(path: Path, participant: str, skipped: Collection[str]) -> Vector:
    names, values = _from_array(path) if format_of(path) in ARRAYS else _from_rows(path, participant, skipped)
    # Averaging runs would hide the code for a missing value.
    return names, np.where(np.isin(values, MISSING_CODES), np.nan, values)


def _from_array(path: Path) -> Vector:
    arrays = [array for array in read_arrays(path).values() if array.dtype.kind in "fiu" and array.ndim]
    if len(arrays) != 1 or max(arrays[0].shape) != arrays[0].size:
        raise InputError(
            f"{path} must hold one vector of numbers. It holds {listing(a.shape for a in arrays) or 'none'}. "
            "If these are tokens or windows, pool them into one vector first."
        )
    return numbered(arrays[0].size), arrays[0].astype(np.float64).ravel()


def _from_rows(path: Path, participant: str, skipped: Collection[str]) -> Vector:
    rows = [row.cells[: row.filled] for row in read_rows(path)]
    if rows and all(len(row) == 1 for row in rows):
        column = [row[0] for row in rows]
        has_header = not is_value(column[0])
        rows = [column[1:] if has_header else column]
    if len(rows) == 1:
        rows.insert(0, list(numbered(len(rows[0]))))
    elif len(rows) != 2 or len(rows[0]) != len(rows[1]) or not is_header(*rows):
        found = f"{len(rows)} rows"
        if rows:
            widths = dict.fromkeys(map(len, rows))
            found += f", of {listing(widths)} cells"
        raise InputError(
            f"{path} must hold one row or one column of numbers, with or without a header. It has {found}."
        )
    header, cells = rows
    id_place = id_column(header)
    if id_place is not None and canonical(cells[id_place]) != canonical(participant):
        raise InputError(f"{path} is named for participant {participant}, but holds the id {cells[id_place]}.")
    places = [place for place, name in enumerate(header) if place != id_place and folded(name) not in skipped]
    numbers = Numbers(path)
    values = numbers.read([cells[place] for place in places])
    numbers.check()
    return tuple(label(header[place]) for place in places), values
