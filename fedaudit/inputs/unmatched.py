"""Why a pattern finds no file. Often the id is part of a longer word, as in CONN's ``Subject001``."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from fedaudit.errors import InputError, listing
from fedaudit.inputs.ids import canonical
from fedaudit.inputs.kinds import NOTHING_AROUND, File, PatternError, Surround
from fedaudit.inputs.patterns import anyones_files, match_files

_PATTERNS_TRIED = 5


def no_file_matches(pattern: str, ids: Sequence[str], folder: Path, surround: Surround = NOTHING_AROUND) -> InputError:
    """The refusal of a pattern that finds nobody's files, with one that does if ids stand inside longer words."""
    text = f"No file matches {surround.around(pattern)} for any of the participants ({listing(ids, 3)})."
    found = {spelt: _files(spelt, ids, folder) for spelt in _with_words_spelt_out(pattern, ids, folder)}
    people = Counter({spelt: len({file.participant for file in files}) for spelt, files in found.items()})
    for best, count in people.most_common(1):
        if count > 1 or count == len(ids):  # one id among many fits any number by chance
            return PatternError(
                f"{text} There are files in which the id is not a whole word, such as {found[best][0].path}. "
                f"Spell out the letters that touch it, as in '{surround.around(best)}'."
            )
    return InputError(text)


def _with_words_spelt_out(pattern: str, ids: Sequence[str], folder: Path) -> list[str]:
    """The pattern with the letters that most often stand before and after an id in the names of files."""
    anyone = "|".join(map(re.escape, sorted(map(canonical, ids), key=len, reverse=True)))
    word = re.compile(rf"(?<![0-9A-Za-z])([A-Za-z]*?)0*(?:{anyone})(?!\d)([A-Za-z]*)")
    patterns: Counter[str] = Counter()
    for name in sorted(anyones_files(pattern, folder)):
        for before, after in word.findall(name):
            # Letters that the pattern has already are not written twice.
            spelt = re.sub(rf"(?:{before})?\{{id\}}(?:{after})?", f"{before}{{id}}{after}", pattern)
            if spelt != pattern:
                patterns[spelt] += 1
    return [spelt for spelt, _ in patterns.most_common(_PATTERNS_TRIED)]


def _files(pattern: str, ids: Sequence[str], folder: Path) -> list[File]:
    """The files of a pattern. One that is ambiguous has none."""
    try:
        return match_files(pattern, ids, folder)
    except PatternError:
        return []
