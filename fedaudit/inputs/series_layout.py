"""Where the numbers are in a table of time series: below any title and header, and between labels and remarks."""

import re
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fedaudit.errors import InputError
from fedaudit.inputs import orientation
from fedaudit.inputs.netcc import is_netcc
from fedaudit.inputs.numbers import DIGIT, Numbers, is_value, is_words
from fedaudit.inputs.rows import Row, read_rows
from fedaudit.inputs.tables import folded

MIN_FRAMES = 3
_REGION_HEADERS = ("region", "regions", "regionname", "roi", "roiname", "parcel", "node", "network")
_CLOCK_HEADERS = ("time", "times", "timepoint", "frame", "volume", "tr", "index", "unnamed0")
_NUMBER_WITH_UNIT = re.compile(r"\D*\d[\d\s.,]*[.,]\d+\D*")


@dataclass(frozen=True)
class Layout:
    """Where a file's numbers are. The regions are the columns from ``first`` up to ``last``."""

    header: list[str] | None
    frames: list[Row]
    first: int
    last: int


def find_layout(path: Path) -> Layout:
    """Read a table's rows, and refuse one that is too short, too narrow, ragged, or laid out as a matrix."""
    rows = list(read_rows(path))
    if rows and is_netcc(rows[0].cells):
        raise orientation.as_matrix_error(path)
    if rows and rows[0].cells[0] == "#":  # NumPy's way of marking a header
        rows[0] = Row.of(rows[0].line, rows[0].cells[1:])
    if len(rows) < MIN_FRAMES:
        raise InputError(f"{path} has {len(rows)} rows, which is too few for a time series.")

    if _is_triangle(rows):
        raise orientation.as_matrix_error(path)

    # Whatever the file starts with, the rows in its middle are frames.
    middle = len(rows) // 2
    typical = rows[middle].cells
    first = _count_leading_labels(typical, rows[middle + 1].cells)
    start = next((place for place, row in enumerate(rows) if not _is_title(row, len(typical))), 0)
    top = rows[start]
    numbers = _region_numbers(top.cells[first:], [rows[middle], rows[-1]], path)
    if numbers or is_header(top.cells[first:], typical[first:]):
        header = top.cells[:first] + (numbers or top.cells[first:])
        header_width = top.filled
        frames = rows[start + 1 :]
        if not header[0].strip() or folded(header[0]) in _CLOCK_HEADERS:
            first = max(first, 1)  # the row numbers of a data frame, or the frames' times
    else:
        header = None
        header_width = 0
        frames = rows[start:]
    if len(frames) < MIN_FRAMES:
        raise InputError(f"{path} has {len(frames)} frames, which is too few for a time series.")

    last = max(header_width, *(row.filled for row in frames))
    while last > first and _is_remark(frames, last - 1):
        last -= 1
    if last - first < 2:
        raise InputError(f"{path} has fewer than two columns of numbers. Each region needs a column.")
    for row in frames:
        if row.width < last:
            raise InputError(f"{path}, line {row.line}: {row.width} cells where other lines have {last}.")
    if header and header_width < last:
        raise InputError(f"{path} has {last} columns under a header of {header_width}.")
    return Layout(header, frames, first, last)


def sign_of_regions_as_rows(layout: Layout) -> str:
    """Say how the header or the labels of the rows show that rows are regions. Empty if they do not."""
    header = layout.header or []
    if header and folded(header[0]) in _REGION_HEADERS:
        return f"its first column is headed {header[0]}"
    names = header[layout.first : layout.last]
    if orientation.names_frames(names):
        return f"its columns are headed {names[0]}, {names[1]} and so on"
    for place in range(layout.first):
        has_digits = DIGIT.search(layout.frames[0].cell(place))
        if has_digits and orientation.names_regions(names):
            continue
        labels = [row.cell(place) for row in layout.frames]
        if not is_value(labels[0]) and orientation.labels_regions(labels):
            return f"its rows are labelled {labels[0]}, {labels[1]} and so on"
    return ""


