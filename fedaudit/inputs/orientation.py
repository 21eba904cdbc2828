"""Telling a time series from what looks like one: a connectivity matrix, or a series with a row for each region.

Both give correlations without any error, and the correlations mean nothing.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fedaudit.errors import InputError
from fedaudit.inputs.connectivity import starts_with_block

Floats = NDArray[np.float64]

_FRAME = re.compile(r"(t|tr|tp|time|timepoint|frame|vol|volume|scan|sample)s?")
_FRAME_LABEL = re.compile(r"(?<![a-z])(t|tr|tp|s|sec|ms|row|img|nii)(?![a-z])|time|frame|vol|scan|sample|brick")
_DEFAULT_STEMS = ("", "v", "x", "var", "col", "column", "unnamed")
"""How pandas, R, MATLAB and spreadsheets begin the names of columns that have none."""
_FEWEST_FRAMES = 20
"""No scan is shorter, whereas an atlas of networks has 7 or 17 regions."""
_SMOOTH = 0.25
"""A correlation of neighbours that noise does not reach by chance. That of BOLD frames is higher."""


def as_matrix_error(path: Path) -> InputError:
    return InputError(
        f"{path} holds a connectivity matrix, and no time series. Give such files as a feature set: "
        "--features NAME=PATTERN, or under [data.features] in the site file."
    )


def as_rows_error(path: Path, sign: str) -> InputError:
    return InputError(
        f"{path} seems to have a row for each region: {sign}. Save it with a row for each frame, under a header of "
        "the regions' names."
    )


def is_matrix(values: Floats) -> bool:
    """Whether the numbers are symmetric or triangular, but for a first row or column that may number the regions.

    A symmetric block may have further columns or rows beside it.
    """
    size = min(values.shape)
    if any(_has_block(values[row:, column:]) for row in (0, 1) for column in (0, 1)):
        return True
    if size < 3 or max(values.shape) > size + 1:
        return False
    square = np.nan_to_num(values[-size:, -size:], posinf=0, neginf=0)
    pairs = np.triu_indices(size, 1)
    upper = square[pairs]
    lower = square.T[pairs]
    if upper.any() and lower.any():
        return np.allclose(upper, lower, rtol=1e-3, atol=1e-5 * np.abs(upper).max())
    return bool(upper.any() or lower.any())


def _has_block(values: Floats) -> bool:
    """The first pair of regions settles it for nearly all series, at no cost."""
    if min(values.shape) < 2 or abs(float(values[0, 1]) - float(values[1, 0])) > 0.01 * abs(values[0, 1]):
        return False
    return starts_with_block(values)


def is_list_of_pairs(values: Floats) -> bool:
    """Whether each row holds two whole numbers and a measurement, as a matrix does in its long form."""
    if values.shape[1] != 3 or not is_whole(values[:, :2]) or is_whole(values[:, 2]):
        return False
    are_region_numbers = bool((values[:, :2] >= 0).all())
    return are_region_numbers and len(np.unique(values[:, :2], axis=0)) == len(values)


def is_whole(values: Floats) -> bool:
    return bool((values == np.round(values)).all())


@lru_cache(maxsize=8)  # every series of a site has the same header
def _stems(labels: tuple[str, ...]) -> frozenset[str]:
    """The letters of each label: ``ROI_1`` and ``ROI_2`` both give ``roi``."""
    return frozenset(re.sub(r"[\W\d_]", "", label).casefold() for label in labels)


def names_regions(header: Sequence[str] | None) -> bool:
    """Whether a header says more than a program writes above columns that have no names."""
    if not header:
        return False
    stems = _stems(tuple(header))
    return len(stems) > 1 or stems.isdisjoint(_DEFAULT_STEMS)


def names_frames(header: Sequence[str]) -> bool:
    """Whether a header is such as ``t0, t1, t2``, ``frame_1, frame_2`` or the seconds ``0, 2, 4``."""
    if len(header) >= _FEWEST_FRAMES and all(map(str.isdecimal, header)):
        numbers = np.array(header, dtype=np.float64)
        return bool(numbers[1] > 1 and (numbers == numbers[1] * np.arange(len(numbers))).all())
    stems = _stems(tuple(header))
    return len(stems) == 1 and all(map(_FRAME.fullmatch, stems))


def labels_regions(labels: Sequence[str]) -> bool:
    """Whether a column holds a different name in each row, and not such labels of frames as ``vol_12`` or ``3[?]``."""
    if len(set(labels)) < len(labels):
        return False
    stems = _stems(tuple(labels))
    if len(stems) > 1:
        return True
    return stems != {""} and not _FRAME_LABEL.search(labels[0].casefold())


def doubt_from_numbering(row_labels: Sequence[str], header: Sequence[str] | None, width: int) -> str:
    """Say why the numbers in front of the rows look like those of regions. Empty if they do not."""
    try:
        numbers = np.array(row_labels, dtype=np.float64)
    except ValueError:
        return ""
    if not len(numbers) or not is_whole(numbers):
        return ""
    steps = np.diff(numbers)
    # Frames are numbered in order, with gaps where some were censored, or are timed in even steps.
    if steps.min() <= 0 or (np.ptp(steps) and numbers[-1] > 3 * len(numbers)):
        return "its rows are numbered like the labels of an atlas"
    if numbers[0] == 0:
        return ""
    if header and header[0] == "0":
        return f"its rows are numbered from {row_labels[0]}, and its columns from 0"
    if width > len(numbers):
        return f"its rows are numbered from {row_labels[0]}, and it has more columns than rows"
    return ""


def require_frames_as_rows(values: Floats, path: Path, doubt: str = "") -> None:
    """Judge by the numbers alone which way time runs, in a file that does not name its regions.

    Parameters
    ----------
    values
        As they were read, and all finite.
    path
        For the message.
    doubt
        What else suggests that the rows are regions. The numbers must then show that they are not.
    """
    rows, columns = values.shape
    if rows < _FEWEST_FRAMES <= columns:
        raise as_rows_error(path, f"it has only {rows} rows, of {columns} numbers")
    down = _smoothness(values)
    along = _smoothness(values.T)
    if doubt and down < max(along, _SMOOTH):
        raise as_rows_error(path, doubt)
    if columns < _FEWEST_FRAMES:
        return
    if _is_centred(values.T) and not _is_centred(values):
        raise as_rows_error(path, "its rows have a mean of 0, and its columns do not")
    # The regions of one network are alike too, but the next but one is as alike as the next.
    if along > max(down, 0) + _SMOOTH and _smoothness(values.T, lag=2) < 0.85 * along:
        raise as_rows_error(path, "its numbers change smoothly along the rows, and less so down the columns")


def _smoothness(values: Floats, lag: int = 1) -> float:
    """The median correlation of a row with a later one, without what whole rows or whole columns have in common."""
    centred = values - values.mean(axis=0)
    centred -= centred.mean(axis=1, keepdims=True)
    lengths = np.linalg.norm(centred, axis=1)
    scales = lengths[lag:] * lengths[:-lag]
    products = np.einsum("ij,ij->i", centred[lag:], centred[:-lag])
    return float(np.median(products / np.where(scales > 0, scales, np.inf)))


def _is_centred(values: Floats) -> bool:
    """Whether each column has had its mean taken away, up to the rounding of text."""
    return bool(np.abs(values.mean(axis=0)).max() <= 1e-3 * values.std())
