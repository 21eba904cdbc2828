"""What leaving a site out and the AUC may take from a site, and what they may not."""

from functools import partial

import numpy as np
import pytest

from fedaudit.config.policy import Policy
from fedaudit.disclosure.refusals import Rule
from fedaudit.protocol.moments import Moments
from fedaudit.protocol.registry import Request
from fedaudit.protocol.selection import ALL_ROWS, TEST_ROWS
from fedaudit.protocol.site_data import SiteData
from fedaudit.protocol.wire import Malformed
from fedaudit.site.check.upper_bound import upper_bound
from tests.consortium import consortium, embeddings, people, table
from tests.disclosure.queries import Filler, is_allowed, listed, refused_by

LOOSEST = {"allow_wide": True, "allow_full_width": True, "allow_dominant": True, "min_cell": 2}
NEW = {"own_moments", "site_auc", "site_confusion", "site_positives", "score_bins"}


def group_of(folder, rng, frame=None, width=30, **settings):
    frame = people(rng) if frame is None else frame
    return consortium(folder, frame, embeddings(rng, frame, width), analyses=["classifiers", "controlled"], **settings)


def at(site, plan, entry):
    return Request(entry.statistic, Filler(plan).query(entry), (site,), separately=True)


def test_no_policy_lists_a_sites_own_moments_unless_the_study_asks(rng, tmp_path):
    group = group_of(tmp_path, rng, policy=LOOSEST, simulated=True)
    names = {entry.statistic.name for entry in group.connect().plan.releases.values()}
    assert NEW - names == {"own_moments"}
    asking = group.study.model_copy(update={"refit_without_site": True})
    for study, expected in ((group.study, NEW - {"own_moments"}), (asking, NEW)):
        announced = {entry.statistic.name for entry in upper_bound(study, Policy(), {"x": 30}, ["S0"])}
        assert announced & NEW == expected


@pytest.mark.parametrize(
    ("policy", "rule"),
    [
        ({}, Rule.FULL_WIDTH),
        ({**LOOSEST, "allow_wide": False}, Rule.WIDE_COVARIANCE),
        (LOOSEST, Rule.SMALL_COVARIANCE),
    ],
)
def test_a_node_refuses_its_own_moments_where_the_rules_for_any_covariance_do(rng, tmp_path, policy, rule):
    group = group_of(tmp_path, rng, policy=policy, refit_without_site=True)
    rounds = group.connect()
    assert refused_by(group, rounds, at("S0", rounds.plan, listed(rounds.plan, "own_moments"))) == rule


def test_a_run_whose_exact_form_is_withheld_gives_the_approximate_one_and_the_reason(rng, tmp_path):
    results = group_of(tmp_path, rng, refit_without_site=True).run()
    assert set(table(results, "unseen_sites").form) == {"approximate"}
    assert Rule.FULL_WIDTH in [note.reason for note in results.coded_notes]


def test_a_view_that_was_fitted_without_one_site_is_scored_by_no_other(rng, tmp_path):
    group = group_of(tmp_path, rng, policy=LOOSEST, refit_without_site=True)
    rounds = group.connect()
    entry = listed(rounds.plan, "site_auc", "x > Without > Scale > Linear")
    assert entry.sites == ("S0",) and is_allowed(rounds.plan, at("S0", rounds.plan, entry))
    assert refused_by(group, rounds, at("S1", rounds.plan, entry), node="S1") == Rule.NOT_LISTED


@pytest.mark.parametrize("name", ["site_confusion", "site_auc"])
def test_all_of_a_site_is_not_scored_if_its_test_rows_would_leave_a_few_people(rng, tmp_path, name):
    """S0 has 6 test patients, who can be scored by themselves, and 2 more."""
    frame = people(rng)
    frame.loc[frame.query("site == 'S0' and split == 'train' and diagnosis == 'patient'").index[2:], "diagnosis"] = (
        "control"
    )
    group = group_of(tmp_path, rng, frame)
    rounds = group.connect()
    entry = listed(rounds.plan, name, rows=ALL_ROWS)
    assert is_allowed(rounds.plan, at("S1", rounds.plan, entry))
    assert refused_by(group, rounds, at("S0", rounds.plan, entry)) == Rule.TOO_FEW_SCORED


@pytest.mark.parametrize("allow_dominant", [None, False])
@pytest.mark.parametrize("name", ["site_confusion", "site_auc"])
def test_a_site_that_allows_no_release_of_its_own_is_not_scored_as_an_unseen_site(rng, tmp_path, name, allow_dominant):
    policy = {"allow_site_releases": False, "allow_dominant": allow_dominant}
    group = group_of(tmp_path, rng, policies={"S0": policy})
    rounds = group.connect()
    assert refused_by(group, rounds, at("S0", rounds.plan, listed(rounds.plan, name))) == Rule.NO_SITE_RELEASES
    announced = upper_bound(group.study, Policy(**policy), {"x": 30}, ["S0"])
    assert name not in {entry.statistic.name for entry in announced}


@pytest.mark.parametrize("name", ["site_confusion", "site_auc"])
def test_a_strict_site_scores_no_training_participant(rng, tmp_path, name):
    asked = listed(group_of(tmp_path / "loose", rng).connect().plan, name, rows=ALL_ROWS)
    group = group_of(tmp_path / "strict", rng, policies={"S0": {"allow_dominant": False}})
    rounds = group.connect()
    assert refused_by(group, rounds, at("S0", rounds.plan, asked)) == Rule.NOT_LISTED
    announced = upper_bound(group.study, Policy(allow_dominant=False), {"x": 30}, ["S0"])
    assert {entry.query.rows for entry in announced if entry.statistic.name == name} == {TEST_ROWS}


