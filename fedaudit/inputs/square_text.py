"""A matrix of regions by regions in a text file or a sheet, with or without labels."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fedaudit.errors import InputError
from fedaudit.inputs.connectivity import FEWEST_REGIONS, is_square, pairs_of, pairs_of_block, starts_with_block
from fedaudit.inputs.numbers import Numbers, is_value
from fedaudit.inputs.profiles import Profile
from fedaudit.inputs.tables import folded, label


def read_square(rows: list[list[str]], path: Path) -> Profile | None:
    """The features of a connectivity matrix, or None if the rows neither form a square nor start with one.

    Parameters
    ----------
    rows
        The cells of each line, without the empty ones at its end.
    path
        What messages call the file.
    """
    rows = _without_title(rows)
    header = None
    top = rows[0]
    if top[0].startswith("#"):  # NumPy's way of marking a header
        first = top[0].lstrip("# ")
        top = [first, *top[1:]] if first else top[1:]
    if _are_labels(top[1:], rows[1:]):
        header = top
        rows = rows[1:]
    size = len(rows)
    width = max(map(len, rows))
    row_labels = None
    if _are_labels([row[0] for row in rows], rows) and (header or width > size):
        row_labels = [row[0] for row in rows]
        rows = [row[1:] for row in rows]
        width -= 1
    whole_header = header
    if header:
        if row_labels and len(header) == size + 1:
            header = header[1:]  # the corner, such as XCP-D's Node
        width = max(width, len(header))
    if not is_square((size, width)) or (header and len(header) != size):
        return _read_block(rows, row_labels, whole_header, path)

    matrix = read_numbers(rows, size, path)
    if not header:
        _require_diagonal(rows, matrix, path)
    if not header and not row_labels:
        return pairs_of(matrix, None, path)
    column_names = _names(header or row_labels or ())
    row_names = _names(row_labels or header or ())
    if sorted(row_names) == sorted(column_names):
        place = {name: row for row, name in enumerate(row_names)}
        return pairs_of(matrix[[place[name] for name in column_names]], column_names, path)
    return pairs_of(matrix, _one_naming(row_names, column_names, path), path)


def _read_block(
    rows: list[list[str]], row_labels: list[str] | None, header: list[str] | None, path: Path
) -> Profile | None:
    """The features of the symmetric square that a longer or wider matrix starts with. None if there is none."""
    width = max(map(len, rows))
    if header and len(header) < width:
        return None
    try:
        matrix = read_numbers(rows, width, path)
    except InputError:  # then it is some other table
        return None
    if not starts_with_block(matrix):
        return None
    labels = header[-width:] if header else None
    if row_labels and not _count_up(row_labels):
        labels = row_labels
    return pairs_of_block(matrix, _names(labels[: min(matrix.shape)]) if labels else None, path)


def _without_title(rows: list[list[str]]) -> list[list[str]]:
    """Without the lines on top that are words too few for a header, or are FSL's, such as ``/NumWaves 5``."""
    width = max(map(len, rows))
    for place, row in enumerate(rows[:-FEWEST_REGIONS]):
        is_words = len(row) < width - 1 and not any(map(is_value, row))
        if not is_words and not row[0].startswith("/"):
            return rows[place:]
    return rows[-FEWEST_REGIONS:]


def _are_labels(cells: Sequence[str], rows: Sequence[Sequence[str]]) -> bool:
    """Whether cells name regions: as words, or as different whole numbers that count up or stand beside fractions."""
    if not cells:
        return False
    if sum(map(is_value, cells)) < len(cells) / 2:
        return True
    numbers = [_whole(cell) for cell in cells]
    if None in numbers or len(set(numbers)) < len(numbers):
        return False
    if any(numbers == list(range(start, start + len(numbers))) for start in (0, 1, 2)):
        return True
    return any(_is_fraction(cell) for row in rows for cell in row[1:])


def _whole(cell: str) -> int | None:
    try:
        number = float(cell)
    except ValueError:
        return None
    return int(number) if number.is_integer() else None


def _is_fraction(cell: str) -> bool:
    return any(map(str.isdigit, cell)) and _whole(cell) is None


def _names(cells: Sequence[str]) -> list[str]:
    """Region numbers that were saved in the format of the values, such as 2001.0, become 2001."""
    return [label(cell) if cell.isdecimal() or _whole(cell) is None else str(_whole(cell)) for cell in cells]


def read_numbers(rows: list[list[str]], width: int, path: Path) -> NDArray[np.float64]:
    """The cells as a matrix. Short rows are filled with NaN."""
    numbers = Numbers(path)
    matrix = np.full((len(rows), width), np.nan)
    for place, row in enumerate(rows):
        matrix[place, : len(row)] = numbers.read(row)
        for column in np.flatnonzero(np.isnan(matrix[place, : len(row)])):
            if column != place and not is_value(row[column]):
                raise InputError(f"{path}, row {place + 1} of the matrix: {row[column]!r} is not a number.")
    numbers.check()
    return matrix


def _require_diagonal(rows: list[list[str]], matrix: NDArray[np.float64], path: Path) -> None:
    """With no header, a lower triangle that lacks its diagonal looks like a whole one of one region fewer."""
    is_triangle = all(len(row) == place + 1 for place, row in enumerate(rows))
    diagonal = np.diagonal(matrix)
    if is_triangle and len(np.unique(diagonal[np.isfinite(diagonal)].round(6))) > 1:
        raise InputError(
            f"{path} holds a triangle, and does not show whether its last numbers are the diagonal. "
            "Save the whole matrix, or label its rows and columns."
        )


def _one_naming(row_names: list[str], column_names: list[str], path: Path) -> list[str]:
    """The names of the regions, where rows and columns are labelled differently."""
    if _count_up(row_names):
        return column_names
    # R writes the column 7Networks-1 as X7Networks.1.
    spelt_by_r = all(
        folded(column) in (folded(row), f"x{folded(row)}") for row, column in zip(row_names, column_names, strict=True)
    )
    if spelt_by_r or _count_up([name.removeprefix("V") for name in column_names]):
        return row_names
    unmatched = min(set(row_names) ^ set(column_names), default=row_names[0])
    raise InputError(
        f"{path} is square, but its rows and its columns name different things, such as {unmatched}. "
        "Give both the same regions, or flatten it into one vector."
    )


def _count_up(names: list[str]) -> bool:
    return any(names == [str(start + place) for place in range(len(names))] for start in (0, 1))
