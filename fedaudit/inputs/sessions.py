"""Several rows of one person, told apart by a column such as ``session_id``.

Each such row gets an id of its own, spelt as BIDS names its files: ``sub-01`` in session ``2`` is ``sub-01_ses-2``.
All that joins by id then works for sessions too.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from fedaudit.inputs.ids import canonical
from fedaudit.inputs.levels import level_key
from fedaudit.inputs.numbers import is_missing
from fedaudit.inputs.repeats import names_occasion
from fedaudit.inputs.tables import folded, label

_KINDS = ("ses", "task", "acq", "run")
"""What tells a person's rows apart, in the order of BIDS. Visits, waves and the like count as sessions."""
_ENTITY = re.compile(rf"_({'|'.join(_KINDS)})-([^\W_]+)")
_ENDING = re.compile(rf"(?:{_ENTITY.pattern})+$")

Columns = Mapping[str, Sequence[str]]
"""The cells of some columns, by their headers."""


def person_of(row_id: str) -> str:
    """The id without its session or run.

    >>> person_of("sub-01_ses-2_run-1")
    'sub-01'
    """
    return _ENDING.sub("", row_id) or row_id


def telling_names(row_ids: Sequence[str]) -> list[str]:
    """Each id, without the sessions or runs in which all of its person's rows agree.

    One person's second session puts a session into everybody's id. These names depend on the person's own rows alone.

    >>> telling_names(["sub-01_ses-1_run-1", "sub-01_ses-1_run-2", "sub-02_ses-1_run-1"])
    ['sub-01_run-1', 'sub-01_run-2', 'sub-02']
    """
    people = [person_of(row_id) for row_id in row_ids]
    occasions = [_ENTITY.findall(row_id.removeprefix(person)) for row_id, person in zip(row_ids, people, strict=True)]
    common: dict[str, set[tuple[str, str]]] = {}
    for person, occasion in zip(people, occasions, strict=True):
        common.setdefault(canonical(person), set(occasion)).intersection_update(occasion)
    names = []
    for person, occasion in zip(people, occasions, strict=True):
        telling = [f"_{kind}-{value}" for kind, value in occasion if (kind, value) not in common[canonical(person)]]
        names.append(person + "".join(telling))
    return names


def telling_columns(ids: Sequence[str], sites: Sequence[object], columns: Columns) -> Columns:
    """Those of the columns that name an occasion, and differ between two rows with the same site and id."""
    rows_of = defaultdict(list)
    for row, (participant, site) in enumerate(zip(ids, sites, strict=True)):
        rows_of[site, canonical(participant)].append(row)
    repeats = [rows for rows in rows_of.values() if len(rows) > 1]
    telling = {}
    for header, cells in columns.items():
        if names_occasion(header) and any(len({level_key(cells[row]) for row in rows}) > 1 for rows in repeats):
            telling[header] = cells
    return telling


def with_occasions(ids: Sequence[str], columns: Columns) -> list[str]:
    """Each id, followed by what the columns say of its row. Of two columns of one kind, the first is used."""
    by_kind: dict[str, Sequence[str]] = {}
    for header, cells in columns.items():
        by_kind.setdefault(_kind(header), cells)
    row_ids = list(ids)
    for kind in _KINDS:
        for row, cell in enumerate(by_kind.get(kind, ())):
            if not is_missing(cell):
                row_ids[row] += f"_{kind}-{_value(cell, kind)}"
    return row_ids


def as_listed(ids: Sequence[str], columns: Columns, listed: Sequence[str]) -> tuple[str, ...]:
    """The ids of a feature table's rows, each replaced by that of the ``listed`` row with its person and occasion.

    Session ``1`` is the same as ``ses-01``, since a spreadsheet drops the zero. A row without a match keeps its id.
    """
    by_key = {_key(row_id): row_id for row_id in listed if _ENDING.search(row_id)}
    kinds = {kind for _, occasion in by_key for kind, _ in occasion}
    needed = {header: cells for header, cells in columns.items() if names_occasion(header) and _kind(header) in kinds}
    if not needed:
        return tuple(ids)
    listed_plainly = set(map(canonical, listed))
    row_ids = []
    for plain, full in zip(ids, with_occasions(ids, needed), strict=True):
        row_ids.append(by_key.get(_key(full), plain if canonical(plain) in listed_plainly else full))
    return tuple(row_ids)


def _kind(header: str) -> str:
    return next((kind for kind in _KINDS if folded(header).startswith(kind)), "ses")


def _value(cell: str, kind: str) -> str:
    """The cell as a label of BIDS, which has only letters and digits. A number that was saved as ``2.0`` is 2."""
    text = re.sub(r"^(\d+)[.,]0+$", r"\1", label(cell))
    text = re.sub(rf"^{kind}-", "", text, flags=re.IGNORECASE)
    return re.sub(r"[\W_]+", "", text)


def _key(row_id: str) -> tuple[str, tuple[tuple[str, str], ...]]:
    person = person_of(row_id)
    occasion = [(kind, canonical(value.casefold())) for kind, value in _ENTITY.findall(row_id.removeprefix(person))]
    return canonical(person), tuple(occasion)
