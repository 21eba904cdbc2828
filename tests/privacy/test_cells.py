import itertools

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from fedaudit.privacy.cells import Grain, People, plan_cells


def plan(counts):
    return plan_cells({str(site): People(sum(row), row, 5) for site, row in enumerate(counts)})


def releases(counts, cells):
    """Each allowed sum, as an indicator over the table's entries."""
    site, level = np.indices(counts.shape).reshape(2, -1)
    for scope, grain in [(site >= 0, cells.pooled), *((site == int(name), g) for name, g in cells.sites.items())]:
        if grain >= Grain.WHOLE:
            yield scope
        if grain is Grain.BY_LEVEL:
            yield from (scope & (level == one) for one in range(counts.shape[1]))


@settings(max_examples=300)
@given(
    st.integers(1, 3).flatmap(
        lambda k: st.lists(st.lists(st.integers(0, 8), min_size=k, max_size=k), min_size=1, max_size=4)
    )
)
def test_no_combination_of_releases_rests_on_fewer_than_min_cell(rows):
    counts = np.array(rows)
    people = counts.ravel()
    known = np.array([*releases(counts, plan(rows)), people < 0], float)[:, people > 0]
    people = people[people > 0]
    small = np.flatnonzero(people < 5)
    for group in (g for size in range(1, 5) for g in itertools.combinations(small, size) if people[list(g)].sum() < 5):
        # A combination lives on this group alone exactly if striking the group out lowers the rank.
        rest = np.delete(known, group, axis=1)
        assert (np.linalg.matrix_rank(rest) if rest.size else 0) == np.linalg.matrix_rank(known)


def test_large_cells_are_all_released():
    cells = plan([[9, 5], [20, 0], [6, 7]])
    assert {*cells.sites.values(), cells.pooled} == {Grain.BY_LEVEL}


def test_the_smallest_other_site_covers_a_small_cell():
    cells = plan([[7, 2], [30, 30], [6, 7]])
    assert cells.sites == {"0": Grain.WHOLE, "1": Grain.BY_LEVEL, "2": Grain.WHOLE}
    assert cells.pooled is Grain.BY_LEVEL


def test_a_rare_level_closes_the_pooled_sums_by_level():
    assert plan([[30, 2], [30, 0], [30, 1]]).pooled is Grain.WHOLE
