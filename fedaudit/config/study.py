"""The study file: what a consortium has agreed to compute, and who takes part."""

import hashlib
import json
from collections import Counter
from typing import Annotated, Any, Literal, Self

from pydantic import Field, StringConstraints, model_validator

from fedaudit.config.base import LocalPath, Settings
from fedaudit.config.embedding import Embedding
from fedaudit.config.harmonizers import NONE, Harmonizer
from fedaudit.config.policy import Budget
from fedaudit.errors import listing

Label = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=60)]

MAX_LEVELS = 10
SITE = "site"
"""The batch label. It is a column of the participants file, but not a variable that a study declares."""


class Variable(Settings):
    """Categorical when it has ``levels``, of which the first is the reference; otherwise continuous."""

    levels: tuple[Label, ...] | None = Field(None, min_length=1, max_length=MAX_LEVELS)
    range: tuple[float, float] | None = None

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if self.levels and self.range:
            raise ValueError("give levels for a categorical variable or a range for a continuous one, not both")
        if self.levels and len({level.casefold() for level in self.levels}) < len(self.levels):
            raise ValueError("the levels must differ by more than their case")
        if self.range and self.range[0] >= self.range[1]:
            raise ValueError("the range must be [lowest, highest]")
        return self


class Member(Settings):
    """A node on the roster."""

    sites: tuple[Label, ...] = Field(min_length=1)
    key: str
    """Its public key, as one line in OpenSSH format."""
    at_coordinator: bool = False
    """The coordinator's institution runs it, so it does not count towards hiding other nodes' sums."""


class Coordinator(Settings):
    """How ``fedaudit serve`` listens. This table is no part of what sites agree to."""

    host: str = "0.0.0.0"
    port: int = Field(9443, ge=1, le=65535)
    certificate: LocalPath
    key: LocalPath
    timeout: float = Field(3600, gt=0)
    """Seconds to wait for a node to join, or to answer."""


class Regions(Settings):
    """What the coordinator knows of the brain regions, for decoding. Sites need neither file."""

    atlas: LocalPath | None = None
    """A NIfTI image of labels."""
    networks: LocalPath | None = None
    """A table with the columns region and network."""


