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
from sklearn.preprocessing import normalize

from fedaudit.analyses import private_run as audit
from fedaudit.analyses.permanova import private as variance
from fedaudit.protocol.registry import Rows
from fedaudit.protocol.selection import ALL_ROWS
from fedaudit.protocol.site_data import SiteData
from fedaudit.stats.private.groups import Noisy
from fedaudit.stats.private.scoring import Score
from fedaudit.stats.private.sgd import private_gradient
from fedaudit.stats.private.sizes import Sizes
from fedaudit.verdicts.verdict import verdicts
from tests.consortium import consortium, embeddings, one, people
from tests.disclosure.dp import oracles
from tests.disclosure.dp.conftest import results_of, sketched, switch_noise_off


@pytest.fixture(scope="module")
def quiet(tmp_path_factory):
    rng, spaces, centred_sketch = np.random.default_rng(0), [], audit.centred_sketch
    frame = people(rng, (150, 220, 400))
    frame.loc[:50, "diagnosis"] = "patient"
    x = embeddings(rng, frame, 40, site=0.2, diagnosis=0.3, spread=0) + 3

    async def spy(*args):
        spaces.append(await centred_sketch(*args))
        return spaces[-1]

    with pytest.MonkeyPatch.context() as monkeypatch:
        switch_noise_off(monkeypatch)
        monkeypatch.setattr(audit, "centred_sketch", spy)
        hosts = {"N": ["S0", "S1"], "M": ["S2"]}
        group = consortium(tmp_path_factory.mktemp("quiet"), frame, x, hosts, seed=3, dp={"epsilon": 1})
        results = results_of(group)
    sketch, centre = oracles.sketch(x, seed=3), spaces[0].centre
    parts = np.concatenate([cohort.parts for cohort in group.cohorts])
    return SimpleNamespace(
        frame=frame,
        group=group,
        results=results,
        sketch=sketch,
        centre=centre,
        z=normalize(sketch - centre),
        parts=parts,
    )


def test_the_centre_is_near_the_mean_and_the_counts_are_true(quiet):
    deviations = quiet.sketch - quiet.sketch.mean(axis=0)
    assert np.sum((quiet.centre - quiet.sketch.mean(axis=0)) ** 2) < 1e-3 * deviations.var(axis=0).sum()
    tested = quiet.frame[quiet.parts == "test"].site.value_counts()
    assert {site.site: site.n_test for site in quiet.results.sites} == tested.to_dict()
    assert quiet.results.n_participants == len(quiet.frame)


@pytest.mark.parametrize("term", ["site", "diagnosis"])
def test_permanova_equals_the_pooled_one(quiet, term):
    row, labels = one(quiet.results, "permanova", term=term), quiet.frame[term]
    pooled = permanova(DistanceMatrix(pdist(quiet.z)), labels.tolist(), permutations=0)["test statistic"]
    r2 = pd.DataFrame(quiet.z).groupby(labels).transform("mean").var().sum() / quiet.z.var(axis=0, ddof=1).sum()
    assert (row.pseudo_f, row.r2) == pytest.approx((pooled, r2), rel=1e-9)
    assert row.adjusted_r2_high - row.adjusted_r2_low < 1e-9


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
    weights, offsets = 5 * rng.normal(size=(32, 2)), rng.normal(size=2)
    space = {"view": sketched(40), "centre": quiet.centre, "rows": ALL_ROWS, "share": 1}
    query = private_gradient.query(**space, weights=weights, offsets={"S0": offsets}, of_site=False)
    rows = Rows(SiteData(quiet.group.cohorts[0], quiet.group.study), query)
    z, truth = quiet.z[:150], pd.get_dummies(quiet.frame.diagnosis[:150]).to_numpy()
    errors = softmax(z @ weights + offsets, axis=1) - truth
    each = np.einsum("ni,nk->nik", np.column_stack([z, np.full(150, 0.25)]), errors)
    lengths = np.linalg.norm(each, axis=(1, 2), keepdims=True)
    assert 0.1 < np.mean(lengths > 1) < 0.9
    expected = (each / np.maximum(lengths, 1)).sum(axis=0)
    np.testing.assert_allclose(private_gradient.compute(rows, query).values, expected, atol=1e-4)


@pytest.mark.parametrize(("site", "outcome"), [(1, "site_outweighs"), (0, "no_site_effect")])
def test_with_noise_the_verdict_follows_a_planted_effect(tmp_path, rng, site, outcome):
    frame = people(rng, (90, 100, 110)).drop(columns="split")
    x = embeddings(rng, frame, site=site, diagnosis=0.1, spread=0)
    (verdict,) = verdicts(results_of(consortium(tmp_path, frame, x, analyses=["permanova"], dp={"epsilon": 4})))
    assert verdict.outcome == outcome


SIZES = np.array([45, 50, 60, 80, 85, 90, 210])
CODES = np.repeat(np.arange(len(SIZES)), SIZES)


def noisy(rng, values, variance):
    return Noisy(values + rng.normal(0, variance**0.5, np.shape(values)), variance)


def analysed(rng, z, codes):
    """With about the noise of ε = 4 and two feature sets."""
    groups = np.eye(len(SIZES))[codes].T
    released = noisy(rng, groups @ z, 13), noisy(rng, SIZES, 47), noisy(rng, z.T @ z, 260)
    return variance.private_permanova("x", "site", *released, seed=int(rng.integers(2**32)))


@pytest.mark.parametrize("effect", [0, 0.25, 1.5])
def test_the_interval_of_r2_covers(rng, monkeypatch, effect):
    monkeypatch.setattr(variance, "DRAWS", 1)
    x = rng.normal(size=(len(CODES), 32)) + effect * rng.normal(size=(len(SIZES), 32))[CODES]
    z = pd.DataFrame(normalize(x - x.mean(axis=0)))
    within = (z - z.groupby(CODES).transform("mean")).pow(2).to_numpy().sum() / (len(z) - len(SIZES))
    true, rows = 1 - within / z.var().sum(), [analysed(rng, z.to_numpy(), CODES) for _ in range(600)]
    assert 0.93 <= np.mean([row.adjusted_r2_low <= true <= row.adjusted_r2_high for row in rows]) < 1


@pytest.mark.parametrize("first", [1, 5, 100], ids=["round", "elongated", "one direction"])
def test_shuffled_labels_are_rejected_no_more_often_than_alpha(rng, monkeypatch, first):
    monkeypatch.setattr(variance, "DRAWS", 999)
    z = normalize(rng.normal(size=(len(CODES), 32)) * [first, *[1] * 31])
    p = np.array([analysed(rng, z, rng.permutation(CODES)).p_value for _ in range(600)])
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
