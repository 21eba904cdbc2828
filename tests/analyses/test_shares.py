"""Intervals of the shares of variance and their clipped form, against pooled rows and known truths."""

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st

from fedaudit.analyses.permanova.shares import sums
from fedaudit.analyses.permanova.shares.compute import share_of_clipped_sites
from fedaudit.protocol.registry import Request
from fedaudit.protocol.selection import ALL_ROWS, TEST_ROWS
from fedaudit.protocol.site_data import SiteData
from fedaudit.protocol.views import Recipe
from fedaudit.stats.moments import OfView
from fedaudit.verdicts.findings import findings_in
from fedaudit.verdicts.verdict import Outcome, verdicts
from simulations.coverage import Population, added, coverage, intervals
from tests.analyses.test_health import audited, group_of
from tests.consortium import embeddings, one, people, table
from tests.disclosure.queries import Filler, refused_by, scaled
from tests.oracles import pooled_permanova

STATISTICS = {"site_influence", "level_influence", "clipped_sites", "clipped_levels"}


@pytest.fixture
def frame(rng):
    frame = people(rng, (30, 45, 60, 75))
    return frame.assign(diagnosis=np.where(rng.random(len(frame)) < 0.45, "patient", "control"))


def clipped_by_hand(x, sites):
    y = x.copy()
    for site in np.unique(sites):
        people_there = np.flatnonzero(sites == site)
        centre = np.median(x[people_there], axis=0)
        distances = [np.linalg.norm(x[person] - centre) for person in people_there]
        radius = 3 * np.median([distance for distance in distances if distance])
        for person, distance in zip(people_there, distances, strict=True):
            if distance > radius:
                y[person] = centre + (x[person] - centre) * radius / distance
    return y


def left_by(labels, y):
    indicators = np.equal.outer(np.asarray(labels), np.unique(labels)).astype(float)
    return np.square(sm.OLS(y, indicators).fit().resid).sum()


def shifted(frame, site=0.0, diagnosis=0.0):
    return (site * (frame.site == "S2") + diagnosis * (frame.diagnosis == "patient")).to_numpy()[:, None]


def test_a_run_gives_the_limits_whose_coverage_is_simulated(tmp_path, rng, frame):
    x = np.exp(embeddings(rng, frame, 9) / 2)
    results, _ = audited(tmp_path, frame, x)
    expected = intervals(x, frame.site.to_numpy(), (frame.diagnosis == "patient").to_numpy().astype(int))
    assert len(expected) == len(results.tables["permanova_forms"])
    for (form, term), limits in expected.items():
        row = one(results, "permanova_forms", form=form, term=term.replace("target", "diagnosis"))
        assert (row.adjusted_r2_low, row.adjusted_r2_high) == pytest.approx(limits, abs=1e-5)
        assert row.adjusted_r2_low < row.adjusted_r2 < row.adjusted_r2_high
    for term in ("site", "diagnosis"):
        raw = one(results, "permanova_forms", form="raw", term=term)
        paper = one(results, "permanova", rows="all", term=term, adjusted_for="none")
        assert (raw.adjusted_r2, raw.p_value) == pytest.approx((paper.adjusted_r2, paper.p_value))


@pytest.mark.parametrize(
    ("sites", "width", "tails", "site", "target"),
    [("equal", 3, "normal", 0, 0), ("unequal", 3, "lognormal", 0.4, 0.15), ("unequal", 40, "t5", 0.04, 0.02)],
)
def test_the_intervals_cover_the_truth(sites, width, tails, site, target):
    rng = np.random.default_rng(0)
    found = coverage(Population.of(sites, width, tails, site, target, rng), 200, rng)
    assert 0.90 <= np.mean([found["raw", "site"], found["raw", "target"]]) <= 0.98


@pytest.mark.parametrize("factor", [30, 3000])
def test_the_clipped_form_is_that_of_the_pooled_rows(tmp_path, rng, frame, factor):
    x = embeddings(rng, frame, 25)
    x[[40, 41]] *= factor
    results, _ = audited(tmp_path, frame, x)
    y = clipped_by_hand(x, frame.site.to_numpy())
    total = np.square(y - y.mean(axis=0)).sum()
    tolerance = 1e-4 if factor == 30 else 2e-2  # six digits of sums that are mostly these two people

    site = one(results, "permanova_forms", form="clipped", term="site")
    assert site.pseudo_f == pytest.approx(pooled_permanova(y, frame.site)[0], rel=tolerance)
    target = one(results, "permanova_forms", form="clipped", term="diagnosis")
    within_sites = left_by(frame.site, y) - left_by(frame.site + frame.diagnosis, y)
    assert (target.r2, target.df) == pytest.approx((within_sites / total, 4), rel=tolerance)
    kept = total / np.square(x - x.mean(axis=0)).sum()
    assert 1 - one(results, "health").clipped_share == pytest.approx(kept, rel=tolerance)


@settings(max_examples=40)
@given(seed=st.integers(0, 2**32), width=st.integers(1, 8), power=st.floats(0.5, 3))
def test_the_error_of_the_clipped_share_stays_within_its_bound(seed, width, power):
    rng = np.random.default_rng(seed)
    sites = np.repeat([0, 1, 2], [7, 12, 30])
    x = rng.lognormal(0, power, (len(sites), width))
    x -= x.mean(axis=0)
    answers = [sums.among_clipped_sites(x[sites == site], len(x)) for site in range(3)]
    share = share_of_clipped_sites(sums.ClippedSites(**added(answers)), len(x), 2)
    y = clipped_by_hand(x, sites)
    between = np.square(y - y.mean(axis=0)).sum() - left_by(sites, y)
    assert abs(share.between - between) <= share.too_large_by + 1e-9 * share.total


