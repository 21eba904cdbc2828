import itertools

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from fedaudit.disclosure.cells import Grain, People, plan_cells


def plan(counts, harmonized=0, allow_dominant=False):
    table = {str(site): People(sum(row), row, 5, allow_dominant) for site, row in enumerate(counts)}
    return plan_cells(table, harmonized)


def releases(counts, cells):
    """Each allowed sum, as an indicator over the table's entries."""
    site, level = np.indices(counts.shape).reshape(2, -1)
    for scope, grain in [(site >= 0, cells.pooled), *((site == int(name), g) for name, g in cells.sites.items())]:
        if grain >= Grain.WHOLE:
            yield scope
        if grain is Grain.BY_LEVEL:
            yield from (scope & (level == one) for one in range(counts.shape[1]))


def tables(most_sites):
    def with_levels(count):
        return st.lists(st.lists(st.integers(0, 8), min_size=count, max_size=count), min_size=1, max_size=most_sites)

    return st.integers(1, 3).flatmap(with_levels)


@settings(max_examples=300)
@given(tables(4))
def test_no_combination_of_releases_rests_on_fewer_than_min_cell(rows):
    counts = np.array(rows)
    assert_no_small_group_follows(counts, releases(counts, plan(rows)))


@settings(max_examples=300)
@given(tables(6), st.integers(1, 2))
@example([[0, 1], [1, 3], [4, 1], [4, 4]], 1)
def test_nor_does_one_of_raw_and_harmonized_releases(rows, harmonized):
    """Each harmonized version has the same sums, with another weight for each site."""
    counts = np.array(rows)
    raw = np.array([*releases(counts, plan(rows, harmonized))]).reshape(-1, counts.size)
    weights = np.random.default_rng(0).uniform(0.5, 2, (harmonized, len(rows))).repeat(counts.shape[1], axis=1)
    assert_no_small_group_follows(counts, np.vstack([raw, *(raw * of_version for of_version in weights)]))


def assert_no_small_group_follows(counts, sums):
    people = counts.ravel()
    known = np.array([*sums, people < 0], float)[:, people > 0]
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


@pytest.mark.parametrize("harmonized", [0, 1, 2])
def test_each_harmonized_version_takes_one_more_site_as_cover(harmonized):
    cells = plan([[20, 1], [10, 10], [20, 20], [30, 30], [40, 40]], harmonized)
    assert [*cells.sites.values()] == [Grain.WHOLE] * (2 + harmonized) + [Grain.BY_LEVEL] * (3 - harmonized)
    assert cells.pooled is Grain.BY_LEVEL


def test_too_few_sites_for_that_close_the_pooled_sums_by_level_unless_the_site_accepts_it():
    counts = [[20, 1], [10, 10], [20, 20]]
    assert plan(counts, 2).pooled is Grain.WHOLE
    assert plan(counts, 2, allow_dominant=True) == plan(counts)


def test_a_rare_level_closes_the_pooled_sums_by_level():
    assert plan([[30, 2], [30, 0], [30, 1]]).pooled is Grain.WHOLE
