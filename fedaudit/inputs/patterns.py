"""Which files belong to a participant, by a glob with ``{id}`` in it."""

import glob
import re
from collections.abc import Iterable, Sequence
from itertools import pairwise
from pathlib import Path

from fedaudit.errors import InputError
from fedaudit.inputs.ids import canonical


def find_files(pattern: str, ids: Sequence[str], folder: Path = Path()) -> dict[str, list[Path]]:
    """The files of each participant who has any, by a glob with ``{id}`` in it.

    A relative pattern starts from ``folder``. The id in a path may differ from the listed one by ``sub-`` and
    leading zeros. Where two ids fit one path (``a_1`` and ``a_1_2``), the longer one has it.
    """
    if "{id}" not in pattern:
        raise InputError(f"The pattern {pattern!r} needs {{id}} where the participant's id stands.")
    pattern = Path(pattern).expanduser().as_posix()
    listed = {canonical(participant): participant for participant in ids}
    matcher = _id_matcher(pattern, listed)
    anyones_files = re.sub(r"\*?\{id\}\*?", "*", pattern)
    files: dict[str, list[Path]] = {}
    for name in sorted(glob.glob(anyones_files, root_dir=folder)):  # noqa: PTH207
        match = matcher.fullmatch(Path(name).as_posix())
        if match and listed:
            files.setdefault(listed[match["id"]], []).append(folder / name)
    return files


def _id_matcher(pattern: str, canonical_ids: Iterable[str]) -> re.Pattern[str]:
    """The glob as a regular expression, whose group ``id`` is one of the ids. Each ``{id}`` must be the same one."""
    anyone = "|".join(map(re.escape, sorted(canonical_ids, key=len, reverse=True)))
    pieces = pattern.split("{id}")
    expression = _as_regex(pieces[0])
    for number, (before, after) in enumerate(pairwise(pieces)):
        # Beside a wildcard, 1 must not be found inside 21 or 12.
        if before.endswith("*"):
            expression += r"(?<![0-9A-Za-z])"
        expression += r"(?:sub-)?(?:0+(?=\d))?"
        expression += f"(?P<id>{anyone})" if number == 0 else "(?P=id)"
        if after.startswith("*"):
            expression += r"(?![0-9A-Za-z])"
        expression += _as_regex(after)
    return re.compile(expression)


def _as_regex(piece: str) -> str:
    """Translate a piece of a glob. Unlike in `fnmatch`, a wildcard stops at a slash and takes as little as it can."""

    def translate(token: str) -> str:
        if token == "*":
            return "[^/]*?"
        if token == "?":
            return "[^/]"
        if len(token) == 1:
            return re.escape(token)
        members = re.escape(token[1:-1]).replace(r"\-", "-")
        return f"[^{members[1:]}]" if members.startswith("!") else f"[{members}]"

    return "".join(map(translate, re.findall(r"\[.[^\]]*\]|.", piece)))
