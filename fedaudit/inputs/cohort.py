"""A node's participants, complete in every variable and feature set, and split into parts."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedaudit.config.embedding import SERIES
from fedaudit.config.study import SITE, Study
from fedaudit.errors import InputError, listing
from fedaudit.inputs.account import Account, Caution, LeftOut
from fedaudit.inputs.attendance import attendance
from fedaudit.inputs.feature_tables import FeatureSet
from fedaudit.inputs.ids import canonical
from fedaudit.inputs.logs import logged, logged_like, require_one_version
from fedaudit.inputs.participants import Participant
from fedaudit.inputs.parts import probe_half
from fedaudit.inputs.undeclared import signs_in_features


@dataclass(frozen=True)
class OtherRows:
    """The sessions or relatives of a cohort's people. They enter no statistic, and are only harmonized."""

    ids: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    variables: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    features: Mapping[str, FeatureSet] = field(default_factory=dict)

    def where(self, is_kept: Sequence[bool]) -> "OtherRows":
        """Some of the rows."""
        ids = tuple(compress(self.ids, is_kept))
        variables = {name: values[np.array(is_kept, bool)] for name, values in self.variables.items()}
        features = {name: feature_set.of(ids) for name, feature_set in self.features.items()}
        return OtherRows(ids, tuple(compress(self.groups, is_kept)), variables, features)

    def with_features(self, made: Mapping[str, FeatureSet]) -> "OtherRows":
        """With feature sets that were made during the run, and without the rows that one of them lacks."""
        features = {name: feature_set.of(self.ids) for name, feature_set in made.items()}
        held = set(self.ids).intersection(*(feature_set.ids for feature_set in features.values()))
        return replace(self, features={**self.features, **features}).where([row_id in held for row_id in self.ids])


@dataclass(frozen=True)
class Cohort:
    """The participants of one site, in the order of their ids. If the study has groups, it has one row of each."""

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
    groups: tuple[str, ...] = ()
    """The group of each row, if the study has groups."""
    others: OtherRows = field(default_factory=OtherRows)
    n_donors: Mapping[str, int] = field(default_factory=dict)
    """For each variable that was imputed, the number of people from whom it was."""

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

        Raises
        ------
        InputError
            If a variable was imputed from fewer people.
        """
        for name, count in self.n_donors.items():
            if count < min_cell:
                raise InputError(
                    f"{self.site} would impute {name} from {count} people, which is under its min_cell of {min_cell}. "
                    f"Empty the column {name} there, which leaves the site's people out, or take those who lack it "
                    "out of the participants file."
                )
        probes = self.probes if self.probes.sum() >= min_cell else np.zeros_like(self.probes)
        return replace(self, probes=probes, min_cell=min_cell)


def account_of(cohorts: Iterable[Cohort]) -> Account:
    """How the files of these cohorts were read, and who was left out."""
    return Account.merged(cohort.account for cohort in cohorts)


def without_site(people: Iterable[Participant]) -> tuple[LeftOut, ...]:
    """Those who are in no cohort, because their site is missing."""
    return tuple(LeftOut(person.id, None, (SITE,)) for person in people if person.values[SITE] is None)


def assemble(
    study: Study, site: str, people: Sequence[Participant], features: Mapping[str, FeatureSet], secret: bytes = b""
) -> Cohort:
    """Join one site's people to their features by id.

    Someone who lacks a feature set, or a variable that the site does not impute, is left out of everything.

    Parameters
    ----------
    study
        Gives the variables and the groups, and how people are divided into parts.
    site
        The site whose cohort is wanted.
    people, features
        Those of the whole node, which may hold other sites too.
    secret
        The node's, for the draws that stand in for missing values.
    """
    here = [person for person in people if person.values[SITE] == site]
    here.sort(key=lambda person: canonical(person.id))
    kept, audited, parts, donors, absentees = attendance(study, site, here, features)
    notes = [f"Participant {each.participant} is left out for lack of {listing(each.lacks)}." for each in absentees]
    ids = tuple(person.id for person in audited)
    others = _without(kept, ids)
    imputed = {each.name: sum(person.values.get(each.name) is None for person in audited) for each in donors}
    for each in donors:
        audited = each.fill(study, audited, secret)
        others = each.fill(study, others, secret)

    site_features = {name: feature_set.of(ids) for name, feature_set in features.items()}
    cautions: list[Caution] = []
    for name, feature_set in site_features.items():
        for identical in _identical_rows(feature_set):
            notes.append(f"Participants {listing(identical)} have identical {name} features. Is one a copy?")
        if features[name] is not features.get(SERIES):
            cautions += signs_in_features(name, feature_set, site)
    require_one_version(site_features, study.logs)
    for name in study.logs:
        if name in site_features:
            notes += _notes_on_zeros(site_features[name], name, site)
            site_features[name] = _logged(study, site_features[name], name)
    return Cohort(
        site=site,
        ids=ids,
        parts=np.array(parts, dtype=str),
        probes=np.array(probe_half(study, audited, parts), dtype=bool),
        variables=_columns(study, audited),
        features=site_features,
        left_out=len({person.unit for person in here}) - len(audited),
        notes=tuple(notes),
        account=Account(
            features={name: features[name].account for name in study.features if name in features},
            n_taking_part=len(kept),
            left_out=tuple(absentees),
            imputed=imputed,
            cautions=tuple(cautions),
        ),
        groups=tuple(person.unit for person in audited) if study.groups else (),
        others=_other_rows(study, others, features, site_features),
        n_donors={each.name: len(each.values) for each in donors},
    )


def _without(people: Sequence[Participant], ids: Iterable[str]) -> list[Participant]:
    excluded = set(ids)
    return [person for person in people if person.id not in excluded]


def _columns(study: Study, people: Sequence[Participant]) -> dict[str, NDArray[Any]]:
    columns = {}
    for name, variable in study.variables.items():
        columns[name] = np.array([person.values[name] for person in people], dtype=str if variable.levels else float)
    return columns


def _other_rows(
    study: Study, people: Sequence[Participant], features: Mapping[str, FeatureSet], audited: Mapping[str, FeatureSet]
) -> OtherRows:
    """The rows that are not audited, with logarithms where the ``audited`` have them, and filled as theirs are."""
    if not people:
        return OtherRows()
    ids = tuple(person.id for person in people)
    own = {name: feature_set.of(ids) for name, feature_set in features.items()}
    for name in own.keys() & study.logs:
        own[name] = logged_like(own[name], name, audited[name].values)
    return OtherRows(ids, tuple(person.unit for person in people), _columns(study, people), own)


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
