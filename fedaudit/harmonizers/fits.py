"""Fits as files: a NumPy archive without pickles, whose entry ``about`` is JSON."""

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
from fedaudit.harmonizers.adjustment import Adjustment, Local
from fedaudit.harmonizers.combat import Combat
from fedaudit.harmonizers.covariance import Rescore
from fedaudit.protocol.design import design_columns, design_matrix, with_splines
from fedaudit.protocol.moments import Moments
from fedaudit.protocol.views import FittedRows, View
from fedaudit.protocol.wire import Array, Malformed, Model

_STAGES: dict[str, type[Adjustment]] = {"combat": Combat, "rescore": Rescore}


class About(BaseModel):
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
    about: About
    stages: tuple[Adjustment, ...]
    local: Mapping[str, tuple[Local, ...]] = field(default_factory=dict)
    """For each site that is enrolled in this file, what each stage learnt there."""

    @classmethod
    def pooled(cls, view: View, study: Study, columns: str, fingerprint: Mapping[str, str]) -> "Fit":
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

    def design(self, variables: Mapping[str, Any], n: int) -> Array:
        return design_matrix(design_columns(self.about.variables, self.covariates), variables, n)

    def enrolled(self, site: str, x: Array, design: Array) -> "Fit":
        """With the local part for one more site, learnt from these rows."""
        learnt = []
        for stage in self.stages:
            z = with_splines(design, stage.model.splines)
            learnt.append(stage.learn(FittedRows(site, Moments.of(x), Moments.of(z))))
            x = stage.adjustment(learnt[-1])(x, z)
        return replace(self, local={**self.local, site: tuple(learnt)})

    def apply(self, site: str, x: Array, design: Array) -> Array:
        for stage, local in zip(self.stages, self.local[site], strict=True):
            x = stage.adjustment(local)(x, with_splines(design, stage.model.splines))
        return x


def fit_file(folder: Path, features: str, name: str) -> Path:
    return folder / "fits" / file_name(f"{features}_{name}.npz")


def write_fit(fit: Fit, path: Path) -> None:
    arrays: dict[str, Any] = {}

    def plain(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            arrays[key := f"array{len(arrays)}"] = value
            return {"$array": key}
        return value.model_dump(mode="json") if isinstance(value, About) else dict(value)

    names = {kind: name for name, kind in _STAGES.items()}
    stages: list[tuple[str, Model]] = [(names[type(stage)], stage) for stage in fit.stages]
    about = json.dumps({**plain(fit.about), "stages": stages, "local": fit.local}, default=plain)
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.savez(file, about=about, **arrays)


def read_fit(path: Path) -> Fit:
    try:
        with np.load(path, allow_pickle=False) as archive:
            about = json.loads(
                str(archive["about"]), object_hook=lambda item: archive[item["$array"]] if "$array" in item else item
            )
        if about["format_version"] != 1:
            raise InputError(f"{path} has format version {about['format_version']}. It needs a newer fedaudit.")
        stages = tuple(_STAGES[name](**fields) for name, fields in about.pop("stages"))
        return Fit(About(**about), stages, {site: tuple(own) for site, own in about["local"].items()})
    except (OSError, EOFError, ValueError, KeyError, TypeError, zipfile.BadZipFile) as error:
        raise InputError(f"Cannot read {path} as a fit of fedaudit: {error}") from None
