"""Head counts: the first thing a site tells about its participants, and the basis of the plan."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedaudit.config.study import Study
from fedaudit.inputs.cohort import Cohort
from fedaudit.inputs.parts import FIT, PROBE, has_halves, parts_of
from fedaudit.protocol.replies import HeadCount


def count_heads(cohort: Cohort, study: Study, min_count: int, ceiling: int) -> HeadCount:
    """``ceiling`` is the largest ``min_cell`` that any site plans with."""
    indicators = {
        name: np.equal.outer(study.levels(name), cohort.variables[name]).astype(int)
        for name in filter(study.levels, study.variables)
    }
    target = indicators[study.target] if study.target else np.ones((1, len(cohort.ids)), int)
    in_part = {part: target * (cohort.parts == part) for part in parts_of(study)}
    training = in_part[parts_of(study)[0]]
    halves = {FIT: training * ~cohort.probes, PROBE: training * cohort.probes} if has_halves(study) else {}

    def floors(counts: dict[str, NDArray[Any]], most: float) -> dict[str, Any]:
        table = np.array([*counts.values()])
        if _is_small(table, min_count).any():
            # Large counts are cut off too, or subtracting them from the totals would give the small one back.
            table, most = np.where(_is_small(table, min_count), 1, table), max(ceiling, min_count)
        return dict(zip(counts, np.minimum(table, most).astype(int).tolist(), strict=True))

    totals = {name: own.sum(axis=1) for name, own in indicators.items()}
    return HeadCount(
        sizes={part: rows.sum() for part, rows in in_part.items()},
        probes=cohort.probes.sum(),
        left_out=cohort.left_out,
        totals={name: None if _is_small(total, min_count).any() else total.tolist() for name, total in totals.items()},
        levels=floors({part: rows.sum(axis=1) for part, rows in in_part.items()}, np.inf),
        crossed={
            name: floors({part: rows @ own.T for part, rows in (in_part | halves).items()}, ceiling)
            for name, own in indicators.items()
            if name != study.target
        },
    )


def _is_small(counts: NDArray[Any], min_count: int) -> NDArray[np.bool_]:
    return (counts > 0) & (counts < min_count)


def fits(count: HeadCount, study: Study) -> bool:
    """Whether another node's head count has the shape that the study gives it."""
    sizes = {name: len(study.levels(name)) for name in filter(study.levels, study.variables)}
    parts = parts_of(study)
    rows = sizes[study.target] if study.target else 1
    groups = (*parts, *(FIT, PROBE) * has_halves(study))
    crossed = {name: dict.fromkeys(groups, [size] * rows) for name, size in sizes.items() if name != study.target}
    return (
        set(count.sizes) == set(parts)
        and 2 * count.probes <= count.sizes[parts[0]] * has_halves(study)
        and {name: len(total) if total else sizes.get(name) for name, total in count.totals.items()} == sizes
        and {part: len(row) for part, row in count.levels.items()} == dict.fromkeys(parts, rows)
        and {n: {part: [*map(len, table)] for part, table in own.items()} for n, own in count.crossed.items()}
        == crossed
    )
