"""Batches within a site, such as its scanners. Each counts as a site, under a name like "North / Prisma".

The site's name is part of the batch's, so two hospitals that each have a "Prisma" are never taken for one.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from fedaudit.config.study import BATCH_MARK, SITE, Study
from fedaudit.errors import InputError, listing
from fedaudit.inputs.levels import level_key, levels_in
from fedaudit.inputs.participants import Participant


def whole_site(name: str) -> str:
    """The site that a batch belongs to. A site that is not divided is its own."""
    return name.partition(BATCH_MARK)[0]


def sites_in_files(study: Study, roster: Sequence[str]) -> list[str]:
    """What participants files call these sites of the roster."""
    return list(dict.fromkeys(map(whole_site, roster))) if study.batch else list(roster)


def roster_names(site: str, cells: Iterable[str]) -> list[str]:
    """What the roster must list for a site whose column of batches has these cells."""
    batches = levels_in(cells)
    return [f"{site}{BATCH_MARK}{batch}" for batch in batches] if len(batches) > 1 else [site]


def in_batches(column: str, people: Sequence[Participant], roster: Sequence[str]) -> list[Participant]:
    """The people with their batch as their site. At a site that is divided, someone without a batch has no site.

    Raises
    ------
    InputError
        If the roster lacks one of a site's batches. They are never merged silently.
    """
    cells_at = defaultdict(list)
    for person in people:
        if person.values[SITE] is not None:
            cells_at[str(person.values[SITE])].append(person.batch or "")
    names = {}
    for site, cells in cells_at.items():
        names[site] = _names_by_batch(column, site, cells, roster)

    placed = []
    for person in people:
        by_batch = names.get(str(person.values[SITE]))
        if by_batch:
            name = by_batch.get(level_key(person.batch or ""))
            placed.append(replace(person, values={**person.values, SITE: name}))
        else:
            placed.append(person)
    return placed


def _names_by_batch(column: str, site: str, cells: Sequence[str], roster: Sequence[str]) -> dict[str, str]:
    """The roster's name for each batch of a site, by its `level_key`. It is empty for a site that is not divided."""
    prefix = site + BATCH_MARK
    names = {level_key(name.removeprefix(prefix)): name for name in roster if name.startswith(prefix)}
    found = levels_in(cells)
    if names and not found:
        raise InputError(f"The roster divides {site} by {column}, and nobody there has a value in a column {column}.")
    is_whole = not names and len(found) <= 1
    if not is_whole and any(level_key(batch) not in names for batch in found):
        listed = [name for name in roster if whole_site(name) == site]
        needed = ", ".join(f'"{prefix}{batch}"' for batch in found)
        raise InputError(
            f"At {site}, {column} is {listing(found)}, but the roster lists {listing(listed)}. The node's sites in "
            f"the study must have {needed}. To rename or merge batches, give their names under [data.codes.{column}]."
        )
    return names
