"""Head counts: the first thing a site tells about its participants, and the basis of the plan."""

from fedaudit.config.study import Study
from fedaudit.data.cohort import PARTS, Cohort
from fedaudit.privacy.replies import HeadCount


def count_heads(cohort: Cohort, study: Study, min_count: int, ceiling: int) -> HeadCount:
    """Count by part and by level. ``ceiling`` is the largest ``min_cell`` that any site plans with."""
    totals: dict[str, tuple[int, ...] | None] = {}
    floors = {}
    for name in filter(study.levels, study.variables):
        counts = {
            part: tuple(
                int((cohort.variables[name][cohort.parts == part] == level).sum()) for level in study.levels(name)
            )
            for part in PARTS
        }
        total = tuple(map(sum, zip(*counts.values(), strict=True)))
        totals[name] = None if any(0 < count < min_count for count in total) else total
        if any(0 < count < min_count for row in counts.values() for count in row):
            # The large counts are cut off too, or subtracting them from the totals would give the small one back.
            counts = {
                part: tuple(min(count, 1 if count < min_count else ceiling) for count in row)
                for part, row in counts.items()
            }
        floors[name] = counts
    sizes = {part: int((cohort.parts == part).sum()) for part in PARTS}
    return HeadCount(sizes=sizes, left_out=cohort.left_out, totals=totals, floors=floors)
