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
from fedaudit.inputs.participants import level_key, levels_in
from fedaudit.inputs.tables import Table

_ID = "participant_id"
_OTHER_HEADERS = {
    _ID: ("ScanDir ID", "src_subject_id", "Anonymized ID", "record_id", "patient_id", "scan_id", "subj", "PTID", "eid"),
    "age": ("age_at_scan", "age_years", "age_in_years", "age_yrs", "scan_age"),
    "sex": ("gender", "sex_at_birth", "biological_sex", "PTGENDER"),
    "diagnosis": ("dx", "dx_group", "diag", "diagnostic_group", "research_group", "group"),
    SITE: ("site_id", "site_name", "centre", "center"),
}
_MOST_CODES = 20


def open_table(path: Path, id_header: str | None = None) -> Table:
    """A participants file, whichever of the usual names its id column has."""
    for guess in [] if id_header else [None, *_OTHER_HEADERS[_ID]]:
        with suppress(InputError):
            return Table(path, guess)
    return Table(path, id_header)


def guess_column(table: Table, name: str) -> int | None:
    places = (table.column(header) for header in (name, *_OTHER_HEADERS.get(name, ())))
    return next((place for place in places if place is not None), None)


def complete_mapping(document: Any, path: Path, variables: Mapping[str, Variable], *, is_final: bool) -> list[str]:
    """Add to a site file what it lacks for these variables, and return what the operator must confirm or fill in.

    Until the variables are final, a word may turn out to be one of their levels, so only numbers are listed.
    """
    said: list[str] = []
    unknown: dict[tuple[str, ...], Counter[str]] = defaultdict(Counter)
    sites: list[str | None] = [*_data(document, path).sites]
    for site in sites or [None]:
        try:
            said += _guess_headers(document, path, site, [*variables, *[SITE] * (site is None)])
            for name, code in _unknown_codes(_data(document, path, site), variables):
                own = ("sites", site) if site and name in _data(document, path).sites[site].codes else ()
                if is_final or level_key(code).lstrip("-").isdecimal():
                    unknown["data", *own, "codes", name][code] += 1
        except InputError as error:
            said.append(f"Correct this, or name the id column under [data.columns]: {error}")
    for keys, counts in unknown.items():
        if len(counts) > _MOST_CODES:
            said.append(f"The column for {keys[-1]} has {len(counts)} different values. Is it the right one?")
            continue
        table = table_at(document, *keys)
        for code in sorted(counts):
            if level_key(code) not in map(level_key, table):
                table[code] = tomlkit.item(UNDECIDED).comment(f"{counts[code]} participants")
        levels = f" The study's levels are {listing(variables[keys[-1]].levels or (), 10)}." * is_final
        said.append(f"Fill in what {listing(sorted(counts), _MOST_CODES)} stand for under [{'.'.join(keys)}].{levels}")
    return list(dict.fromkeys(said))


def _data(document: Any, path: Path, site: str | None = None) -> Data:
    data = validate(Data, document.unwrap()["data"], path)
    return data.of(site) if site else data


def _guess_headers(document: Any, path: Path, site: str | None, names: list[str]) -> list[str]:
    data, shared = _data(document, path, site), _data(document, path)
    is_first = site is None or site == next(iter(shared.sites))
    try:
        table = Table(data.participants, data.columns.get(_ID))
        found = {}
    except InputError:
        table = open_table(data.participants)
        found = {_ID: table.header[table.id_column]}
    said = []
    for name in names:
        if table.column(data.columns.get(name, name)) is None:
            if (place := guess_column(table, name)) is not None:
                found[name] = table.header[place]
            elif name != SITE:
                said.append(f"No column of {table.path.name} looks like {name}. Name one under [data.columns].")
    for name, header in found.items():
        keys = (
            ("data", "columns") if is_first and name not in shared.columns else ("data", "sites", str(site), "columns")
        )
        # A header that the operator has chosen stays, even if it is wrong: the check will say so.
        if name not in (shared.sites[site].columns if site else shared.columns):
            table_at(document, *keys)[name] = tomlkit.item(header).comment("guessed")
            said.append(f"Confirm that {name} is the column {header!r}, under [{'.'.join(keys)}].")
    return said


def _unknown_codes(data: Data, variables: Mapping[str, Variable]) -> Iterator[tuple[str, str]]:
    """Each cell of a categorical variable that is neither a level nor a code with a meaning."""
    table = Table(data.participants, data.columns.get(_ID))
    rows = [row.cells for _, row in table]
    for name, variable in variables.items():
        if variable.levels and (place := table.column(data.columns.get(name, name))) is not None:
            decided = [code for code, level in data.codes.get(name, {}).items() if level != UNDECIDED]
            known = set(map(level_key, [*variable.levels, *decided]))
            spelling: dict[str, str] = {}
            for cell in (cells[place].strip() for cells in rows):
                if levels_in([cell]) and level_key(cell) not in known:
                    yield name, spelling.setdefault(level_key(cell), cell)
