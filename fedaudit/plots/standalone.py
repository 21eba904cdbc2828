"""A figure by itself: for a notebook, and as PDF and PNG for a manuscript."""

import io
import textwrap
from functools import partial
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.collections import Collection
from matplotlib.figure import Figure

from fedaudit.errors import printable
from fedaudit.plots.charts import label_log_axes_plainly, style
from fedaudit.plots.theme import MUTED, SMALL_FONT_SIZE

PRINT_DPI = 300
_QUICK_PNG = {"compress_level": 3}
"""Packing then takes half the time, for files that are a fifth larger."""
_SCREEN_DPI = 96
_LINE_HEIGHT = 1.5 * SMALL_FONT_SIZE
_KEEP_LAYOUT: dict[Any, bool] = {"figure.constrained_layout.use": False}
"""Otherwise saving would give that layout to a figure that has none."""


def standalone(figure: Figure, stamp: str) -> Figure:
    """Change a figure of the report so that it can stand outside the page, and return it.

    It gets the ``stamp`` that the page would write under it, and loses its tooltips, which a PDF would take for links.
    Jupyter shows it as an image, also where pyplot was never imported. pyplot does not know it, so it shows only once.
    """
    with style():
        label_log_axes_plainly(figure)
        if stamp:
            _add_stamp(figure, printable(stamp))
    for artist in figure.findobj():
        artist.set_url(None)
        if isinstance(artist, Collection):
            artist.set_urls([None])
    vars(figure)["_repr_png_"] = partial(_for_a_notebook, figure)
    return figure


def write_pdf_and_png(figure: Figure, folder: Path, name: str) -> None:
    """Write a `standalone` figure as NAME.pdf, in vectors and embedded TrueType fonts, and as NAME.png."""
    folder.mkdir(parents=True, exist_ok=True)
    with style(), rc_context(_KEEP_LAYOUT):
        figure.savefig(folder / f"{name}.pdf", metadata={"CreationDate": None}, dpi=PRINT_DPI)
        figure.savefig(folder / f"{name}.png", dpi=PRINT_DPI, pil_kwargs=_QUICK_PNG)


def _for_a_notebook(figure: Figure) -> tuple[bytes, dict[str, int]]:
    """A PNG at twice the size at which it is shown, so that it is sharp on a dense screen."""
    buffer = io.BytesIO()
    with style(), rc_context(_KEEP_LAYOUT):
        figure.savefig(buffer, format="png", dpi=2 * _SCREEN_DPI)
    return buffer.getvalue(), {"width": round(figure.get_figwidth() * _SCREEN_DPI)}


def _add_stamp(figure: Figure, stamp: str) -> None:
    """Lengthen the figure at its lower edge, and write the stamp there."""
    width, height = 72 * figure.get_size_inches()
    lines = textwrap.wrap(stamp, int(width / (0.6 * SMALL_FONT_SIZE)))
    added = _LINE_HEIGHT * len(lines)
    figure.set_figheight((height + added) / 72)
    if figure.get_constrained_layout():
        # A plug-in's figure finds its layout when it is drawn.
        figure.set_layout_engine("constrained", rect=(0, added / (height + added), 1, height / (height + added)))
    else:
        _move_up(figure, added / (height + added))
    text = "\n".join(lines)
    figure.text(1 - 2 / width, 2 / (height + added), text, ha="right", va="bottom", size=SMALL_FONT_SIZE, color=MUTED)


def _move_up(figure: Figure, share: float) -> None:
    """Free the lowest ``share`` of the figure's height."""
    kept = 1 - share
    for axes in figure.axes:
        left, bottom, width, height = axes.get_position(original=True).bounds
        axes.set_position((left, share + kept * bottom, width, kept * height))
    for text in figure.texts:
        text.set_y(share + kept * text.get_position()[1])
    for legend in figure.legends:
        legend.set_bbox_to_anchor((0, share, 1, kept))
