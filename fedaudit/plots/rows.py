"""Figures with one labelled row for each thing, and a panel for each measure. They grow with the number of sites."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fedaudit.plots.legend import Key
from fedaudit.plots.sheet import Sheet
from fedaudit.plots.text import text_width
from fedaudit.plots.theme import BLUE, GRID, INK, WIDTH
from fedaudit.plots.ticks import Limits, draw_ticks, horizontal_ticks, limits_around, plain

CHANCE = Key("chance", linestyle="dotted")
INTERVAL = Key("95 % interval", linestyle="solid")
SITE_ONLY = Key("the site label alone", marker="D", is_hollow=True)

_ROW_HEIGHT = 14.25
_HEADING_HEIGHT = 16.5
_BASELINE = 3.4
"""How far the baseline of a row's text is below the middle of the row."""
_INDENT = 9
_WIDEST_LABELS = 210
_NARROWEST_PANEL = 120
_PANEL_TITLE_HEIGHT = 18
_TICK_LABEL_HEIGHT = 20


class Row(NamedTuple):
    """The name of a row. Rows with the same heading stand together under it."""

    label: str
    heading: str = ""


@dataclass(frozen=True)
class Mark:
    """What one panel shows in one row."""

    value: float
    text: str
    """The value in words, written to the left of the panel."""
    low: float | None = None
    high: float | None = None
    """The ends of an interval, drawn as a line."""
    baseline: float | None = None
    """A value to compare with, drawn as a diamond."""
    colour: str = BLUE


@dataclass(frozen=True)
class Panel:
    """One measure, for some or all of the rows."""

    title: str
    marks: Mapping[Row, Mark]
    kind: Literal["dots", "bars"] = "dots"
    limits: Limits | None = None
    """The ends of the axis. By default it spans the marks."""
    reference: float | None = None
    """Where to draw a dotted line, such as at chance."""
    tick_label: Callable[[float], str] = plain
    whole_ticks: bool = False


@dataclass(frozen=True)
class _Lines:
    """How far the middle of each heading and each row is below the top of a panel."""

    headings: dict[str, float]
    rows: dict[Row, float]
    height: float


def row_figure(title: str, panels: Sequence[Panel], keys: Sequence[Key] = ()) -> Figure:
    """Draw panels side by side, with the labels of their rows on the left.

    Panels without marks are left out. If the others do not fit beside each other, they continue in a band below.

    Parameters
    ----------
    title
        The figure's title.
    panels
        At least one of them has a mark. Rows come in the order in which the panels first name them.
    keys
        The entries of the legend.
    """
    panels = [panel for panel in panels if panel.marks]
    lines = _lines(panels)
    labels_width = _labels_width(lines)
    most_across = (WIDTH - labels_width) // _NARROWEST_PANEL
    bands = math.ceil(len(panels) / most_across)
    across = math.ceil(len(panels) / bands)
    panel_width = (WIDTH - labels_width) / across
    band_height = _PANEL_TITLE_HEIGHT + lines.height + _TICK_LABEL_HEIGHT

    sheet = Sheet(title, bands * band_height, keys)
    for number, panel in enumerate(panels):
        band, column = divmod(number, across)
        top = band * band_height + _PANEL_TITLE_HEIGHT
        if column == 0:
            _write_labels(sheet, lines, top, labels_width)
        _draw_panel(sheet, panel, lines, labels_width + column * panel_width, top, panel_width)
    return sheet.figure


def _lines(panels: Sequence[Panel]) -> _Lines:
    rows_by_heading: dict[str, list[Row]] = {}
    for row in dict.fromkeys(row for panel in panels for row in panel.marks):
        rows_by_heading.setdefault(row.heading, []).append(row)
    heading_places = {}
    row_places = {}
    y = 0.0
    for heading, rows in rows_by_heading.items():
        if heading:
            y += _HEADING_HEIGHT
            heading_places[heading] = y - _ROW_HEIGHT / 2
        for row in rows:
            y += _ROW_HEIGHT
            row_places[row] = y - _ROW_HEIGHT / 2
    return _Lines(heading_places, row_places, height=y + 2)


def _labels_width(lines: _Lines) -> float:
    widths = [text_width(heading, bold=True) for heading in lines.headings]
    widths += [_INDENT + text_width(row.label) for row in lines.rows]
    return min(max(widths) + 10, _WIDEST_LABELS)


def _write_labels(sheet: Sheet, lines: _Lines, top: float, width: float) -> None:
    room = width - 9
    for heading, y in lines.headings.items():
        sheet.text(2, top + y + _BASELINE, heading, room, fontweight="bold")
    for row, y in lines.rows.items():
        indent = _INDENT if row.heading else 0
        sheet.text(2 + indent, top + y + _BASELINE, row.label, room - indent)


def _draw_panel(sheet: Sheet, panel: Panel, lines: _Lines, left: float, top: float, width: float) -> None:
    """Write the values as a column of text, and draw them to the right of it."""
    sheet.text(left + 3, top - 6, panel.title, width - 8, fontweight="bold")
    values_width = min(max(text_width(mark.text) for mark in panel.marks.values()), width / 2)
    for row, mark in panel.marks.items():
        sheet.text(left + values_width, top + lines.rows[row] + _BASELINE, mark.text, width / 2, ha="right")

    limits = _limits(panel)
    axes_width = width - values_width - 25
    axes = sheet.axes(left + values_width + 7, top, axes_width, lines.height)
    axes.set(xlim=limits, ylim=(lines.height, 0), frame_on=False)
    axes.yaxis.set_visible(False)
    draw_ticks(axes.xaxis, horizontal_ticks(limits, axes_width, panel.tick_label, panel.whole_ticks))
    _draw_marks(axes, panel, y=[lines.rows[row] for row in panel.marks])
    if panel.reference is not None:
        axes.axvline(panel.reference, color=CHANCE.colour, linestyle=CHANCE.linestyle)


def _limits(panel: Panel) -> Limits:
    if panel.limits:
        return panel.limits
    values = []
    for mark in panel.marks.values():
        values += [value for value in (mark.value, mark.low, mark.high, mark.baseline) if value is not None]
    if panel.kind == "bars":
        values.append(0)
    return limits_around(values)


def _draw_marks(axes: Axes, panel: Panel, y: Sequence[float]) -> None:
    """Each kind of thing is one artist for all rows, which is much faster than an artist for each row."""
    marks = panel.marks.values()
    colours = [mark.colour for mark in marks]
    left, right = axes.get_xlim()
    # A missing number becomes NaN, which matplotlib does not draw.
    numbers = np.array([(mark.value, mark.low, mark.high, mark.baseline) for mark in marks], dtype=float)
    values, lows, highs, baselines = numbers.clip(left, right).T

    if panel.kind == "bars":
        axes.hlines(y, 0, values, colors=colours, linewidth=9)
        # A thin line at the end of each bar keeps a value of zero visible.
        axes.scatter(values, y, s=9**2, c=colours, marker="|", linewidths=0.8, clip_on=False)
    else:
        axes.hlines(y, left, right, colors=GRID, linewidth=0.8)
        axes.scatter(values, y, c=colours, clip_on=False, zorder=4)
    if not np.isnan(lows).all():
        axes.hlines(y, lows, highs, colors=INK)
    if not np.isnan(baselines).all():
        axes.scatter(baselines, y, s=30, c="white", edgecolors=INK, marker=SITE_ONLY.marker, clip_on=False, zorder=3)
