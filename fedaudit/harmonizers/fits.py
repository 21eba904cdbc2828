"""Fits as files: a NumPy archive without pickles, whose entry ``about`` is JSON.

In that JSON each array is replaced by {"$array": KEY}, where KEY names another entry of the archive.
"""

import json
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel

from fedaudit.config.study import Study, Variable
from fedaudit.errors import InputError
from fedaudit.files import file_name, replacing
from fedaudit.harmonizers.adjustment import Adjustment, SiteEstimates
from fedaudit.protocol.design import design_columns, design_matrix, with_splines
from fedaudit.protocol.moments import Moments
from fedaudit.protocol.views import STEPS, FittedRows, View
from fedaudit.protocol.wire import Array, Malformed


class About(BaseModel):
    """What a fit was made from, so that it is applied to the same kind of data only."""

    format_version: Literal[1] = 1
    features: str
    columns: str
    """A hash of the sorted column names. Arrays follow that order."""
    fingerprint: dict[str, str]
    variables: dict[str, Variable]
    target: str | None
    sites: tuple[str, ...]
    """The sites of the study."""


@dataclass(frozen=True)
class Fit:
    """A fitted harmonizer. The coordinator's copy has the pooled part alone, and a site's has its local part too."""

    about: About
    stages: tuple[Adjustment, ...]
    """The pooled part."""
    local: Mapping[str, tuple[SiteEstimates, ...]] = field(default_factory=dict)
    """For each site that is enrolled in this file, what each stage learnt there."""

    @classmethod
    def pooled(cls, view: View, study: Study, columns: str, fingerprint: Mapping[str, str]) -> "Fit":
        """The fit that a harmonized view stands for, without any site's local part."""
        steps = view.steps()
        stages = tuple(step for step in steps if isinstance(step, Adjustment))
        if not stages or len(stages) < len(steps):
            raise Malformed("not a harmonizer")
        about = About(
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
        return self.stages[0].model.covariates

    @property
    def level(self) -> str | None:
        """The level of the target that a site learns from, if not from everyone."""
        return self.stages[0].rows.level

    @property
    def plugins(self) -> list[str]:
        """The plug-ins that it takes to enrol a site. Applying a local part takes none."""
        names = [stage.plugin() for stage in self.stages]
        return [name for name in names if name]

    def design(self, variables: Mapping[str, Any], n: int) -> Array:
        """The covariates of n participants as columns of numbers, without the terms of splines."""
        return design_matrix(design_columns(self.about.variables, self.covariates), variables, n)

    def enrolled(self, site: str, x: Array, design: Array) -> "Fit":
        """This fit with the local part of one more site, learnt from these rows of features and covariates."""
        learnt = []
        for stage in self.stages:
            z = with_splines(design, stage.model.splines)
            estimates = stage.enrol(FittedRows(site, Moments.of(x), Moments.of(z)))
            learnt.append(estimates)
            x = stage.adjustment(estimates)(x, z)
        return replace(self, local={**self.local, site: tuple(learnt)})

    def apply(self, site: str, x: Array, design: Array) -> Array:
        """Harmonize rows of a site that is enrolled."""
        for stage, estimates in zip(self.stages, self.local[site], strict=True):
            z = with_splines(design, stage.model.splines)
            x = stage.adjustment(estimates)(x, z)
        return x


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
    about = json.dumps({**fit.about.model_dump(mode="json"), "stages": stages, "local": fit.local}, default=as_json)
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
        if about["format_version"] != 1:
            raise InputError(f"{path} has format version {about['format_version']}. It needs a newer fedaudit.")
        kinds = _kinds_of_stage()
        stages = tuple(kinds[key](**fields) for key, fields in about.pop("stages"))
        local = {site: tuple(estimates) for site, estimates in about["local"].items()}
        return Fit(About(**about), stages, local)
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
