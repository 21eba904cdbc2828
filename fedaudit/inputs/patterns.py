"""Which files belong to a participant, by a glob with ``{id}`` in it."""

import glob
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path

from fedaudit.errors import InputError
from fedaudit.inputs.ids import canonical
from fedaudit.inputs.joined_runs import without_joined_runs
from fedaudit.inputs.kinds import (
    ANY,
    NOTHING_AROUND,
    File,
    PatternError,
    Surround,
    kind_words,
    require_one_kind,
    require_runs,
    sessions,
)

_BEFORE_AN_ID = r"(?:sub-)?(?:0+(?=\d))?"
_COUNTS_NO_PEOPLE = re.compile(r"(?<![a-z])(run|ses|session|layer|echo|res)[-_]0*$", re.IGNORECASE)


def find_files(
    pattern: str, ids: Sequence[str], folder: Path = Path(), surround: Surround = NOTHING_AROUND
) -> dict[str, list[Path]]:
    """The runs of each participant who has any.

    Parameters
    ----------
    pattern
        A glob with ``{id}`` in it. The id in a path may differ from the listed one by ``sub-`` and leading zeros.
        ``{any}`` is a ``*`` by which the user says that files which differ there are alike.
    ids
        The participants.
    folder
        Where a relative pattern starts.
    surround
        What the user wrote around ``pattern``, for messages.

    Raises
    ------
    InputError
        The pattern leaves open whose a file is, or matches files of several kinds.
    """
    files = without_joined_runs(match_files(pattern, ids, folder, surround))
    require_runs(files, surround)
    require_one_kind(files, surround)
    paths: dict[str, list[Path]] = {}
    for file in files:
        paths.setdefault(file.participant, []).append(file.path)
    return paths


def files_account(files: Mapping[str, Sequence[Path]]) -> str:
    """Say how many files each participant has, whether they are averaged, and of what kind their names say they are."""
    runs = [paths for paths in files.values() if paths]
    least = min(map(len, runs), default=0)
    most = max(map(len, runs), default=0)
    if most == 1:
        account = "Each participant has one file."
    else:
        count = most if least == most else f"{least} to {most}"
        account = f"Participants have {count} files each, which are taken as runs and averaged."
    words = [kind_words(paths[0].name) for paths in runs]
    if words and (shared := set.intersection(*words)):
        account += f" The names say {', '.join(sorted(shared))}."
    if len({sessions(paths[0].as_posix()) for paths in runs}) > 1:
        account += " The session is not the same for everyone."
    return account


def match_files(
    pattern: str, ids: Sequence[str], folder: Path = Path(), surround: Surround = NOTHING_AROUND
) -> list[File]:
    """Every file that the pattern gives to one of ``ids``, of whatever kind, in the order of their paths.

    Where two ids fit at one place (``a_1`` and ``a_1_2``), the longer one has the file.
    """
    if "{id}" not in pattern:
        raise InputError(f"The pattern {pattern!r} needs {{id}} where the participant's id stands.")
    if not ids:
        return []
    pattern = Path(pattern).expanduser().as_posix()
    listed = {canonical(participant): participant for participant in ids}
    matcher = _Matcher(pattern, listed)

    # Names that differ only in their numbers have one shape, and the id stands at the same place in all of them.
    shapes: dict[str, dict[int, dict[str, File]]] = defaultdict(lambda: defaultdict(dict))
    for name in anyones_files(pattern, folder):
        places = shapes[re.sub(r"\d+", "0", name)]
        for place, participant, general_name in matcher.readings(name):
            places[place].setdefault(name, File(folder / name, listed[participant], general_name))

    files: dict[str, File] = {}
    for places in shapes.values():
        files |= _at_the_place_of_the_id(list(places.values()), pattern, surround)
    return [files[name] for name in sorted(files)]


