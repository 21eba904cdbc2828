"""A new site's folder: its key, its site file, and the request that it sends."""

from collections.abc import Callable, Sequence
from pathlib import Path

import tomlkit

from fedaudit.config import templates
from fedaudit.config.base import load, validate
from fedaudit.config.editing import table_at
from fedaudit.config.site import Site
from fedaudit.config.study import SITE
from fedaudit.enrolment.letters import Request, write_letter
from fedaudit.enrolment.mapping import complete_mapping, guess_column, open_table
from fedaudit.errors import InputError, listing
from fedaudit.files import file_name
from fedaudit.inputs.levels import level_key, levels_in
from fedaudit.protocol.keys import load_key, new_key, public_line, save_key

SITE_FILE = "site.toml"
_ALL_SITES = ""
"""In place of a site's name, for one participants file whose site column names the sites."""


def create_site(folder: Path, participants: Sequence[str], say: Callable[[str], None]) -> Path:
    """Write whichever of the three files the folder lacks, and return the request's path.

    ``participants`` is either one file, or ``SITE=FILE`` for each site.
    """
    path = folder / SITE_FILE
    kept = load(Site, path) if path.exists() else None
    node = kept.name if kept else folder.resolve().name
    key_file = kept.key if kept else folder / "node.key"
    request_file = folder / file_name(f"{node}.request.json")
    if request_file.exists():
        raise InputError(
            f"{folder} holds a site already, and nothing was changed. To make a new request, move {request_file} away."
        )
    files = _files(participants)
    sites = _sites_in(files[_ALL_SITES]) if _ALL_SITES in files else list(files)
    if not sites:
        # The file names no site, so everyone in it is of one site that has the node's name.
        files = {node: files[_ALL_SITES]}
        sites = [node]
    key = load_key(key_file) if key_file.exists() else new_key()
    request = validate(Request, {"node": node, "sites": sites, "key": public_line(key)}, None)

    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not key_file.exists():
        save_key(key, key_file)
        say(f"Made the private key {key_file}. It stays here.")
    if kept:
        say(f"Kept {path}.")
    else:
        todo = _write_site_file(path, node, files)
        say("\n  ".join([f"Wrote {path}.", *todo]))
    write_letter(request, request_file)
    say(f"The node {node} hosts {listing(sites, 50)}.")
    return request_file


def _files(arguments: Sequence[str]) -> dict[str, Path]:
    """Each site's participants file, or under ``_ALL_SITES`` the one file of all sites."""
    files: dict[str, Path] = {}
    for argument in arguments:
        if Path(argument).exists() or "=" not in argument:
            site = _ALL_SITES
            name = argument
        else:
            site, _, name = argument.partition("=")
            site = site.strip()
        file = Path(name).expanduser()
        if not file.is_file():
            raise InputError(f"There is no participants file {file}.")
        is_repeated = site.casefold() in map(str.casefold, files)
        if is_repeated or (site == _ALL_SITES and len(arguments) > 1):
            raise InputError(f"Give one participants file, or SITE=FILE once for each site (got {argument!r}).")
        files[site] = file
    return files


def _sites_in(file: Path) -> list[str]:
    """The sites that a file names, if any. A lone number, such as a 3 in every row of a site's file, is no name."""
    try:
        table = open_table(file)
    except InputError as error:
        raise InputError(f"{error} If only the id column's name is unusual, give the file as SITE=FILE.") from None
    place = guess_column(table, SITE)
    if place is None:
        return []
    sites = list(levels_in(row.cells[place] for _, row in table))
    if len(sites) == 1 and level_key(sites[0]).isdecimal():
        return []
    return sites


def _write_site_file(path: Path, node: str, files: dict[str, Path]) -> list[str]:
    """Write the site file, and return what the operator has to confirm or fill in."""
    document = tomlkit.parse(templates.SITE)
    document["name"] = node
    if _ALL_SITES not in files:
        del table_at(document, "data")["participants"]
    folder = path.parent.resolve()
    for site, file in files.items():
        location = file.parent.resolve() / file.name
        if location.is_relative_to(folder):
            location = location.relative_to(folder)
        keys = ("data",) if site == _ALL_SITES else ("data", "sites", site)
        table_at(document, *keys)["participants"] = str(location)
    todo = complete_mapping(document, path, templates.USUAL_VARIABLES, is_final=False)
    path.write_text(tomlkit.dumps(document), encoding="utf-8")
    return todo
