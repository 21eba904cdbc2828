"""A sheet of SVG that grows downwards, and what all charts share: colours, axes, text and keys."""

import math
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal
from xml.etree.ElementTree import Element, SubElement, tostring

from fedaudit.results.words import printable

WIDTH, FONT, LINE = 960, 13, 19
INK, MUTED, GRID, PALE = "#1c2530", "#566270", "#e3e8ec", "#a9b3bd"
# Okabe and Ito's palette. No chart leaves a meaning to colour alone.
COLOURS = BLUE, RED, GREEN, PINK, ORANGE, SKY = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"

Shape = Literal["dot", "ring", "diamond", "line", "none"]


def text_width(text: str) -> float:
    """An estimate that errs on the wide side: the reader's browser chooses the font."""
    return FONT * sum(
        1.0 if c in "mwMW@%" or unicodedata.east_asian_width(c) in "WF" else 0.74 if c.isupper() else 0.57 for c in text
    )


def shortened(text: str, room: float) -> str:
    """Cut in the middle, because related names tend to differ at their ends."""
    short, keep = text, min(len(text) // 2, int(room / FONT) + 1)
    while text_width(short) > room and keep > 0:
        short, keep = f"{text[:keep]}…{text[-keep:]}", keep - 1
    return short


@dataclass(frozen=True)
class Axis:
    """Values from ``low`` to ``high``, drawn from ``start`` to ``end``."""

    low: float
    high: float
    start: float
    end: float

    @classmethod
    def around(cls, values: Sequence[float], start: float, end: float) -> "Axis":
        low, high = min(values, default=0), max(values, default=0)
        margin = 0.06 * (high - low) or 0.1 * abs(high) or 1
        return cls(low - margin, high + margin, start, end)

    def __call__(self, value: float) -> float:
        share = (value - self.low) / (self.high - self.low)
        return self.start + min(max(share, 0), 1) * (self.end - self.start)

    def ticks(self, least_step: float = 0) -> list[float]:
        rough = max((self.high - self.low) / max(abs(self.end - self.start) / 45, 2), least_step)
        power = 10 ** math.floor(math.log10(rough))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
        return [step * k for k in range(math.ceil(self.low / step - 1e-9), math.floor(self.high / step + 1e-9) + 1)]


@dataclass(frozen=True)
class Key:
    text: str
    shape: Shape = "none"
    colour: str = INK
    dashes: str = "none"


class Canvas:
    def __init__(self, title: str) -> None:
        self._root = Element("svg", xmlns="http://www.w3.org/2000/svg", role="img")
        self._root.attrib |= {"font-family": "Helvetica, Arial, sans-serif", "font-size": str(FONT), "fill": INK}
        self._root.set("aria-label", printable(title))
        self.add("rect", width="100%", height="100%", fill="white")
        self.text(2, 18, title, room=WIDTH * 0.82, font_size=15, font_weight="bold")
        self.y: float = 30
        """Where the drawn part ends."""

    def add(self, tag: str, tip: str = "", **attributes: str | float) -> Element:
        values = {k.replace("_", "-"): v if isinstance(v, str) else f"{round(v, 2):g}" for k, v in attributes.items()}
        element = SubElement(self._root, tag, values)
        if tip:
            SubElement(element, "title").text = printable(tip)
        return element

    def text(self, x: float, y: float, text: str, *, room: float = WIDTH, **attributes: str | float) -> None:
        short = shortened(text, room)
        self.add("text", text if short != text else "", x=x, y=y, **attributes).text = printable(short)

    def line(self, x1: float, y1: float, x2: float, y2: float, colour: str = INK, **attributes: str | float) -> None:
        self.add("line", "", x1=x1, y1=y1, x2=x2, y2=y2, stroke=colour, **attributes)

    def symbol(self, x: float, y: float, shape: Shape, colour: str, radius: float = 4, tip: str = "") -> None:
        if shape == "diamond":
            corners = f"M{x - 5.5:.1f} {y:.1f}l5.5 -5.5l5.5 5.5l-5.5 5.5z"
            self.add("path", tip, d=corners, fill="white", stroke=colour, stroke_width=1.6)
        elif shape in ("dot", "ring"):
            self.add("circle", tip, cx=x, cy=y, r=radius, fill=colour if shape == "dot" else "white", stroke=colour)

    def key(self, entries: Sequence[Key]) -> None:
        x: float = WIDTH
        for entry in entries:
            indent = 0 if entry.shape == "none" else 26
            if x + (width := indent + min(text_width(entry.text), WIDTH - 30)) > WIDTH:
                x, self.y = 2, self.y + LINE
            if entry.shape == "line":
                self.line(
                    x, self.y - 4, x + 21, self.y - 4, entry.colour, stroke_width=2, stroke_dasharray=entry.dashes
                )
            self.symbol(x + 14, self.y - 4, entry.shape, entry.colour)
            self.text(x + indent, self.y, entry.text, room=WIDTH - 30)
            x += width + 16
        self.y += 6

    def grid(self, count: int, across: int, height: float) -> Iterator[tuple[float, float]]:
        """The upper left corners of ``count`` panels."""
        top, self.y = self.y, self.y + height * math.ceil(count / across)
        return ((WIDTH / across * (place % across), top + height * (place // across)) for place in range(count))

    def svg(self, stamp: str = "") -> str:
        """The finished figure. ``stamp`` is what it must say wherever it is copied to."""
        if stamp:
            self.y += LINE
            self.text(WIDTH - 2, self.y - 4, stamp, text_anchor="end", fill=MUTED, font_size=11)
        height = math.ceil(self.y) + 4
        self._root.attrib |= {"viewBox": f"0 0 {WIDTH} {height}", "width": str(WIDTH), "height": str(height)}
        return tostring(self._root, encoding="unicode")


Charts = Iterator[tuple[str, Canvas]]
"""Each with its subject."""
