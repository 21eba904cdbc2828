"""The tests between two feature sets: against pooled rows, under a true null, and at the gate."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from statsmodels.stats.contingency_tables import mcnemar

from fedaudit.analyses.leakage import gaps, pairs
from fedaudit.analyses.leakage.biology import predictions
from fedaudit.analyses.leakage.pair_statistics import RESOLUTION, TwoProbed, disagreements, views_of
from fedaudit.analyses.leakage.space import Space
from fedaudit.analyses.leakage.wide import with_probes
from fedaudit.config.harmonizers import Harmonizer
from fedaudit.disclosure.refusals import Rule
from fedaudit.disclosure.releases import Scope, list_of_releases
from fedaudit.protocol.selection import PROBE_HALF, TEST_ROWS
from fedaudit.protocol.site_data import SiteData
from fedaudit.site.check.upper_bound import bits_of_counts
from simulations.paired import EFFECTS, NULLS, rejections
from tests.consortium import consortium, embeddings, people
from tests.disclosure.queries import Filler, listed, withheld
from tests.disclosure.runs import refusal

A = Space("a", "none")
B = Space("b", "none")
SETTINGS = {"analyses": ["leakage"], "harmonizers": {}, "components": 6}


def two_sets(folder, sizes=(70, 100, 130, 160), **options):
    """With no more columns than components, so that LDA on the components is LDA on the features."""
    rng = np.random.default_rng(0)
    frame = people(rng, sizes)
    x = embeddings(rng, frame, 6, site=0.8)
    return consortium(folder, frame, {"a": x, "b": x + rng.normal(size=x.shape)}, **SETTINGS, **options)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    group = two_sets(tmp_path_factory.mktemp("pairs"))

    async def job(federation):
        tests = {row.measure: row for row in await pairs.paired_tests(federation)}
        probed = [await with_probes(federation, *space) for space in (A, B)]
        predicted = {
            name: [await predictions(federation, *space, name, within_sites=True) for space in (A, B)]
            for name in ("diagnosis", "age")
        }
        kurtosis = max([await pairs._kurtosis(federation, space) for space in (A, B)])
        return tests, probed, predicted, kurtosis

    sites = [SiteData(cohort, group.study) for cohort in group.cohorts]
    for site in sites:
        site.smallest_group = group.study.min_cell
    return sites, *group.compute(job)


def pooled(sites, rows, values):
    return np.concatenate([values(site)[site.mask(rows)] for site in sites])


def site_names(sites, rows):
    return pooled(sites, rows, lambda site: np.full(len(site.cohort.ids), site.cohort.site))


def by_loops(first, second, sd):
    """The difference, interval and p-value of the strongest, from each two probes' own."""

    def lead(mine, theirs, sd_of):
        z = norm.isf(0.025 / len(mine))
        low = max(min(a - b - z * sd_of(i, j) for j, b in enumerate(theirs)) for i, a in enumerate(mine))
        p = min(max(norm.sf((a - b) / sd_of(i, j)) for j, b in enumerate(theirs)) for i, a in enumerate(mine))
        return low, 2 * len(mine) * p

    low, p = lead(first, second, sd)
    other_low, other_p = lead(second, first, lambda i, j: sd(j, i))
    return max(first) - max(second), low, -other_low, min(1, p, other_p)


def test_the_joint_counts_are_those_of_scikit_learns_lda_on_pooled_rows(run):
    sites, _, probed, _, _ = run
    truth = site_names(sites, TEST_ROWS)
    is_right = []
    for name in "ab":
        train, test = (pooled(sites, r, lambda s, n=name: s.cohort.features[n].values) for r in (PROBE_HALF, TEST_ROWS))
        lda = LinearDiscriminantAnalysis(solver="svd", priors=[0.25] * 4).fit(train, site_names(sites, PROBE_HALF))
        is_right.append(lda.predict(test) == truth)
    expected = pd.Series(is_right[0] != is_right[1]).groupby(truth).agg(["sum", "size"])
    query = TwoProbed(**views_of(*probed), rows=TEST_ROWS, purpose="")
    counted = np.array([disagreements.at(site, query).weighted[0, 0] for site in sites])
    assert expected["sum"].min() > 0
    assert np.array_equal(counted, RESOLUTION * np.ceil(expected["sum"] / expected["size"] ** 2 / RESOLUTION))


def test_the_test_of_the_site_is_that_of_the_pooled_predictions(run):
    sites, tests, probed, _, _ = run
    truth = site_names(sites, TEST_ROWS)
    n = pd.Series(truth).groupby(truth).size()
    hits = []
    for one in probed:
        x = pooled(sites, TEST_ROWS, lambda site, view=one.view: site.evaluate(view))
        models = [*one.probes.narrow, *(model.inverted() for model in one.probes.narrow)]
        hits.append([pd.Series(model.predict(x, 0 * x) == truth) for model in models])

    def sd(i, j):
        first, second = hits[0][i], hits[1][j]
        together = first.groupby(truth).sum() + second.groupby(truth).sum()
        differ = (first != second).groupby(truth).sum() if max(i, j) < 4 else np.minimum(together, 2 * n - together)
        return math.sqrt(((differ + 1 / len(n)) / n**2).sum()) / len(n)

    scores = [[right.groupby(truth).mean().mean() for right in of_space] for of_space in hits]
    row = tests["site"]
    assert row.is_paired and row.difference == pytest.approx(max(scores[0]) - max(scores[1]), abs=1e-12)
    # The sites round their weighted counts up.
    assert (row.difference, row.low, row.high, row.p_value) == pytest.approx(by_loops(*scores, sd), rel=0.02, abs=2e-4)