def _count_leading_labels(frame: list[str], following: list[str]) -> int:
    """The number of text columns in front, where Athena and AFNI put the file's name and the frame's label.

    A region with one damaged cell, or with a unit after its numbers, is no such column. It stays, to be reported.
    """
    for place, (cell, below) in enumerate(zip(frame, following, strict=False)):
        has_units = cell != below and _NUMBER_WITH_UNIT.fullmatch(cell) and _NUMBER_WITH_UNIT.fullmatch(below)
        if has_units or is_value(cell) or is_value(below):
            return place
    return next((place for place, cell in enumerate(frame) if is_value(cell)), len(frame))


def _is_triangle(rows: list[Row]) -> bool:
    """Whether each row has one cell more than the row above it, or each has one less. The first may be a header."""
    if len(rows) <= MIN_FRAMES or rows[1].filled == rows[2].filled:
        return False
    steps = {below.filled - above.filled for above, below in pairwise(rows[1:])}
    return steps in ({1}, {-1})


def _is_remark(frames: list[Row], place: int) -> bool:
    """Whether a column holds words alone."""

    def cell(row: Row) -> str:
        return row.cells[place] if place < row.width else ""

    # The first cell settles it for nearly all columns, and then the other rows need not be split.
    if DIGIT.search(cell(frames[0])):
        return False
    return is_words([cell(row) for row in frames])


def _is_title(row: Row, width: int) -> bool:
    """Whether a row is text that does not line up with frames of ``width`` cells. A header may be one cell short."""
    lines_up = 1 < row.filled <= width <= row.width + 1
    return not lines_up and not is_value(row.cells[0])


def _region_numbers(cells: list[str], frames: list[Row], path: Path) -> list[str] | None:
    """The cells as a header of region numbers, in whatever format they were saved: 2001.0 and 2.001e+03 become 2001."""
    corner = [] if not cells or (cells[0].strip() and is_value(cells[0])) else cells[:1]
    if not all(map(is_value, cells[len(corner) :])):
        return None
    numbers = Numbers(path).read([cell for cell in cells[len(corner) :] if cell.strip()])
    if not orientation.is_whole(numbers):  # as in nearly all frames, and then no others need be read
        return None
    if not are_region_numbers(numbers, np.concatenate([Numbers(path).read(row.cells) for row in frames])):
        return None
    whole = (f"{number:.0f}" for number in numbers)
    return corner + [next(whole) if cell.strip() else cell for cell in cells[len(corner) :]]


def are_region_numbers(numbers: NDArray[np.float64], measured: NDArray[np.float64]) -> bool:
    """Whether ``numbers`` count up from 0 or 1, or are different whole numbers above ``measured`` fractions."""
    if len(numbers) < 2 or not orientation.is_whole(numbers) or not 0 <= numbers.min() <= numbers.max() < np.inf:
        return False
    if len(set(numbers)) < len(numbers):
        return False
    counts_up = len(numbers) > 2 and numbers[0] in (0, 1) and (np.diff(numbers) == 1).all()
    return bool(counts_up) or not orientation.is_whole(np.nan_to_num(measured))


def is_header(cells: list[str], frame: list[str]) -> bool:
    """Whether ``cells`` name the columns, given a ``frame`` of measurements from the same file.

    They do if most of them are words, or if they count up from 0 or 1. Other rising whole numbers, such as the labels
    2001, 2002, 2101, are a header only if the measurements are not whole numbers too.
    """
    names = [cell.strip() for cell in cells if cell.strip()]
    if not all(map(str.isdecimal, names)):
        return sum(map(is_value, names)) < len(names) / 2
    numbers = [int(name) for name in names]
    if numbers != sorted(set(numbers)):
        return False
    if numbers and numbers[0] <= 1 and numbers[-1] - numbers[0] == len(numbers) - 1:
        return True
    return not all(cell.strip().lstrip("-").isdecimal() for cell in frame)
