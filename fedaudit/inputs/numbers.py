"""Cells as numbers."""

import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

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
_DECIMAL_COMMA = re.compile(rf"^(?!{_THOUSANDS}$)[-+]?\d*,\d+(?:[eE][-+]?\d+)?$")


def is_missing(cell: str) -> bool:
    """Whether the cell is empty, a word such as ``n/a``, or the code -999 or -9999."""
    text = cell.strip().casefold()
    return text in MISSING or bool(_MISSING_CODE.fullmatch(text))


def codes_as_nan(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """A copy with NaN for each code of a missing value, which a mean or a comparison would take for a number."""
    return np.where(np.isin(values, MISSING_CODES), np.nan, values)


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

    Parameters
    ----------
    path
        The file, for messages.
    unreadable
        What a cell gives that is neither a number nor missing. A missing one gives NaN.
    """

    def __init__(self, path: Path, unreadable: float = np.nan) -> None:
        self.path = path
        self._unreadable = unreadable
        # An example of each kind of number that has been seen, for messages.
        self._point = ""
        self._comma = ""
        self._doubtful = ""

    def read(self, cells: Sequence[str]) -> NDArray[np.float64]:
        """A few cells as numbers."""
        try:
            values = np.array(cells, dtype=np.float64)
        except ValueError:
            values = np.array([self._read(cell.strip()) for cell in cells])
        if not self._point:
            self._point = next((cell for cell in cells if _DECIMAL_POINT.search(cell)), "")
        return values

    def read_all(self, rows: Sequence[Row], places: Sequence[int]) -> NDArray[np.float64]:
        """The numbers in the columns at ``places``, as a matrix. It is much faster than `read` for each row."""
        from fedaudit.inputs.cells import Cells  # here, so that commands that read no numbers start without Arrow

        if not rows:
            return np.empty((0, len(places)))
        return self.read_arrow(Cells(rows).at(places)).reshape(len(rows), len(places))

    def read_arrow(self, cells: Any) -> NDArray[np.float64]:
        """Do what `read` does, to an Arrow array of text. Only cells that are no plain numbers become strings."""
        from fedaudit.inputs.cells import characters, plain_numbers, take

        if not len(cells):
            return np.empty(0)
        held = characters(cells)
        if not self._point and b"." in held:
            self._point = _first(cells, _DECIMAL_POINT)
        has_commas = b"," in held
        if not self._comma and has_commas:
            self._comma = _first(cells, _DECIMAL_COMMA)
        values, others = plain_numbers(cells, spaces=b" " in held, decimal_comma=has_commas and bool(self._comma))
        if len(others):
            values[others] = self.read(take(cells, others).to_pylist())
        return values

    def _read(self, cell: str) -> float:
        if "," in cell:
            if re.fullmatch(_THOUSANDS, cell):
                self._doubtful = cell
            elif _DECIMAL_COMMA.fullmatch(cell):
                self._comma = cell
        try:
            return _as_float(cell)
        except ValueError:
            return np.nan if is_missing(cell) else self._unreadable

    def check(self) -> None:
        """Refuse the file if a comma in it may have separated thousands."""
        comma = self._comma or self._doubtful
        if self._point and comma:
            raise InputError(
                f"{self.path} has numbers with a comma ({comma}) and with a point ({self._point}). "
                "Use one decimal mark, and no thousands separator."
            )
        if self._doubtful and not self._comma:
            raise InputError(
                f"{self.path}: the comma in {self._doubtful} may be a decimal mark or a thousands separator. "
                "Save the file with decimal points and no thousands separator."
            )


def _first(cells: Any, pattern: re.Pattern[str]) -> str:
    """The first cell of an Arrow array in which the pattern is found. Empty if there is none."""
    return next(filter(pattern.search, (cell.as_py().strip() for cell in cells)), "")
