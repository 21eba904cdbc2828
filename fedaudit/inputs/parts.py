"""The disjoint parts into which each site divides its people, once, before anything leaves."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence

from fedaudit.config.policy import Policy
from fedaudit.config.study import Study
from fedaudit.inputs.ids import canonical
from fedaudit.inputs.participants import TEST, TRAIN, Participant

FIT, PROBE = "fit", "probe"
PROBE_SHARE = 3 / 7
"""Of the training rows, under the disjoint protocol: 40 % of people fit, 30 % train the classifier, 30 % test it."""


def parts_of(study: Study) -> tuple[str, ...]:
    """The parts' names. The last holds the test rows, and the others the training rows."""
    if study.folds:
        return tuple(f"fold {number}" for number in range(study.folds, 0, -1))
    return (FIT, PROBE, TEST) if study.protocol == "disjoint" else (TRAIN, TEST)


def has_halves(study: Study) -> bool:
    """Whether the leakage probe must halve the training rows, which are otherwise one part.

    The halves are no cells of the plan, so they cost the other analyses nothing.
    """
    return len(parts_of(study)) == 2 and "leakage" in (study.analyses or ["leakage"])


def probe_half(study: Study, people: Sequence[Participant], parts: Sequence[str]) -> list[bool]:
    """Who is in the half that trains the probe. It never holds most of a level of the target."""
    training = [person for person, part in zip(people, parts, strict=True) if part == parts_of(study)[0]]
    chosen = set(_first(_shuffled(study, training), PROBE_SHARE) if has_halves(study) else ())
    return [person.id in chosen for person in people]


def divide(study: Study, people: Sequence[Participant]) -> list[str]:
    """Each person's part: the file's own split, or a draw within levels of the target from the seed and the ids."""
    if study.dp:
        return [_own_part(study, person) for person in people]
    strata = _shuffled(study, people)
    if study.folds:
        names, order = parts_of(study)[::-1], [person for stratum in strata for person in stratum]
        part = {person.id: names[place % study.folds] for place, person in enumerate(order)}
        return [part[person.id] for person in people]
    if all("split" in person.values for person in people):
        part = {person.id: str(person.values["split"]) for person in people}
    else:
        part = {person.id: TRAIN for person in people} | dict.fromkeys(_first(strata, study.test_fraction), TEST)
    if study.protocol == "disjoint":
        training = [[person for person in stratum if part[person.id] == TRAIN] for stratum in strata]
        probes = _first(training, PROBE_SHARE)
        # A site too small for two cells keeps one, and so stays in all the other analyses.
        is_divided = len(probes) >= max(study.min_cell, Policy().min_cell)
        part |= {person.id: FIT for stratum in training for person in stratum}
        part |= dict.fromkeys(probes if is_divided else (), PROBE)
    return [part[person.id] for person in people]


def _hash(study: Study, person: Participant) -> bytes:
    return hashlib.sha256(f"{study.seed}:{canonical(person.id)}".encode()).digest()


def _own_part(study: Study, person: Participant) -> str:
    """From the id alone. In a balanced draw, one more participant would move others between parts."""
    place = int.from_bytes(_hash(study, person)) / 2**256 - study.test_fraction
    return TEST if place < 0 else PROBE if place < PROBE_SHARE * (1 - study.test_fraction) else FIT


def _shuffled(study: Study, people: Sequence[Participant]) -> list[list[Participant]]:
    strata = defaultdict(list)
    for person in sorted(people, key=lambda p: _hash(study, p)):
        strata[person.values[study.target] if study.target else None].append(person)
    return list(strata.values())


def _first(strata: Sequence[Sequence[Participant]], share: float) -> list[str]:
    return [person.id for stratum in strata for person in stratum[: int(share * len(stratum) + 0.5)]]
