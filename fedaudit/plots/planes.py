"""Panels with two axes: ellipses, points and histograms."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from fedaudit.plots.canvas import BLUE, GRID, INK, MUTED, PALE, Axis, Canvas, text_width
from fedaudit.protocol.wire import Array


@dataclass(frozen=True)
class Oval:
    """One standard deviation around a mean."""

    name: str
    tag: str
    """Written at its centre, where there is room."""
    centre: tuple[float, float]
    covariance: Array
    colour: str
    dashes: str = "none"

    def corners(self) -> Array:
        return self.centre + np.outer([-1, 1], np.sqrt(np.maximum(np.diag(self.covariance), 0)))


class Frame:
    """One panel, wide enough for the points ``extent``."""

    def __init__(
        self,
        canvas: Canvas,
        corner: tuple[float, float],
        title: str,
        extent: Array,
        names: tuple[str, str],
        *,
        size: tuple[float, float],
        tick: Callable[[float], str] = "{:g}".format,
    ) -> None:
        left, right, top, bottom = corner[0] + 54, corner[0] + size[0] - 14, corner[1] + 26, corner[1] + size[1] - 40
        self.canvas, self._taken = canvas, list[tuple[float, float, float]]()
        self.x, self.y = (
            Axis.around(extent[:, 0].tolist(), left, right),
            Axis.around(extent[:, 1].tolist(), bottom, top),
        )
        small: dict[str, str | float] = {"fill": MUTED, "font_size": 11}
        canvas.text(left, top - 7, title, room=(right - left) / 1.1, font_weight="bold")
        for value in self.x.ticks():
            canvas.line(self.x(value), top, self.x(value), bottom, GRID)
            canvas.text(self.x(value), bottom + 14, tick(value), room=200, text_anchor="middle", **small)
        for value in self.y.ticks():
            canvas.line(left, self.y(value), right, self.y(value), GRID)
            canvas.text(left - 4, self.y(value) + 4, tick(value), room=200, text_anchor="end", **small)
        canvas.add("rect", x=left, y=top, width=right - left, height=bottom - top, fill="none", stroke=PALE)
        canvas.text((left + right) / 2, bottom + 29, names[0], room=right - left, text_anchor="middle", **small)
        turn = f"translate({corner[0] + 13:.0f} {(top + bottom) / 2:.0f}) rotate(-90)"
        canvas.text(0, 0, names[1], room=size[1] - 30, text_anchor="middle", transform=turn, **small)

    def ovals(self, ovals: Sequence[Oval]) -> None:
        scale = [(axis.end - axis.start) / (axis.high - axis.low) for axis in (self.x, self.y)]
        for oval in ovals:
            variances, vectors = np.linalg.eigh(oval.covariance * np.outer(scale, scale))
            (rx, ry), angle = np.sqrt(np.maximum(variances, 0.5)), np.degrees(np.arctan2(vectors[1, 0], vectors[0, 0]))
            place = f"translate({self.x(oval.centre[0]):.1f} {self.y(oval.centre[1]):.1f}) rotate({angle:.1f})"
            look = {"fill": "none", "stroke": oval.colour, "stroke_dasharray": oval.dashes}
            width = 1.7 if oval.colour != PALE else min(0.9, 20 / len(ovals))
            self.canvas.add("ellipse", oval.name, rx=rx, ry=ry, transform=place, stroke_width=width, **look)

    def tags(self, ovals: Sequence[Oval]) -> None:
        """Coloured ones and those far from the middle come first, since they are the ones that a reader looks up."""
        for oval in sorted(ovals, key=lambda oval: (oval.colour == PALE, -np.hypot(*oval.centre))):
            self.label(*oval.centre, oval.tag)

    def reserve(self, x: float, y: float) -> None:
        self._taken.append((self.x(x), self.y(y), 3))

    def label(self, x: float, y: float, text: str, shift: float = 0, colour: str = INK) -> bool:
        """Write a text ``shift`` pixels below a place, unless it would cover an earlier one or a reserved place."""
        half = text_width(text) / 2
        across, down = min(max(self.x(x), self.x.start + half), self.x.end - half), self.y(y) + shift
        if any(abs(across - a) < half + h + 1 and abs(down - d) < 12 for a, d, h in self._taken):
            return False
        self._taken.append((across, down, half))
        halo = {"stroke": "white", "stroke_width": "3", "paint_order": "stroke", "font_size": "12", "fill": colour}
        self.canvas.text(across, down + 4, text, room=2 * half + 1, text_anchor="middle", **halo)
        return True


def histogram(canvas: Canvas, corner: tuple[float, float], title: str, values: Array, name: str, mark: float) -> None:
    """Of one value for each feature, with a dashed line at ``mark``."""
    counts, edges = np.histogram(values, 30, (min(values.min(), mark - 0.05), max(values.max(), mark + 0.05)))
    extent = np.array([[edges[0], 0], [edges[-1], counts.max()]])
    frame = Frame(canvas, corner, title, extent, (name, "features"), size=(480, 190))
    for count, left, right in zip(counts.tolist(), map(frame.x, edges), map(frame.x, edges[1:]), strict=False):
        top = frame.y(count)
        canvas.add("rect", x=left, y=top, width=right - left - 1, height=frame.y(0) - top, fill=BLUE)
    canvas.line(frame.x(mark), frame.y.start, frame.x(mark), frame.y.end, stroke_dasharray="3 3")
