"""Region time series as pipelines write them: a row for each frame, a column for each region."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fedaudit.errors import InputError, Problems
from fedaudit.inputs import bids, orientation
from fedaudit.inputs.arrays import ARRAYS
from fedaudit.inputs.limits import format_of
from fedaudit.inputs.netcc import is_netcc
from fedaudit.inputs.numbers import DIGIT, Numbers, is_missing, is_value, is_words
from fedaudit.inputs.rows import Row, read_rows
from fedaudit.inputs.scans import BoldRun, UnusableScan
from fedaudit.inputs.series_arrays import read_series_array
from fedaudit.inputs.tables import folded, label

_MIN_FRAMES = 3
_MIN_STEPS_OF_A_CLOCK = 10
_REGION_HEADERS = ("region", "regions", "regionname", "roi", "roiname", "parcel", "node", "network")
_CLOCK_HEADERS = ("time", "times", "timepoint", "frame", "volume", "tr", "index", "unnamed0")
_NUMBER_WITH_UNIT = re.compile(r"\D*\d[\d\s.,]*[.,]\d+\D*")
_MAY_BE_TRANSPOSED = (
    " Warning: a file without region names has fewer rows than columns. If its rows are regions, the results mean "
    "nothing: save it with a row for each frame."
)


@dataclass(frozen=True)
class Series:
    regions: tuple[str, ...] | None
    """None if the file has no header."""
    values: NDArray[np.float64]
    """Frames by regions. A region that the pipeline marked as missing throughout is all zero."""
    account: str = ""
    """How the file was read."""
    tr: float | None = None
    """Seconds between frames, if the file tells."""


class RegionOrder:
    """The regions of one file, to which a node's other files are held. They are matched by name if they have names."""

    def __init__(self, series: Series, path: Path) -> None:
        width = series.values.shape[1]
        self.names = series.regions or tuple(str(number + 1) for number in range(width))
        self.account = series.account
        self._path = path
        self._frames = len(series.values)
        self._has_header = bool(series.regions)
        if len(set(self.names)) < width:
            raise InputError(f"{path} gives two regions the same name.")

    @classmethod
    def of_first_readable(cls, runs: Iterable[BoldRun]) -> "RegionOrder":
        """Take the order from the first of ``runs`` that can be used. If none can, say what is wrong with each."""
        problems = Problems()
        for run in runs:
            with problems.noting():
                return cls(read_series(run.bold, run.tr), run.bold)
        raise problems.error()

    def align(self, series: Series, path: Path) -> NDArray[np.float64]:
        """The values of ``series``, which was read from ``path``, with their columns in this order."""
        width = series.values.shape[1]
        if width != len(self.names):
            if len(series.values) == self._frames and not orientation.names_regions(series.regions):
                raise InputError(
                    f"{path} has {width} regions, but {self._path} has {len(self.names)}. Both have {self._frames} "
                    "rows. If they have a row for each region, save them with a row for each frame."
                )
            raise InputError(f"{path} has {width} regions, but {self._path} has {len(self.names)}.")
        if not series.regions or not self._has_header or series.regions == self.names:
            return series.values
        # Case is ignored, unless it is all that tells two regions apart.
        case_matters = len({name.casefold() for name in self.names}) < width
        key = str.strip if case_matters else str.casefold
        places = {key(name): place for place, name in enumerate(series.regions)}
        for name in self.names:
            if key(name) not in places:
                raise InputError(f"{path} lacks the region {name}, which {self._path} has.")
        return series.values[:, [places[key(name)] for name in self.names]]


@dataclass(frozen=True)
class _Layout:
    """Where a file's numbers are. The regions are the columns from ``first`` up to ``last``."""

    header: list[str] | None
    frames: list[Row]
    first: int
    last: int


def read_series(path: Path, stated_tr: float | None = None) -> Series:
    """Read one run's time series.

    A title, leading columns of labels, a first column of frame numbers or times, and trailing columns of remarks are
    passed over. A CIFTI file's own TR is held against ``stated_tr``.

    Raises
    ------
    InputError
        The file is too short, holds a connectivity matrix, has a row for each region, or has a cell that is not a
        number.
    """
    if format_of(path) == ".nii":
        return _from_cifti(path, stated_tr)
    return _from_arrays(path) if format_of(path) in ARRAYS else _from_table(path)


