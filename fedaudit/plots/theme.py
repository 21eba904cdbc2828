"""The colours, sizes and matplotlib settings that all figures share. Lengths are in points, 72 to the inch."""

from typing import Any

WIDTH = 720
"""The width of a figure, which is 960 pixels in a browser."""
FONT_SIZE = 9.75
SMALL_FONT_SIZE = 8.25
TITLE_FONT_SIZE = 11.25

LAYOUT_FONT = "DejaVu Sans"
"""Texts are measured in this font. It ships with matplotlib, so a figure is the same on every machine."""
BROWSER_FONTS = "Helvetica, Arial, sans-serif"
"""Texts are shown in the fonts of the report, which take less room for most texts."""
CAPITALS_ALLOWANCE = 0.08
"""Only their capitals take more room, by about this share."""

INK = "#1c2530"
MUTED = "#566270"
PALE = "#a9b3bd"
GRID = "#e3e8ec"

# Okabe and Ito's palette, which colour-blind readers can tell apart. Still, no figure leaves a meaning to colour alone.
BLUE = "#0072b2"
RED = "#d55e00"
GREEN = "#009e73"
PINK = "#cc79a7"
ORANGE = "#e69f00"
SKY = "#56b4e9"
COLOURS = (BLUE, RED, GREEN, PINK, ORANGE, SKY)
MANY_COLOURS = (
    *COLOURS,
    *("#000000", "#6a3d9a", "#8c564b", "#9acd32", "#e7298a", "#7f7f7f"),
    *("#1b1b8f", "#a50f15", "#0b5d1e", "#b39ddb", "#17cfc0", "#c9b900"),
)
"""For points of more than six groups. Not every reader can tell these apart, so markers and numbers go with them."""

RC_PARAMS: dict[str, Any] = {
    # A dollar sign in a user's name starts no formula, and the browser draws the letters, in any script.
    "text.parse_math": False,
    "svg.fonttype": "none",
    # With TrueType fonts an editor can change a PDF's texts. Many journals refuse Type 3.
    "pdf.fonttype": 42,
    # Without a salt, the ids in an SVG are random.
    "svg.hashsalt": "fedaudit",
    "font.family": LAYOUT_FONT,
    "font.size": FONT_SIZE,
    "text.color": INK,
    "figure.figsize": (WIDTH / 72, 3.5),
    "figure.titlesize": TITLE_FONT_SIZE,
    "figure.titleweight": "bold",
    # For a plug-in's figure. The built-in ones compute their layout, which is several times faster.
    "figure.constrained_layout.use": True,
    "axes.prop_cycle": f"cycler(color={list(COLOURS)})",
    "axes.axisbelow": True,
    "axes.edgecolor": PALE,
    "axes.labelcolor": MUTED,
    "axes.labelsize": SMALL_FONT_SIZE,
    "axes.titlelocation": "left",
    "axes.titlesize": FONT_SIZE,
    "axes.titleweight": "bold",
    # A fixed place saves measuring all tick labels to find one.
    "axes.titley": 1.0,
    "grid.color": GRID,
    "lines.linewidth": 1.2,
    "lines.markersize": 6,
    "legend.frameon": False,
    "xtick.bottom": False,
    "xtick.color": MUTED,
    "xtick.labelsize": SMALL_FONT_SIZE,
    "xtick.major.pad": 5,
    "xtick.major.size": 0,
    "ytick.left": False,
    "ytick.color": MUTED,
    "ytick.labelsize": SMALL_FONT_SIZE,
    "ytick.major.size": 0,
}
