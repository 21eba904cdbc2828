"""The limits and ticks of an axis. They are chosen before the panel is made, so that it can leave room for them."""

from collections.abc import Callable, Sequence

from matplotlib.axis import Axis
from matplotlib.ticker import MaxNLocator

from fedaudit.plots.text import text_width
from fedaudit.plots.theme import SMALL_FONT_SIZE

Limits = tuple[float, float]
Ticks = dict[float, str]
"""The label of each value that has a tick."""

_HORIZONTAL_SPACING = 32
_VERTICAL_SPACING = 26


def plain(value: float) -> str:
    """A tick label such as 0.5."""
    return f"{value:g}"


def in_percent(value: float) -> str:
    """A tick label such as 50%."""
    return f"{100 * value:g}%"


def limits_around(values: Sequence[float]) -> Limits:
    """Limits that leave a margin around the values, even if they are all the same."""
    low = min(values)
    high = max(values)
    margin = 0.06 * (high - low) or 0.1 * abs(high) or 1
    return low - margin, high + margin


def vertical_ticks(limits: Limits, length: float, label: Callable[[float], str], whole: bool = False) -> Ticks:
    """Ticks at round values, or at ``whole`` ones, for an axis that is ``length`` points high."""
    return {value: label(value) for value in _round_values(limits, int(length / _VERTICAL_SPACING), whole)}


def horizontal_ticks(limits: Limits, length: float, label: Callable[[float], str], whole: bool = False) -> Ticks:
    """As `vertical_ticks`, but every other tick is dropped until their labels fit beside each other."""
    values = _round_values(limits, int(length / _HORIZONTAL_SPACING), whole)
    widest = widest_label({value: label(value) for value in values})
    points_per_unit = length / (limits[1] - limits[0])
    while len(values) > 1 and (values[1] - values[0]) * points_per_unit < widest:
        values = values[::2]
    return {value: label(value) for value in values}


def widest_label(ticks: Ticks) -> float:
    """The room that the ticks' labels need, in points."""
    return max((text_width(text, SMALL_FONT_SIZE) for text in ticks.values()), default=0)


def draw_ticks(axis: Axis, ticks: Ticks) -> None:
    """Give an axis a label and a grid line at each tick."""
    axis.grid(True)
    axis.set_ticks(list(ticks), list(ticks.values()))


def _round_values(limits: Limits, intervals: int, whole: bool) -> list[float]:
    low, high = limits
    locator = MaxNLocator(max(intervals, 2), steps=[1, 2, 5, 10], integer=whole)
    # The locator also gives a value beyond each limit. The slack keeps one that misses a limit only by rounding.
    slack = 1e-9 * (high - low)
    return [float(value) for value in locator.tick_values(low, high) if low - slack <= value <= high + slack]