def test_one_person_cannot_hide_a_site_effect(tmp_path, rng, frame):
    x = rng.normal(size=(len(frame), 10)) + shifted(frame, site=0.8)
    x[200] *= 300
    results, verdict = audited(tmp_path, frame, x)
    assert one(results, "permanova_forms", form="raw", term="site").p_value > 0.01
    assert verdict.outcome is Outcome.INCONCLUSIVE and verdict.headline.startswith("The sites differ once")
    assert [detail for detail in verdict.details if "people" in detail] == [verdict.caveat]


def test_a_few_people_cannot_make_a_site_effect(tmp_path, rng, frame):
    x = rng.normal(size=(len(frame), 10))
    x[:3] += 40
    results, verdict = audited(tmp_path, frame, x)
    assert one(results, "permanova_forms", form="raw", term="site").p_value <= 0.01
    assert verdict.outcome is Outcome.INCONCLUSIVE and "a few extreme people" in verdict.headline


def test_a_verdict_that_clipping_confirms_stands_with_a_warning(tmp_path, rng, frame):
    x = rng.normal(size=(len(frame), 10)) + shifted(frame, site=3)
    x[200] *= 15
    results, verdict = audited(tmp_path, frame, x)
    assert verdict.outcome is Outcome.SITE_OUTWEIGHS and "With extreme people clipped" in verdict.caveat
    assert "dominant_people" in [finding.rule for finding in findings_in(results)]


def test_people_too_extreme_to_clip_leave_no_verdict(tmp_path, rng, frame):
    x = rng.normal(size=(len(frame), 10))
    x[[0, 1, 2, 3, 4, 200]] = 1e7
    results, verdict = audited(tmp_path, frame, x)
    assert table(results, "permanova_forms", form="clipped").empty
    assert verdict.outcome is Outcome.INCONCLUSIVE


@pytest.mark.parametrize(
    ("diagnosis", "outcome"),
    [(0.3, Outcome.SITE_OUTWEIGHS), (0.73, Outcome.TOO_CLOSE), (1.4, Outcome.TARGET_OUTWEIGHS)],
)
def test_one_share_outweighs_the_other_only_beyond_sampling(tmp_path, rng, frame, diagnosis, outcome):
    x = rng.normal(size=(len(frame), 20))
    x[:, :10] += shifted(frame, site=0.8)
    x[:, 10:] += shifted(frame, diagnosis=diagnosis)
    assert audited(tmp_path, frame, x)[1].outcome is outcome


def test_sparse_features_keep_their_variance(tmp_path, rng, frame):
    results, _ = audited(tmp_path, frame, (rng.random((len(frame), 2)) < 0.15).astype(float))
    assert one(results, "health").clipped_share < 1e-5


def test_a_rare_level_at_a_site_makes_no_group_of_its_own(tmp_path, rng, frame):
    frame.loc[frame.site == "S0", "diagnosis"] = ["patient"] * 4 + ["control"] * 26
    results, _ = audited(tmp_path, frame, rng.normal(size=(len(frame), 5)))
    assert one(results, "permanova_forms", form="clipped", term="diagnosis").df == 3


@pytest.mark.parametrize("size", [1e-6, 1, 1e6])
def test_only_single_numbers_of_six_digits_leave_whatever_the_query(tmp_path, rng, frame, size):
    group = group_of(tmp_path, frame, rng.standard_t(2, (len(frame), 6)))
    plan = group.connect().plan
    site = SiteData(group.cohorts[0], group.study)
    entries = [entry for entry in plan.releases.values() if entry.statistic.name in STATISTICS]
    assert {entry.statistic.name for entry in entries} == STATISTICS
    filler = Filler(plan, sizes=[size])
    for entry in entries:
        assert entry.times == 1 and not entry.separately
        for value in vars(entry.statistic.at(site, filler.query(entry))).values():
            assert value == float(f"{value:.6g}")


@pytest.mark.parametrize(("rows", "separately"), [(ALL_ROWS, True), (TEST_ROWS, False)])
def test_clipped_sums_are_not_for_one_site_or_other_rows(tmp_path, rng, frame, rows, separately):
    group = group_of(tmp_path, frame, rng.normal(size=(len(frame), 4)))
    view = scaled(Recipe.of("x", 4), ALL_ROWS, each_column=False)
    query = OfView(view=view, rows=rows, covariates=("diagnosis",))
    request = Request(sums.clipped_levels, query, group.study.sites, separately=separately)
    assert refused_by(group, group.connect(), request) == "not_listed"


def test_results_without_intervals_keep_their_verdict(tmp_path, rng, frame):
    results, verdict = audited(tmp_path, frame, embeddings(rng, frame, 8, diagnosis=0.1))
    tables = {name: results.tables[name] for name in ("permanova", "dispersion")}
    (older,) = verdicts(results.model_copy(update={"tables": tables}))
    assert older.outcome is verdict.outcome is Outcome.SITE_OUTWEIGHS
    assert " to " in verdict.details[0] and " to " not in older.details[0]
