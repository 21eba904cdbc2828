"""A figure with its place in the report, the style in which it is drawn, and its conversion to SVG.

Importing this module does not import matplotlib, so a plug-in can name `Chart` without slowing a node's start.
"""

import base64
import io
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from fedaudit.plots.svg import for_page
from fedaudit.plots.theme import RC_PARAMS

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CROWD = "crowd"
"""The ``gid`` of an artist with very many points. An SVG has it as an image, whose size does not grow with them."""
_CROWD_DPI = 144
_PNG = re.compile(r'(?<=<image xlink:href="data:image/png;base64,)[^"]+')

_DRAWING = threading.RLock()
"""matplotlib's settings and fonts belong to the process, and the nodes of a simulation are threads in one."""
_NO_METADATA = {"Creator": None, "Date": None, "Format": None, "Type": None}


@dataclass(frozen=True)
class Chart:
    """A figure, and the names under which the report shows and stores it.

    Parameters
    ----------
    group : str
        What kind of figure it is. A section of the report shows the figures of a group together.
    subject : str
        What tells it from the others of its group, such as a feature set. Empty if the group has one figure.
        The figure is stored as ``figures/GROUP_SUBJECT.svg``.
    figure : matplotlib.figure.Figure
        Made with ``Figure()``, and not with pyplot, which would keep it open. Give it a title, which is also what a
        screen reader calls it.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> with style():
    ...     figure = Figure()
    ...     axes = figure.add_subplot(title="Participants")
    ...     bars = axes.barh(["Oslo", "Lima"], [120, 85])
    ...     chart = Chart("sizes", "", figure)
    >>> "Lima" in to_svg(chart.figure, "Synthetic data.")
    True
    """

    group: str
    subject: str
    figure: "Figure"


@contextmanager
def style() -> Iterator[None]:
    """Give the figures that are made inside this block the look of the report, and keep their texts literal.

    The user's ``matplotlibrc`` is ignored, and matplotlib's settings are as before when the block ends. Only one
    thread at a time is inside such a block.
    """
    with _DRAWING:
        import matplotlib.style

        with matplotlib.style.context(["default", RC_PARAMS]), warnings.catch_warnings():
            # matplotlib only measures the texts. The browser draws them, and has fonts for Chinese and Arabic.
            warnings.filterwarnings(
                "ignore", "Glyph .* missing from|Matplotlib currently does not support", UserWarning
            )
            yield


def to_svg(figure: "Figure", stamp: str) -> str:
    """Convert a figure to SVG that can be stored as a file or put inside a page, beside others.

    Parameters
    ----------
    figure : matplotlib.figure.Figure
        A figure that was made inside `style`.
    stamp : str
        What the figure must say wherever it is copied to, such as "Synthetic data.". It is written under the figure.

    Returns
    -------
    str
        One ``<svg>`` element, the same each time. It has no script, link or style sheet, and its texts are text.
    """
    buffer = io.StringIO()
    with style():
        label_log_axes_plainly(figure)
        crowds = [points for axes in figure.axes for points in axes.collections if points.get_gid() == CROWD]
        for points in crowds:
            points.set_rasterized(True)
        figure.savefig(buffer, format="svg", metadata=_NO_METADATA, dpi=_CROWD_DPI)
    svg = _PNG.sub(_with_256_colours, buffer.getvalue()) if crowds else buffer.getvalue()
    return for_page(svg, _title(figure), stamp)


def _with_256_colours(encoded: re.Match[str]) -> str:
    """An image of points looks the same so, and takes a third of the room."""
    from PIL import Image

    buffer = io.BytesIO()
    with Image.open(io.BytesIO(base64.b64decode(encoded[0]))) as image:
        image.quantize(method=Image.Quantize.FASTOCTREE).save(buffer, format="png")
    return base64.b64encode(buffer.getvalue()).decode()


def _title(figure: "Figure") -> str:
    """The figure's label, or else its title, or else the titles of its panels."""
    titles = []
    for axes in figure.axes:
        titles += [axes.get_title("left"), axes.get_title("center")]
    return str(figure.get_label()) or figure.get_suptitle() or "; ".join(filter(None, titles)) or "Figure"


def label_log_axes_plainly(figure: "Figure") -> None:
    """matplotlib labels a logarithmic axis with formulas, which would be shown as their source."""
    from matplotlib.ticker import LogFormatter, LogFormatterMathtext

    for axes in figure.axes:
        for axis in (axes.xaxis, axes.yaxis):
            if isinstance(axis.get_major_formatter(), LogFormatterMathtext):
                axis.set_major_formatter("{x:g}")
            if isinstance(axis.get_minor_formatter(), LogFormatterMathtext):
                axis.set_minor_formatter(LogFormatter())
