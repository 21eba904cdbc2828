"""Region time series as pipelines write them: a row for each frame, a column for each region."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fedaudit.errors import InputError
from fedaudit.inputs.numbers import DIGIT, Numbers, is_missing, is_value, is_words
from fedaudit.inputs.rows import Row, read_rows
from fedaudit.inputs.tables import folded, label

_MIN_FRAMES, _STEPS_OF_A_CLOCK = 3, 10
_REGIONS = ("region", "regions", "regionname", "roi", "roiname", "parcel")
_CLOCKS = ("time", "times", "timepoint", "frame", "volume", "tr", "index", "unnamed0")


@dataclass(frozen=True)
class Series:
    regions: tuple[str, ...] | None
    """None if the file has no header."""
    values: NDArray[np.float64]
    """Frames by regions. A region that the pipeline marked as missing throughout is all zero."""


def read_series(path: Path) -> Series:
    rows = list(read_rows(path))
    if rows and rows[0].cells[0] == "#":  # NumPy's way of marking a header
        rows[0] = Row.of(rows[0].line, rows[0].cells[1:])
    if len(rows) < _MIN_FRAMES:
        raise InputError(f"{path} has {len(rows)} rows, which is too few for a time series.")
    middle = rows[len(rows) // 2].cells
    first = _leading_labels(middle, rows[len(rows) // 2 + 1].cells)
    start = next((place for place, row in enumerate(rows) if not _is_title(row, len(middle))), 0)
    top = rows[start].cells[:first] + _plainly_counted(rows[start].cells[first:], path)
    header = top if is_header(top[first:], middle[first:]) else None
    if header and (not header[0].strip() or folded(header[0]) in _CLOCKS):
        first = max(first, 1)  # the row numbers of a data frame, or the frames' times
    frames, named = rows[start + bool(header) :], rows[start].filled if header else 0
    if len(frames) < _MIN_FRAMES:
        raise InputError(f"{path} has {len(frames)} frames, which is too few for a time series.")
    if _is_transposed(header, frames, first):
        raise InputError(f"{path} seems to have a row for each region. Save it with a row for each frame.")
    last = max(named, *(row.filled for row in frames))
    while last > first and _is_remark(frames, last - 1):
        last -= 1
    if last - first < 2:
        raise InputError(f"{path} has fewer than two columns of numbers. Each region needs a column.")
    if ragged := next((row for row in frames if row.width < last), None):
        raise InputError(f"{path}, line {ragged.line}: {ragged.width} cells where other lines have {last}.")
    if header and named < last:
        raise InputError(f"{path} has {last} columns under a header of {named}.")

    numbers = Numbers(path)
    values = numbers.read_all(frames, [(first, last)])
    numbers.check()
    for column in np.flatnonzero(np.isnan(values).all(axis=0)):
        if all(is_missing(row.cells[first + column]) for row in frames):
            values[:, column] = 0
    if len(bad := np.argwhere(~np.isfinite(values))):
        row, column = frames[bad[0][0]], first + bad[0][1]
        raise InputError(
            f"{path}, line {row.line}, column {column + 1}: {row.cells[column]!r} is not a number. "
            "Correct it, or remove the file to leave this run out."
        )
    if values.shape[1] > 2 and _is_clock(values[:, 0]):
        first, values = first + 1, values[:, 1:]
    return Series(tuple(label(cell.strip(" #")) for cell in header[first:last]) if header else None, values)


def _leading_labels(frame: list[str], following: list[str]) -> int:
    """The number of text columns in front, where Athena and AFNI put the file's name and the frame's label.

    A region with one damaged cell, or with a unit after its numbers, is no such column. It stays, to be reported.
    """
    for place, cells in enumerate(zip(frame, following, strict=False)):
        has_units = cells[0] != cells[1] and all(re.fullmatch(r"\D*\d[\d\s.,]*[.,]\d+\D*", cell) for cell in cells)
        if has_units or any(map(is_value, cells)):
            return place
    return next((place for place, cell in enumerate(frame) if is_value(cell)), len(frame))


def _is_transposed(header: list[str] | None, frames: list[Row], labels: int) -> bool:
    """Whether the first column lists regions: by its header, or as a different word without digits in each row."""
    if header and folded(header[0]) in _REGIONS:
        return True
    if not labels or DIGIT.search(frames[0].cells[0]):
        return False
    return len({row.cell(0) for row in frames}) == len(frames)


def _is_clock(column: NDArray[np.float64]) -> bool:
    """Frame numbers or times under any name or none: they rise in even steps, which no signal does."""
    steps = np.diff(column)
    return len(steps) >= _STEPS_OF_A_CLOCK and bool(np.ptp(steps) < 0.02 * steps[0])


def _is_remark(frames: list[Row], place: int) -> bool:
    """Whether a column holds words alone. Its first cell settles it for nearly all."""
    cells = (row.cells[place] if place < row.width else "" for row in frames)
    return not DIGIT.search(first := next(cells)) and is_words([first, *cells])


def _is_title(row: Row, width: int) -> bool:
    fits = 1 < row.filled <= width <= row.width + 1
    return not fits and not is_value(row.cells[0])


def _plainly_counted(cells: list[str], path: Path) -> list[str]:
    """Region numbers that were saved in the format of the frames, such as 1.0, 2.0, 3.0, become 1, 2, 3."""
    if not all(map(is_value, cells)):
        return cells
    numbers = Numbers(path).read([cell for cell in cells if cell.strip()])
    if len(numbers) > 2 and numbers[0] in (0, 1) and (np.diff(numbers) == 1).all():
        plain = (f"{number:.0f}" for number in numbers)
        return [next(plain) if cell.strip() else cell for cell in cells]
    return cells


def is_header(cells: list[str], frame: list[str]) -> bool:
    """Names, or region numbers: whole and rising, which a frame of measurements is not."""
    names = [cell.strip() for cell in cells if cell.strip()]
    if all(map(str.isdecimal, names)):
        numbers = list(map(int, names))
        rising = numbers == sorted(set(numbers))
        consecutive = rising and bool(numbers) and numbers[0] <= 1 and numbers[-1] - numbers[0] == len(numbers) - 1
        return consecutive or (rising and not all(cell.strip().lstrip("-").isdecimal() for cell in frame))
    return 2 * sum(map(is_value, names)) < len(names)