def _from_cifti(path: Path, stated_tr: float | None) -> Series:
    from fedaudit.inputs.cifti import read_parcellated  # nibabel is slow to import, and most nodes never need it

    if not bids.cifti_kind(path):
        raise InputError(f"{path} is not named like a parcellated series, *.ptseries.nii. Give NIfTI files as scans.")
    try:
        regions, values, tr = read_parcellated(path, stated_tr)
    except UnusableScan as error:  # a node without a quality table has only the message to name the file
        raise InputError(f"{error}.") from None
    _make_usable(values, path)
    return Series(regions, values, "The series are CIFTI files, which name their parcels.", tr)


def _make_usable(values: NDArray[np.float64], path: Path, rows_above: int = 0) -> None:
    """Set regions that are missing throughout to 0, and refuse an array that is too short or has other gaps."""
    if len(values) < _MIN_FRAMES:
        raise InputError(f"{path} has {len(values)} frames, which is too few for a time series.")
    values[:, np.isnan(values).all(axis=0)] = 0
    unusable = np.argwhere(~np.isfinite(values))
    if len(unusable):
        row, column = unusable[0]
        raise InputError(
            f"{path} has {values[row, column]} in row {rows_above + row + 1}, column {column + 1}. "
            "Correct it, or remove the file to leave this run out."
        )


def _from_arrays(path: Path) -> Series:
    array = read_series_array(path)
    values = array.values
    if orientation.is_matrix(values):
        raise orientation.as_matrix_error(path)
    labels = _labels_on_top(values)
    start = 1 if labels else 0
    values = values[start:]
    _make_usable(values, path, start)
    if not array.has_frames_as_rows and (orientation.names_frames(labels) if labels else _is_clock(values[0])):
        raise orientation.as_rows_error(path, "its first row holds times")

    regions = array.regions or labels
    account = array.account
    if labels:
        account += " The first row holds the regions' numbers, and is no frame."
    row_labels = []
    if _starts_with_numbering(values):
        row_labels = [f"{number:g}" for number in values[:, 0]]
        values = values[:, 1:]
        regions = regions and regions[1:]
        account += " A first column of frame numbers or times is passed over."
    if not array.has_frames_as_rows:
        doubt = orientation.doubt_from_numbering(row_labels, regions, values.shape[1])
        if values.shape[1] > len(values):
            doubt = doubt or "it is wider than it is long, and its rows are not alike as frames are"
            account += _MAY_BE_TRANSPOSED
        orientation.require_frames_as_rows(values, path, doubt)
    return Series(regions, np.ascontiguousarray(values), account)


def _labels_on_top(values: NDArray[np.float64]) -> tuple[str, ...] | None:
    """The first row of an array, if it numbers the regions. Any number may stand above a column of frame numbers."""
    if len(values) < _MIN_FRAMES:
        return None
    corner = 1 if _starts_with_numbering(values[1:]) else 0
    labelled = values[:, corner:]
    if not _are_region_numbers(labelled[0], labelled[1:]) and not _starts_with_labels(labelled):
        return None
    return tuple(f"{number:.0f}" for number in values[0])


def _from_table(path: Path) -> Series:
    layout = _find_layout(path)
    values = _read_values(layout, path)
    regions = None
    if layout.header:
        regions = _region_names(tuple(layout.header[layout.first : layout.last]))
    elif _is_clock(values[0]):
        raise orientation.as_rows_error(path, "its first row holds times")
    elif _starts_with_labels(values):
        regions = tuple(f"{number:.0f}" for number in values[0])
        values = values[1:]

    leading = layout.first
    if _starts_with_numbering(values):
        values = values[:, 1:]
        regions = regions and regions[1:]
        leading += 1
    if not orientation.names_regions(regions):
        row_labels = [row.cell(leading - 1) for row in layout.frames[-len(values) :]] if leading else []
        doubt = orientation.doubt_from_numbering(row_labels, regions, values.shape[1])
        orientation.require_frames_as_rows(values, path, doubt)

    header = "a header" if regions else "no header"
    account = f"The series have {header}, and rows are taken as frames."
    remarks = max(row.filled for row in layout.frames) - layout.last
    if passed_over := leading + max(remarks, 0):
        account += f" Columns of labels, times or remarks that are passed over: {passed_over}."
    if values.shape[1] > len(values) and not orientation.names_regions(regions):
        account += _MAY_BE_TRANSPOSED
    return Series(regions, values, account)