class Study(Settings):
    format_version: Literal[1] = 1
    name: str = "fedaudit study"
    synthetic: bool = False
    """The data are generated, and every output says so."""
    simulated: bool = False
    """The sites were split from pooled data on one machine. ``fedaudit simulate`` sets it."""
    features: tuple[Label, ...] = Field(min_length=1)
    embedding: Embedding = Embedding()
    analyses: tuple[str, ...] = ()
    """Empty for all that the inputs allow."""
    variables: dict[Label, Variable]
    target: Label | None = None
    """The biology that site is weighed against. A variable named diagnosis, unless another is given."""
    covariates: tuple[Label, ...] = ("age", "sex")
    components: int = Field(20, ge=1, le=200)
    test_fraction: float = Field(0.3, ge=0, lt=1)
    folds: int | None = Field(None, ge=2, le=10)
    """Cross-validate the classifiers. The other analyses test on the first fold."""
    protocol: Literal["inductive", "transductive", "disjoint"] = "inductive"
    """Whether harmonizers are fitted on the training rows, on all rows, or on rows that fit nothing else."""
    harmonizers: dict[Label, Harmonizer] = Field(default_factory=lambda: {"combat": Harmonizer()})
    final_fit: bool = False
    """Also fit each harmonizer on all rows, for use after the audit."""
    pairs: tuple[tuple[Label, Label], ...] = ()
    """The pairs of sites for the controlled settings. Empty for every pair."""
    decode: tuple[Label, ...] | None = None
    """The feature sets that decoding predicts from the others. By default alff and fnc."""
    regions: Regions = Regions()
    seed: int = Field(0, ge=0)
    min_cell: int = Field(1, ge=1)
    """Raises the ``min_cell`` of any site whose own is lower."""
    dp: Budget | None = None
    """What one run may spend. With it, every number that leaves a site carries noise."""
    nodes: dict[Label, Member] = Field(min_length=2)
    coordinator: Coordinator | None = None

    @model_validator(mode="before")
    @classmethod
    def _default_target(cls, data: Any) -> Any:
        if isinstance(data, dict) and isinstance(variables := data.get("variables"), dict):
            return {"target": "diagnosis", **data} if "diagnosis" in variables else data
        return data

    @model_validator(mode="before")
    @classmethod
    def _defaults_with_noise(cls, data: Any) -> Any:
        if not (isinstance(data, dict) and data.get("dp")):
            return data
        data = {"protocol": "disjoint", "harmonizers": {}, "embedding": {}, **data}
        if isinstance(data["embedding"], dict) and data["embedding"].get("models"):
            data["embedding"] = {"scaling": "scan", **data["embedding"]}
        return data

    @model_validator(mode="after")
    def _has_a_private_form(self) -> Self:
        lacking = [f"the harmonizer {name}" for name in self.harmonizers]
        lacking += ["folds"] * bool(self.folds) + ["final_fit"] * self.final_fit
        lacking += [f'protocol = "{self.protocol}"'] * (self.protocol != "disjoint")
        lacking += ['scaling = "consortium"'] * (bool(self.embedding.models) and self.embedding.scaling == "consortium")
        if self.dp and lacking:
            raise ValueError(f"these have no private form, so remove them or [dp]: {listing(lacking)}")
        return self

    @model_validator(mode="after")
    def _names_agree(self) -> Self:
        problems = self.embedding.problems(self.features)
        if reserved := {SITE, "participant_id", "split", "tr"} & set(self.variables):
            problems.append(f"{listing(sorted(reserved))} cannot be declared as a variable")
        for name in (*self.covariates, *filter(None, [self.target])):
            if name not in self.variables:
                problems.append(f"{name!r} is not among the variables ({listing(self.variables)})")
        if self.target in self.variables and not self.variables[self.target].levels:
            problems.append(f"the target {self.target!r} needs levels")
        if self.target in self.covariates and self.protocol != "transductive":
            problems.append(
                f"the target {self.target!r} cannot be a covariate: harmonizing with it would write each "
                "test participant's label into their features. Only the transductive protocol allows that"
            )
        problems += self._unknown_names()
        if self.protocol == "disjoint" and self.folds == 2:
            problems.append("the disjoint protocol needs three or more folds")
        if any(first == second for first, second in self.pairs):
            problems.append("a pair needs two different sites")
        for kind, names in (
            ("site", self.sites),
            ("feature set", self.features),
            ("covariate", self.covariates),
            ("harmonization", [NONE, *self.harmonizers, *(f"{name}_final" for name in self.harmonizers)]),
            ("key", [member.key for member in self.nodes.values()]),
        ):
            if twice := [name for name, count in Counter(n.casefold() for n in names).items() if count > 1]:
                problems.append(f"the {kind} {listing(twice)} is listed twice")
        if problems:
            raise ValueError("; ".join(problems))
        return self

    def _unknown_names(self) -> list[str]:
        harmonizers = self.harmonizers.values()
        levels = self.levels(self.target) if self.target in self.variables else ()
        continuous = [name for name in self.covariates if name in self.variables and not self.levels(name)]
        return [
            f"the {kind} {name!r} is none of: {listing(choices, 50) or '(there are none)'}"
            for kind, names, choices in (
                ("reference site", [own.reference for own in harmonizers], self.sites),
                ("level to fit on", [own.fit_on for own in harmonizers], levels),
                ("covariate with knots", [name for own in harmonizers for name in own.knots], continuous),
                ("site of a pair", [site for pair in self.pairs for site in pair], self.sites),
                ("feature set to decode", self.decode or (), self.features),
            )
            for name in names
            if name is not None and name not in choices
        ]

    @property
    def decoded(self) -> tuple[str, ...]:
        """The feature sets that are decoded in this study, if it decodes at all."""
        chosen = ("alff", "fnc") if self.decode is None else self.decode
        is_run = len(self.features) > 1 and not self.dp and "decoding" in (self.analyses or ["decoding"])
        return tuple(name for name in self.features if is_run and name in chosen)

    @property
    def sites(self) -> tuple[str, ...]:
        return tuple(sorted(site for member in self.nodes.values() for site in member.sites))

    def levels(self, variable: str | None) -> tuple[str, ...]:
        """The levels of a variable; none if it is continuous, or if there is no variable."""
        return (self.variables[variable].levels or ()) if variable else ()

    def terms(self) -> dict[str, Any]:
        """What every copy of the study must agree on."""
        return self.model_dump(mode="json", exclude={"coordinator", "regions"})

    @property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps(self.terms(), sort_keys=True).encode()).hexdigest()
