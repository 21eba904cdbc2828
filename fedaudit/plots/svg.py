"""Make the SVG that matplotlib writes fit to stand beside others in one page."""

import hashlib
import re
import textwrap
from urllib.parse import quote, unquote
from xml.etree.ElementTree import Element, SubElement, fromstring, tostring

from fedaudit.errors import printable
from fedaudit.plots.theme import BROWSER_FONTS, LAYOUT_FONT, MUTED, SMALL_FONT_SIZE

_SVG = "http://www.w3.org/2000/svg"
_XLINK = "http://www.w3.org/1999/xlink"
_TOOLTIP = "tooltip:"
_NOT_IN_XML = re.compile("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]")
_REFERENCE = re.compile(r"(?:^|(?<=url\())#([^)]+)")
"""An id where it is used: ``#marker`` or ``url(#clip)``."""


def tooltip(text: str) -> str:
    """A value for an artist's ``url`` that makes the browser show ``text`` while the pointer rests on the artist."""
    return _TOOLTIP + quote(printable(text))


def for_page(svg: str, title: str, stamp: str) -> str:
    """Rewrite matplotlib's ``svg`` so that it works both as a file and inside a page.

    Parameters
    ----------
    svg
        What ``Figure.savefig`` wrote.
    title
        What a screen reader calls the figure.
    stamp
        A line to write under the figure. It may be empty.
    """
    svg = _NOT_IN_XML.sub("\N{REPLACEMENT CHARACTER}", svg)
    root = fromstring(svg)
    _spell_namespaces_as_html_does(root)
    _confine_styles(root)
    _make_ids_unique(root, prefix=hashlib.sha256(svg.encode()).hexdigest()[:8])
    _turn_links_into_tooltips(root)
    _make_texts_printable(root)
    if stamp:
        _add_stamp(root, printable(stamp))
    root.insert(0, Element("rect", width="100%", height="100%", fill="white"))
    root.set("role", "img")
    root.set("aria-label", printable(title))
    return tostring(root, encoding="unicode")


def _spell_namespaces_as_html_does(root: Element) -> None:
    """ElementTree would write ``<ns0:path ns1:href=…>``, which is good XML and means nothing in HTML."""
    for element in root.iter():
        element.tag = element.tag.removeprefix(f"{{{_SVG}}}")
        element.tail = None
        target = element.attrib.pop(f"{{{_XLINK}}}href", None)
        if target is not None:
            element.set("xlink:href", target)
    root.set("xmlns", _SVG)
    root.set("xmlns:xlink", _XLINK)


def _confine_styles(root: Element) -> None:
    """Replace matplotlib's style sheet, which would apply to the whole page, and name the fonts of the report."""
    for definitions in root.findall("defs"):
        for sheet in definitions.findall("style"):
            definitions.remove(sheet)
    root.set("stroke-linejoin", "round")
    for text in root.iter("text"):
        text.set("style", text.get("style", "").replace(f"'{LAYOUT_FONT}'", BROWSER_FONTS))


def _make_ids_unique(root: Element, prefix: str) -> None:
    """Every figure has a ``figure_1``, and two may share a marker. Keep only the ids that are used, under new names."""
    new_ids: dict[str, str] = {}

    def renamed(reference: re.Match[str]) -> str:
        return "#" + new_ids.setdefault(reference[1], f"f{prefix}-{len(new_ids)}")

    for element in root.iter():
        for attribute in ("xlink:href", "clip-path", "style"):
            if attribute in element.attrib:
                element.set(attribute, _REFERENCE.sub(renamed, element.attrib[attribute]))
    for element in root.iter():
        old_id = element.attrib.pop("id", None)
        if old_id in new_ids:
            element.set("id", new_ids[old_id])


def _turn_links_into_tooltips(root: Element) -> None:
    """Links are the one thing that matplotlib can attach to a single point. Those that are no tooltip are dropped."""
    for link in list(root.iter("a")):
        target = link.get("xlink:href", "")
        link.tag = "g"
        link.attrib.clear()
        if target.startswith(_TOOLTIP):
            title = Element("title")
            title.text = printable(unquote(target.removeprefix(_TOOLTIP)))
            link.insert(0, title)


def _make_texts_printable(root: Element) -> None:
    for text in root.iter("text"):
        # A formula, which a plug-in can ask for with parse_math=True, has its letters in child elements.
        is_formula = len(text) > 0
        text.text = None if is_formula else printable(text.text or "")


def _add_stamp(root: Element, stamp: str) -> None:
    """Lengthen the sheet for the stamp, so that it covers nothing whatever the figure holds."""
    _, _, width, height = map(float, root.attrib["viewBox"].split())
    letters_per_line = int(width / (0.6 * SMALL_FONT_SIZE))
    style = f"font: {SMALL_FONT_SIZE}px {BROWSER_FONTS}; fill: {MUTED}; text-anchor: end"
    for line in textwrap.wrap(stamp, letters_per_line):
        height += 1.5 * SMALL_FONT_SIZE
        SubElement(root, "text", x=f"{width - 2:g}", y=f"{height - 4:g}", style=style).text = line
    root.set("viewBox", f"0 0 {width:g} {height:g}")
    root.set("height", f"{height:g}pt")
