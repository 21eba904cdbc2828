"""The disjoint parts into which each site divides its people, once, before anything leaves."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain, cycle

from fedaudit.config.policy import Policy
from fedaudit.config.study import Study
from fedaudit.inputs.participants import TEST, TRAIN, Participant

FIT = "fit"
PROBE = "probe"
PROBE_SHARE = 3 / 7
"""Of the training rows, under the disjoint protocol: 40 % of people fit, 30 % train the classifier, 30 % test it."""

Strata = Sequence[Sequence[Participant]]
"""The people of each level of the target."""


def parts_of(study: Study) -> tuple[str, ...]:
    """The parts' names. The last holds the test rows, and the others the training rows."""
    if study.folds:
        return tuple(f"fold {number}" for number in range(study.folds, 0, -1))
    if study.protocol == "disjoint":
        return (FIT, PROBE, TEST)
    return (TRAIN, TEST)


def has_halves(study: Study) -> bool:
    """Whether the leakage probe must halve the training rows, which are otherwise one part.

    The halves are no cells of the plan, so they cost the other analyses nothing.
    """
    runs_leakage = not study.analyses or "leakage" in study.analyses
    return len(parts_of(study)) == 2 and runs_leakage


def probe_half(study: Study, people: Sequence[Participant], parts: Sequence[str]) -> list[bool]:
    """Who is in the half that trains the probe. It never holds most of a level of the target."""
    if not has_halves(study):
        return [False for _ in people]
    return _in_probe_half(study, people, parts)


def smallest_groups(
    study: Study, people: Sequence[Participant], parts: Sequence[str], in_probe_half: Sequence[bool]
) -> list[Strata]:
    """The people of each part or half, by level and shuffled: first those who fit harmonizers, and the test rows last.

    A single training part is halved even if the leakage probe does not run. Runs of different analyses on the same
    people then agree on these groups.
    """
    names = parts_of(study)
    if len(names) == 2 and not any(in_probe_half):
        in_probe_half = _in_probe_half(study, people, parts)
    groups = defaultdict(list)
    for person, part, is_probe in zip(people, parts, in_probe_half, strict=True):
        groups[names.index(part), is_probe].append(person)
    return [_shuffled_strata(study, groups[key]) for key in sorted(groups)]


def _in_probe_half(study: Study, people: Sequence[Participant], parts: Sequence[str]) -> list[bool]:
    training_part = parts_of(study)[0]
    training = [person for person, part in zip(people, parts, strict=True) if part == training_part]
    chosen = _share_of_each(_shuffled_strata(study, training), PROBE_SHARE)
    return [person.id in chosen for person in people]


def divide(study: Study, people: Sequence[Participant]) -> list[str]:
    """Give each of a site's people one of the parts that `parts_of` names.

    Test rows come from the participants file's column ``split``, if it has one. All else is drawn from the study's
    seed and the ids or groups, so the order of the file makes no difference. Outside dp mode, the draw is made within
    each level of the target: of 20 patients and 10 controls, a test fraction of 0.3 takes 6 and 3.
    """
    if study.dp:
        return [_part_from_id(study, person) for person in people]
    strata = _shuffled_strata(study, people)
    if study.folds:
        part_of = _deal_into_folds(study, strata)
    else:
        part_of = _split_off_test_rows(study, people, strata)
        if study.protocol == "disjoint":
            part_of |= _split_training_rows(study, strata, part_of)
    return [part_of[person.id] for person in people]


def _deal_into_folds(study: Study, strata: Strata) -> dict[str, str]:
    folds = cycle(reversed(parts_of(study)))
    return {person.id: next(folds) for person in chain.from_iterable(strata)}


def _split_off_test_rows(study: Study, people: Sequence[Participant], strata: Strata) -> dict[str, str]:
    if all("split" in person.values for person in people):
        return {person.id: str(person.values["split"]) for person in people}
    tested = _share_of_each(strata, study.test_fraction)
    return {person.id: TEST if person.id in tested else TRAIN for person in people}


def _split_training_rows(study: Study, strata: Strata, part_of: Mapping[str, str]) -> dict[str, str]:
    training = []
    for stratum in strata:
        training.append([person for person in stratum if part_of[person.id] == TRAIN])
    probes = _share_of_each(training, PROBE_SHARE)
    if len(probes) < max(study.min_cell, Policy().min_cell):
        # A site too small for two cells keeps one, and so stays in all the other analyses.
        probes = set()
    return {person.id: PROBE if person.id in probes else FIT for person in chain.from_iterable(training)}


def _part_from_id(study: Study, person: Participant) -> str:
    """Draw one person's part alone. In a balanced draw, one more participant would move others between parts."""
    uniform = int.from_bytes(_hash(study, person)) / 2**256
    if uniform < study.test_fraction:
        return TEST
    if uniform - study.test_fraction < PROBE_SHARE * (1 - study.test_fraction):
        return PROBE
    return FIT


def _hash(study: Study, person: Participant) -> bytes:
    return hashlib.sha256(f"{study.seed}:{person.unit}".encode()).digest()


def _shuffled_strata(study: Study, people: Sequence[Participant]) -> Strata:
    strata = defaultdict(list)
    for person in sorted(people, key=lambda person: _hash(study, person)):
        level = person.values[study.target] if study.target else None
        strata[level].append(person)
    return list(strata.values())


def _share_of_each(strata: Strata, share: float) -> set[str]:
    """The ids of the first ``share`` of each stratum. Half a person is rounded up."""
    chosen: set[str] = set()
    for stratum in strata:
        count = int(share * len(stratum) + 0.5)
        chosen.update(person.id for person in stratum[:count])
    return chosen
