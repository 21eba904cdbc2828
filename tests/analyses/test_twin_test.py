import numpy as np
import pandas as pd
import pytest
from scipy.linalg import expm
from scipy.stats import permutation_test
from sklearn.decomposition import PCA
from sklearn.metrics import confusion_matrix
from sklearn.preprocessing import scale

from fedaudit.analyses.leakage.twins import twin_test, whole_site_p_value
from fedaudit.verdicts.findings import findings_in
from tests.consortium import consortium, embeddings, one, people
from tests.oracles import pooled_scores, training


def with_covariances(rng, frame, x):
    """Each site's rows times a matrix of its own, which no shift or stretch of single columns undoes."""
    x = x.copy()
    for site in frame.site.unique():
        mixing = rng.normal(size=(x.shape[1],) * 2) / np.sqrt(2 * x.shape[1])
        x[frame.site == site] @= expm(0.5 * (mixing + mixing.T))
    return x


def twins_of(folder, frame, x, **settings):
    group = consortium(folder, frame, x, analyses=["leakage"], **settings)
    (row,) = group.compute(lambda federation: twin_test(federation, "x"))
    return row


def test_it_equals_the_pooled_test(tmp_path, rng):
    frame = people(rng, (60, 70, 80, 90, 100))
    x = embeddings(rng, frame)
    train, site = training(frame), pd.factorize(frame.site)[0]
    twins = np.empty_like(x)
    for rows in frame.groupby(["site", "split"]).indices.values():
        twins[rows] = scale(x[rows])
    components = np.linalg.lstsq(scale(x[train]), pooled_scores(x, train)[train], rcond=None)[0]
    scores = PCA(10).fit((twins @ components)[train]).transform(twins @ components)

    pooled = np.cov(scores[train].T, bias=True)
    likelihoods = []
    for number in range(5):
        rows = scores[train & (site == number)]
        own = np.cov(rows.T)
        shrunk = ((len(rows) - 1) * own + 10 * np.mean(np.diag(own) / np.diag(pooled)) * pooled) / (len(rows) + 9)
        distances = (scores[~train] @ np.linalg.inv(shrunk) * scores[~train]).sum(axis=1)
        likelihoods.append(-distances - np.linalg.slogdet(shrunk)[1])
    shares = confusion_matrix(site[~train], np.argmax(likelihoods, axis=0), normalize="true")
    expected = permutation_test(
        [np.arange(5)],
        lambda order: shares[range(5), order].sum(),
        permutation_type="pairings",
        alternative="greater",
        vectorized=False,
    )

    row = twins_of(tmp_path, frame, x, harmonizers={})
    assert row.balanced_accuracy == pytest.approx(np.trace(shares) / 5, abs=1e-12)
    assert row.p_value == pytest.approx(expected.pvalue, abs=1e-12)


def test_location_and_scale_are_not_detected_although_the_probes_still_find_the_site(tmp_path, rng):
    frame = people(rng, (60,) * 6)
    results = consortium(tmp_path, frame, embeddings(rng, frame, 100, spread=0.4), analyses=["leakage"]).run()
    harmonized = one(results, "identifiability", harmonization="combat")
    assert harmonized.balanced_accuracy_low > harmonized.chance
    assert one(results, "twin_test").outcome == "not_detected"
    assert "effect_beyond_location_and_scale" not in [finding.rule for finding in findings_in(results)]


def test_covariances_are_detected_and_become_a_finding(tmp_path, rng):
    frame = people(rng, (90,) * 6)
    x = with_covariances(rng, frame, embeddings(rng, frame, 12))
    results = consortium(tmp_path, frame, x, analyses=["leakage"]).run()
    assert one(results, "twin_test").outcome == "remains"
    assert "effect_beyond_location_and_scale" in [finding.rule for finding in findings_in(results)]


@pytest.mark.parametrize("sizes", [(90, 90, 90), (90, 90, 90, 12)], ids=["three sites", "one with four test rows"])
def test_with_three_sites_to_score_it_cannot_tell(tmp_path, rng, sizes):
    frame = people(rng, sizes)
    row = twins_of(tmp_path, frame, with_covariances(rng, frame, embeddings(rng, frame, 12)))
    assert (row.outcome, row.sites, row.p_value) == ("cannot_tell", 3, None)


@pytest.mark.parametrize("sites", [5, 9])
def test_the_p_value_holds_when_a_sites_rows_err_together(rng, sites):
    """Each site's rows favour a few arbitrary sites. A p-value by rows would take that for a signal."""
    p_values = []
    for _ in range(200):
        counts = np.array([rng.multinomial(40, rng.dirichlet(np.ones(sites))) for _ in range(sites)])
        p_values.append(whole_site_p_value(counts, seed=0))
    assert 0.01 <= np.mean(np.array(p_values) <= 0.05) <= 0.09
