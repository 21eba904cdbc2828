"""Fits as files: a NumPy archive without pickles, whose entry ``about`` is JSON.

In that JSON each array is replaced by {"$array": KEY}, where KEY names another entry of the archive.
"""

import hashlib
import json
import zipfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, field_serializer

from fedaudit.config.study import Study, Variable
from fedaudit.errors import InputError
from fedaudit.files import file_name, replacing
from fedaudit.harmonizers.adjustment import Adjustment, SiteEstimates
from fedaudit.harmonizers.blend import Blend
from fedaudit.inputs.ids import canonical
from fedaudit.inputs.logs import is_logged
from fedaudit.protocol.design import design_columns, design_matrix, with_splines
from fedaudit.protocol.moments import Moments
from fedaudit.protocol.views import STEPS, FittedRows, View
from fedaudit.protocol.wire import Array, Malformed


class About(BaseModel):
    """What a fit was made from, so that it is applied to the same kind of data only."""

    format_version: Literal[1, 2] = 1
    """It is 2 only where a reader of version 1 would go wrong: with logarithms, and with the later kinds of stage."""
    features: str
    columns: str
    """A hash of the sorted column names. Arrays follow that order."""
    fingerprint: dict[str, str]
    variables: dict[str, Variable]
    target: str | None
    sites: tuple[str, ...]
    """The sites of the study."""


class Roll(BaseModel):
    """Whom a site's local part of ``blend`` has counted, each by `person_key`."""

    reserved: frozenset[str] = frozenset()
    """Their rows must never be shared."""
    shared: frozenset[str] = frozenset()
    """The others from whom the local part was learnt."""
    later: frozenset[str] = frozenset()
    """Those who arrived since."""

    @field_serializer("reserved", "shared", "later")
    def _in_order(self, keys: frozenset[str]) -> list[str]:
        return sorted(keys)


def person_key(site: str, participant: str) -> str:
    """A hash of a person's site and id, however the id is spelt. It can be matched to ids, so it is personal data."""
    return hashlib.sha256(json.dumps([site, canonical(participant)]).encode()).hexdigest()[:16]


def person_keys(site: str, participants: Iterable[str]) -> NDArray[np.str_]:
    return np.array([person_key(site, participant) for participant in participants], str)


@dataclass(frozen=True)
class Fit:
    """A fitted harmonizer. The coordinator's copy has the pooled part alone, and a site's has its local part too."""

    about: About
    stages: tuple[Adjustment, ...]
    """The pooled part."""
    local: Mapping[str, tuple[SiteEstimates, ...]] = field(default_factory=dict)
    """For each site that is enrolled in this file, what each stage learnt there."""
    rolls: Mapping[str, Roll] = field(default_factory=dict)
    """For each such site, whom it has counted, if the harmonizer keeps a reserve."""

    @classmethod
    def pooled(cls, view: View, study: Study, columns: str, fingerprint: Mapping[str, str]) -> "Fit":
        """The fit that a harmonized view stands for, without any site's local part."""
        steps = view.steps()
        stages = tuple(step for step in steps if isinstance(step, Adjustment))
        if not stages or len(stages) < len(steps):
            raise Malformed("not a harmonizer")
        needs_version_2 = is_logged(fingerprint) or any(stage.format_version == 2 for stage in stages)
        about = About(
            format_version=2 if needs_version_2 else 1,
            features=view.features,
            columns=columns,
            fingerprint=dict(fingerprint),
            variables=study.variables,
            target=study.target,
            sites=study.sites,
        )
        return cls(about, stages)

    @property
    def covariates(self) -> tuple[str, ...]:
        """The variables that it takes to apply the fit: those that it preserves, and those that it removes."""
        return tuple(dict.fromkeys(name for stage in self.stages for name in stage.model.covariates))

    @property
    def level(self) -> str | None:
        """The level of the target that a site learns from, if not from everyone."""
        return self.stages[0].rows.level

    @property
    def keeps_reserve(self) -> bool:
        """Whether its rows are meant for sharing, and each site holds some of its people back for that."""
        return self.stages[0].weighs_reserve

    @property
    def is_one_map(self) -> bool:
        """Whether it treats everyone alike, so that it needs no site label and no site has to enrol."""
        return all(stage.fitted_on() is None for stage in self.stages)

    @property
    def plugins(self) -> list[str]:
        """The plug-ins that it takes to enrol a site. Applying a local part takes none."""
        names = [stage.plugin() for stage in self.stages]
        return [name for name in names if name]

    def design(self, variables: Mapping[str, Any], n: int) -> Array:
        """The covariates of n participants as columns of numbers, without the terms of splines."""
        return design_matrix(design_columns(self.about.variables, self.covariates), variables, n)

    def design_of(self, stage: Adjustment, design: Array) -> Array:
        """The columns of `design` that one stage takes, and the terms of its splines."""
        columns = design_columns(self.about.variables, self.covariates)
        places = [columns.index(column) for column in design_columns(self.about.variables, stage.model.covariates)]
        return with_splines(design.take(places, axis=1), stage.model.splines)

    def enrolled(self, site: str, x: Array, design: Array, is_reserved: NDArray[np.bool_] | None = None) -> "Fit":
        """This fit with the local part of one more site, learnt from these rows of features and covariates.

        ``is_reserved`` says which of them are in the reserve, for a harmonizer that keeps one.
        """
        learnt = []
        for stage in self.stages:
            z = self.design_of(stage, design)
            reserve = None
            if is_reserved is not None and is_reserved.any():
                reserve = FittedRows(site, Moments.of(x[is_reserved]), Moments.of(z[is_reserved]))
            estimates = stage.enrol(FittedRows(site, Moments.of(x), Moments.of(z), reserve))
            learnt.append(estimates)
            x = stage.adjustment(estimates)(x, z)
        return replace(self, local={**self.local, site: tuple(learnt)})

    def enrolled_with_reserve(
        self, site: str, x: Array, design: Array, keys: NDArray[np.str_], is_reserved: NDArray[np.bool_]
    ) -> "Fit":
        """As `enrolled`, and with the people's ``keys`` on the site's roll."""
        roll = Roll(reserved=keys[is_reserved].tolist(), shared=keys[~is_reserved].tolist())
        return replace(self.enrolled(site, x, design, is_reserved), rolls={**self.rolls, site: roll})

    def apply(self, site: str, x: Array, design: Array) -> Array:
        """Harmonize rows of a site that is enrolled, or of any site if the fit is one map."""
        local = [{} for _ in self.stages] if self.is_one_map else self.local[site]
        for stage, estimates in zip(self.stages, local, strict=True):
            z = self.design_of(stage, design)
            x = stage.finished(stage.adjustment(estimates)(x, z), z)
        return x

    def with_newcomers(self, site: str, x: Array, design: Array, keys: NDArray[np.str_]) -> tuple[Array, "Fit"]:
        """For a harmonizer that keeps a reserve: the rows of people who arrive later, and the fit that counts them."""
        blend, *later_stages = self.stages
        assert isinstance(blend, Blend)
        rows, estimates = blend.newcomers(self.local[site][0], x, self.design_of(blend, design))
        for stage in later_stages:
            rows = stage.adjustment({})(rows, self.design_of(stage, design))
        local = (estimates, *self.local[site][1:])
        roll = self.rolls[site]
        longer = roll.model_copy(update={"later": roll.later.union(keys.tolist())})
        return rows, replace(self, local={**self.local, site: local}, rolls={**self.rolls, site: longer})


