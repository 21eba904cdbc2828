"""Cells as numbers."""

import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fedaudit.errors import InputError
from fedaudit.inputs.rows import Row

MISSING = frozenset({"", "n/a", "na", "nan", "#n/a", "null"})
MISSING_CODES = (-999, -9999)
DIGIT = re.compile(r"\d")
_THOUSANDS = r"[-+]?[1-9]\d{0,2},\d{3}"
_DECIMAL_COMMA = re.compile(rf"^(?!{_THOUSANDS}$)[-+]?\d*,\d+(?:[eE][-+]?\d+)?$", re.MULTILINE)


def is_missing(cell: str) -> bool:
    text = cell.strip().casefold()
    return text in MISSING or ("999" in text and bool(re.fullmatch(r"[-\N{MINUS SIGN}]9999?([.,]0+)?", text)))


@lru_cache(maxsize=4096)  # every time series of a site has the same header
def is_value(cell: str) -> bool:
    """Whether the cell is a number, or stands in the place of one."""
    try:
        float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return is_missing(cell)
    return True


def is_words(cells: Sequence[str]) -> bool:
    """Whether a column holds text and not one digit, which makes it a remark and no damaged feature."""
    return not all(map(is_value, cells)) and not any(DIGIT.search(cell) and not is_missing(cell) for cell in cells)


class Numbers:
    """Reads the numbers of one file, whose decimal mark is a point or a comma throughout."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._point = self._comma = self._doubtful = ""

    def read(self, cells: Sequence[str]) -> NDArray[np.float64]:
        """The cells as numbers, with NaN for any that is missing or not a number."""
        try:
            values = np.array(cells, dtype=np.float64)
        except ValueError:
            values = np.array([self._read(cell.strip()) for cell in cells])
        self._point = self._point or next((cell for cell in cells if re.search(r"\.\d", cell)), "")
        return values

    def read_all(self, rows: Sequence[Row], spans: Sequence[tuple[int, int]]) -> NDArray[np.float64]:
        """What ``read`` gives for the cells from ``first`` up to ``last`` of each span, a row for each row."""
        width = sum(last - first for first, last in spans)
        text = "\n".join(row.between(*span).replace(row.separator, "\n") for row in rows for span in spans)
        if not self._point and "." in text and (point := re.search(r"\.\d", text)):
            start = text.rfind("\n", 0, point.start()) + 1
            self._point = text[start : point.end() + 40].partition("\n")[0].strip()
        if "," in text and (comma := _DECIMAL_COMMA.search(text)):
            self._comma, text = comma[0], text.replace(",", ".")
            self.check()
        if (values := _plain_numbers(text)) is None or len(values) != len(rows) * width:
            values = np.array([self.read([c for span in spans for c in row.cells[slice(*span)]]) for row in rows])
        return values.reshape(len(rows), width)

    def _read(self, cell: str) -> float:
        if "," in cell:
            if re.fullmatch(_THOUSANDS, cell):
                self._doubtful = cell
            elif _DECIMAL_COMMA.fullmatch(cell):
                self._comma = cell
        try:
            return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
        except ValueError:
            return np.nan

    def check(self) -> None:
        """Refuse the file if a comma in it may have separated thousands."""
        if self._point and (comma := self._comma or self._doubtful):
            raise InputError(
                f"{self._path} has numbers with a comma ({comma}) and with a point ({self._point}). "
                "Use one decimal mark, and no thousands separator."
            )
        if self._doubtful and not self._comma:
            raise InputError(
                f"{self._path}: the comma in {self._doubtful} may be a decimal mark or a thousands separator. "
                "Save the file with decimal points and no thousands separator."
            )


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
