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
from fedaudit.inputs.participants import level_key, levels_in
from fedaudit.protocol.keys import load_key, new_key, public_line, save_key

SITE_FILE = "site.toml"


def create_site(folder: Path, participants: Sequence[str], say: Callable[[str], None]) -> Path:
    """Write whichever of the three files the folder lacks, and return the request's path."""
    path = folder / SITE_FILE
    kept = load(Site, path) if path.exists() else None
    node, key_file = (kept.name, kept.key) if kept else (folder.resolve().name, folder / "node.key")
    request_file = folder / file_name(f"{node}.request.json")
    if request_file.exists():
        raise InputError(
            f"{folder} holds a site already, and nothing was changed. To make a new request, move {request_file} away."
        )
    files = _files(participants)
    sites = [*files] if "" not in files else _sites_in(files[""])
    if not sites:
        files, sites = {node: files[""]}, [node]
    key = load_key(key_file) if key_file.exists() else new_key()
    request = validate(Request, {"node": node, "sites": sites, "key": public_line(key)}, None)

    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not key_file.exists():
        save_key(key, key_file)
        say(f"Made the private key {key_file}. It stays here.")
    if kept:
        say(f"Kept {path}.")
    else:
        say("\n  ".join([f"Wrote {path}.", *_write_site_file(path, node, files)]))
    write_letter(request, request_file)
    say(f"The node {node} hosts {listing(sites, 50)}.")
    return request_file


def _files(arguments: Sequence[str]) -> dict[str, Path]:
    """Each site's participants file, or under "" the one file of all sites."""
    files: dict[str, Path] = {}
    for argument in arguments:
        site, _, name = (
            ("", "", argument) if Path(argument).exists() or "=" not in argument else argument.partition("=")
        )
        if not (file := Path(name).expanduser()).is_file():
            raise InputError(f"There is no participants file {file}.")
        if site.strip().casefold() in map(str.casefold, files) or (len(arguments) > 1 and not site.strip()):
            raise InputError(f"Give one participants file, or SITE=FILE once for each site (got {argument!r}).")
        files[site.strip()] = file
    return files


def _sites_in(file: Path) -> list[str]:
    """None if the file does not name any. A lone number, such as the 3 in every row of a site's file, is no name."""
    try:
        table = open_table(file)
    except InputError as error:
        raise InputError(f"{error} If only the id column's name is unusual, give the file as SITE=FILE.") from None
    place = guess_column(table, SITE)
    sites = [] if place is None else list(levels_in(row.cells[place] for _, row in table))
    return [] if len(sites) == 1 and level_key(sites[0]).isdecimal() else sites


def _write_site_file(path: Path, node: str, files: dict[str, Path]) -> list[str]:
    document, home = tomlkit.parse(templates.SITE), path.parent.resolve()
    document["name"] = node
    if "" not in files:
        del table_at(document, "data")["participants"]
    for site, file in files.items():
        whole = file.parent.resolve() / file.name
        table = table_at(document, "data", *(["sites", site] if site else []))
        table["participants"] = str(whole.relative_to(home) if whole.is_relative_to(home) else whole)
    todo = complete_mapping(document, path, templates.USUAL_VARIABLES, is_final=False)
    path.write_text(tomlkit.dumps(document), encoding="utf-8")
    return todo
