"""Region time series as pipelines write them: a row for each frame, a column for each region."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fedaudit.errors import InputError
from fedaudit.inputs import bids, orientation
from fedaudit.inputs.arrays import ARRAYS
from fedaudit.inputs.limits import format_of
from fedaudit.inputs.numbers import Numbers, is_missing
from fedaudit.inputs.scans import UnusableScan
from fedaudit.inputs.series_arrays import read_series_array
from fedaudit.inputs.series_layout import MIN_FRAMES, Layout, are_region_numbers, find_layout, sign_of_regions_as_rows
from fedaudit.inputs.tables import label

_MIN_STEPS_OF_A_CLOCK = 10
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
    if len(values) < MIN_FRAMES:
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
    if len(values) < MIN_FRAMES:
        return None
    corner = 1 if _starts_with_numbering(values[1:]) else 0
    labelled = values[:, corner:]
    if not are_region_numbers(labelled[0], labelled[1:]) and not _starts_with_labels(labelled):
        return None
    return tuple(f"{number:.0f}" for number in values[0])


def _from_table(path: Path) -> Series:
    layout = find_layout(path)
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


def _read_values(layout: Layout, path: Path) -> NDArray[np.float64]:
    numbers = Numbers(path)
    values = numbers.read_all(layout.frames, range(layout.first, layout.last))
    numbers.check()
    if orientation.is_matrix(values) or orientation.is_list_of_pairs(values):
        raise orientation.as_matrix_error(path)
    if sign := sign_of_regions_as_rows(layout):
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


def _is_clock(column: NDArray[np.float64]) -> bool:
    """Whether a column holds frame numbers or times, under any name. They rise in even steps, which no signal does."""
    steps = np.diff(column)
    return len(steps) >= _MIN_STEPS_OF_A_CLOCK and bool(np.ptp(steps) < 0.02 * steps[0])
