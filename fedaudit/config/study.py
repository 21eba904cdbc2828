"""The study file: what a consortium has agreed to compute, and who takes part."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import Field, StringConstraints, model_validator

from fedaudit.config.base import LocalPath, Settings, added
from fedaudit.config.embedding import Embedding
from fedaudit.config.harmonizers import NONE, Harmonizer
from fedaudit.config.policy import StudyBudget
from fedaudit.errors import listing

Label = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=60)]

MAX_LEVELS = 10
SITE = "site"
"""The batch label. It is a column of the participants file, but not a variable that a study declares."""
BATCH_MARK = " / "
"""Stands between a site and one of its batches, in a name such as "North / Prisma"."""
_USUAL_COVARIATES = ("age", "sex")
SCAN_MEASURES = ("mean_fd", "frames", "tr")
"""The variables that a site fills from its scans, if the study declares them and its participants file lacks them."""


class Variable(Settings):
    """Categorical when it has ``levels``, of which the first is the reference; otherwise continuous."""

    levels: tuple[Label, ...] | None = Field(None, min_length=1, max_length=MAX_LEVELS)
    range: tuple[float, float] | None = None
    missing: Literal["exclude", "impute"] = added("exclude")
    """What happens to someone who lacks it: they are left out of the whole run, or their site draws a value."""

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
    optional: bool = added(False)
    """The study may be run with and without it. Its own operator consents to what that shows, and no other is asked."""


class Coordinator(Settings):
    """How ``fedaudit serve`` listens. This table is no part of what sites agree to."""

    host: str = "0.0.0.0"
    port: int = Field(9443, ge=1, le=65535)
    certificate: LocalPath = Field(
        description="Required. It names the host that sites dial, and ca.pem vouches for it."
    )
    key: LocalPath = Field(description="Required. The certificate's private key.")
    timeout: float = Field(3600, gt=0, description="Seconds to wait for a node to join, to answer, or to come back.")


class Regions(Settings):
    """What the coordinator knows of the brain regions, for decoding. Sites need neither file."""

    atlas: LocalPath | None = None
    """A NIfTI image of labels."""
    networks: LocalPath | None = None
    """A table with the columns region and network."""


class Study(Settings):
    """The terms of a study. The description at each field is its one definition, which the study file quotes."""

    format_version: Literal[1] = 1
    name: str = "fedaudit study"
    synthetic: bool = Field(False, description="The data are generated, and every output says so.")
    simulated: bool = Field(
        False,
        description="The sites were split from pooled data on one machine, and the methods paragraph says so. "
        "`fedaudit simulate` sets it.",
    )
    features: tuple[Label, ...] = Field(
        min_length=1,
        description="Required. The feature sets to audit. fnc and alff can come from time series, and a model under "
        "[embedding] gives the set of its name. Any other name is a feature table at each site.",
    )
    logs: tuple[Label, ...] = added(
        (),
        description='The feature sets that are amplitudes, such as ["alff"]. Each site takes their logarithms before '
        "anything else, so that all results and files are about those.",
    )
    embedding: Embedding = Embedding()
    analyses: tuple[str, ...] = Field(
        (),
        description='The analyses to run, such as ["permanova", "classifiers"]. Empty for all that the inputs allow.',
    )
    variables: dict[Label, Variable]
    target: Label | None = Field(
        None,
        description="The variable that site is weighed against: one with levels, or a continuous one such as age. "
        "Unset, it is the variable named diagnosis, if there is one.",
    )
    continuous_target: Label | None = added(
        None,
        description="Where a target without levels is kept once the study is read. Then target is unset, and nobody "
        "is grouped by it.",
    )
    covariates: tuple[Label, ...] = Field(
        _USUAL_COVARIATES,
        description="The variables whose effects harmonization preserves. Only the transductive protocol allows the "
        "target among them. If the target is age, the usual two stand for sex alone.",
    )
    nuisance: tuple[Label, ...] = added(
        (),
        description="The variables whose effects harmonization removes, such as head motion. Each is declared under "
        "[variables]. mean_fd, frames and tr need no column at a site whose scans give them.",
    )
    groups: Label | None = added(
        None,
        description='A column of the participants files, such as "participant_id" or "family". Rows with the same '
        "value are one person, or one family. One row of each group is audited, and the others are only harmonized.",
    )
    batch: Label | None = added(
        None,
        description='A column that divides sites, such as "scanner". Each batch then counts as a site, and the roster '
        'names it so: "North / Prisma".',
    )
    components: int = Field(20, ge=1, le=200, description="The number of principal components that analyses work in.")
    standardize: bool = added(
        True,
        description="Give every column the same variance before finding the principal components, as the paper does. "
        "Turn it off for features that are component scores already.",
    )
    test_fraction: float = Field(
        0.3,
        ge=0,
        lt=1,
        description="The share of test participants at a site whose participants file has no split column.",
    )
    folds: int | None = Field(
        None,
        ge=2,
        le=10,
        description="Cross-validate the classifiers in this many folds. The other analyses test on the first fold, "
        "and a split column is ignored.",
    )
    protocol: Literal["inductive", "transductive", "disjoint"] = Field(
        "inductive",
        description='What harmonizers are fitted on: the training rows ("inductive"), all rows ("transductive"), or '
        'rows that fit nothing else ("disjoint").',
    )
    harmonizers: dict[Label, Harmonizer] = Field(default_factory=lambda: {"combat": Harmonizer()})
    final_fit: bool = Field(False, description="Also fit each harmonizer on all rows, for use after the audit.")
    pairs: tuple[tuple[Label, Label], ...] = Field(
        (),
        description='The pairs of sites for the controlled settings, such as [["North", "East"]]. '
        "Empty for all, of up to 40 sites.",
    )
    refit_without_site: bool = added(
        False,
        description="When a site is left out, fit the harmonizer, the scaling and the components again without it. "
        "That takes each site's own covariance of all columns, which few policies allow. `fedaudit simulate` does it "
        "unasked for up to 25 sites and 512 columns.",
    )
    decode: tuple[Label, ...] | None = Field(
        None, description="The feature sets that decoding predicts from the others. Unset, they are alff and fnc."
    )
    regions: Regions = Regions()
    seed: int = Field(0, ge=0, description="Fixes the split, the permutations and the random projections.")
    min_cell: int = Field(1, ge=1, description="Raises the min_cell of any site whose own is lower.")
    dp: StudyBudget | None = Field(
        None,
        description="Makes the study differentially private, and says what one run may spend. Every statistic that "
        "leaves a site then carries noise. docs/dp.md says what else must change.",
    )
    nodes: dict[Label, Member] = Field(min_length=2)
    coordinator: Coordinator | None = None

    @model_validator(mode="before")
    @classmethod
    def _default_target(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        variables = data.get("variables")
        if not isinstance(variables, dict) or data.get("continuous_target"):
            return data
        if "diagnosis" in variables:
            data = {"target": "diagnosis", **data}
        target = data.get("target")
        if isinstance(target, str) and _is_continuous(variables.get(target.strip())):
            return _with_continuous_target(data, target.strip())
        return data

    @model_validator(mode="before")
    @classmethod
    def _defaults_with_noise(cls, data: Any) -> Any:
        """In a private study, the settings that are not given default to those that have a private form."""
        if not (isinstance(data, dict) and data.get("dp")):
            return data
        data = {"protocol": "disjoint", "harmonizers": {}, "embedding": {}, **data}
        if isinstance(data["embedding"], dict) and data["embedding"].get("models"):
            data["embedding"] = {"scaling": "scan", **data["embedding"]}
        return data

    @model_validator(mode="after")
    def _has_a_private_form(self) -> Self:
        if not self.dp:
            return self
        lacking = [f"the harmonizer {name}" for name in self.harmonizers]
        if self.continuous_target:
            lacking.append(f"the continuous target {self.continuous_target}")
        if self.nuisance:
            lacking.append("nuisance")
        if self.folds:
            lacking.append("folds")
        if self.final_fit:
            lacking.append("final_fit")
        lacking += [f'missing = "impute" of {name}' for name in self.imputed]
        if self.protocol != "disjoint":
            lacking.append(f'protocol = "{self.protocol}"')
        if self.embedding.models and self.embedding.scaling == "consortium":
            lacking.append('scaling = "consortium"')
        if lacking:
            raise ValueError(f"these have no private form, so remove them or [dp]: {listing(lacking)}")
        return self

    @model_validator(mode="after")
    def _terms_fit_together(self) -> Self:
        problems = [*self.embedding.problems(self.features), *self._variable_problems(), *self._unknown_names()]
        if self.protocol == "disjoint" and self.folds == 2:
            problems.append("the disjoint protocol needs three or more folds")
        if any(first == second for first, second in self.pairs):
            problems.append("a pair needs two different sites")
        problems += self._repeated_names()
        problems += self._design_problems()
        if problems:
            raise ValueError("; ".join(problems))
        return self

    def _variable_problems(self) -> Iterator[str]:
        reserved = {SITE, "participant_id", "split"} & set(self.variables)
        if reserved:
            yield f"{listing(sorted(reserved))} cannot be declared as a variable"
        if "tr" in self.variables and self.levels("tr"):
            yield "tr is the seconds between frames, so declare it without levels"
        for removed in self.nuisance:
            if removed in self.covariates:
                yield f"{removed!r} is among the covariates, which are preserved, and the nuisance, which is removed"
            if removed == self.any_target:
                yield f"the target {removed!r} cannot be a nuisance: harmonizing would remove it"
        for name in (*self.covariates, *self.nuisance, self.any_target):
            if name and name not in self.variables:
                yield f"{name!r} is not among the variables ({listing(self.variables)})"
        if self.target in self.variables and not self.variables[self.target].levels:
            yield f"the target {self.target!r} needs levels"
        if self.continuous_target in self.variables and (self.target or self.levels(self.continuous_target)):
            yield "continuous_target takes the place of target, for a variable without levels; give only target"
        if self.any_target in self.covariates and self.protocol != "transductive":
            yield (
                f"the target {self.any_target!r} cannot be a covariate: harmonizing with it would write each "
                "test participant's label into their features. Only the transductive protocol allows that"
            )

    def _design_problems(self) -> Iterator[str]:
        if self.any_target in self.imputed:
            yield f"the target {self.any_target!r} is never imputed, so take missing out of its table"
        for key, column in (("groups", self.groups), ("batch", self.batch)):
            if column in (SITE, "split", "tr", *self.variables):
                yield f"{key} needs a column of its own, and {column!r} is the site, the split, the TR or a variable"
        if self.batch and self.batch in (self.groups, "participant_id"):
            yield f"{self.batch!r} tells people apart, so it cannot be the batch"

    def _unknown_names(self) -> Iterator[str]:
        """The settings that name a site, level, covariate or feature set which the study does not have."""
        levels = self.levels(self.target) if self.target in self.variables else ()
        continuous = [name for name in self.covariates if name in self.variables and not self.levels(name)]
        for harmonizer in self.harmonizers.values():
            yield from _not_among("reference site", [harmonizer.reference], self.sites)
            yield from _not_among("level to fit on", [harmonizer.fit_on], levels)
            yield from _not_among("covariate with knots", harmonizer.knots, continuous)
        for pair in self.pairs:
            yield from _not_among("site of a pair", pair, self.sites)
        yield from _not_among("feature set to decode", self.decode or (), self.features)
        yield from _not_among("feature set to take logs of", self.logs, self.features)
        for name in self.logs:
            if name in self.embedding.models:
                yield f"{name!r} is a model's embedding and no amplitude, so it cannot be among the logs"

    def _repeated_names(self) -> Iterator[str]:
        """Names that differ only by their case count as the same."""
        final_fits = [f"{name}_final" for name in self.harmonizers]
        names_by_kind: dict[str, Sequence[str]] = {
            "site": self.sites,
            "feature set": self.features,
            "covariate": self.covariates,
            "nuisance": self.nuisance,
            "harmonization": [NONE, *self.harmonizers, *final_fits],
            "key": [member.key for member in self.nodes.values()],
        }
        for kind, names in names_by_kind.items():
            counts = Counter(name.casefold() for name in names)
            twice = [name for name, count in counts.items() if count > 1]
            if twice:
                yield f"the {kind} {listing(twice)} is listed twice"

    @property
    def any_target(self) -> str | None:
        """The target, of either kind. ``target`` names it only if it has levels, by which people can be grouped."""
        return self.target or self.continuous_target

    @property
    def scan_measures(self) -> tuple[str, ...]:
        """The declared variables that scans can give."""
        return tuple(name for name in SCAN_MEASURES if name in self.variables and not self.levels(name))

    @property
    def decoded(self) -> tuple[str, ...]:
        """The feature sets that are decoded in this study, if it decodes at all."""
        is_asked_for = not self.analyses or "decoding" in self.analyses
        if not is_asked_for or self.dp or len(self.features) < 2:
            return ()
        chosen = ("alff", "fnc") if self.decode is None else self.decode
        return tuple(name for name in self.features if name in chosen)

    @property
    def imputed(self) -> tuple[str, ...]:
        """The variables whose missing values each site fills in."""
        return tuple(name for name, variable in self.variables.items() if variable.missing == "impute")

    @property
    def sites(self) -> tuple[str, ...]:
        return tuple(sorted(site for member in self.nodes.values() for site in member.sites))

    @property
    def independent_nodes(self) -> int:
        """How many nodes of the roster the coordinator's institution does not run."""
        return sum(not member.at_coordinator for member in self.nodes.values())

    def levels(self, variable: str | None) -> tuple[str, ...]:
        """The levels of a variable; none if it is continuous, or if there is no variable."""
        if not variable:
            return ()
        return self.variables[variable].levels or ()

    def terms(self) -> dict[str, Any]:
        """What every copy of the study must agree on."""
        return self.model_dump(mode="json", exclude={"coordinator", "regions"})

    @property
    def digest(self) -> str:
        """The hash of the terms. Stored files name a study by it, so a new key would orphan them."""
        return hashlib.sha256(json.dumps(self.terms(), sort_keys=True).encode()).hexdigest()


def _is_continuous(variable: object) -> bool:
    """Of a variable as it was given, before it is checked."""
    if isinstance(variable, Variable):
        return not variable.levels
    return isinstance(variable, dict) and not variable.get("levels")


def _with_continuous_target(data: dict[str, Any], target: str) -> dict[str, Any]:
    """Move the target to ``continuous_target``, and take it out of the usual covariates.

    Under the transductive protocol, a study that lists it as a covariate keeps it.
    """
    settings = {**data, "target": None, "continuous_target": target}
    given = data.get("covariates")
    is_spelt_out = given in (_USUAL_COVARIATES, list(_USUAL_COVARIATES))
    if given is None or (is_spelt_out and data.get("protocol") != "transductive"):
        settings["covariates"] = [name for name in _USUAL_COVARIATES if name != target]
    return settings


def _not_among(kind: str, names: Iterable[str | None], choices: Sequence[str]) -> Iterator[str]:
    for name in names:
        if name is not None and name not in choices:
            yield f"the {kind} {name!r} is none of: {listing(choices, 50) or '(there are none)'}"
