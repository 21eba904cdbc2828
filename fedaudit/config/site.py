"""The site file: where a node's data are, and what it lets out."""

from collections.abc import Collection
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from fedaudit.config.address import Address
from fedaudit.config.base import LocalPath, Settings, load, read_toml
from fedaudit.config.embedding import LocalEmbedding
from fedaudit.config.policy import Policy
from fedaudit.config.scans import Scans
from fedaudit.config.study import Study
from fedaudit.errors import InputError, listing

UNDECIDED = "?"
"""Stands in ``codes`` for a level that the operator has yet to fill in."""


class OneSite(Settings):
    """A participants file in which everyone is of one site. What is set here comes before what ``Data`` sets."""

    participants: LocalPath
    columns: dict[str, str] = Field(default_factory=dict)
    codes: dict[str, dict[str, str]] = Field(default_factory=dict)
    tr: float | None = Field(None, gt=0)


class Data(Settings):
    participants: LocalPath = Field(Path("participants.tsv"), validate_default=True)
    """Everyone at the sites that have no file of their own."""
    sites: dict[str, OneSite] = Field(default_factory=dict)
    columns: dict[str, str] = Field(default_factory=dict)
    """The participants file's own header for a study variable."""
    codes: dict[str, dict[str, str]] = Field(default_factory=dict)
    """For a categorical variable or the site, the study's level for each of the file's own codes."""
    features: dict[str, LocalPath] = Field(default_factory=dict)
    timeseries: str | None = None
    """A glob with ``{id}`` in it."""
    folder: LocalPath = Field(Path(), validate_default=True)
    """Where relative patterns start. It is kept apart so that a ``[`` in it is not read as a wildcard."""
    tr: float | None = Field(None, gt=0)
    """Seconds between frames, for participants without a ``tr`` of their own."""

    def of(self, site: str) -> Self:
        """The settings that apply to one site's own participants file."""
        one_site = self.sites[site]
        merged = {
            "participants": one_site.participants,
            "sites": {},
            "columns": self.columns | one_site.columns,
            "codes": self.codes | one_site.codes,
            "tr": one_site.tr or self.tr,
        }
        return self.model_copy(update=merged)


class Connection(Settings):
    address: str
    """``host:port``. The coordinator's certificate must name this host."""
    ca: LocalPath
    patience: float = Field(600, gt=0)
    """Seconds to keep trying while the coordinator does not answer."""

    @field_validator("address")
    @classmethod
    def _is_host_and_port(cls, address: str) -> str:
        return str(Address.parse(address))


class Imaging(Settings):
    """The tables of a site file that ``fedaudit simulate`` can give to all its nodes."""

    scans: Scans | None = None
    embedding: LocalEmbedding = LocalEmbedding()


class Site(Imaging):
    format_version: Literal[1] = 1
    name: str
    """This node's name on the study's roster."""
    key: LocalPath
    study: LocalPath
    approved: str | None = None
    """The approval code of the study, roster and coordinator that the operator has agreed to."""
    approved_releases: int = Field(1, ge=1)
    """The version of the list of releases that the operator saw then."""
    plugins: tuple[str, ...] = ()
    """The installed analyses and harmonizers that this node may import. It serves no study that needs another."""
    out: LocalPath = Field(Path("out"), validate_default=True)
    state: LocalPath = Field(Path("state"), validate_default=True)
    """What the node remembers between runs. Site files for the same people must share one."""
    cover_changes: bool = False
    """Keep the earlier split, and leave out enough people that no difference between runs is a small group's."""
    coordinator: Connection
    data: Data
    policy: Policy = Policy()

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if self.scans and self.data.timeseries:
            raise ValueError("give [scans] or data.timeseries, not both: scans give time series of their own")
        return self


def read_study(site: Site) -> Study:
    """The study, approved or not, for work that stays at the site."""
    if not site.study.exists():
        raise InputError(f"There is no study {site.study}. Unpack the coordinator's invitation with `fedaudit join`.")
    study = load(Study, site.study)
    if site.name not in study.nodes:
        raise InputError(f"{site.name!r} is not on the roster of {site.study}: {listing(study.nodes, 50)}.")
    return study


def read_mapping(path: Path | None, keys: Collection[str]) -> dict[str, Any]:
    """These keys of a file's ``[data]``, unchecked. All else is passed over, so that a node's own file will do."""
    data = read_toml(path).get("data", {}) if path else {}
    if not isinstance(data, dict):
        raise InputError(f"In {path}, data must be a table such as [data.columns].")
    return {key: value for key, value in data.items() if key in keys}
