"""Ids that occur more than once: at several sites, where they are different people, or twice at one site."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from fedaudit.errors import InputError, listing
from fedaudit.inputs.ids import canonical
from fedaudit.inputs.numbers import is_value
from fedaudit.inputs.rows import Row
from fedaudit.inputs.tables import Table, folded

_OCCASION = re.compile(
    r"(ses|session|visit|viscode2?|run|task|acq|wave|timepoint|(redcap)?event)(id|name|label|number)?"
)


def names_occasion(header: str) -> bool:
    """Whether a column of this name tells one person's visits or scans apart."""
    return bool(_OCCASION.fullmatch(folded(header)))


def repeated(ids: Iterable[str]) -> list[str]:
    """The ids that occur more than once, each in its first spelling."""
    spellings: dict[str, str] = {}
    counts: Counter[str] = Counter()
    for participant in ids:
        key = canonical(participant)
        spellings.setdefault(key, participant)
        counts[key] += 1
    return [spellings[key] for key, count in counts.items() if count > 1]


def first_repeat(ids: Sequence[str], sites: Sequence[object]) -> tuple[int, int] | None:
    """The places of the first two rows that have the same site and id, or None if there are none."""
    seen: dict[tuple[object, str], int] = {}
    for place, (participant, site) in enumerate(zip(ids, sites, strict=True)):
        first = seen.setdefault((site, canonical(participant)), place)
        if first != place:
            return first, place
    return None


def require_one_row_each(
    table: Table, rows: Sequence[tuple[str, Row]], sites: Sequence[object], *, has_groups: bool = False
) -> None:
    """Refuse a table in which two of the ``rows`` have the same id and the same one of the ``sites``."""
    repeat = first_repeat([participant for participant, _ in rows], sites)
    if repeat is None:
        return
    first_id, first = rows[repeat[0]]
    second_id, second = rows[repeat[1]]
    cells = {}
    for place, (name, one, other) in enumerate(zip(table.header, first.cells, second.cells, strict=False)):
        if name and place != table.id_column:
            cells[name] = (one, other)
    error = listed_twice(table.path, first_id, second_id, cells, may_be_two_people=True)
    if has_groups:
        raise InputError(f"{error} If these are two scans of one person, a column session or run must tell them apart.")
    if any(names_occasion(name) and one.strip() != other.strip() for name, (one, other) in cells.items()):
        raise InputError(f'{error} Or set groups = "participant_id" in the study.')
    raise error


def listed_twice(
    source: object,
    first_id: str,
    second_id: str,
    cells: Mapping[str, tuple[str, str]],
    *,
    may_be_two_people: bool,
    unread: Sequence[str] = (),
) -> InputError:
    """The refusal of two rows for one person.

    ``cells`` has the two rows' cells, by the name of their column. The ``unread`` columns hold text that was not kept.
    """
    if first_id == second_id:
        text = f"{source} lists {first_id} twice."
    else:
        text = (
            f"{source} lists both {first_id} and {second_id}; "
            "ids that differ only by 'sub-' or leading zeros count as the same."
        )
    differing = [name for name, (one, other) in cells.items() if one.strip() != other.strip()]
    if unread and not any(map(names_occasion, differing)):
        return InputError(
            f"{text} See if text in {listing(unread, 3)} tells them apart. Give each participant one row."
        )
    if not differing:
        return InputError(f"{text} The rows are alike. Give each participant one row.")
    occasions = [name for name in differing if names_occasion(name)]
    texts = [name for name in differing if not all(map(is_value, cells[name]))]
    column = (occasions or texts or differing)[0]
    differing.remove(column)
    one, other = cells[column]
    text += f" The rows differ in {column} ({one!r} and {other!r})"
    if differing:
        text += f", and in {listing(differing, 3)}"
    if occasions:
        return InputError(f"{text}. Give each participant one row: keep the rows of one {column}.")
    text += ". Give each participant one row."
    if may_be_two_people:
        text += " If these are two people at different sites, a column site must say so."
    return InputError(text)
