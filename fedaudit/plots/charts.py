"""A figure with its place in the report."""

from dataclasses import dataclass

from fedaudit.plots.canvas import Canvas


@dataclass(frozen=True)
class Chart:
    """A figure, and the names under which the report shows and stores it."""

    group: str
    """What kind of figure it is. A section of the report shows the figures of a group together."""
    subject: str
    """What tells it from the others of its group, such as a feature set. Empty if the group has one figure."""
    figure: Canvas


def to_svg(figure: Canvas, stamp: str) -> str:
    """The figure as SVG, with ``stamp`` in its corner."""
    return figure.svg(stamp)
