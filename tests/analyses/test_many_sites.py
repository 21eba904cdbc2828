"""The limits on what grows with the square of the number of sites. They are lowered here, so that runs stay small."""

from itertools import combinations

import numpy as np
import pytest
from scipy.stats import binomtest, ttest_ind

from fedaudit.analyses.projections.profiles import medians_among_others
from fedaudit.stats import site_pairs
from fedaudit.stats.classifiers import predictions, training
from fedaudit.stats.classifiers.scoring import score_interval
from tests.consortium import consortium, embeddings, one, people, table

SIZES = (70, 96, 74, 90, 84)
PAIR_TABLES = ("cohort_pairs", "site_distances", "controlled")


def run(folder, most_sites, **settings):
    rng = np.random.default_rng(0)
    frame = people(rng, SIZES)
    with pytest.MonkeyPatch.context() as patch:
        for module in (site_pairs, predictions, training):
            patch.setattr(module, "MOST_SITES", most_sites)
        group = consortium(folder, frame, embeddings(rng, frame, 8), components=4, harmonizers={}, **settings)
        return frame, group.run()


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return run(tmp_path_factory.mktemp("whole"), len(SIZES))[1]


@pytest.fixture(scope="module")
def limited(tmp_path_factory):
    return run(tmp_path_factory.mktemp("limited"), 3)


def pairs_in(results, name):
    return {(row["site_a"], row["site_b"]) for row in results.tables[name]}


def codes(results):
    return {note.code for note in results.coded_notes}


@pytest.mark.parametrize("name", PAIR_TABLES)
def test_tables_hold_every_pair_up_to_the_limit_and_beyond_it_those_of_the_largest_sites(whole, limited, name):
    assert len(pairs_in(whole, name)) == 10
    assert pairs_in(limited[1], name) == {("S1", "S3"), ("S1", "S4"), ("S3", "S4")}


def test_notes_say_what_was_limited(whole, limited):
    assert codes(limited[1]) - codes(whole) == {"pairs_limited", "site_classifiers_limited"}


def test_the_rows_that_are_kept_do_not_change(whole, limited):
    for name in ("site_distances", "controlled", "site_profiles", "unseen_sites"):
        kept = table(limited[1], name).round(8)
        assert len(kept.merge(table(whole, name).round(8))) == len(kept) > 0
    assert set(table(limited[1], "unseen_sites").site.dropna()) == {"S0", "S1", "S2", "S3", "S4"}
    assert set(table(limited[1], "leave_one_site_out").site.dropna()) == {"S1", "S3", "S4"}


def test_p_values_are_corrected_for_the_pairs_that_were_compared(limited):
    frame, results = limited
    for row in table(results, "cohort_pairs", variable="age").itertuples():
        welch = ttest_ind(frame.age[frame.site == row.site_a], frame.age[frame.site == row.site_b], equal_var=False)
        assert row.p_bonferroni == pytest.approx(min(1, 3 * welch.pvalue))


def test_beyond_the_limit_the_site_is_told_without_rbf_and_without_confusion_matrices(whole, limited):
    results = limited[1]
    of_site = table(results, "classifiers", target="site")
    assert list(of_site.classifier) == ["lda", "logistic", "qda"]
    for row in of_site.itertuples():
        expected = one(whole, "classifiers", target="site", classifier=row.classifier)
        assert row.confusion == [] and row.balanced_accuracy == expected.balanced_accuracy
    probes = table(results, "leakage")
    assert set(table(whole, "leakage").probe) - set(probes.probe) == {"rbf", "rbf_inverted"}
    for row in probes.itertuples():
        assert row.confusion == [] and row.recalls == one(whole, "leakage", probe=row.probe).recalls
    assert len(one(results, "classifiers", target="diagnosis", classifier="rbf").confusion) == 2


def test_a_study_names_its_own_pairs(tmp_path):
    _, results = run(tmp_path, 3, pairs=[("S0", "S2"), ("S2", "S4")], analyses=["cohort", "projections", "controlled"])
    for name in PAIR_TABLES:
        assert pairs_in(results, name) == {("S0", "S2"), ("S2", "S4")}


@pytest.mark.parametrize("count", [3, 4, 5, 6, 13])
@pytest.mark.parametrize("decimals", [0, 9])
def test_the_usual_distance_is_the_median_over_the_other_sites_pairs(rng, count, decimals):
    upper = np.triu(rng.uniform(0, 3, (count, count)).round(decimals), 1)
    distances = upper + upper.T
    for place, median in enumerate(medians_among_others(distances)):
        others = np.delete(np.arange(count), place)
        assert median == np.median([distances[pair] for pair in combinations(others, 2)])


@pytest.mark.parametrize(("right", "n"), [(0, 7), (7, 7), (1, 2), (13, 40), (999, 1000)])
def test_the_interval_of_one_proportion_is_wilsons(right, n):
    expected = binomtest(right, n).proportion_ci(method="wilson")
    assert score_interval(np.array([right]), np.array([n])) == pytest.approx(tuple(expected), abs=1e-9)
