"""The reserve: people whose rows help ``blend`` to hide their site, and are therefore never shared.

The reserve's mean follows from the rows that are shared, and from a site's sums after ``blend``. So it belongs to the
run's one partition, and is fixed with the split before anything leaves. Two conditions make it safe beside the cells:

- It has ``min_cell`` people or more, or nobody.
- It takes at most half of any smallest group: those who share a part, a half and a level of the target.

Add any multiple of the reserve's sum to any combination of those groups' sums. Within each group, either the reserved
people keep a weight or all the others do, and the others are no fewer. So the result rests on ``min_cell`` people.
"""

import numpy as np
from numpy.typing import NDArray

from fedaudit.config.harmonizers import BLEND
from fedaudit.config.policy import Policy
from fedaudit.config.study import Study
from fedaudit.inputs.cohort import Cohort
from fedaudit.inputs.participants import Participant
from fedaudit.inputs.parts import Strata, parts_of, smallest_groups

SHARE = 0.1
"""Of a site's people, unless that makes fewer than ``min_cell``."""
FEWEST = Policy().min_cell
"""No reserve is smaller, whatever the policy."""


def has_reserve(study: Study) -> bool:
    """Whether the study's sites keep a reserve. It is the same one for every harmonizer, fold and file."""
    return any(settings.method == BLEND for settings in study.harmonizers.values())


def reserve_size(n: int, min_cell: int = FEWEST) -> int:
    """How many of a site's n people are reserved, if it can keep a reserve at all."""
    return max(min_cell, FEWEST, round(SHARE * n))


def reserved(cohort: Cohort, study: Study) -> NDArray[np.bool_]:
    """Whether each person of a cohort is in the reserve. Nobody is at a site that has too few candidates."""
    is_reserved = np.zeros(len(cohort.ids), bool)
    if not has_reserve(study):
        return is_reserved
    min_cell = max(FEWEST, study.min_cell, cohort.min_cell)
    if cohort.earlier_reserve is not None and _is_safe(cohort.earlier_reserve, cohort, study, min_cell):
        return cohort.earlier_reserve
    candidates = _candidates(cohort, study)
    if len(candidates) >= min_cell:
        is_reserved[candidates[: reserve_size(len(cohort.ids), min_cell)]] = True
    return is_reserved


def _smallest_groups(cohort: Cohort, study: Study) -> list[Strata]:
    people = []
    for place, person in enumerate(cohort.ids):
        values = {name: column[place] for name, column in cohort.variables.items()}
        people.append(Participant(person, values, cohort.groups[place] if cohort.groups else None))
    return smallest_groups(study, people, cohort.parts.tolist(), cohort.probes.tolist())


def _is_safe(is_reserved: NDArray[np.bool_], cohort: Cohort, study: Study, min_cell: int) -> bool:
    """Whether a reserve meets the two conditions at the top of this file."""
    ids = {person for person, is_in in zip(cohort.ids, is_reserved, strict=True) if is_in}
    for strata in _smallest_groups(cohort, study):
        for stratum in strata:
            if sum(member.id in ids for member in stratum) > len(stratum) // 2:
                return False
    return len(ids) >= min_cell


def _candidates(cohort: Cohort, study: Study) -> list[int]:
    """The places of those who may be reserved, in the order in which they are taken.

    The rows that fit harmonizers come first, so that the leakage probe is trained and scored on rows that may be
    shared. Only a site that has too few of those takes some from the probe's rows, and then from the test rows.
    """
    place_of = {person: place for place, person in enumerate(cohort.ids)}
    candidates: list[int] = []
    for strata in _smallest_groups(cohort, study):
        # Each level of the target gives its people at an even pace, so that it gets its share of the reserve.
        turns = []
        for stratum in strata:
            for rank, member in enumerate(stratum[: len(stratum) // 2]):
                turns.append(((rank + 0.5) / len(stratum), place_of[member.id]))
        candidates += [place for _, place in sorted(turns)]
    return candidates


def is_sure_to_have_reserve(study: Study, n: int, min_cell: int) -> bool:
    """Whether a site of n people has enough candidates, even if every one of its groups has an odd size."""
    parts_and_halves = max(len(parts_of(study)), 3)
    groups = parts_and_halves * max(len(study.levels(study.target)), 1)
    return n - groups >= 2 * max(min_cell, FEWEST)