def anyones_files(pattern: str, folder: Path) -> list[str]:
    """The names that fit a pattern if anything may stand for the id."""
    wildcards = re.sub(r"(\*|\{id\}|\{any\})+", "*", Path(pattern).expanduser().as_posix())
    return [Path(found).as_posix() for found in glob.glob(wildcards, root_dir=folder)]  # noqa: PTH207


def _at_the_place_of_the_id(places: list[dict[str, File]], pattern: str, surround: Surround) -> dict[str, File]:
    """Choose among the places at which ids fit. That of the id tells far more people apart than any other number."""

    def people(files: dict[str, File]) -> int:
        return len({file.participant for file in files.values()})

    best = max(places, key=people, default={})
    for rival in places:
        if 2 * people(rival) < people(best):
            continue
        for name, file in rival.items():
            if name not in best or best[name].participant != file.participant:
                example = next(iter(best.values()))
                raise PatternError(
                    f"The pattern {surround.around(pattern)} leaves open which number in {file.path.name} is the id. "
                    f"Spell out what stands around it, as in '{surround.around(example.name)}' or "
                    f"'{surround.around(file.name)}'."
                )
    return best


class _Matcher:
    """A glob as two regular expressions: for what stands before the first ``{id}``, and for the rest."""

    def __init__(self, pattern: str, canonical_ids: Iterable[str]) -> None:
        anyone = "|".join(map(re.escape, sorted(canonical_ids, key=len, reverse=True)))
        pieces = pattern.split("{id}")
        rest = ""
        for number, (before, after) in enumerate(pairwise(pieces)):
            # Beside a wildcard, 1 must not be found inside 21 or 12.
            if before.endswith(("*", ANY)):
                rest += r"(?<![0-9A-Za-z])"
            rest += _BEFORE_AN_ID
            rest += f"(?P<id>{anyone})" if number == 0 else "((?P=id))"
            if after.startswith(("*", ANY)):
                rest += r"(?![0-9A-Za-z])"
            rest += _as_regex(after)
        self._start = re.compile(_as_regex(pieces[0]))
        self._rest = re.compile(rest)
        self._spells_its_label = bool(_COUNTS_NO_PEOPLE.search(pieces[0]))

    def readings(self, name: str) -> Iterator[tuple[int, str, str]]:
        """For each way to read the name: the place of the id among its numbers, the id, and the name for `File`."""
        shortest = self._start.match(name)
        if not shortest:
            return
        for position in range(shortest.end(), len(name)):
            start = self._start.fullmatch(name, 0, position)
            rest = start and self._rest.fullmatch(name, position)
            if not start or not rest:
                continue
            if _COUNTS_NO_PEOPLE.search(name, 0, rest.start("id")) and not self._spells_its_label:
                continue
            place = len(re.findall(r"\d+", name[: rest.end("id")]))
            yield place, rest["id"], _with_placeholders(name, start, rest)


def _with_placeholders(name: str, start: re.Match[str], rest: re.Match[str]) -> str:
    """The name with ``{id}`` and ``{any}`` in the place of what they matched."""
    for match in (rest, start):  # from the end, so that the earlier groups keep their positions
        for group in range(match.re.groups, 0, -1):
            placeholder = "{id}" if match[group] == rest["id"] and match is rest else ANY
            name = name[: match.start(group)] + placeholder + name[match.end(group) :]
    return re.sub(r"(sub-)?0*\{id\}", "{id}", name)


def _as_regex(piece: str) -> str:
    """Translate a piece of a glob. Unlike in `fnmatch`, a wildcard stops at a slash and takes as little as it can."""

    def translate(token: str) -> str:
        if token == ANY:
            return "([^/]*?)"
        if token == "*":
            return "[^/]*?"
        if token == "?":
            return "[^/]"
        if len(token) == 1:
            return re.escape(token)
        members = re.escape(token[1:-1]).replace(r"\-", "-")
        return f"[^{members[1:]}]" if members.startswith("!") else f"[{members}]"

    return "".join(map(translate, re.findall(r"\{any\}|\[.[^\]]*\]|.", piece)))
