"""A node's participants, complete in every variable and feature set, and split into parts."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedaudit.config.study import SITE, Study
from fedaudit.errors import listing
from fedaudit.inputs.feature_tables import FeatureSet
from fedaudit.inputs.ids import canonical
from fedaudit.inputs.participants import Participant
from fedaudit.inputs.parts import divide, probe_half


@dataclass(frozen=True)
class Cohort:
    """The participants of one site, in the order of their ids."""

    site: str
    ids: tuple[str, ...]
    parts: NDArray[np.str_]
    probes: NDArray[np.bool_]
    """The half of the training rows that trains the leakage probe."""
    variables: Mapping[str, NDArray[Any]]
    features: Mapping[str, FeatureSet]
    left_out: int
    notes: tuple[str, ...]
    """For the site's operator. They name participants."""

    @property
    def frames(self) -> NDArray[np.float64]:
        """The mean length of each person's runs, or zeros if no feature set was made here from whole ones."""
        known = (features.frames for features in self.features.values() if features.frames is not None)
        return next(known, np.zeros(len(self.ids)))

    def digest(self) -> bytes:
        """Of everything that a statistic can see. It stays at the site."""
        digest = hashlib.sha256(repr((self.site, self.ids, self.parts.tolist(), self.probes.tolist())).encode())
        digest.update(repr({name: values.tolist() for name, values in self.variables.items()}).encode())
        for name, features in self.features.items():
            digest.update(repr((name, features.columns_hash, features.values.shape)).encode())
            digest.update(features.values.tobytes())
        return digest.digest()

    def held_to(self, min_cell: int) -> "Cohort":
        """A site too small for two halves keeps one, and so stays in all the other analyses."""
        return replace(self, probes=self.probes & (self.probes.sum() >= min_cell))


def assemble(study: Study, site: str, people: Sequence[Participant], features: Mapping[str, FeatureSet]) -> Cohort:
    """Join one site's people to their features by id. Someone who lacks anything is left out of everything."""
    here = sorted((person for person in people if person.values[SITE] == site), key=lambda p: canonical(p.id))
    held = {name: set(map(canonical, feature_set.ids)) for name, feature_set in features.items()}
    kept, notes = [], []
    for person in here:
        lacking = [name for name, value in person.values.items() if value is None and name != "tr"]
        lacking += [name for name in features if canonical(person.id) not in held[name]]
        if lacking:
            notes.append(f"Participant {person.id} is left out for lack of {listing(lacking)}.")
        else:
            kept.append(person)
    ids = tuple(person.id for person in kept)
    own = {name: feature_set.of(ids) for name, feature_set in features.items()}
    for name, feature_set in own.items():
        notes += [
            f"Participants {listing(twins)} have identical {name} features. Is one a copy?"
            for twins in _twins(feature_set)
        ]
    parts = divide(study, kept)
    return Cohort(
        site=site,
        ids=ids,
        parts=np.array(parts, dtype=str),
        probes=np.array(probe_half(study, kept, parts), dtype=bool),
        variables={
            name: np.array([person.values[name] for person in kept], dtype=str if variable.levels else float)
            for name, variable in study.variables.items()
        },
        features=own,
        left_out=len(here) - len(kept),
        notes=tuple(notes),
    )


def _twins(features: FeatureSet) -> list[list[str]]:
    groups = defaultdict(list)
    for participant, row in zip(features.ids, features.values, strict=True):
        groups[hashlib.sha256(row.tobytes()).digest()].append(participant)
    return [ids for ids in groups.values() if len(ids) > 1]
