"""Head counts: the first thing that a site tells about its participants, and the basis of the plan.

They leave unmasked and signed, and every other node sees them. ``min_cell`` does not apply to them. A site that wants
to keep small counts to itself raises its ``min_count``. In ``dp`` mode no head counts leave.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedaudit.config.study import Study
from fedaudit.inputs.cohort import Cohort
from fedaudit.inputs.parts import FIT, PROBE, has_halves, parts_of
from fedaudit.protocol.replies import HeadCount

Counts = NDArray[np.int_]


def count_heads(cohort: Cohort, study: Study, min_count: int, ceiling: int) -> HeadCount:
    """All that one site tells about its numbers of people.

    Parameters
    ----------
    cohort
        The site's participants.
    study
        It names the categorical variables, the target and the parts of the split.
    min_count
        The site's own. The totals of a variable with a smaller count are withheld, and its tables are made coarse.
    ceiling
        The largest ``min_cell`` of any site. The plan never needs to know by how much a count exceeds it, so tables of
        the target by another variable are cut off there.
    """
    indicators = _indicators(cohort, study)
    # Without a target, everyone is at one and the same level.
    target = indicators[study.target] if study.target else np.ones((1, len(cohort.ids)), int)
    in_part = {part: target * (cohort.parts == part) for part in parts_of(study)}
    in_part_or_half = dict(in_part)
    if has_halves(study):
        training = in_part[parts_of(study)[0]]
        in_part_or_half[FIT] = training * ~cohort.probes
        in_part_or_half[PROBE] = training * cohort.probes

    totals = {}
    crossed = {}
    for name, at_level in indicators.items():
        total = at_level.sum(axis=1)
        totals[name] = None if _is_small(total, min_count).any() else total.tolist()
        if name != study.target:
            tables = {group: in_group @ at_level.T for group, in_group in in_part_or_half.items()}
            crossed[name] = _lower_bounds(tables, min_count, ceiling, always_cut_off=True)
    by_level = {part: in_group.sum(axis=1) for part, in_group in in_part.items()}

    return HeadCount(
        sizes={part: counts.sum() for part, counts in by_level.items()},
        probes=cohort.probes.sum(),
        left_out=cohort.left_out,
        totals=totals,
        levels=_lower_bounds(by_level, min_count, ceiling, always_cut_off=False),
        crossed=crossed,
    )


def _indicators(cohort: Cohort, study: Study) -> dict[str, Counts]:
    """For each categorical variable, a row for each level that is 1 for the people at that level."""
    indicators = {}
    for name in _categorical_variables(study):
        indicators[name] = np.equal.outer(study.levels(name), cohort.variables[name]).astype(int)
    return indicators


def _lower_bounds(
    tables: Mapping[str, Counts], min_count: int, ceiling: int, *, always_cut_off: bool
) -> dict[str, Any]:
    """The counts as they leave: never more than the true ones, and zero only where there is nobody.

    If any count is under ``min_count``, those counts become 1. Large counts are then cut off too, or subtracting them
    from the totals would give the small one back. For example, with a ``min_count`` of 10 and a ceiling of 5, the
    counts 0, 3 and 40 leave as 0, 1 and 10.
    """
    counts = np.array(list(tables.values()))
    is_small = _is_small(counts, min_count)
    if is_small.any():
        counts = np.where(is_small, 1, counts)
        counts = np.minimum(counts, max(ceiling, min_count))
    elif always_cut_off:
        counts = np.minimum(counts, ceiling)
    return dict(zip(tables, counts.tolist(), strict=True))


def _is_small(counts: Counts, min_count: int) -> NDArray[np.bool_]:
    return (counts > 0) & (counts < min_count)


def _categorical_variables(study: Study) -> list[str]:
    return [name for name in study.variables if study.levels(name)]


def fits(count: HeadCount, study: Study) -> bool:
    """Whether another node's head count has the shape that the study gives it."""
    parts = parts_of(study)
    if set(count.sizes) != set(parts):
        return False
    most_probes = count.sizes[parts[0]] // 2 if has_halves(study) else 0
    if count.probes > most_probes:
        return False
    target_levels = len(study.levels(study.target)) if study.target else 1
    if {part: len(row) for part, row in count.levels.items()} != dict.fromkeys(parts, target_levels):
        return False
    return _totals_fit(count, study) and _crossed_tables_fit(count, study, target_levels)


def _totals_fit(count: HeadCount, study: Study) -> bool:
    if set(count.totals) != set(_categorical_variables(study)):
        return False
    return all(len(total) == len(study.levels(name)) for name, total in count.totals.items() if total)


def _crossed_tables_fit(count: HeadCount, study: Study, target_levels: int) -> bool:
    if set(count.crossed) != set(_categorical_variables(study)) - {study.target}:
        return False
    groups = set(parts_of(study))
    if has_halves(study):
        groups |= {FIT, PROBE}
    for name, tables in count.crossed.items():
        if set(tables) != groups:
            return False
        row_lengths = [len(study.levels(name))] * target_levels
        for table in tables.values():
            if [len(row) for row in table] != row_lengths:
                return False
    return True
