"""Whether files are of one kind, as far as their names tell.

One person's files are averaged, so they may differ only in run and phase direction. Between people, names also differ
in harmless ways, such as a site or a date. There, only words that are known to mean another measurement count.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from fedaudit.errors import InputError, listing

ANY = "{any}"
"""In a pattern, a wildcard whose matches the user declares to be alike."""


def _whole_word(*expressions: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![a-z0-9])(?:{'|'.join(expressions)})(?![a-z0-9])", re.IGNORECASE)


_RUN = _whole_word(r"(?:run|scan)[-_]?\d+", r"(?:run|dir)-[a-z0-9]+", r"(?:acq-)?(?:AP|PA|LR|RL)")
_COUNTED_SCAN = _whole_word(r"(rest|bold|func)[-_]?\d\d?")
_COUNTER_AFTER_THE_ID = re.compile(r"(?<=\{id\}[-_/])(?:0?[1-9]|[a-d])(?=[./])")
_SESSION = _whole_word(r"ses-[a-z0-9]+", r"(?:ses|session|visit)[-_]?\d+")
_KIND = _whole_word(
    # The entities of BIDS derivatives
    r"(?:task|desc|seg|atlas|stat|meas|space|hemi|echo|part|feature|reg|model)-[a-z0-9]+",
    # Tasks and visits
    r"rest|task|nback|movie|motor|condition\d+|pre|post|baseline|followup",
    # Denoising, also as ABIDE, ADHD-200, the HCP and DPABI abbreviate it
    r"(?:no|un|non)?(?:filt|filtered|bandpass|global|gsr|smooth|smoothed|scrubbed|denoised|clean|cleaned)",
    r"raw|aroma|a?compcor|(?:24|36)p|sf?nwmrda|(?-i:FunImg[A-Za-z]*)|hp\d+|[rt]clean|msmall",
    # Atlases
    r"aal\d*|cc[24]00|(?-i:ho|ez|tt)|dosenbach\d*|schaefer[a-z0-9]*|glasser|gordon",
    # Statistics, and the outputs of models
    r"fisherz|pearson|partial|covariance|tangent|f?alff|reho|cls|mean|layer[-_]?\d+",
)
_WORD = re.compile(r"[^_/.]+")


@dataclass(frozen=True)
class File:
    """A file that a pattern gives to a participant."""

    path: Path
    participant: str
    name: str
    """The path as the pattern sees it, with ``{id}`` and ``{any}`` in the place of what they matched."""


class PatternError(InputError):
    """A refusal that shows a better pattern."""


@dataclass(frozen=True)
class Surround:
    """What the user wrote around the part of a pattern that is matched. Advice must repeat it to work as typed."""

    folder: Path = Path()
    choice: str = ""
    """What follows the path, and chooses an array in each file."""

    def around(self, pattern: str) -> str:
        """The pattern as the user would write it."""
        return (self.folder / pattern).as_posix() + self.choice


NOTHING_AROUND = Surround()


def kind_words(name: str) -> set[str]:
    """The words of a name that tell a task, a way of denoising, an atlas or a statistic."""
    without_numbers_of_scans = _COUNTED_SCAN.sub(r"\1", name)
    return {word.casefold() for word in _KIND.findall(without_numbers_of_scans)}


def sessions(name: str) -> tuple[str, ...]:
    """The sessions that a name tells, if any."""
    return tuple(sorted(set(_SESSION.findall(name))))


def require_runs(files: Sequence[File], surround: Surround = NOTHING_AROUND) -> None:
    """Raise unless each participant's files differ only in run and phase direction."""
    earlier: dict[str, list[File]] = defaultdict(list)
    for file in files:
        for other in earlier[file.participant]:
            if file.name == other.name and ANY not in file.name:
                raise InputError(f"{other.path} and {file.path} differ only in how the id is spelt. Keep one.")
            if _words(file.name) != _words(other.name):
                differing = set(_words(file.name)) ^ set(_words(other.name))
                narrower = _narrower([other, file], differing, files, surround)
                raise PatternError(
                    f"Participant {file.participant} has files that differ in more than the run "
                    f"({listing(sorted(differing)) or 'the order of words'}): {other.path} and {file.path}. "
                    f"Choose one kind with a narrower pattern, such as {narrower}. "
                    f"To average them as runs, write {ANY} in the pattern where they differ."
                )
        earlier[file.participant].append(file)


def require_one_kind(files: Sequence[File], surround: Surround = NOTHING_AROUND) -> None:
    """Raise if the names say that some participants' files are another measurement than those of others."""
    examples = {file.name: file for file in reversed(files)}
    kinds = {frozenset(kind_words(name)): file for name, file in examples.items()}
    if len(kinds) < 2:
        return
    (words, file), (other_words, other) = list(kinds.items())[:2]
    differing = words ^ other_words
    narrower = _narrower([file, other], differing, files, surround)
    raise PatternError(
        f"Participants have files of different kinds ({listing(sorted(differing))}), which could pass for an effect "
        f"of site: {file.path} and {other.path}. Choose one kind with a narrower pattern, such as "
        f"{narrower}. If they are alike, write {ANY} in the pattern where they differ."
    )


def _any_run(name: str) -> str:
    """The name with a wildcard for its run and phase direction."""
    name = _RUN.sub("*", name)
    name = _COUNTED_SCAN.sub(r"\1*", name)
    return _COUNTER_AFTER_THE_ID.sub("*", name)


def _words(name: str) -> tuple[str, ...]:
    """The parts of a name, but for its run and phase direction. A number stays with the word that it follows."""
    name = re.sub(r"(?<=[A-Za-z])_(?=\d+[_/.])", "-", _any_run(name))
    return tuple(_WORD.findall(name.replace("*", "")))


def _narrower(rivals: Sequence[File], differing: Iterable[str], files: Sequence[File], surround: Surround) -> str:
    """A pattern for each kind, the commoner first. What else varies between people, such as a site, stays open."""
    words_of: dict[str, set[str]] = defaultdict(set)
    for file in files:
        words_of[file.participant].update(_WORD.findall(_any_run(file.name)))
    people_with = Counter(word for words in words_of.values() for word in words)
    deciding = set(_WORD.findall("_".join(differing).casefold()))

    def decides(word: str) -> bool:
        return any(word.casefold() in (whole, *whole.split("-")) for whole in deciding) or bool(kind_words(word))

    def people(name: str) -> int:
        return min((people_with[word] for word in _WORD.findall(name) if decides(word)), default=len(words_of))

    def kept(word: re.Match[str]) -> str:
        is_everyones = people_with[word[0]] == len(words_of)
        return word[0] if is_everyones or decides(word[0]) or "{id}" in word[0] else "*"

    patterns = []
    for name in sorted((_any_run(file.name) for file in rivals), key=people, reverse=True):
        patterns.append(re.sub(r"\*(_\*)+", "*", _WORD.sub(kept, name)))
    return " or ".join(f"'{surround.around(pattern)}'" for pattern in patterns)
