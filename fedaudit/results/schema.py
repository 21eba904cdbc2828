"""``results.json``: everything that a run found. The tables and the report are made from it alone."""

from datetime import datetime
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

from pydantic import BaseModel, Field, ValidationError, model_validator

from fedaudit.config.policy import HolderPolicy, Policy
from fedaudit.config.study import Study
from fedaudit.errors import InputError
from fedaudit.results.notes import UNKNOWN, Note
from fedaudit.results.rows import TableRow

Row = TypeVar("Row", bound=TableRow)

CONCLUSIONS = ("verdicts", "findings", "harmonizers", "choices", "ranking", "comparisons")
"""The tables that no analysis makes, because they are worked out from the others."""


class SiteSummary(BaseModel):
    site: str
    node: str
    n_train: int
    n_test: int
    left_out: int | None
    """People who lack a study variable or a feature set. None in ``dp`` mode, where the sizes are noisy."""
    sat_out: str | None
    """Why the site took no part, if it did not."""


class NodeSummary(BaseModel):
    policy: Policy | HolderPolicy
    bytes_sent: int
    bytes_received: int


class FeatureSummary(BaseModel):
    width: int
    fingerprint: dict[str, str]
    projected_to: int | None = None
    """The width of the seeded projection in which it was audited, if a policy capped its columns."""


class PluginSummary(BaseModel):
    kind: str
    """Either "analysis" or "harmonizer"."""
    name: str
    package: str
    """The name and version of the package that offers it."""

    def __str__(self) -> str:
        return f"the {self.kind} {self.name} from {self.package}"


class SharedNoise(BaseModel):
    """What the ε of a run with shared noise rests on."""

    honest_nodes: int
    """The study's ε holds if this many of the nodes that took part added their share of the noise in secret."""
    epsilon_without_trust: float
    """What holds for a site's participants if only its own node did."""


class Provenance(BaseModel):
    run: str
    """Also in every line of each node's ledger."""
    finished: datetime
    protocol: int
    versions: dict[str, str]
    features: dict[str, FeatureSummary]
    nodes: dict[str, NodeSummary]
    plugins: list[PluginSummary] = Field(default_factory=list)
    """As the coordinator had them installed."""
    shared_noise: SharedNoise | None = None


class Results(BaseModel):
    """Everything that a run found, with the ``study`` that it ran. `rows` reads its tables."""

    format_version: Literal[1, 2] = 2
    rounds: int
    n_participants: int
    study: Study
    sites: list[SiteSummary]
    notes: list[str]
    """The texts of ``coded_notes``."""
    coded_notes: list[Note] = Field(default_factory=list)
    tables: dict[str, list[dict[str, Any]]]
    provenance: Provenance

    @model_validator(mode="after")
    def _as_version_2(self) -> Self:
        """Version 1 has no codes for its notes. What is read from it is written again with today's fields."""
        self.format_version = 2
        if not self.coded_notes:
            self.coded_notes = [Note(code=UNKNOWN, text=text) for text in self.notes]
        return self

    @property
    def is_held(self) -> bool:
        """Whether one party held all the rows and rehearsed no policy, so that nothing was withheld from it."""
        return any(isinstance(node.policy, HolderPolicy) for node in self.provenance.nodes.values())

    def rows(self, kind: type[Row], **wanted: object) -> list[Row]:
        """The rows of one table.

        Parameters
        ----------
        kind
            The class of the table's rows.
        **wanted
            Keep only the rows whose columns have these values, as in ``features="fnc"``.
        """
        # Results of an earlier release lack the columns that were added since, and those have defaults.
        defaults = {name: field.default for name, field in kind.model_fields.items() if not field.is_required()}
        rows = []
        for row in self.tables.get(kind.table, []):
            if all((row if column in row else defaults)[column] == value for column, value in wanted.items()):
                rows.append(kind(**row))
        return rows


def first_row(results: Results, kind: type[Row], **wanted: object) -> Row | None:
    """The first of `Results.rows`, or None if there is none."""
    return next(iter(results.rows(kind, **wanted)), None)


def read_results(path: Path) -> Results:
    try:
        return Results.model_validate_json(path.read_bytes())
    except (OSError, ValidationError) as error:
        newer = _newer_version(error) if isinstance(error, ValidationError) else None
        if newer:
            raise InputError(f"{path} has format version {newer}. It needs a newer fedaudit.") from None
        raise InputError(f"Cannot read {path} as results of fedaudit: {error}") from None


def _newer_version(error: ValidationError) -> int | None:
    """The version of a file that was refused because a later release wrote it."""
    for problem in error.errors():
        version = problem["input"]
        if problem["loc"] == ("format_version",) and isinstance(version, int) and version > 2:
            return version
    return None
