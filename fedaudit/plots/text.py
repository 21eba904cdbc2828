"""Measure texts, and fit users' names into the room that a figure has for them."""

import unicodedata
from functools import cache

from matplotlib.font_manager import FontProperties, findfont, get_font
from matplotlib.text import Text

from fedaudit.errors import printable
from fedaudit.plots.svg import tooltip
from fedaudit.plots.theme import CAPITALS_ALLOWANCE, FONT_SIZE, LAYOUT_FONT


def text_width(text: str, size: float = FONT_SIZE, bold: bool = False) -> float:
    """The room that a text needs, in points. It is an estimate, because the reader's browser chooses the font."""
    return size * sum(_letter_width(letter, bold) for letter in printable(text))


@cache
def _letter_width(letter: str, bold: bool) -> float:
    """The width of a letter as a share of the font's size."""
    font = get_font(findfont(FontProperties(family=[LAYOUT_FONT], weight="bold" if bold else "normal")))
    is_wide = unicodedata.east_asian_width(letter) in ("W", "F")
    if is_wide or not font.get_char_index(ord(letter)):
        return 1.15
    font.set_size(100, 72)
    # FreeType counts in 65,536ths of a point.
    width = font.load_char(ord(letter)).linearHoriAdvance / 65536 / 100
    if letter.isupper() and not bold:
        return width * (1 + CAPITALS_ALLOWANCE)
    return width


def shortened(text: str, room: float, size: float = FONT_SIZE, bold: bool = False) -> str:
    """Cut a text in the middle until it fits, because related names tend to differ at their ends."""
    if text_width(text, size, bold) <= room:
        return text
    width = text_width("…", size, bold)
    kept = 0
    for first, last in zip(text, reversed(text), strict=True):
        width += text_width(first + last, size, bold)
        if width > room:
            break
        kept += 1
    return text[:kept] + "…" + text[len(text) - kept :]


def fit(artist: Text, room: float) -> None:
    """Make a text printable and at most ``room`` points long. If it is cut, its tooltip has all of it."""
    text = printable(artist.get_text())
    size = artist.get_fontproperties().get_size_in_points()
    short = shortened(text, room, size, bold=artist.get_fontweight() == "bold")
    artist.set_text(short)
    if short != text:
        artist.set_url(tooltip(text))
