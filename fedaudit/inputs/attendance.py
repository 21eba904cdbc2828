"""Which of a site's rows take part in a run, and which of those are audited."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fedaudit.config.study import Study
from fedaudit.inputs.account import LeftOut
from fedaudit.inputs.feature_tables import FeatureSet
from fedaudit.inputs.groups import one_of_each_group
from fedaudit.inputs.ids import canonical
from fedaudit.inputs.missing import Donors, fewest_donors
from fedaudit.inputs.participants import Participant
from fedaudit.inputs.parts import divide, parts_of


class Attendance(NamedTuple):
    kept: list[Participant]
    """Those who lack nothing but what the site imputes."""
    audited: list[Participant]
    """One of them for each group."""
    parts: list[str]
    """Of the audited."""
    donors: list[Donors]
    """For each variable that is to be imputed."""
    absentees: list[LeftOut]


def attendance(study: Study, site: str, here: Sequence[Participant], features: Mapping[str, FeatureSet]) -> Attendance:
    """Who takes part, and where. A variable that too few training rows have is not imputed, and then fewer do."""
    has_features = {name: set(map(canonical, feature_set.ids)) for name, feature_set in features.items()}
    imputable = set(study.imputed)
    while True:
        kept = []
        absentees = []
        for person in here:
            absent = [name for name in features if canonical(person.id) not in has_features[name]]
            # Someone without a scan has none of its measures either, and the scan is what to look for.
            unnamed = {*imputable, *study.scan_measures} if absent else imputable
            lacking = [name for name in _gaps(study, person) if name not in unnamed] + absent
            if lacking:
                absentees.append(LeftOut(person.id, site, tuple(lacking)))
            else:
                kept.append(person)
        audited = one_of_each_group(study, kept)
        parts = divide(study, audited)
        test_part = parts_of(study)[-1]
        training = [person for person, part in zip(audited, parts, strict=True) if part != test_part]
        with_gaps = [name for name in study.imputed if any(person.values.get(name) is None for person in kept)]
        donors = [Donors.among(name, training) for name in with_gaps]
        too_rare = {each.name for each in donors if len(each.values) < fewest_donors(study)}
        if not too_rare:
            return Attendance(kept, audited, parts, donors, absentees)
        imputable -= too_rare


def _gaps(study: Study, person: Participant) -> list[str]:
    """The variables that someone lacks, and the split if their file has one. A TR counts only if it is declared."""
    names = [*study.variables, "split"] if "split" in person.values else study.variables
    return [name for name in names if person.values.get(name) is None]
