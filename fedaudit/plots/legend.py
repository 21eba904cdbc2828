"""The legend under a figure."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from fedaudit.plots.text import fit, text_width
from fedaudit.plots.theme import CAPITALS_ALLOWANCE, FONT_SIZE, INK, WIDTH

LineStyle = Literal["solid", "dashed", "dotted", "none"]

_LONGEST_TEXT = 300
_LINE_HEIGHT = 15
# matplotlib takes these as multiples of the font's size.
_SYMBOL_LENGTH = 1.8
_SYMBOL_GAP = 0.5
_LEAST_COLUMN_GAP = 1.0


@dataclass(frozen=True)
class Key:
    """One entry of a legend: a text beside a marker, a line, or nothing."""

    text: str
    colour: str = INK
    marker: str = "none"
    is_hollow: bool = False
    linestyle: LineStyle = "none"

    @property
    def face_colour(self) -> str:
        return "white" if self.is_hollow else self.colour


def legend_height(keys: Sequence[Key]) -> float:
    """The room that `add_legend` needs, in points."""
    if not keys:
        return 0
    return _LINE_HEIGHT * math.ceil(len(keys) / _columns(keys))


def add_legend(figure: Figure, keys: Sequence[Key]) -> None:
    """Put a legend in the lower left corner, in as many columns as fit."""
    symbols = [
        Line2D([], [], color=key.colour, marker=key.marker, markerfacecolor=key.face_colour, linestyle=key.linestyle)
        for key in keys
    ]
    legend = figure.legend(
        symbols,
        # The texts are set below, because some versions of matplotlib drop a label that starts with an underscore.
        ["text"] * len(keys),
        loc="lower left",
        ncols=_columns(keys),
        borderaxespad=0.3,
        borderpad=0,
        labelspacing=0.45,
        handlelength=_symbol_length(keys),
        handletextpad=_SYMBOL_GAP,
        columnspacing=_column_gap(keys),
    )
    for label, key in zip(legend.get_texts(), keys, strict=True):
        label.set_text(key.text)
        fit(label, _LONGEST_TEXT)


def _symbol_length(keys: Sequence[Key]) -> float:
    has_symbols = any(key.marker != "none" or key.linestyle != "none" for key in keys)
    return _SYMBOL_LENGTH if has_symbols else 0


def _label_width(key: Key) -> float:
    return min(text_width(key.text), _LONGEST_TEXT)


def _column_gap(keys: Sequence[Key]) -> float:
    """matplotlib sizes a column by its own font, so the gap must hold what a long name takes more in the browser's."""
    widest = max(_label_width(key) for key in keys)
    return max(_LEAST_COLUMN_GAP, CAPITALS_ALLOWANCE * widest / FONT_SIZE)


def _columns(keys: Sequence[Key]) -> int:
    """The number of columns that gives the fewest lines and fits the figure's width."""
    padding = FONT_SIZE * (_symbol_length(keys) + _SYMBOL_GAP + _column_gap(keys))
    widths = [padding + _label_width(key) for key in keys]
    for lines in range(1, len(keys)):
        columns = np.array_split(widths, math.ceil(len(keys) / lines))
        if sum(column.max() for column in columns) <= WIDTH:
            return len(columns)
    return 1
