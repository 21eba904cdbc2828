"""Cells as numbers."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import product
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fedaudit.errors import InputError
from fedaudit.inputs.rows import Row

MISSING = frozenset({"", "n/a", "na", "nan", "#n/a", "null"})
MISSING_CODES = (-999, -9999)
DIGIT = re.compile(r"\d")
_MISSING_CODE = re.compile(r"[-\N{MINUS SIGN}]9999?([.,]0+)?")
_DECIMAL_POINT = re.compile(r"\.\d")
_THOUSANDS = r"[-+]?[1-9]\d{0,2},\d{3}"
"""A number such as 1,234, whose comma may be a decimal mark or a thousands separator."""
_DECIMAL_COMMA = re.compile(rf"^(?!{_THOUSANDS}$)[-+]?\d*,\d+(?:[eE][-+]?\d+)?$", re.MULTILINE)


def is_missing(cell: str) -> bool:
    """Whether the cell is empty, a word such as ``n/a``, or the code -999 or -9999."""
    text = cell.strip().casefold()
    return text in MISSING or bool(_MISSING_CODE.fullmatch(text))


def _as_float(cell: str) -> float:
    return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))


@lru_cache(maxsize=4096)  # every time series of a site has the same header
def is_value(cell: str) -> bool:
    """Whether the cell is a number, or stands in the place of one."""
    try:
        _as_float(cell)
    except ValueError:
        return is_missing(cell)
    return True


def is_words(cells: Sequence[str]) -> bool:
    """Whether a column holds text and not one digit, which makes it a remark and no damaged feature."""
    if all(map(is_value, cells)):
        return False
    return not any(DIGIT.search(cell) and not is_missing(cell) for cell in cells)


class Numbers:
    """Reads the numbers of one file, whose decimal mark is a point or a comma throughout.

    Whether ``1,234`` is 1.234 depends on the file's other cells. So call `check` after reading the last of them.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        # An example of each kind of number that has been seen, for messages.
        self._point = ""
        self._comma = ""
        self._doubtful = ""

    def read(self, cells: Sequence[str]) -> NDArray[np.float64]:
        """The cells as numbers, with NaN for any that is missing or not a number."""
        try:
            values = np.array(cells, dtype=np.float64)
        except ValueError:
            values = np.array([self._read(cell.strip()) for cell in cells])
        if not self._point:
            self._point = next((cell for cell in cells if _DECIMAL_POINT.search(cell)), "")
        return values

    def read_all(self, rows: Sequence[Row], spans: Sequence[tuple[int, int]]) -> NDArray[np.float64]:
        """Do what `read` does, for many rows at once and much faster.

        Parameters
        ----------
        rows
            Lines of the file.
        spans
            The columns to read, as pairs of a first place and the place after the last.

        Returns
        -------
        ndarray
            Shape (rows, columns in all spans).
        """
        width = sum(last - first for first, last in spans)
        text = "\n".join(row.between(*span).replace(row.separator, "\n") for row, span in product(rows, spans))
        if not self._point and "." in text:
            self._point = _first_with_point(text)
        # Looking for the character alone is far quicker than the pattern.
        comma = _DECIMAL_COMMA.search(text) if "," in text else None
        if comma:
            self._comma = comma[0]
            self.check()
            text = text.replace(",", ".")
        values = _plain_numbers(text)
        if values is None or len(values) != len(rows) * width:
            values = np.array([self.read(_cells_in(row, spans)) for row in rows])
        return values.reshape(len(rows), width)

    def _read(self, cell: str) -> float:
        if "," in cell:
            if re.fullmatch(_THOUSANDS, cell):
                self._doubtful = cell
            elif _DECIMAL_COMMA.fullmatch(cell):
                self._comma = cell
        try:
            return _as_float(cell)
        except ValueError:
            return np.nan

    def check(self) -> None:
        """Refuse the file if a comma in it may have separated thousands."""
        comma = self._comma or self._doubtful
        if self._point and comma:
            raise InputError(
                f"{self._path} has numbers with a comma ({comma}) and with a point ({self._point}). "
                "Use one decimal mark, and no thousands separator."
            )
        if self._doubtful and not self._comma:
            raise InputError(
                f"{self._path}: the comma in {self._doubtful} may be a decimal mark or a thousands separator. "
                "Save the file with decimal points and no thousands separator."
            )


def _cells_in(row: Row, spans: Sequence[tuple[int, int]]) -> list[str]:
    cells = []
    for first, last in spans:
        cells += row.cells[first:last]
    return cells


def _first_with_point(lines: str) -> str:
    """The first line that has a decimal point, cut short for a message. Empty if none has."""
    point = _DECIMAL_POINT.search(lines)
    if not point:
        return ""
    start = lines.rfind("\n", 0, point.start()) + 1
    return lines[start : point.end() + 40].partition("\n")[0].strip()


def _plain_numbers(lines: str) -> NDArray[np.float64] | None:
    """One number from each line, correctly rounded as by ``float``. None unless all are plain, with decimal points."""
    import pyarrow
    from pyarrow import csv

    # Arrow's own copy: its reading thread may let go of the buffer late, and must then not need the interpreter.
    sink = pyarrow.BufferOutputStream()
    sink.write(lines.encode())
    sink.write(b"\n")
    try:
        table = csv.read_csv(
            sink.getvalue(),
            csv.ReadOptions(column_names=["x"], use_threads=False),
            csv.ParseOptions(quote_char=False, ignore_empty_lines=False),
            csv.ConvertOptions(column_types={"x": pyarrow.float64()}, null_values=[]),
        )
    except pyarrow.ArrowInvalid:
        return None
    # Not to_numpy, which imports pandas.
    return np.concatenate([np.from_dlpack(chunk) for chunk in table.column(0).chunks])
