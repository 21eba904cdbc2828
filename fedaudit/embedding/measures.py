"""What a person's scans tell besides features: their mean motion, length and TR.

A study may declare each as a variable. Those that it does not declare never enter a cohort, so no statistic can read
them as one.
"""

import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from fedaudit.config.study import SCAN_MEASURES, SITE, Study
from fedaudit.embedding.records import Record, by_participant
from fedaudit.errors import InputError, listing
from fedaudit.inputs.feature_tables import FeatureSet
from fedaudit.inputs.ids import canonical
from fedaudit.inputs.joining import BySite
from fedaudit.inputs.participants import Participant

Measures = Mapping[str, float]
"""One person's values, by the measure's name. One that their scans do not give is absent."""


@dataclass(frozen=True)
class MeasuredFeatures(FeatureSet):
    """A feature set that was made from runs, with the measures of those runs."""

    measures: Mapping[str, Measures] = field(default_factory=dict)
    """By canonical id."""


def measures_of_runs(records: Iterable[Record]) -> dict[str, Measures]:
    """Each person's mean over those of their runs that give a measure, by canonical id."""
    measures: dict[str, Measures] = {}
    for participant, runs in by_participant(records).items():
        means = {}
        for name in SCAN_MEASURES:
            values = [getattr(run.quality, name, None) for run in runs]
            if known := [float(value) for value in values if value is not None]:
                means[name] = statistics.mean(known)  # it is exact, so that equal runs give that very value
        measures[canonical(participant)] = means
    return measures


def with_measures(
    study: Study, people: Sequence[Participant], features: Mapping[str, BySite], stated_tr: float | None
) -> list[Participant]:
    """The people with the study's measures filled in from their scans, where the participants file gives none.

    ``stated_tr`` is the site file's, for someone whose TR neither gives.

    Raises
    ------
    InputError
        If the study declares a measure that neither the file nor the scans give for anybody at some site.
    """
    if not study.scan_measures:
        return list(people)
    completed = []
    for person in people:
        measured = {"tr": stated_tr, **(_measures_of(person, features) or {})}
        lacking = [name for name in study.scan_measures if person.values.get(name) is None]
        completed.append(replace(person, values={**person.values, **{name: measured.get(name) for name in lacking}}))

    # A site that has no usable scan at all lacks its features, and is told that.
    has_runs = any(isinstance(rows, MeasuredFeatures) for by_site in features.values() for rows in by_site.values())
    could_take_part = [person for person in people if not has_runs or _measures_of(person, features)]
    sites = {str(person.values[SITE]) for person in could_take_part if person.values[SITE] is not None}
    for name in study.scan_measures:
        with_any = {person.values[SITE] for person in completed if person.values[name] is not None}
        if without := sorted(sites - with_any):
            raise InputError(
                f"The study declares {name}, and at {listing(without)} neither the participants file nor any scan "
                f"gives it. Add a column {name} to the participants file, or take it out of the study."
            )
    return completed


def offer(study: Study, people: Sequence[Participant], features: Mapping[str, BySite]) -> tuple[str, ...]:
    """A sentence for the operator, if the scans give everybody a measure that the study does not declare."""
    scanned = [measures for person in people if (measures := _measures_of(person, features))]
    undeclared = [name for name in SCAN_MEASURES if name not in study.variables]
    names = [name for name in undeclared if scanned and all(name in measures for measures in scanned)]
    if not names:
        return ()
    return (
        f"The scans give everybody's {listing(names)}. To see how much of the variance that explains, the study can "
        f"declare a table such as [variables.{names[0]}]. It needs no column in the participants file.",
    )


def _measures_of(person: Participant, features: Mapping[str, BySite]) -> Measures | None:
    """All feature sets of a node come from the same runs, so any of them will do."""
    for by_site in features.values():
        at_site = by_site.get(str(person.values[SITE]))
        if isinstance(at_site, MeasuredFeatures):
            return at_site.measures.get(canonical(person.id))
    return None
