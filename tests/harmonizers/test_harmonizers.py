"""ComBat's variants, CovBat and alignment."""

import itertools

import numpy as np
import pandas as pd
import pytest
from patsy import dmatrix
from scipy.linalg import fractional_matrix_power
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler

from fedaudit.verdicts.scorecard import comparisons
from tests.consortium import consortium, embeddings, people
from tests.oracles import combat_estimates, pooled_combat, training

CHOICES = [
    ("parametric", "nonparametric"),
    ("adjusted", "unadjusted"),
    ("", "noeb"),
    ("", "meanonly"),
    ("", "batchref"),
]


def harmonize(out, frame, x, harmonizer, **settings):
    group = consortium(out, frame, x, analyses=["cohort"], harmonizers={"combat": harmonizer}, **settings)
    group.run()
    return group.harmonized(frame)


@pytest.mark.parametrize("words", ["_".join(filter(None, words)) for words in itertools.product(*CHOICES)])
def test_the_authors_outputs_from_r(shared, tmp_path, words):
    x, expected = (
        pd.read_csv(shared / f"data/combat-reference/{name}.csv").to_numpy().T
        for name in ("testdata", f"testdata_combat_{words}_r")
    )
    frame = pd.DataFrame(
        {"participant_id": list("abcdefghij"), "site": np.repeat(["1", "2"], 5), "factor": ["u", "v"] * 5}
    )
    words = words.split("_")
    harmonizer = {
        "empirical_bayes": "none" if "noeb" in words else words[0],
        "mean_only": "meanonly" in words,
        "reference": "1" if "batchref" in words else None,
    }
    settings = {"covariates": ["factor"] * ("adjusted" in words), "test_fraction": 0}
    ours = harmonize(tmp_path, frame, x, harmonizer, policy={"allow_full_width": True, "min_cell": 2}, **settings)
    np.testing.assert_allclose(ours, expected, rtol=0, atol=1e-6)
    assert "batchref" not in words or (ours[:5] == x[:5]).all()


def test_real_thickness_at_23_sites_equals_neurocombat(shared, tmp_path):
    data = pd.read_csv(shared / "data/fcon1000/fcon1000.csv")
    frame = (
        data[["sub_id", "site", "age"]]
        .rename(columns={"sub_id": "participant_id"})
        .assign(sex=data.sex.map({0: "F", 1: "M"}))
    )
    x = data.filter(like="thickness").to_numpy()
    group = consortium(tmp_path, frame, x, analyses=["cohort"], test_fraction=0)
    results, kept = group.run(), (frame.site != "Pittsburgh").to_numpy()
    assert len(results.sites) == 23 and [site.site for site in results.sites if site.sat_out] == ["Pittsburgh"]
    error = group.harmonized(frame[kept]) - pooled_combat(x[kept], frame[kept], np.ones(kept.sum(), bool))
    assert np.abs(error / x.std(axis=0)).max() < 1e-6


def test_a_reference_site_must_allow_full_width(tmp_path, rng):
    frame = people(rng)
    x, harmonizers = embeddings(rng, frame), {"combat": {"reference": "S1"}}
    results = consortium(tmp_path / "a", frame, x, analyses=["cohort"], harmonizers=harmonizers).run()
    assert ("full_width", ("S1",)) in [(note.reason, note.sites) for note in results.coded_notes]
    assert not list(tmp_path.glob("*/*/harmonized"))
    ours = harmonize(tmp_path / "b", frame, x, harmonizers["combat"], policies={"S1": {"allow_full_width": True}})
    assert (ours[frame.site == "S1"] == x[frame.site == "S1"]).all() and (ours[0] != x[0]).all()


def test_nonparametric_is_finite_with_600_people_at_a_site(tmp_path, rng):
    frame = people(rng, (900, 47, 53))
    x = embeddings(rng, frame, 200, site=1, spread=0.5)
    ours, there = harmonize(tmp_path, frame, x, {"empirical_bayes": "nonparametric"}), frame.site == "S0"
    assert np.isfinite(ours).all()
    assert np.abs(ours[there].mean(axis=0) - ours[~there].mean(axis=0)).mean() < 0.2


