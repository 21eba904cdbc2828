"""The participants files of pooled data, and the headers and codes that the user gives for them."""

import glob
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fedaudit.config.base import validate
from fedaudit.config.site import Data
from fedaudit.errors import InputError, listing
from fedaudit.inputs.advice import SITE_OPTION, MappingPlace
from fedaudit.inputs.in_memory import TableInMemory
from fedaudit.inputs.joining import SITE_PLACE
from fedaudit.inputs.participants import ParticipantsFile

MAPPING_KEYS = ("columns", "codes", "sites", "tr")
"""The keys of ``[data]`` that a simulation takes. Its options and arguments name the files."""


@dataclass(frozen=True)
class GivenMapping:
    """The table ``[data]`` of a site file, as far as it says how to read participants."""

    table: Mapping[str, Any] = field(default_factory=dict)
    source: Path | None = None
    """The file that it came from, if it came from one."""
    where: MappingPlace = SITE_OPTION

    def data(self, own_files: Mapping[str, Path] | None = None) -> Data:
        """The checked settings. Each of ``own_files`` is its site's participants file, unless the table names one."""
        if not isinstance(self.table, Mapping):
            raise InputError(f"data must be a mapping with the keys {listing(MAPPING_KEYS)}.")
        if unknown := [key for key in self.table if key not in MAPPING_KEYS]:
            raise InputError(f"In a simulation, data takes {listing(MAPPING_KEYS)}, and not {listing(unknown)}.")
        settings = dict(self.table)
        given = settings.get("sites", {})
        if own_files and isinstance(given, dict):
            sites = dict(given)
            for site, path in own_files.items():
                if isinstance(sites.setdefault(site, {}), dict):
                    sites[site] = {"participants": path.absolute(), **sites[site]}
            settings["sites"] = sites
        return validate(Data, settings, self.source)

    def participants_files(self, participants: Path | TableInMemory) -> tuple[Data, list[ParticipantsFile]]:
        """The checked settings, and the files that ``participants`` and ``[data.sites]`` name between them.

        ``participants`` is a table, a file, a glob of files that each have a site column, or a path with ``{site}`` in
        it. That gives a file for each site, and names the site by what stands there.
        """
        if isinstance(participants, TableInMemory):
            data = self.data()
            common = [ParticipantsFile(data, where=self.where, in_memory=participants)]
        elif SITE_PLACE in str(participants):
            data = self.data(_file_of_each_site(participants))
            common = []
        else:
            data = self.data()
            taken = {one_site.participants.resolve() for one_site in data.sites.values()}
            paths = [path for path in _matches(participants) if path.resolve() not in taken]
            common = [
                ParticipantsFile(data.model_copy(update={"participants": path}), where=self.where) for path in paths
            ]
        return data, [*common, *(ParticipantsFile(data.of(site), site, self.where) for site in data.sites)]


def _matches(pattern: Path) -> list[Path]:
    """The file itself, or else the files of a glob."""
    if pattern.exists() or "*" not in str(pattern):
        return [pattern]
    paths = sorted(map(Path, glob.glob(str(pattern.expanduser()))))  # noqa: PTH207
    if not paths:
        raise InputError(f"No file matches {pattern}.")
    return paths


def _file_of_each_site(pattern: Path) -> dict[str, Path]:
    """The files that fit a path with ``{site}`` and perhaps ``*`` in it, by what stands for ``{site}``."""
    pieces = re.split(r"(\{site\}|\*)", pattern.expanduser().as_posix())
    anyones_file = "".join("*" if piece in (SITE_PLACE, "*") else glob.escape(piece) for piece in pieces)
    wildcards = {SITE_PLACE: "([^/]+)", "*": "[^/]*"}
    matcher = re.compile("".join(wildcards.get(piece, re.escape(piece)) for piece in pieces))
    files: dict[str, Path] = {}
    for path in sorted(map(Path, glob.glob(anyones_file))):  # noqa: PTH207
        match = matcher.fullmatch(path.as_posix())
        if not match or len(set(match.groups())) > 1:
            continue
        site = match[1]
        if site in files:
            raise InputError(f"{pattern} gives the site {site} two files: {files[site]} and {path}.")
        files[site] = path
    if not files:
        raise InputError(f"No file matches {pattern}.")
    return files