def fit_file(folder: Path, features: str, name: str) -> Path:
    return folder / "fits" / file_name(f"{features}_{name}.npz")


def write_fit(fit: Fit, path: Path) -> None:
    arrays: dict[str, Any] = {}

    def as_json(value: Any) -> Any:
        """Set an array aside for the archive, and turn a model into its fields."""
        if not isinstance(value, np.ndarray):
            return dict(value)
        key = f"array{len(arrays)}"
        arrays[key] = value
        return {"$array": key}

    stages = [(stage.stored_as, stage) for stage in fit.stages]
    content = {**fit.about.model_dump(mode="json"), "stages": stages, "local": fit.local}
    if fit.rolls:
        content["rolls"] = {site: roll.model_dump(mode="json") for site, roll in fit.rolls.items()}
    about = json.dumps(content, default=as_json)
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.savez(file, about=about, **arrays)


def read_fit(path: Path) -> Fit:
    """Read a stored fit. Nothing that the file names is imported.

    Raises
    ------
    InputError
        If the file is no fit, or was written by a newer fedaudit.
    """
    try:
        about = _read_archive(path)
        if about["format_version"] not in (1, 2):
            raise InputError(f"{path} has format version {about['format_version']}. It needs a newer fedaudit.")
        kinds = _kinds_of_stage()
        stages = tuple(kinds[key](**fields) for key, fields in about.pop("stages"))
        local = {site: tuple(estimates) for site, estimates in about["local"].items()}
        rolls = {site: Roll(**roll) for site, roll in about.get("rolls", {}).items()}
        return Fit(About(**about), stages, local, rolls)
    except (OSError, EOFError, ValueError, KeyError, TypeError, zipfile.BadZipFile) as error:
        raise InputError(f"Cannot read {path} as a fit of fedaudit: {error}") from None


def _read_archive(path: Path) -> Any:
    """The archive's JSON, with the arrays back in their places."""
    with np.load(path, allow_pickle=False) as archive:

        def with_array(item: dict[str, Any]) -> Any:
            return archive[item["$array"]] if "$array" in item else item

        return json.loads(str(archive["about"]), object_hook=with_array)


def _kinds_of_stage() -> dict[str, type[Adjustment]]:
    """Every kind of stage, by its key in a file."""
    return {step.stored_as: step for step in STEPS.values() if issubclass(step, Adjustment) and step.stored_as}
