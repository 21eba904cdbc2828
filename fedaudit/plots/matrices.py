"""Square tables of shaded cells, such as confusion matrices."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure

from fedaudit.plots.charts import CROWD
from fedaudit.plots.legend import Key
from fedaudit.plots.sheet import Sheet
from fedaudit.plots.text import text_width
from fedaudit.plots.theme import MUTED, SKY, WIDTH

_LARGEST_CELL = 35
_SMALLEST_CELL_WITH_TEXT = 11
_MOST_CELLS_AS_SHAPES = 1000
_LEFT_MARGIN = 17
_TOP_MARGIN = 29
_NUMBER_SIZE = 7.5
_UNIT_SQUARE = np.array([(0, 0), (1, 0), (1, 1), (0, 1)])


class Cell(NamedTuple):
    """A shade from 0 (pale) to 1 (dark), and what is written on it."""

    shade: float
    text: str


Cells = Mapping[tuple[int, int], Cell]
"""The cells of a matrix, by row and column. The others are blank."""


def matrix_figure(title: str, labels: Sequence[str], matrices: Mapping[str, Cells]) -> Figure:
    """Draw square matrices side by side.

    Rows and columns are numbered and the legend names them, so that long names and many of them fit. The cells' texts
    are left out if the cells are too small for them.

    Parameters
    ----------
    title
        The figure's title.
    labels
        The names of the rows, which are also those of the columns.
    matrices
        The cells of each matrix, by its title.
    """
    across = 4 if len(labels) <= 13 else 2
    panel_width = WIDTH / across
    side = min(panel_width - _LEFT_MARGIN - 10, _LARGEST_CELL * len(labels))
    panel_height = _TOP_MARGIN + side + 6
    keys = [Key(f"{number}: {label}") for number, label in enumerate(labels, 1)]

    sheet = Sheet(title, panel_height * math.ceil(len(matrices) / across), keys)
    for number, (name, cells) in enumerate(matrices.items()):
        band, column = divmod(number, across)
        left = column * panel_width + _LEFT_MARGIN
        top = band * panel_height + _TOP_MARGIN
        sheet.text(left, top - 16, name, panel_width - _LEFT_MARGIN - 4, fontweight="bold")
        axes = sheet.axes(left, top, side, side)
        axes.set(xlim=(0, len(labels)), ylim=(len(labels), 0))
        _number_rows_and_columns(axes, len(labels), cell_size=side / len(labels))
        _draw_cells(axes, cells, cell_size=side / len(labels))
    return sheet.figure


def _number_rows_and_columns(axes: Axes, count: int, cell_size: float) -> None:
    """The numbers are plain texts, because a tick takes several times as long to draw."""
    axes.xaxis.set_visible(False)
    axes.yaxis.set_visible(False)
    gap = 3 / cell_size
    step = math.ceil(_SMALLEST_CELL_WITH_TEXT / cell_size)
    for index in range(0, count, step):
        number = str(index + 1)
        axes.text(index + 0.5, -gap, number, ha="center", color=MUTED, fontsize=_NUMBER_SIZE)
        axes.text(-gap, index + 0.5, number, ha="right", va="center_baseline", color=MUTED, fontsize=_NUMBER_SIZE)


def _draw_cells(axes: Axes, cells: Cells, cell_size: float) -> None:
    corners = np.array([(column, row) for row, column in cells]).reshape(-1, 1, 2)
    colours = np.tile(to_rgba(SKY), (len(cells), 1))
    colours[:, 3] = [0.08 + 0.92 * cell.shade for cell in cells.values()]
    squares = PolyCollection(corners + _UNIT_SQUARE, facecolors=colours, linewidths=0)
    if len(cells) > _MOST_CELLS_AS_SHAPES:
        squares.set_gid(CROWD)
    axes.add_collection(squares, autolim=False)
    if cell_size < _SMALLEST_CELL_WITH_TEXT:
        return
    for (row, column), cell in cells.items():
        largest_that_fits = (cell_size - 1) / text_width(cell.text, size=1)
        font_size = min(9, cell_size / 2, largest_that_fits)
        axes.text(column + 0.5, row + 0.5, cell.text, ha="center", va="center_baseline", fontsize=font_size)
