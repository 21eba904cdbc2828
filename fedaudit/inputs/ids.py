"""Participant ids: the same person is ``sub-007`` in one file and ``7`` in another."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

from fedaudit.errors import InputError

_SAVED_AS_FLOAT = re.compile(r"^(\d+)\.0$")
_PREFIX = re.compile(r"(?:sub-)?(?:0+(?=\d))?", re.IGNORECASE)


@lru_cache(maxsize=2**18)  # each step of a join asks again for the same ids
def canonical(participant: str) -> str:
    """The id without ``sub-`` and without leading zeros. A number that was saved as ``7.0`` is 7."""
    text = unicodedata.normalize("NFC", participant.strip())
    if _SAVED_AS_FLOAT.match(text):
        text = text.removesuffix(".0")
    return _PREFIX.sub("", text, count=1)


def positions(ids: Sequence[str], source: object) -> dict[str, int]:
    """Map each canonical id to its place in ``ids``, refusing two that name one person."""
    found: dict[str, int] = {}
    for place, participant in enumerate(ids):
        first = found.setdefault(canonical(participant), place)
        if first != place:
            twice = f"{participant} twice" if ids[first] == participant else f"both {ids[first]} and {participant}"
            raise InputError(
                f"{source} lists {twice}. Give each participant one row; "
                "ids that differ only by 'sub-' or leading zeros count as the same."
            )
    return found