@pytest.mark.parametrize("variable", ["diagnosis", "age"])
def test_the_test_of_biology_is_dunn_and_clarks_on_the_pooled_predictions(run, variable):
    sites, tests, _, predicted, kurtosis = run
    truth = pooled(sites, TEST_ROWS, lambda site: site.cohort.variables[variable])
    columns = [truth == "patient" if variable == "diagnosis" else truth]
    for view in predicted[variable]:
        x = pooled(sites, TEST_ROWS, lambda site, view=view: site.evaluate(view))
        columns += [x, -x]
    frame = pd.DataFrame(np.column_stack(columns).astype(float))
    r = (frame - frame.groupby(site_names(sites, TEST_ROWS)).transform("mean")).corr().to_numpy()

    def sd(i, j):
        a, b, ab = r[0, 1 + i], r[0, 9 + j], r[1 + i, 9 + j]
        c = (ab * (1 - a**2 - b**2) - a * b * (1 - a**2 - b**2 - ab**2) / 2) / (1 - a**2) / (1 - b**2)
        tails = gaps.variance_from_tails(xa=a, yb=b, ab=ab, kurtosis=kurtosis)
        return math.sqrt((2 - 2 * c + tails) / (len(frame) - len(sites) - 2))

    row = tests[variable]
    expected = by_loops(np.arctanh(r[0, 1:9]), np.arctanh(r[0, 9:]), sd)
    assert row.is_paired and (row.difference, row.low, row.high, row.p_value) == pytest.approx(expected, rel=1e-7)


def test_with_one_probe_and_one_site_it_is_mcnemars_but_for_the_added_person():
    n, only_first, only_second = np.array([200.0]), 30, 14
    sds = gaps.sds_of_balanced_accuracies(np.array([[only_first + only_second - 1]]) / n**2, n)
    gap = gaps.gap_of_strongest((100 + only_first) / n, (100 + only_second) / n, sds)
    expected = mcnemar([[100, only_first], [only_second, 56]], exact=False, correction=False)
    assert gap.p_value == pytest.approx(expected.pvalue)


@pytest.mark.parametrize("name", [name for name in NULLS if "17 sites" not in name and "strong" not in name])
def test_a_true_null_is_rejected_no_more_often_than_5_per_cent(name):
    repeats = 400
    assert rejections(NULLS[name], repeats) <= 0.05 + 2.5 * math.sqrt(0.05 * 0.95 / repeats)


def test_pairing_finds_what_the_conservative_test_misses():
    paired, unpaired = (rejections(trial, 100) for trial in EFFECTS.values())
    assert paired > 0.9 and unpaired < 0.7


def test_a_site_with_too_few_test_participants_counts_nothing(run):
    sites, _, probed, _, _ = run
    site = SiteData(sites[0].cohort, sites[0].study)
    site.smallest_group = site.mask(TEST_ROWS).sum() + 1
    answer = disagreements.at(site, TwoProbed(**views_of(*probed), rows=TEST_ROWS, purpose=""))
    assert answer.sites == 0 and not answer.weighted.any()


@pytest.mark.parametrize("name", ["disagreements", "prediction_products"])
def test_no_site_answers_by_itself(tmp_path, name):
    plan = two_sets(tmp_path).connect().plan
    request = Filler(plan).request(listed(plan, name))
    assert withheld(plan, replace(request, separately=True)).code == Rule.NOT_LISTED
    assert withheld(plan, replace(request, sites=request.sites[:3])).code == Rule.ONLY_AS_TOTAL


def test_the_probes_cannot_be_changed_between_queries(tmp_path):
    group = two_sets(tmp_path)
    rounds = group.connect()
    filler = Filler(rounds.plan)
    entry = listed(rounds.plan, "disagreements")
    request = filler.request(entry)
    del filler._views[entry.query.view.outline]
    assert "other numbers" in refusal(group, rounds, request, filler.request(entry))


def test_check_counts_their_bits_and_version_1_has_none(tmp_path):
    group = two_sets(tmp_path)

    def joint(study, version):
        entries = list_of_releases([Scope(study, dict.fromkeys(study.features, 6), False)], None, version).values()
        return [entry for entry in entries if entry.statistic.name in ("disagreements", "prediction_products")]

    counts = [entry for entry in joint(group.study, 2) if entry.statistic is disagreements]
    assert bits_of_counts(counts, group.study, group.cohorts[:1]) == math.ceil(65 * math.log2(23 + 1))
    assert len(joint(group.study, 2)) == 4 and not joint(group.study, 1)
    many = group.study.model_copy(update={"features": tuple("abcdefg"), "harmonizers": {"combat": Harmonizer()}})
    assert len(joint(many, 2)) == 4 * (2 * math.comb(7, 2) + 7)


def test_under_version_1_the_site_is_compared_by_the_worst_case(tmp_path, run):
    group = two_sets(tmp_path)
    group.openers["S0"] = partial(group.openers["S0"], approved_releases=1)
    group.restart("S0")
    (row,) = group.compute(pairs.paired_tests)
    paired = run[1]["site"]
    assert row.measure == "site" and not row.is_paired and row.low < paired.low and row.high > paired.high
