"""The levels of a categorical column, however they are spelt or coded."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import lru_cache

from fedaudit.inputs.numbers import is_missing
from fedaudit.inputs.tables import label

_SYNONYMS = {"male": "m", "man": "m", "female": "f", "woman": "f"}


@lru_cache(maxsize=4096)  # a column has few spellings, and many cells
def level_key(text: str) -> str:
    """What spellings of one level have in common: ``Male`` and ``m.``, or ``3.0`` and ``3``."""
    words = " ".join(unicodedata.normalize("NFKC", label(text)).split()).casefold()
    key = re.sub(r"^(\d+)[.,]0+$", r"\1", words.rstrip(".\0") or words)
    return _SYNONYMS.get(key, key)


def levels_in(cells: Iterable[str]) -> tuple[str, ...]:
    """The levels in a column, each in its commonest spelling."""
    spellings: dict[str, str] = {}
    counts: Counter[str] = Counter()
    for cell, count in Counter(cells).items():
        if not is_missing(cell):
            counts[" ".join(label(cell).split())] += count
    for text in sorted(counts, key=lambda text: (-counts[text], text)):
        spellings.setdefault(level_key(text), text)
    return tuple(sorted(spellings.values()))


def decoded(cell: str, codes: Mapping[str, str]) -> str:
    """What a cell stands for by the user's ``codes``. A cell that is none of them stands for itself."""
    key = level_key(cell)
    return next((meaning for code, meaning in codes.items() if level_key(code) == key), cell)
