"""The participants file: who there is, at which site, and their study variables."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from fedaudit.config.site import Data
from fedaudit.config.study import SITE, Variable
from fedaudit.errors import InputError, listing
from fedaudit.inputs.ids import positions
from fedaudit.inputs.numbers import Numbers, is_missing
from fedaudit.inputs.tables import Table, label

TRAIN = "train"
TEST = "test"
_SYNONYMS = {"male": "m", "man": "m", "female": "f", "woman": "f"}
_TR = Variable(range=(0.05, 30))
_MOST_PROBLEMS = 12


@dataclass(frozen=True)
class Participant:
    id: str
    values: Mapping[str, str | float | None]
    """The site, each study variable, and ``tr`` and ``split`` if the file has them. None where missing."""


def level_key(text: str) -> str:
    """What spellings of one level have in common: ``Male`` and ``m.``, or ``3.0`` and ``3``."""
    words = " ".join(unicodedata.normalize("NFKC", label(text)).split()).casefold()
    key = re.sub(r"^(\d+)[.,]0+$", r"\1", words.rstrip(".\0") or words)
    return _SYNONYMS.get(key, key)


def levels_in(cells: Iterable[str]) -> tuple[str, ...]:
    """The levels in a column, each in its commonest spelling."""
    spellings: dict[str, str] = {}
    texts = sorted(" ".join(label(cell).split()) for cell in cells if not is_missing(cell))
    for text, _ in Counter(texts).most_common():
        spellings.setdefault(level_key(text), text)
    return tuple(sorted(spellings.values()))


def read_participants(
    data: Data, variables: Mapping[str, Variable], sites: Sequence[str], table: Table | None = None
) -> list[Participant]:
    """Read and check the whole participants file.

    Parameters
    ----------
    data
        The site file's ``[data]``: the file, what it calls its columns, and what its codes mean.
    variables
        The study's variables. Each needs a column.
    sites
        The sites that the file may name. With only one, it needs no site column.
    table
        Is read in place of ``data.participants``, if given.

    Returns
    -------
    list of Participant
        In the order of the file, including those who lack a value.

    Raises
    ------
    InputError
        A column is absent, an id occurs twice, or cells cannot be used. It lists the first 12 such cells.
    """
    if table is None:
        table = Table(data.participants, data.columns.get("participant_id"))
    levels = {name: variable.levels for name, variable in variables.items()}
    levels |= {SITE: tuple(sites), "split": (TRAIN, TEST), "tr": None}
    _check_names("columns", data.columns, [*levels, "participant_id"])
    _check_names("codes", data.codes, [name for name in levels if levels[name]])
    required = [*variables, *(name for name in data.columns if name in levels)]
    if len(sites) > 1:
        required.append(SITE)
    columns = _find_columns(table, data.columns, levels, required)

    # Each column may have a decimal mark of its own.
    numbers = {name: Numbers(table.path) for name in columns}
    people = []
    problems = []
    for participant, row in table:
        values: dict[str, str | float | None] = {SITE: sites[0]}
        for name, place in columns.items():
            cell = row.cell(place)
            try:
                if allowed := levels[name]:
                    values[name] = _level(cell, allowed, data.codes.get(name, {}), name)
                else:
                    values[name] = _number(cell, variables.get(name, _TR), numbers[name])
            except ValueError as problem:
                problems.append(f"line {row.line}, participant {participant}: {name} is {cell!r}, {problem}")
        people.append(Participant(participant, values))
    if problems:
        lines = [f"{table.path} cannot be used:", *problems[:_MOST_PROBLEMS]]
        if len(problems) > _MOST_PROBLEMS:
            lines.append(f"and {len(problems) - _MOST_PROBLEMS} more")
        raise InputError("\n  ".join(lines))
    if not people:
        raise InputError(f"{table.path} has a header and no participants.")
    for reader in numbers.values():
        reader.check()
    positions([person.id for person in people], table.path)  # refuses an id that occurs twice
    return people


def _check_names(setting: str, names: Iterable[str], known: Sequence[str]) -> None:
    if unknown := [name for name in names if name not in known]:
        raise InputError(f"[data.{setting}] names {listing(unknown)}; the choices are {listing(known, 30)}.")


def _find_columns(
    table: Table, headers: Mapping[str, str], names: Iterable[str], required: Sequence[str]
) -> dict[str, int]:
    """The place of each of ``names`` that the table has. ``headers`` says what the table calls them."""
    columns = {}
    for name in names:
        place = table.column(headers.get(name, name))
        if place is not None:
            columns[name] = place
    if absent := {headers.get(name, name) for name in required if name not in columns}:
        raise InputError(
            f"{table.path} has no column {listing(sorted(absent))}. Its columns are {listing(table.header, 30)}. "
            "Rename one, or name it under [data.columns] in the site file."
        )
    return columns


def _level(cell: str, levels: Sequence[str], codes: Mapping[str, str], name: str) -> str | None:
    text = next((level for code, level in codes.items() if level_key(code) == level_key(cell)), cell)
    for level in levels:
        if level_key(level) == level_key(text):
            return level
    if is_missing(text):
        return None
    raise ValueError(
        f"which is none of {listing(levels)}. Correct it, or say what it means under [data.codes.{name}] "
        "in the site file"
    )


def _number(cell: str, variable: Variable, numbers: Numbers) -> float | None:
    if is_missing(cell):
        return None
    value = float(numbers.read([cell])[0])
    if not math.isfinite(value):
        raise ValueError("which is not a number. Give one, or n/a to leave this person out")
    if variable.range and not variable.range[0] <= value <= variable.range[1]:
        raise ValueError(f"outside the range {variable.range[0]:g} to {variable.range[1]:g}. Check its unit")
    return value
