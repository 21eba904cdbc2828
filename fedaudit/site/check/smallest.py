"""The smallest groups of a node's own people that a run in exact mode shows, from its real head counts."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedaudit.config.policy import Policy
from fedaudit.config.study import Study
from fedaudit.inputs.cohort import Cohort
from fedaudit.inputs.parts import has_halves, parts_of


class Group(NamedTuple):
    """Some of one site's people."""

    size: int
    name: str
    """Such as "KKI, test, diagnosis patient, sex F"."""


def smallest_count(study: Study, policy: Policy, cohorts: Sequence[Cohort]) -> Group | None:
    """The smallest group that is counted. Under ``min_count``, a head count tells only that there is someone."""
    return _smallest(study, cohorts, policy.min_count)


def smallest_in_own_sum(study: Study, policy: Policy, cohorts: Sequence[Cohort]) -> Group | None:
    """The smallest group that the rules could let have a sum of its own. Other sites can only make it larger."""
    if not policy.allow_site_releases:
        return None
    return _smallest(study, cohorts, max(study.min_cell, policy.min_cell))


def smallest_in_pooled_sum(study: Study, cohorts: Sequence[Cohort]) -> Group | None:
    """The fewest people that a site adds to a sum over the consortium."""
    return _smallest(study, cohorts, 1)


def _smallest(study: Study, cohorts: Sequence[Cohort], at_least: int) -> Group | None:
    groups = [group for cohort in cohorts for group in _groups(study, cohort) if group.size >= at_least]
    return min(groups, key=lambda group: group.size, default=None)


def _groups(study: Study, cohort: Cohort) -> Iterator[Group]:
    """Each part and half: whole, by level of the target, by level of another variable, and by both."""
    rows = {part: cohort.parts == part for part in parts_of(study)}
    if has_halves(study) and cohort.probes.any():
        training = parts_of(study)[0]
        rows[f"{training}, probe half"] = cohort.probes
        rows[f"{training}, fit half"] = rows[training] & ~cohort.probes
    everyone = {"": np.ones(len(cohort.ids), dtype=bool)}
    others = [name for name in study.variables if name != study.target]
    by_target = everyone | _by_level(study, cohort, [study.target] if study.target else [])
    by_other = everyone | _by_level(study, cohort, others)
    for place, in_place in rows.items():
        for level, at_level in by_target.items():
            for other, at_other in by_other.items():
                name = ", ".join(filter(None, [cohort.site, place, level, other]))
                yield Group(int(np.sum(in_place & at_level & at_other)), name)


def _by_level(study: Study, cohort: Cohort, variables: Sequence[str]) -> dict[str, NDArray[np.bool_]]:
    return {f"{name} {level}": cohort.variables[name] == level for name in variables for level in study.levels(name)}
