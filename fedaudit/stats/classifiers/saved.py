"""Trained classifiers as files: a NumPy archive without pickles.

Its entry ``about`` is JSON. ``centre`` and ``to_scores`` turn features into components, and each array of a classifier
is an entry such as ``lda.weights``. All of it follows from moments that the sites released, and tells what those do.
"""

import hashlib
import json
import zipfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, TypeAdapter

from fedaudit.errors import InputError
from fedaudit.files import file_name, replacing
from fedaudit.protocol.affine import require_shape
from fedaudit.protocol.views import Step
from fedaudit.protocol.wire import Array, Malformed
from fedaudit.stats.classifiers.models import Classifier


class About(BaseModel):
    """What the classifiers were trained on, so that they are applied to the same kind of data only."""

    format_version: Literal[1] = 1
    features: str
    columns: str
    """A hash of the sorted column names. Arrays follow that order."""
    fingerprint: dict[str, str]
    target: str
    levels: tuple[str, ...]
    variables: tuple[str, ...]
    """The names of the study's variables, which a feature table may have beside its features."""
    harmonization: str
    fit: str | None
    """The ``digest_of`` the harmonizer's stages, if there is one."""


@dataclass(frozen=True)
class SavedClassifiers:
    """The target's classifiers of one feature set under one harmonization, by their names."""

    about: About
    centre: Array
    to_scores: Array
    models: Mapping[str, Classifier]

    def components(self, x: Array) -> Array:
        """What the classifiers see of rows that have been harmonized, and whose columns are sorted by name."""
        return (x - self.centre) @ self.to_scores


def digest_of(stages: Iterable[Step]) -> str:
    """Tells one fit of a harmonizer from any other. A field that a later release adds, with a default, leaves it be."""

    def as_json(value: Array | BaseModel) -> Any:
        if isinstance(value, np.ndarray):
            return hashlib.sha256(value.astype("<f8").tobytes()).hexdigest()
        declared = type(value).model_fields
        return {name: field for name, field in value if declared[name].is_required() or field != declared[name].default}

    return hashlib.sha256(json.dumps(list(stages), sort_keys=True, default=as_json).encode()).hexdigest()[:16]


def classifiers_file(folder: Path, about: About) -> Path:
    return folder / "fits" / "classifiers" / file_name(f"{about.features}_{about.harmonization}.npz")


def write_classifiers(saved: SavedClassifiers, path: Path) -> None:
    arrays: dict[str, Any] = {"centre": saved.centre, "to_scores": saved.to_scores}
    models: dict[str, dict[str, Any]] = {}
    for name, model in saved.models.items():
        models[name] = {}
        for field, value in model:
            if isinstance(value, np.ndarray):
                arrays[f"{name}.{field}"] = value
            else:
                models[name][field] = value
    about = json.dumps({**saved.about.model_dump(mode="json"), "models": models})
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.savez(file, about=about, **arrays)


def read_classifiers(path: Path) -> SavedClassifiers:
    """Read stored classifiers.

    Raises
    ------
    InputError
        If the file holds none, or was written by a newer fedaudit.
    """
    try:
        with np.load(path, allow_pickle=False) as archive:
            return _from_archive(archive, path)
    except (OSError, EOFError, ValueError, KeyError, TypeError, AttributeError, Malformed, zipfile.BadZipFile) as error:
        raise InputError(
            f"Cannot read {path} as classifiers of fedaudit: {error}. A run keeps those in fits/classifiers."
        ) from None


def _from_archive(archive: Mapping[str, Array], path: Path) -> SavedClassifiers:
    about = json.loads(str(archive["about"]))
    if "models" not in about:
        raise ValueError("it holds no classifier")
    if about["format_version"] != 1:
        raise InputError(f"{path} has format version {about['format_version']}. It needs a newer fedaudit.")
    models: dict[str, Classifier] = {}
    for name, fields in about["models"].items():
        arrays = {key.removeprefix(f"{name}."): archive[key] for key in archive if key.startswith(f"{name}.")}
        models[name] = TypeAdapter(Classifier).validate_python(fields | arrays)
    saved = SavedClassifiers(About(**about), archive["centre"], archive["to_scores"], models)
    for model in models.values():
        require_shape(saved.to_scores, len(saved.centre), model.components)
        model.scores(np.zeros((1, model.components)))  # which checks the shapes of its arrays
    return saved