@lru_cache(maxsize=8)  # every series of a site has the same header
def _region_names(header: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(label(cell.strip(" #")) for cell in header)


def _starts_with_labels(values: NDArray[np.float64]) -> bool:
    """Whether the first row of a file of whole numbers is too unlike the others to be a frame."""
    top = values[0]
    if not orientation.is_whole(top) or top.min() < 0 or len(set(top)) < len(top):
        return False
    frames = values[1:]
    means = frames.mean(axis=0)
    # A scan's first frame may be brighter than the rest by many deviations, but not by half.
    is_far = np.abs(top - means) > np.maximum(10 * frames.std(axis=0), np.abs(means) / 2)
    return len(frames) >= _MIN_STEPS_OF_A_CLOCK and bool(is_far.mean() > 0.5)


def _starts_with_numbering(values: NDArray[np.float64]) -> bool:
    """Whether the first column holds the rows' numbers or times, and is no region."""
    return values.shape[1] > 2 and (_is_clock(values[:, 0]) or _numbers_the_rows(values))


def _numbers_the_rows(values: NDArray[np.float64]) -> bool:
    """Whether the first column has another whole number in each row, beside measurements that are not whole."""
    column = values[:, 0]
    if not orientation.is_whole(column) or column.min() < 0:
        return False
    return len(set(column)) == len(column) and not orientation.is_whole(values[:, 1:])


def _find_layout(path: Path) -> _Layout:
    rows = list(read_rows(path))
    if rows and is_netcc(rows[0].cells):
        raise orientation.as_matrix_error(path)
    if rows and rows[0].cells[0] == "#":  # NumPy's way of marking a header
        rows[0] = Row.of(rows[0].line, rows[0].cells[1:])
    if len(rows) < _MIN_FRAMES:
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
    if len(frames) < _MIN_FRAMES:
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
    return _Layout(header, frames, first, last)


def _read_values(layout: _Layout, path: Path) -> NDArray[np.float64]:
    numbers = Numbers(path)
    values = numbers.read_all(layout.frames, range(layout.first, layout.last))
    numbers.check()
    if orientation.is_matrix(values) or orientation.is_list_of_pairs(values):
        raise orientation.as_matrix_error(path)
    if sign := _sign_of_regions_as_rows(layout):
        raise orientation.as_rows_error(path, sign)
    for region in np.flatnonzero(np.isnan(values).all(axis=0)):
        if all(is_missing(row.cells[layout.first + region]) for row in layout.frames):
            values[:, region] = 0
    unusable = np.argwhere(~np.isfinite(values))
    if len(unusable):
        frame, region = unusable[0]
        row = layout.frames[frame]
        column = layout.first + region
        raise InputError(
            f"{path}, line {row.line}, column {column + 1}: {row.cells[column]!r} is not a number. "
            "Correct it, or remove the file to leave this run out."
        )
    return values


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
    if len(rows) <= _MIN_FRAMES or rows[1].filled == rows[2].filled:
        return False
    steps = {below.filled - above.filled for above, below in pairwise(rows[1:])}
    return steps in ({1}, {-1})


def _sign_of_regions_as_rows(layout: _Layout) -> str:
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


def _is_clock(column: NDArray[np.float64]) -> bool:
    """Whether a column holds frame numbers or times, under any name. They rise in even steps, which no signal does."""
    steps = np.diff(column)
    return len(steps) >= _MIN_STEPS_OF_A_CLOCK and bool(np.ptp(steps) < 0.02 * steps[0])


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
    if not _are_region_numbers(numbers, np.concatenate([Numbers(path).read(row.cells) for row in frames])):
        return None
    whole = (f"{number:.0f}" for number in numbers)
    return corner + [next(whole) if cell.strip() else cell for cell in cells[len(corner) :]]


def _are_region_numbers(numbers: NDArray[np.float64], measured: NDArray[np.float64]) -> bool:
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
