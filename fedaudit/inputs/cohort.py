"""A node's participants, complete in every variable and feature set, and split into parts."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedaudit.config.study import SITE, Study
from fedaudit.errors import listing
from fedaudit.inputs.account import Account, LeftOut
from fedaudit.inputs.feature_tables import FeatureSet
from fedaudit.inputs.ids import canonical
from fedaudit.inputs.logs import logged, require_one_version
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
    account: Account = field(default_factory=Account)
    """How its files were read, and who is counted in ``left_out`` and why."""
    min_cell: int = 1
    """What the cohort is held to. It sets the size of its reserve, if the study has one."""
    earlier_reserve: NDArray[np.bool_] | None = None
    """Who was in the reserve of an earlier run. They stay in it, as long as that is as safe as a new draw."""

    @property
    def frames(self) -> NDArray[np.float64]:
        """The mean length of each person's runs, or zeros if no feature set was made here from whole ones."""
        known = (features.frames for features in self.features.values() if features.frames is not None)
        return next(known, np.zeros(len(self.ids)))

    def digest(self) -> bytes:
        """A hash of everything that a statistic can see. It tells whether an interrupted run had the same data."""
        digest = hashlib.sha256(repr((self.site, self.ids, self.parts.tolist(), self.probes.tolist())).encode())
        digest.update(repr({name: values.tolist() for name, values in self.variables.items()}).encode())
        for name, features in self.features.items():
            digest.update(repr((name, features.columns_hash, features.values.shape)).encode())
            digest.update(features.values.tobytes())
        return digest.digest()

    def secret_seed(self) -> bytes:
        """What seeds the site's secret random draws. It is the same whether an id is spelt ``sub-007`` or ``7``."""
        return replace(self, ids=tuple(map(canonical, self.ids))).digest()

    def told(self, more: Account) -> "Cohort":
        """With more in its account."""
        return replace(self, account=Account.merged([more, self.account]))

    def held_to(self, min_cell: int) -> "Cohort":
        """Give up the probe's half if it has fewer than ``min_cell`` people.

        The site then has one group of training rows, and so stays in all the other analyses.
        """
        probes = self.probes if self.probes.sum() >= min_cell else np.zeros_like(self.probes)
        return replace(self, probes=probes, min_cell=min_cell)


def account_of(cohorts: Iterable[Cohort]) -> Account:
    """How the files of these cohorts were read, and who was left out."""
    return Account.merged(cohort.account for cohort in cohorts)


def without_site(people: Iterable[Participant]) -> tuple[LeftOut, ...]:
    """Those who are in no cohort, because their site is missing."""
    return tuple(LeftOut(person.id, None, (SITE,)) for person in people if person.values[SITE] is None)


def assemble(study: Study, site: str, people: Sequence[Participant], features: Mapping[str, FeatureSet]) -> Cohort:
    """Join one site's people to their features by id. Someone who lacks anything is left out of everything.

    Parameters
    ----------
    study
        Gives the variables, and how people are divided into parts.
    site
        The site whose cohort is wanted.
    people, features
        Those of the whole node, which may hold other sites too.
    """
    here = [person for person in people if person.values[SITE] == site]
    here.sort(key=lambda person: canonical(person.id))
    has_features = {name: set(map(canonical, feature_set.ids)) for name, feature_set in features.items()}
    kept = []
    absentees = []
    notes = []
    for person in here:
        lacking = [name for name, value in person.values.items() if value is None and name != "tr"]
        lacking += [name for name in features if canonical(person.id) not in has_features[name]]
        if lacking:
            notes.append(f"Participant {person.id} is left out for lack of {listing(lacking)}.")
            absentees.append(LeftOut(person.id, site, tuple(lacking)))
        else:
            kept.append(person)
    ids = tuple(person.id for person in kept)
    site_features = {name: feature_set.of(ids) for name, feature_set in features.items()}
    for name, feature_set in site_features.items():
        for identical in _identical_rows(feature_set):
            notes.append(f"Participants {listing(identical)} have identical {name} features. Is one a copy?")
    require_one_version(site_features, study.logs)
    for name in study.logs:
        if name in site_features:
            notes += _notes_on_zeros(site_features[name], name, site)
            site_features[name] = _logged(study, site_features[name], name)
    variables = {}
    for name, variable in study.variables.items():
        variables[name] = np.array([person.values[name] for person in kept], dtype=str if variable.levels else float)
    parts = divide(study, kept)
    return Cohort(
        site=site,
        ids=ids,
        parts=np.array(parts, dtype=str),
        probes=np.array(probe_half(study, kept, parts), dtype=bool),
        variables=variables,
        features=site_features,
        left_out=len(here) - len(kept),
        notes=tuple(notes),
        account=Account(
            features={name: features[name].account for name in study.features if name in features},
            n_taking_part=len(kept),
            left_out=tuple(absentees),
        ),
    )


def _logged(study: Study, features: FeatureSet, name: str) -> FeatureSet:
    if study.dp:
        # The noise allows for one person's row changing, so no other row may be filled in from it.
        return logged(features, name, profile=np.zeros(len(features.columns)))
    return logged(features, name)


def _notes_on_zeros(features: FeatureSet, name: str, site: str) -> list[str]:
    zeros = np.count_nonzero(features.values == 0)
    if not zeros:
        return []
    return [f"At {site}, {zeros} values of {name} are 0 and have no logarithm. They are taken for not measured."]


def _identical_rows(features: FeatureSet) -> list[list[str]]:
    """The ids of each group of people who have the same features."""
    groups = defaultdict(list)
    for participant, row in zip(features.ids, features.values, strict=True):
        groups[hashlib.sha256(row.tobytes()).digest()].append(participant)
    return [ids for ids in groups.values() if len(ids) > 1]