def test_with_a_strict_site_unseen_sites_are_scored_on_their_test_rows(rng, tmp_path):
    frame = people(rng)
    results = group_of(tmp_path, rng, frame, policies={"S0": {"allow_dominant": False}}).run()
    scored = table(results, "unseen_sites", harmonization="none").dropna(subset="site").set_index("site").n_test
    assert scored.to_dict() == frame.query("split == 'test'").site.value_counts().to_dict()
    assert "unseen_sites_on_test_rows" in [note.code for note in results.coded_notes]


@pytest.mark.parametrize("name", ["site_confusion", "site_auc"])
def test_an_unseen_site_shows_no_count_that_it_withholds(rng, tmp_path, name):
    """S0 has 6 test patients."""
    group = group_of(tmp_path, rng, policies={"S0": {"min_count": 7}})
    rounds = group.connect()
    assert refused_by(group, rounds, at("S0", rounds.plan, listed(rounds.plan, name))) == Rule.MIN_COUNT


def test_a_view_without_a_site_is_refused_where_no_honest_coordinator_could_have_fitted_it(rng, tmp_path):
    group = group_of(tmp_path, rng, refit_without_site=True)
    rounds = group.connect()
    entry = listed(rounds.plan, "site_confusion", "x > Without > Scale > Linear")
    assert refused_by(group, rounds, at("S0", rounds.plan, entry)) == Rule.FULL_WIDTH


def test_covariates_count_as_columns_of_a_sites_own_moments(rng, tmp_path):
    """With 11 known covariates, their products with the features and the mean would give S0's 12 patients' rows."""
    frame = people(rng, (24, 200, 200, 200)).drop(columns="sex")
    frame["split"] = np.where(frame.index // 2 % 2, "test", "train")
    covariates = [f"score{number}" for number in range(10)]
    frame[covariates] = rng.normal(size=(len(frame), len(covariates)))
    group = group_of(tmp_path, rng, frame, width=2, refit_without_site=True, covariates=["age", *covariates])
    rounds = group.connect()
    alone = listed(rounds.plan, "own_moments", covariates=())
    beside_covariates = listed(rounds.plan, "own_moments", covariates=group.study.covariates)
    assert is_allowed(rounds.plan, at("S0", rounds.plan, alone))
    assert is_allowed(rounds.plan, at("S3", rounds.plan, beside_covariates))
    assert refused_by(group, rounds, at("S0", rounds.plan, beside_covariates)) == Rule.SMALL_COVARIANCE


def test_a_site_keeps_the_moments_of_a_large_level_if_another_is_small(rng, tmp_path):
    """S0's covariances of both folds leave. Less its controls', they would be that of its 12 patients in 20 columns."""
    frame = people(rng, (300, 300, 300, 300)).drop(columns="split")
    frame.loc[frame.query("site == 'S0' and diagnosis == 'patient'").index[12:], "diagnosis"] = "control"
    group = group_of(tmp_path, rng, frame, width=20, refit_without_site=True, folds=2, harmonizers={})
    rounds = group.connect()
    controls = listed(rounds.plan, "own_moments", rows=ALL_ROWS.where("control"))
    assert is_allowed(rounds.plan, at("S3", rounds.plan, controls))
    assert refused_by(group, rounds, at("S0", rounds.plan, controls)) == Rule.SMALL_COVARIANCE


def test_a_query_cannot_have_more_bins(rng, tmp_path):
    group = group_of(tmp_path, rng)
    plan = group.connect().plan
    entry = listed(plan, "score_bins")
    site = SiteData(group.cohorts[0], group.study)
    assert entry.statistic.at(site, Filler(plan).query(entry)).values.shape == (4, 1, 2, 10)
    with pytest.raises(Malformed):
        entry.statistic.at(site, Filler(plan).query(entry, edges=np.zeros((4, 1, 10))))


@pytest.mark.parametrize(("n", "width"), [(6, 20), (20, 6), (1, 3)])
def test_the_axes_of_moments_follow_from_the_scatter_alone(rng, n, width):
    """Repeated rows and constant columns leave axes without a length, which a decomposition chooses as it likes."""
    rows = rng.normal(size=(n, width))
    rows[:, 0] = 7
    rows[-1] = rows[0]
    moments = Moments.of(rows)
    rotation, _ = np.linalg.qr(rng.normal(size=(n, n)))
    twin = Moments(moments.mean, rotation @ (rows - moments.mean))
    np.testing.assert_allclose(moments.axes(), twin.axes(), atol=1e-10)
    np.testing.assert_allclose(moments.axes().T @ moments.axes(), moments.products(moments), atol=1e-10)


def test_an_approval_of_the_first_version_gets_the_old_tables_and_a_note(rng, tmp_path):
    group = group_of(tmp_path, rng, harmonizers={})
    group.openers["S0"] = partial(group.openers["S0"], approved_releases=1)
    group.restart("S0")
    results = group.run()
    assert table(results, "unseen_sites").empty and table(results, "confounding").empty
    assert table(results, "classifiers").auc.isna().all() and not table(results, "leave_one_site_out").empty
    assert "not_approved" in [note.reason for note in results.coded_notes]
