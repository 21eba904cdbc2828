"""Paragraphs and bullets for a terminal."""

import textwrap

from fedaudit.errors import printable

_WIDTH = 110


def wrapped(text: str, indent: str = "  ") -> str:
    return _filled(text, indent, indent)


def bullet(text: str) -> str:
    return _filled(text, "  - ", "    ")


def _filled(text: str, first_indent: str, indent: str) -> str:
    """Paths and ids are never broken, so that they can be copied. Headers and ids must not steer the terminal."""
    return textwrap.fill(
        printable(text.replace("\n", " ")),
        _WIDTH,
        initial_indent=first_indent,
        subsequent_indent=indent,
        break_on_hyphens=False,
        break_long_words=False,
    )
