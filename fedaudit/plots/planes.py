"""Panels with two axes, and what is drawn in them: ellipses, histograms, and labels that keep clear of each other."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Ellipse
from matplotlib.transforms import Bbox

from fedaudit.plots.sheet import Sheet
from fedaudit.plots.text import fit, text_width
from fedaudit.plots.theme import BLUE, INK
from fedaudit.plots.ticks import draw_ticks, horizontal_ticks, limits_around, plain, vertical_ticks, widest_label
from fedaudit.protocol.wire import Array

Point = tuple[float, float]

# The room around a plane for its title, ticks and the names of its axes.
_AXIS_NAME_WIDTH = 14
_LEAST_TICKS_WIDTH = 24
_RIGHT_MARGIN = 16
_TOP_MARGIN = 20
_BOTTOM_MARGIN = 32
_LABEL_SIZE = 9
_LABEL_GAP = 2
"""On each side of a label, so that 1 beside 2 is not read as 12."""


def add_plane(
    sheet: Sheet,
    corner: Point,
    size: tuple[float, float],
    *,
    title: str,
    axis_names: tuple[str, str],
    extent: Array,
    tick_label: Callable[[float], str] = plain,
    counts: bool = False,
) -> Axes:
    """Add a panel with a title, a grid and two named axes.

    Parameters
    ----------
    sheet
        The figure to add it to.
    corner, size
        The upper left corner, and the width and height, of the room for the panel with all its labels.
    title, axis_names
        The panel's title, and the names of its horizontal and vertical axis.
    extent
        Points that the panel must have room for, one in each row.
    tick_label
        Writes a value on either axis.
    counts
        Whether the vertical axis counts things, and so has ticks only at whole numbers.
    """
    top = corner[1] + _TOP_MARGIN
    height = size[1] - _TOP_MARGIN - _BOTTOM_MARGIN
    y_limits = limits_around(extent[:, 1].tolist())
    y_ticks = vertical_ticks(y_limits, height, tick_label, whole=counts)
    y_ticks_width = max(widest_label(y_ticks) + 4, _LEAST_TICKS_WIDTH)

    left = corner[0] + _AXIS_NAME_WIDTH + y_ticks_width
    width = corner[0] + size[0] - _RIGHT_MARGIN - left
    x_limits = limits_around(extent[:, 0].tolist())
    x_ticks = horizontal_ticks(x_limits, width, tick_label)

    sheet.text(left, top - 6, title, width, fontweight="bold")
    axes = sheet.axes(left, top, width, height)
    axes.set(xlim=x_limits, ylim=y_limits)
    draw_ticks(axes.xaxis, x_ticks)
    draw_ticks(axes.yaxis, y_ticks)
    fit(axes.set_xlabel(axis_names[0]), width)
    fit(axes.set_ylabel(axis_names[1]), height)
    axes.xaxis.set_label_coords(0.5, -17 / height)
    axes.yaxis.set_label_coords(-(y_ticks_width + 2) / width, 0.5)
    return axes


def add_ellipse(axes: Axes, centre: Point, covariance: Array, **properties: Any) -> None:
    """Draw the line that lies one standard deviation around ``centre``. ``properties`` are matplotlib's."""
    variances, directions = np.linalg.eigh(covariance)
    width, height = 2 * np.sqrt(np.maximum(variances, 0))
    angle = np.degrees(np.arctan2(directions[1, 0], directions[0, 0]))
    # add_patch would search the curve for its extremes, to widen limits that are set already.
    axes.add_artist(Ellipse(centre, width, height, angle=angle, fill=False, **properties))


def add_histogram(
    sheet: Sheet, corner: Point, size: tuple[float, float], values: Array, *, title: str, unit: str, reference: float
) -> None:
    """Add a histogram of one value for each feature, with a dotted line at ``reference``."""
    low = min(values.min(), reference - 0.05)
    high = max(values.max(), reference + 0.05)
    counts, edges = np.histogram(values, bins=30, range=(low, high))
    extent = np.array([(low, 0), (high, counts.max())])
    axes = add_plane(sheet, corner, size, title=title, axis_names=(unit, "features"), extent=extent, counts=True)
    axes.set_ylim(bottom=0)
    axes.stairs(counts, edges, fill=True, color=BLUE)
    axes.vlines(edges[1:-1], 0, np.minimum(counts[:-1], counts[1:]), colors="white", linewidth=0.6)
    axes.axvline(reference, color=INK, linestyle="dotted")


class Labeller:
    """Writes labels in a panel whose limits are set, and leaves out those that would cover an earlier one.

    ``backing`` is the opacity of the white behind each label.
    """

    def __init__(self, axes: Axes, backing: float = 0.7) -> None:
        self._backing = {"facecolor": "white", "alpha": backing, "linewidth": 0, "boxstyle": "square,pad=0.05"}
        self._axes = axes
        self._taken: list[Bbox] = []

    def keep_clear(self, point: Point) -> None:
        """Let no label cover the marker at ``point``."""
        x, y = self._axes.transData.transform(point)
        self._taken.append(Bbox.from_extents(x - 3, y - 3, x + 3, y + 3))

    def write(self, point: Point, text: str, shifts: tuple[float, ...] = (0,), colour: str = INK) -> None:
        """Write ``text`` at the first free place among those that lie ``shifts`` points above ``point``."""
        half_width = text_width(text, _LABEL_SIZE) / 2 + _LABEL_GAP
        half_height = _LABEL_SIZE / 2
        frame = self._axes.bbox
        x, point_y = self._axes.transData.transform(point)
        x = np.clip(x, frame.x0 + half_width, frame.x1 - half_width)
        for shift in shifts:
            y = point_y + shift
            box = Bbox.from_extents(x - half_width, y - half_height, x + half_width, y + half_height)
            is_inside = frame.y0 <= box.y0 and box.y1 <= frame.y1
            if is_inside and not box.count_overlaps(self._taken):
                self._taken.append(box)
                self._draw((x, y), text, colour)
                return

    def _draw(self, place: Point, text: str, colour: str) -> None:
        x, y = self._axes.transData.inverted().transform(place)
        self._axes.text(
            x, y, text, ha="center", va="center", color=colour, fontsize=_LABEL_SIZE, bbox=self._backing, zorder=5
        )
