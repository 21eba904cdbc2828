"""Matching a site's own headers and codes to the study's. Headers are guessed; codes are only listed."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import tomlkit

from fedaudit.config.base import validate
from fedaudit.config.editing import table_at
from fedaudit.config.site import UNDECIDED, Data
from fedaudit.config.study import SITE, Variable
from fedaudit.errors import InputError, listing
from fedaudit.inputs.headers import ID, USUAL_HEADERS
from fedaudit.inputs.levels import level_key, levels_in
from fedaudit.inputs.tables import Table

_OTHER_IDS = ("Anonymized ID", "record_id", "patient_id", "scan_id")
_MOST_CODES = 20


def open_table(path: Path, id_header: str | None = None) -> Table:
    """A participants file, whichever of the usual names its id column has."""
    if not id_header:
        for guess in (None, *_OTHER_IDS):
            with suppress(InputError):
                return Table(path, guess)
    return Table(path, id_header)


def guess_column(table: Table, name: str) -> int | None:
    """The place of the column that has this name, or one of the usual other names for it."""
    for header in (name, *USUAL_HEADERS.get(name, ())):
        place = table.column(header)
        if place is not None:
            return place
    return None


def complete_mapping(document: Any, path: Path, variables: Mapping[str, Variable], *, is_final: bool) -> list[str]:
    """Add to a site file the headers and codes that it lacks for these variables.

    Parameters
    ----------
    document
        The site file, as tomlkit has parsed it. It is changed in place, and not saved.
    path
        Where that file is, since its paths start from there.
    variables
        The variables to find in the participants files.
    is_final
        Whether they are the study's own. Until they are, a word may turn out to be one of their levels, so only
        codes that are numbers are listed.

    Returns
    -------
    list of str
        What the operator must confirm or fill in.
    """
    todo: list[str] = []
    # For each table of codes, as in ("data", "codes", "sex"), how many participants have each unknown code.
    unknown: dict[tuple[str, ...], Counter[str]] = defaultdict(Counter)
    # None stands for the one participants file of all sites.
    sites: list[str | None] = [*_data(document, path).sites]
    for site in sites or [None]:
        try:
            names = [*variables, SITE] if site is None else list(variables)
            todo += _guess_headers(document, path, site, names)
            site_codes = _data(document, path).sites[site].codes if site else {}
            for name, code in _unknown_codes(_data(document, path, site), variables):
                scope = ("data", "sites", site) if site and name in site_codes else ("data",)
                if is_final or level_key(code).lstrip("-").isdecimal():
                    unknown[*scope, "codes", name][code] += 1
        except InputError as error:
            todo.append(f"Correct this, or name the id column under [data.columns]: {error}")
    for keys, counts in unknown.items():
        name = keys[-1]
        if len(counts) > _MOST_CODES:
            todo.append(f"The column for {name} has {len(counts)} different values. Is it the right one?")
            continue
        _add_undecided(table_at(document, *keys), counts)
        task = f"Fill in what {listing(sorted(counts), _MOST_CODES)} stand for under [{'.'.join(keys)}]."
        if is_final:
            task += f" The study's levels are {listing(variables[name].levels or (), 10)}."
        todo.append(task)
    return list(dict.fromkeys(todo))


def _add_undecided(codes: Any, counts: Counter[str]) -> None:
    """Add each code that the table lacks, for the operator to fill in."""
    for code in sorted(counts):
        if level_key(code) not in map(level_key, codes):
            codes[code] = tomlkit.item(UNDECIDED).comment(f"{counts[code]} participants")


def _data(document: Any, path: Path, site: str | None = None) -> Data:
    data = validate(Data, document.unwrap()["data"], path)
    return data.of(site) if site else data


def _guess_headers(document: Any, path: Path, site: str | None, names: list[str]) -> list[str]:
    """Write the guessed headers of one participants file. The first file's hold for all, and others add their own."""
    data = _data(document, path, site)
    shared = _data(document, path)
    is_first = site is None or site == next(iter(shared.sites))
    try:
        table = Table(data.participants, data.columns.get(ID))
        found = {}
    except InputError:
        table = open_table(data.participants)
        found = {ID: table.header[table.id_column]}
    todo = []
    for name in names:
        if table.column(data.columns.get(name, name)) is not None:
            continue
        place = guess_column(table, name)
        if place is not None:
            found[name] = table.header[place]
        elif name != SITE:
            todo.append(f"No column of {table.path.name} looks like {name}. Name one under [data.columns].")
    chosen = shared.sites[site].columns if site else shared.columns
    for name, header in found.items():
        if name in chosen:
            continue  # a header that the operator has chosen stays, even if it is wrong: the check will say so
        is_shared = is_first and name not in shared.columns
        keys = ("data", "columns") if is_shared else ("data", "sites", str(site), "columns")
        table_at(document, *keys)[name] = tomlkit.item(header).comment("guessed")
        todo.append(f"Confirm that {name} is the column {header!r}, under [{'.'.join(keys)}].")
    return todo


def _unknown_codes(data: Data, variables: Mapping[str, Variable]) -> Iterator[tuple[str, str]]:
    """Each cell of a categorical variable that is neither a level nor a code with a meaning."""
    table = Table(data.participants, data.columns.get(ID))
    rows = [row.cells for _, row in table]
    for name, variable in variables.items():
        if not variable.levels:
            continue
        place = table.column(data.columns.get(name, name))
        if place is None:
            continue
        decided = [code for code, level in data.codes.get(name, {}).items() if level != UNDECIDED]
        known = set(map(level_key, [*variable.levels, *decided]))
        first_spelling: dict[str, str] = {}
        for cells in rows:
            cell = cells[place].strip()
            is_missing = not levels_in([cell])
            if not is_missing and level_key(cell) not in known:
                yield name, first_spelling.setdefault(level_key(cell), cell)
