"""The site file: where a node's data are, and what it lets out."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from fedaudit.config.base import LocalPath, Settings
from fedaudit.config.embedding import LocalEmbedding
from fedaudit.config.scans import Scans


class Policy(Settings):
    """The site's own limits. A study can tighten them and never loosen them."""

    min_cell: int = Field(5, ge=2)
    """The fewest people that a release, or a difference of releases, may describe."""
    min_count: int = Field(1, ge=1)
    """Head counts by sex, diagnosis and the like are withheld when one of them is smaller."""
    max_components: int = Field(20, ge=1)
    """The most dimensions in a release that can be attributed to one site."""
    allow_full_width: bool = False
    """Lifts ``max_components``. A consortium of two nodes needs it."""
    allow_wide: bool = False
    """Allows feature sets with more columns than the consortium has people. Their sums reveal membership."""


class Data(Settings):
    participants: LocalPath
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


class Connection(Settings):
    address: str
    """``host:port``. The coordinator's certificate must name this host."""
    ca: LocalPath
    patience: float = Field(600, gt=0)
    """Seconds to keep trying while the coordinator does not answer."""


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
    out: LocalPath = Field(Path("out"), validate_default=True)
    coordinator: Connection
    data: Data
    policy: Policy = Policy()

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if self.scans and self.data.timeseries:
            raise ValueError("give [scans] or data.timeseries, not both: scans give time series of their own")
        return self
