"""A figure whose layout is computed from its content.

matplotlib can find a layout itself, but it draws the figure several times to do so, and every node draws every figure.
"""

from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fedaudit.plots.legend import Key, add_legend, legend_height
from fedaudit.plots.text import fit
from fedaudit.plots.theme import TITLE_FONT_SIZE, WIDTH

_TITLE_HEIGHT = 22
_BOTTOM_MARGIN = 4


class Sheet:
    """A figure as wide as the report, with a title above its body and a legend below.

    Places in the body are given in points, to the right of and down from its upper left corner.

    Parameters
    ----------
    title
        The figure's title.
    body_height
        The room for the panels.
    keys
        The entries of the legend, if there is one.
    """

    def __init__(self, title: str, body_height: float, keys: Sequence[Key] = ()) -> None:
        self._height = _TITLE_HEIGHT + body_height + legend_height(keys) + _BOTTOM_MARGIN
        # At 72 dots an inch, matplotlib's display coordinates are points.
        size = (WIDTH / 72, self._height / 72)
        self.figure = Figure(figsize=size, dpi=72, layout="none")  # type: ignore[arg-type]  # Its stubs lack "none".
        self.figure.set_label(title)
        self.text(2, -8, title, room=WIDTH - 4, fontsize=TITLE_FONT_SIZE, fontweight="bold")
        if keys:
            add_legend(self.figure, keys)

    def text(self, x: float, y: float, text: str, room: float, **properties: Any) -> None:
        """Write a text whose baseline is at ``y``, shortened to ``room``. ``properties`` are matplotlib's."""
        fit(self.figure.text(*self._in_figure(x, y), text, **properties), room)

    def axes(self, left: float, top: float, width: float, height: float) -> Axes:
        """Add a panel. Its labels and title lie outside this box."""
        corner = self._in_figure(left, top + height)
        return self.figure.add_axes((*corner, width / WIDTH, height / self._height))

    def _in_figure(self, x: float, y: float) -> tuple[float, float]:
        """A place as shares of the figure's width and height, from its lower left corner."""
        return x / WIDTH, 1 - (_TITLE_HEIGHT + y) / self._height
