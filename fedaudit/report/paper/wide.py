"""A table as a paper prints it: a few columns that name each row, and groups of columns of numbers."""

import csv
import io
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from fedaudit.errors import printable
from fedaudit.files import FORMULA_STARTS
from fedaudit.results.words import decimal

if TYPE_CHECKING:
    import pandas as pd

Style = Callable[[float], str]
"""Writes a number with the digits that its column shows."""


def places(count: int) -> Style:
    return lambda value: decimal(value, count)


def p_value(p: float) -> str:
    if p < 0.0001:
        return "<0.0001"
    return decimal(p, 4 if p < 0.01 else 3)


@dataclass
class WideTable:
    """Rows and groups of columns stand in the order in which `put` first names them."""

    caption: str
    row_names: tuple[str, ...]
    """The headers of the columns that name a row."""
    _cells: dict[tuple[str, ...], dict[tuple[str, str], float]] = field(default_factory=dict)
    _styles: dict[str, dict[str, Style]] = field(default_factory=dict)

    def put(self, row: tuple[str, ...], group: str, column: str, value: float | None, style: Style) -> None:
        """Fill one cell. None leaves it empty, and a row or column that stays empty is not in the table."""
        if value is not None:
            self._cells.setdefault(row, {})[group, column] = value
            self._styles.setdefault(group, {})[column] = style

    def put_percent(self, row: tuple[str, ...], group: str, column: str, share: float | None, digits: int = 1) -> None:
        self.put(row, group, f"{column} (%)", None if share is None else 100 * share, places(digits))

    @property
    def rows(self) -> list[tuple[str, ...]]:
        return list(self._cells)

    @property
    def columns(self) -> list[tuple[str, str]]:
        """Each column of numbers, as its group and its own name. The group may be empty."""
        return [(group, column) for group, styles in self._styles.items() for column in styles]

    def printed(self, row: tuple[str, ...]) -> list[str]:
        """The row's numbers as text, which is empty where it has none."""
        texts = []
        for group, column in self.columns:
            value = self._cells[row].get((group, column))
            texts.append("" if value is None else self._styles[group][column](value))
        return texts

    def to_frame(self) -> "pd.DataFrame":
        """With every digit. The caption is in its ``attrs``."""
        import pandas as pd  # Imported here so that a simulation starts without it.

        values = [[cells.get(column) for column in self.columns] for cells in self._cells.values()]
        index = pd.MultiIndex.from_tuples(self.rows, names=self.row_names)
        if len(self.row_names) == 1:
            index = index.get_level_values(0)
        frame = pd.DataFrame(values, index, pd.MultiIndex.from_tuples(self.columns))
        frame.attrs["caption"] = self.caption
        return frame

    def to_csv(self, label: str = "") -> str:
        """With one line of headers, and the printed digits. A ``label`` heads a last, empty column."""
        buffer = io.StringIO()
        buffer.write("\N{BYTE ORDER MARK}")  # Without it, Excel does not read UTF-8.
        writer = csv.writer(buffer, lineterminator="\n")
        headers = [f"{group}: {column}" if group else column for group, column in self.columns]
        labels = [label] if label else []
        writer.writerow(map(_as_text, [*self.row_names, *headers, *labels]))
        for row in self.rows:
            writer.writerow([*map(_as_text, row), *self.printed(row), *("" for _ in labels)])
        return buffer.getvalue()


def _as_text(text: str) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    text = printable(text)
    return "'" + text if text.lstrip().startswith(FORMULA_STARTS) else text
