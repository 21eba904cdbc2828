"""Many rows at once, split into cells by Arrow.

The cells of all rows lie in one Arrow array. Arrow's own CSV reader makes an array for each column, which takes
seconds for the tens of thousands of columns of a connectome. Arrays are made from buffers here, and read through
DLPack, because `pyarrow.array` and `to_numpy` import pandas.
"""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow
from numpy.typing import ArrayLike, NDArray
from pyarrow import compute

from fedaudit.inputs.rows import Row

_PLAIN_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"


class Cells:
    """The cells of some rows, which may differ in width."""

    def __init__(self, rows: Sequence[Row]) -> None:
        parts = []
        for separator, alike in groupby(rows, key=lambda row: row.separator):
            text = separator.join(row.text for row in alike).encode()
            buffers = [None, pyarrow.py_buffer(np.array([0, len(text)], np.int64)), pyarrow.py_buffer(text)]
            whole = pyarrow.Array.from_buffers(pyarrow.large_string(), 1, buffers)
            parts.append(compute.split_pattern(whole, separator).flatten())
        self._cells = parts[0] if len(parts) == 1 else pyarrow.concat_arrays(parts)
        self._row_starts = np.cumsum([0, *(row.width for row in rows[:-1])])

    def at(self, places: ArrayLike) -> Any:
        """The cells of these columns, which every row must have, row after row in one array."""
        return take(self._cells, np.add.outer(self._row_starts, np.asarray(places, np.int64)).ravel())


def take(cells: Any, indices: NDArray[Any]) -> Any:
    buffer = pyarrow.py_buffer(indices.astype(np.int64, copy=False))
    return cells.take(pyarrow.Array.from_buffers(pyarrow.int64(), len(indices), [None, buffer]))


def characters(cells: Any) -> bytes:
    """All cells run together, in which to look for one character far faster than cell by cell."""
    return cells.buffers()[2].to_pybytes()


def plain_numbers(cells: Any, *, spaces: bool, decimal_comma: bool) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
    """Parse the cells that are plain numbers, correctly rounded as by ``float``.

    Parameters
    ----------
    cells
        An Arrow array of text.
    spaces, decimal_comma
        Whether the numbers may have spaces around them, and a comma for their decimal mark.

    Returns
    -------
    values : ndarray
        A number for each cell.
    others : ndarray
        The indices of the cells that are no plain numbers. Their values are NaN.
    """
    if spaces:
        cells = compute.ascii_trim_whitespace(cells)
    if decimal_comma:
        cells = compute.replace_substring(cells, ",", ".")
    try:
        return np.array(np.from_dlpack(cells.cast(pyarrow.float64())), np.float64), np.empty(0, np.intp)
    except pyarrow.ArrowInvalid:
        is_plain = compute.match_substring_regex(cells, _PLAIN_NUMBER)
    mask = np.from_dlpack(is_plain.cast(pyarrow.uint8())).astype(bool)
    values = np.full(len(cells), np.nan)
    values[mask] = np.from_dlpack(cells.filter(is_plain).cast(pyarrow.float64()))
    return values, np.flatnonzero(~mask)
