"""Without noise, dp mode equals pooled methods in its own space. With noise, its intervals and tests hold."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist
from scipy.special import softmax
from skbio import DistanceMatrix
from skbio.stats.distance import permanova
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, balanced_accuracy_score

from fedaudit.analyses import private_run as audit
from fedaudit.analyses.permanova.private import between
from fedaudit.analyses.permanova.private.design import Design
from fedaudit.protocol.registry import Rows
from fedaudit.protocol.selection import ALL_ROWS
from fedaudit.protocol.site_data import SiteData, seeded_projection
from fedaudit.stats.private.groups import Noisy
from fedaudit.stats.private.scoring import PooledScore, Score
from fedaudit.stats.private.sgd import private_gradient
from fedaudit.stats.private.sizes import Sizes
from fedaudit.verdicts.verdict import verdicts
from tests.consortium import consortium, embeddings, one, people
from tests.disclosure.dp import oracles
from tests.disclosure.dp.conftest import projected, results_of, switch_noise_off

WIDTH = 24


@pytest.fixture(scope="module", params=["local", "shared"])
def quiet(tmp_path_factory, request):
    """With shared noise, site's R² comes from single numbers, and its classifiers' scores from one total."""
    rng, balls, find_ball = np.random.default_rng(0), [], audit.find_ball
    frame = people(rng, (150, 220, 400))
    frame.loc[:50, "diagnosis"] = "patient"
    x = embeddings(rng, frame, WIDTH, site=0.2, diagnosis=0.3, spread=0) + 3

    async def spy(*args):
        balls.append(await find_ball(*args))
        return balls[-1]

    def fixed_design(forecast, share, width, *_):
        return Design(forecast, share, width, 0.05, width, reach=1, is_pooled=request.param == "shared")

    with pytest.MonkeyPatch.context() as monkeypatch:
        switch_noise_off(monkeypatch)
        monkeypatch.setattr(audit, "find_ball", spy)
        monkeypatch.setattr(Design, "best", fixed_design)
        monkeypatch.setattr("fedaudit.stats.private.models.SAVING_WORTH_THE_RECALLS", 2)
        settings = {"seed": 3, "dp": {"epsilon": 100, "noise": request.param}, "policy": {"honest_nodes": 2}}
        hosts = {"N": ["S0", "S1"], "M": ["S2"]}
        group = consortium(tmp_path_factory.mktemp("quiet"), frame, x, hosts, **settings)
        results = results_of(group)
    rotated, ball = x @ seeded_projection(3, WIDTH, WIDTH), balls[0][0]
    return SimpleNamespace(
        frame=frame,
        group=group,
        results=results,
        x=x,
        rotated=rotated,
        ball=ball,
        d=oracles.clipped(rotated, ball.centre, ball.radius),
        z=oracles.clipped(rotated, ball.centre, 0.75 * ball.radius),
        parts=np.concatenate([cohort.parts for cohort in group.cohorts]),
    )


def test_the_centre_is_near_the_mean_the_radius_near_the_median_and_the_counts_are_true(quiet):
    distances = np.linalg.norm(quiet.rotated - quiet.ball.centre, axis=1)
    assert np.linalg.norm(quiet.ball.centre - quiet.rotated.mean(axis=0)) < 0.05 * quiet.ball.radius
    assert quiet.ball.radius == pytest.approx(np.median(distances), rel=0.1)
    tested = quiet.frame[quiet.parts == "test"].site.value_counts()
    assert {site.site: site.n_test for site in quiet.results.sites} == tested.to_dict()
    assert quiet.results.n_participants == len(quiet.frame)


@pytest.mark.parametrize("term", ["site", "diagnosis"])
def test_permanova_equals_the_pooled_one_of_the_clipped_rows(quiet, term):
    row, labels = one(quiet.results, "permanova", term=term), quiet.frame[term]
    pooled = permanova(DistanceMatrix(pdist(quiet.d)), labels.tolist(), permutations=0)["test statistic"]
    assert (row.pseudo_f, row.adjusted_r2) == pytest.approx((pooled, oracles.adjusted_r2(quiet.d, labels)), rel=1e-9)
    assert row.adjusted_r2_low < oracles.adjusted_r2(quiet.x, labels) < row.adjusted_r2_high


def scored(quiet, model, z, term):
    test = quiet.parts == "test"
    truth, predicted = quiet.frame[term][test], model.predict(z[test])
    return accuracy_score(truth, predicted), balanced_accuracy_score(truth, predicted)


def lda(z, labels):
    return LinearDiscriminantAnalysis(priors=np.full(labels.nunique(), 1 / labels.nunique())).fit(z, labels)


@pytest.mark.parametrize("term", ["site", "diagnosis"])
def test_lda_equals_the_pooled_one(quiet, term):
    row, train = (
        one(quiet.results, "classifiers", target=term, harmonization="none", classifier="lda"),
        quiet.parts != "test",
    )
    expected = scored(quiet, lda(quiet.z[train], quiet.frame[term][train]), quiet.z, term)
    assert (row.accuracy, row.balanced_accuracy) == pytest.approx(expected, abs=1e-9)
    assert row.chance + 0.1 < row.balanced_accuracy < 0.95


def test_the_probe_after_location_equals_the_pooled_one(quiet):
    z, site, parts = pd.DataFrame(quiet.z), quiet.frame.site, quiet.parts
    shifts, train = z[parts == "fit"].groupby(site).mean(), parts != "test"
    even = z - shifts.loc[site].to_numpy()
    # Means from the probe's rows, and the covariance within sites from all training rows.
    within = (z - z[train].groupby(site).mean().loc[site].to_numpy())[train]
    model = lda(within + even[parts == "probe"].groupby(site).mean().loc[site[train]].to_numpy(), site[train])
    row = one(quiet.results, "leakage", harmonization="location")
    assert row.balanced_accuracy == pytest.approx(scored(quiet, model, even, "site")[1], abs=1e-9)


@pytest.mark.parametrize("term", ["site", "diagnosis"])
def test_logistic_regression_is_close_to_the_pooled_one(quiet, term):
    """It takes 15 clipped steps, so it is no exact optimum."""
    train = quiet.parts != "test"
    model = LogisticRegression(C=1e3, max_iter=1000, class_weight="balanced").fit(
        quiet.z[train], quiet.frame[term][train]
    )
    row = one(quiet.results, "classifiers", target=term, classifier="logistic")
    assert row.balanced_accuracy == pytest.approx(scored(quiet, model, quiet.z, term)[1], abs=0.02)


def test_opacus_gives_the_sum_of_clipped_gradients(quiet, rng):
    weights, offsets = 5 * rng.normal(size=(WIDTH, 2)), rng.normal(size=2)
    space = {
        "view": projected(WIDTH),
        "centre": quiet.ball.centre,
        "radius": quiet.ball.radius,
        "rows": ALL_ROWS,
        "share": 1,
    }
    query = private_gradient.query(**space, weights=weights, offsets={"S0": offsets}, of_site=False)
    rows = Rows(SiteData(quiet.group.cohorts[0], quiet.group.study), query)
    z, truth = quiet.d[:150], pd.get_dummies(quiet.frame.diagnosis[:150]).to_numpy()
    errors = softmax(z @ weights + offsets, axis=1) - truth
    each = np.einsum("ni,nk->nik", np.column_stack([z, np.full(150, 0.25)]), errors)
    lengths = np.linalg.norm(each, axis=(1, 2), keepdims=True)
    assert 0.1 < np.mean(lengths > 1) < 0.9
    expected = (each / np.maximum(lengths, 1)).sum(axis=0)
    np.testing.assert_allclose(private_gradient.compute(rows, query).values, expected, atol=1e-4)


@pytest.mark.parametrize("noise", ["local", "shared"])
@pytest.mark.parametrize(("site", "outcome"), [(1, "site_outweighs"), (0, "no_site_effect")])
@pytest.mark.parametrize(("unit", "origin"), [(1, 0), (1e-9, 0), (1e6, 1e8)])
def test_with_noise_the_verdict_follows_a_planted_effect(tmp_path, rng, site, outcome, noise, unit, origin):
    frame = people(rng, (190, 200, 210)).drop(columns="split")
    x = unit * embeddings(rng, frame, site=site, diagnosis=0.1, spread=0) + origin
    settings = {"analyses": ["permanova"], "dp": {"epsilon": 4, "noise": noise}, "policy": {"honest_nodes": 3}}
    results = results_of(consortium(tmp_path, frame, x, **settings))
    (verdict,) = verdicts(results)
    assert verdict.outcome == outcome
    row = one(results, "permanova", term="site")
    assert row.adjusted_r2 == pytest.approx(oracles.adjusted_r2(x, frame.site), abs=0.1)


SIZES = np.array([45, 50, 60, 80, 85, 90, 210])
CODES = np.repeat(np.arange(len(SIZES)), SIZES)


def noisy(rng, values, variance):
    return Noisy(values + rng.normal(0, variance**0.5, np.shape(values)), variance)


def analysed(rng, d, codes, is_pooled):
    """The sum of squares between sites, with about the noise of ε = 4 and two feature sets."""
    sums = np.eye(len(SIZES))[codes].T @ d
    counts, seed = noisy(rng, SIZES, 47), int(rng.integers(2**32))
    spread = between.Spread.of(noisy(rng, np.square(d).sum(), 100), noisy(rng, d.T @ d, 260), counts.sizes.sum())
    if not is_pooled:
        return between.from_sums(noisy(rng, sums, 13), counts, spread, seed)
    means = np.linalg.norm(sums, axis=1) / SIZES
    offsets = SIZES @ np.where(means < 0.4, means**2, 0.8 * means - 0.16)
    grand_sum = noisy(rng, sums.sum(axis=0, keepdims=True), 40)
    return between.from_offsets(noisy(rng, offsets, 20), 0.4, grand_sum, counts, spread, seed)


def at_median(x):
    return oracles.clipped(x, 0, np.median(np.linalg.norm(x, axis=1)))


@pytest.mark.parametrize("is_pooled", [False, True])
@pytest.mark.parametrize("effect", [0, 0.25, 1.5])
def test_the_interval_of_the_sum_of_squares_covers(rng, monkeypatch, effect, is_pooled):
    monkeypatch.setattr(between, "DRAWS", 1)
    x = rng.normal(size=(len(CODES), 32)) + effect * rng.normal(size=(len(SIZES), 32))[CODES]
    d = pd.DataFrame(at_median(x - x.mean(axis=0) + 0.1))
    true = (d.groupby(CODES).transform("mean") - d.mean()).pow(2).to_numpy().sum()
    covered = []
    for _ in range(400):
        estimate = analysed(rng, d.to_numpy(), CODES, is_pooled)
        margin = 1.96 * estimate.variance**0.5
        covered.append(estimate.value - margin <= true <= estimate.at_most(estimate.value + margin))
    assert np.mean(covered) >= 0.92
    # The pooled way's upper end allows for sites beyond its bound, so only the direct way must also miss at times.
    assert is_pooled or np.mean(covered) < 1


@pytest.mark.parametrize("is_pooled", [False, True])
@pytest.mark.parametrize("first", [1, 5, 100], ids=["round", "elongated", "one direction"])
def test_shuffled_labels_are_rejected_no_more_often_than_alpha(rng, monkeypatch, first, is_pooled):
    monkeypatch.setattr(between, "DRAWS", 999)
    d = at_median(rng.normal(size=(len(CODES), 32)) * [first, *[1] * 31])
    p = np.array([analysed(rng, d, rng.permutation(CODES), is_pooled).p_value for _ in range(600)])
    # Three standard errors above 5 % and 1 %.
    assert 0 < np.mean(p <= 0.05) < 0.077 and np.mean(p <= 0.01) < 0.023


@pytest.mark.parametrize("recall", [1 / 7, 0.5, 0.9])
@pytest.mark.parametrize("noise", [1e-9, 1])
def test_the_interval_of_balanced_accuracy_covers(rng, recall, noise):
    covered = []
    for _ in range(1000):
        n = rng.binomial(SIZES, 0.3)
        sizes = Sizes(noisy(rng, SIZES[:, None], 47 * noise), {"test": noisy(rng, n[:, None], 40 * noise)}, 0.3)
        score = Score(noisy(rng, 2 * rng.binomial(n, recall) - n, 42 * noise), *sizes.tested(1))
        _, low, high = score.mean(balanced=True)
        covered.append(low <= recall <= high)
    assert 0.93 <= np.mean(covered) < 1


@pytest.mark.parametrize("recall", [1 / 7, 0.5, 0.9])
def test_the_interval_of_a_pooled_balanced_accuracy_covers(rng, recall):
    covered = []
    for _ in range(1000):
        n = rng.binomial(SIZES, 0.3)
        sizes = Sizes(noisy(rng, SIZES[:, None], 47), {"test": noisy(rng, n[:, None], 40)}, 0.3)
        tested, variances = sizes.tested(1)
        gains = (rng.binomial(n, recall) - n / 7) / (6 / 7)
        total = np.sqrt([0.94, 0.06]) * [PooledScore.site_weights(tested) @ gains, gains.sum()]
        _, low, high = PooledScore(noisy(rng, total, 20), tested, variances).mean(balanced=True)
        covered.append(low <= recall <= high)
    assert 0.93 <= np.mean(covered) < 1
