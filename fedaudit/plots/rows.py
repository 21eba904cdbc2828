"""Charts with one labelled row for each thing, and a panel for each measure. They grow with the number of sites."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from fedaudit.plots.canvas import BLUE, GRID, INK, LINE, MUTED, WIDTH, Axis, Canvas, Key, text_width

Row = tuple[str, str]
"""A heading, which is shown where it changes, and a label."""
_NARROWEST = 160
"""A panel."""
CHANCE = Key("chance", "line", INK, "3 3")
INTERVAL = Key("95 % interval", "line")
SITE_ONLY = Key("the site label alone", "diamond")


@dataclass(frozen=True)
class Mark:
    value: float
    text: str
    low: float | None = None
    high: float | None = None
    baseline: float | None = None
    """Drawn as a diamond."""
    colour: str = BLUE


def in_percent(value: float) -> str:
    return f"{100 * value:g}%"


@dataclass(frozen=True)
class Panel:
    title: str
    marks: Mapping[Row, Mark]
    kind: Literal["dots", "bars"] = "dots"
    limits: tuple[float, float] | None = None
    line: float | None = None
    tick: Callable[[float], str] = "{:g}".format
    least_step: float = 0

    def axis(self, start: float, end: float) -> Axis:
        if self.limits:
            return Axis(*self.limits, start, end)
        values = [v for m in self.marks.values() for v in (m.value, m.low, m.high, m.baseline) if v is not None]
        return Axis.around(values + [0] * (self.kind == "bars"), start, end)


def row_chart(title: str, panels: Sequence[Panel], key: Sequence[Key] = ()) -> Canvas:
    canvas, panels = Canvas(title), [panel for panel in panels if panel.marks]
    rows = list(dict.fromkeys(row for panel in panels for row in panel.marks))
    headings = list(dict.fromkeys(heading for heading, _ in rows))
    rows.sort(key=lambda row: headings.index(row[0]))
    margin = min(max(max(1.1 * text_width(heading), text_width(label) + 12) for heading, label in rows) + 16, 280)
    across = math.ceil(len(panels) / math.ceil(len(panels) / ((WIDTH - margin) // _NARROWEST)))
    for first in range(0, len(panels), across):
        _band(canvas, rows, panels[first : first + across], margin, (WIDTH - margin) / across)
    canvas.key(key)
    return canvas


def _band(canvas: Canvas, rows: Sequence[Row], panels: Sequence[Panel], margin: float, width: float) -> None:
    top = canvas.y + 24
    y, middles, previous = top, {}, ""
    for heading, label in rows:
        if heading != previous:
            y, previous = y + LINE + 3, heading
            canvas.text(2, y - 5, heading, room=(margin - 15) / 1.1, font_weight="bold")
        canvas.text(14 if heading else 2, y + LINE - 5, label, room=margin - 27)
        middles[heading, label], y = y + LINE / 2, y + LINE
    for place, panel in enumerate(panels):
        left, numbers = margin + place * width, min(max(text_width(m.text) for m in panel.marks.values()), width / 2)
        axis = panel.axis(left + numbers + 8, left + width - 26)
        canvas.text(left + 4, top - 8, panel.title, room=(width - 14) / 1.1, font_weight="bold")
        for tick in axis.ticks(panel.least_step):
            canvas.line(axis(tick), top, axis(tick), y + 3, GRID)
            canvas.text(axis(tick), y + 16, panel.tick(tick), text_anchor="middle", fill=MUTED, font_size=11)
        for row, mark in panel.marks.items():
            _mark(canvas, axis, middles[row], mark, panel.kind)
            canvas.text(left + numbers, middles[row] + 4.5, mark.text, room=width / 2, text_anchor="end")
        if panel.line is not None:
            canvas.line(axis(panel.line), top, axis(panel.line), y + 3, stroke_dasharray=CHANCE.dashes)
    canvas.y = y + 24


def _mark(canvas: Canvas, axis: Axis, y: float, mark: Mark, kind: str) -> None:
    if kind == "bars":
        left, right = sorted((axis(0), axis(mark.value)))
        canvas.add("rect", x=left, y=y - 6, width=max(right - left, 1), height=12, fill=mark.colour)
    else:
        canvas.line(axis.start, y, axis.end, y, GRID)
    if mark.low is not None and mark.high is not None:
        canvas.line(axis(mark.low), y, axis(mark.high), y, stroke_width=1.5)
    if mark.baseline is not None:
        canvas.symbol(axis(mark.baseline), y, "diamond", INK)
    if kind == "dots":
        canvas.symbol(axis(mark.value), y, "dot", mark.colour)