def test_fitted_on_controls_only(tmp_path, rng):
    frame = people(rng)
    x = embeddings(rng, frame)
    expected = pooled_combat(x, frame, training(frame) & (frame.diagnosis == "control").to_numpy())
    np.testing.assert_allclose(harmonize(tmp_path, frame, x, {"fit_on": "control"}), expected, atol=1e-6)


def test_a_site_without_controls_is_named_when_fitting_on_them(tmp_path, rng):
    frame = people(rng)
    frame.loc[frame.site == "S2", "diagnosis"] = "patient"
    group = consortium(
        tmp_path, frame, embeddings(rng, frame), analyses=["cohort"], harmonizers={"c": {"fit_on": "control"}}
    )
    assert ("too_few_to_fit", ("S2",)) in [(note.reason, note.sites) for note in group.run().coded_notes]


def test_age_as_a_spline_equals_neurocombat_on_patsys_basis(tmp_path, rng):
    frame = people(rng).assign(split="train")
    x = embeddings(rng, frame) + np.sin(frame[["age"]].to_numpy() / 8)
    basis = np.asarray(dmatrix("0 + cr(age, knots=[35, 45], lower_bound=25, upper_bound=55)", frame))[:, 1:]
    covariates = frame[["site", "sex"]].join(pd.DataFrame(basis, columns=list("abc")))
    expected = combat_estimates(x, covariates)["data"].T
    np.testing.assert_allclose(harmonize(tmp_path, frame, x, {"knots": {"age": [25, 35, 45, 55]}}), expected, atol=1e-6)


@pytest.mark.parametrize(("method", "width"), [("covbat", 30), ("covbat", 2100), ("align", 30)])
def test_covariance_harmonizers_equal_their_pooled_definitions(tmp_path, rng, method, width):
    frame = people(rng)
    x, train, site = embeddings(rng, frame, width), training(frame), frame.site.to_numpy(str)
    x += (rng.normal(size=(len(x), 25)) / np.arange(1, 26) ** 0.5) @ rng.normal(size=(25, width))
    after, expected_value = pooled_combat(x, frame, train, with_model=True)
    scaler = StandardScaler().fit((after - expected_value)[train])
    residuals = scaler.transform(after - expected_value)
    pca = PCA(0.95 if (method, width) == ("covbat", 30) else 20, svd_solver="full").fit(residuals[train])
    scores = pca.transform(residuals)
    centred = scores - pd.DataFrame(scores[train]).groupby(site[train]).mean().loc[site].to_numpy()
    pooled = np.cov(centred[train].T, ddof=0)
    for name in set(site):
        own = centred[train & (site == name)]
        if method == "covbat":
            centred[site == name] *= np.sqrt(np.diag(pooled)) / own.std(axis=0, ddof=1)
        else:
            shrunk = (own.T @ own + 20 * pooled) / (len(own) - 1 + 20)
            centred[site == name] = centred[site == name] @ fractional_matrix_power(
                np.linalg.solve(shrunk, pooled), 0.5
            )
    expected = after + (centred - scores) @ pca.components_ * scaler.scale_
    # The wide PCA is iterative, and its vectors are good to about 1e-4.
    np.testing.assert_allclose(
        harmonize(tmp_path, frame, x, {"method": method}), expected, atol=1e-6 if width == 30 else 1e-3
    )


def test_alignment_removes_what_combat_leaves_to_nonlinear_classifiers(tmp_path, rng):
    frame = people(rng, (300, 300, 300, 300))
    x = np.vstack([rng.normal(size=(300, 8)) @ rng.normal(size=(8, 8)) for _ in range(4)])
    harmonizers = {"combat": {}, "align": {"method": "align"}}
    settings = {"analyses": ["classifiers"], "harmonizers": harmonizers, "protocol": "disjoint", "components": 8}
    rows = {
        row.harmonization: row
        for row in comparisons(consortium(tmp_path, frame, x + rng.normal(size=x.shape), **settings).run())
    }
    assert rows["combat"].site_linear < 0.4 and rows["combat"].site_nonlinear > 0.7
    assert rows["align"].site_nonlinear < 0.4
