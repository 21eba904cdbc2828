"""A figure whose layout is computed from its content, and what its panels share.

matplotlib can find a layout itself, but it draws the figure several times to do so, and every node draws every figure.
"""

from collections.abc import Callable, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fedaudit.plots.legend import Key, add_legend, legend_height
from fedaudit.plots.text import fit
from fedaudit.plots.theme import TITLE_FONT_SIZE, WIDTH

_TITLE_HEIGHT = 22
_BOTTOM_MARGIN = 4
_HORIZONTAL_TICK_SPACING = 32
_VERTICAL_TICK_SPACING = 26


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
        self.figure = Figure(figsize=(WIDTH / 72, self._height / 72), dpi=72, layout="none")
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


def limits_around(values: Sequence[float]) -> tuple[float, float]:
    """Limits for an axis that leave a margin around the values, even if they are all the same."""
    low = min(values)
    high = max(values)
    margin = 0.06 * (high - low) or 0.1 * abs(high) or 1
    return low - margin, high + margin


def plain(value: float) -> str:
    """A tick label such as 0.5."""
    return f"{value:g}"


def in_percent(value: float) -> str:
    """A tick label such as 50%."""
    return f"{100 * value:g}%"


def add_ticks(axis: Axis, length: float, label: Callable[[float], str] = plain, whole_numbers: bool = False) -> None:
    """Put grid lines and labels at round values of an axis that has its limits and is ``length`` points long."""
    low, high = axis.get_view_interval()
    least_spacing = _HORIZONTAL_TICK_SPACING if isinstance(axis, XAxis) else _VERTICAL_TICK_SPACING
    intervals = max(int(length / least_spacing), 2)
    locator = MaxNLocator(intervals, steps=[1, 2, 5, 10], integer=whole_numbers, min_n_ticks=1)
    slack = 1e-9 * (high - low)
    ticks = [float(tick) for tick in locator.tick_values(low, high) if low - slack <= tick <= high + slack]
    axis.grid(True)
    axis.set_ticks(ticks)
    axis.set_major_formatter(lambda value, _position: label(value))
