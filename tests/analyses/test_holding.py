"""Whether an accuracy holds: the AUC, unseen sites and the curve of confounding, against pooled computations."""

import numpy as np
import pytest
from scipy.stats import norm
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import accuracy_score, balanced_accuracy_score, roc_auc_score
from sklearn.svm import SVC

import fedaudit
from fedaudit.analyses.controlled import refitting
from fedaudit.harmonizers.fits import read_fit
from fedaudit.stats.classifiers.auc import Auc, auc_columns
from fedaudit.stats.classifiers.standins import DRAWS, StandIns
from fedaudit.stats.classifiers.training import support_vector_machine
from tests.analyses.holding_oracles import pipeline, resampled, without_site
from tests.consortium import consortium, embeddings, one, people, table
from tests.oracles import pooled_combat, pooled_scores, training

ROUNDED = 0.00051
"""A site's AUC leaves with three decimals."""
ONLY = ["controlled"]


def held(frame, x, **study):
    """The table of unseen sites, for whoever holds all the rows."""
    return fedaudit.audit(frame, {"x": x}, analyses=ONLY, study=study).tables["unseen_sites"]


def auc_of(truth, probabilities):
    if probabilities.shape[1] == 2:
        return roc_auc_score(truth, probabilities[:, 1])
    return roc_auc_score(truth, probabilities, multi_class="ovr")


def assert_scores(row, truth, predicted, probabilities):
    assert row.n_test == len(truth)
    assert row.accuracy == pytest.approx(accuracy_score(truth, predicted))
    assert row.balanced_accuracy == pytest.approx(balanced_accuracy_score(truth, predicted))
    assert row.auc == pytest.approx(auc_of(truth, probabilities), abs=ROUNDED)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A consortium under the rules, whose sites are large enough to release their covariances in 5 components."""
    rng = np.random.default_rng(0)
    frame = people(rng, sizes=(210, 240, 270, 300))
    x = embeddings(rng, frame, width=12, site=0.8, diagnosis=0.6)
    group = consortium(tmp_path_factory.mktemp("run"), frame, x, analyses=["classifiers", *ONLY], components=5)
    return frame, x, group.run()


def features_after(harmonization, frame, x):
    return x if harmonization == "none" else pooled_combat(x, frame, training(frame))


# The exact form


@pytest.mark.parametrize(("width", "levels"), [(30, 2), (200, 3)])
def test_the_exact_form_equals_scikit_learn_and_neurocombat_without_the_site(rng, width, levels):
    frame = people(rng)
    if levels == 3:
        frame.loc[frame.index % 5 == 0, "diagnosis"] = "relative"
    x = 1000 + embeddings(rng, frame, width, diagnosis=0.15)
    rows = held(frame, x).dropna(subset="site")
    assert len(rows) == 8 and set(rows.form) == {"exact"} and set(rows.still_in) == {""}
    for row in rows.itertuples():
        assert_scores(row, *without_site(x, frame, row.site, row.harmonization))
        assert row.n_train == len(frame) - row.n_test


@pytest.mark.parametrize(
    ("settings", "nuisance"),
    [
        ({"method": "covbat"}, []),
        ({"method": "leace"}, []),
        ({"knots": {"age": [25, 40, 55]}, "fit_on": "control"}, ["motion"]),
    ],
)
def test_an_unseen_site_is_harmonized_as_by_a_run_of_the_others_and_an_enrolment(rng, tmp_path, settings, nuisance):
    frame = people(rng)
    frame["motion"] = rng.uniform(size=len(frame))
    x = embeddings(rng, frame, diagnosis=0.15) + np.outer(frame.motion, rng.normal(size=30))
    study = {"harmonizers": {"h": settings}, "nuisance": nuisance}
    (row,) = held(frame, x, **study).query("site == 'S0' and harmonization == 'h'").itertuples()

    is_new = (frame.site == "S0").to_numpy()
    others = fedaudit.audit(frame[~is_new], {"x": x[~is_new]}, analyses=["cohort"], study=study | {"final_fit": True})
    others.save(tmp_path, report=False)
    fit = read_fit(tmp_path / "fits" / "x_h_final.npz")
    order = np.argsort([str(column) for column in range(x.shape[1])])
    new, design = x[is_new][:, order], fit.design(frame[is_new], is_new.sum())
    learners = (frame.diagnosis[is_new] == "control").to_numpy() if fit.level else slice(None)
    enrolled = fit if fit.is_one_map else fit.enrolled("S0", new[learners], design[learners])
    new = enrolled.apply("S0", new, design)
    model = pipeline().fit(others.harmonized("x", harmonizer="h_final").to_numpy()[:, order], frame.diagnosis[~is_new])
    assert row.form == "exact"
    assert_scores(row, frame.diagnosis[is_new], model.predict(new), model.predict_proba(new))


@pytest.mark.filterwarnings("ignore:y_pred contains classes|A single label")
def test_two_sites_and_a_site_of_controls_alone(rng):
    frame = people(rng, sizes=(60, 40))
    frame.loc[frame.site == "S1", "diagnosis"] = "control"
    x = embeddings(rng, frame)
    rows = held(frame, x, harmonizers={})
    assert rows.site.fillna("all").tolist() == ["S1", "all"]  # S1 by itself cannot train a classifier for S0
    assert rows.auc.isna().all()
    truth, predicted, _ = without_site(x, frame, "S1", "none")
    assert rows.accuracy[0] == pytest.approx(accuracy_score(truth, predicted))


def test_past_its_limits_the_exact_form_is_given_only_when_the_study_asks(rng, monkeypatch):
    monkeypatch.setattr(refitting, "MOST_COLUMNS", 29)
    frame = people(rng)
    x = embeddings(rng, frame)
    assert set(held(frame, x, harmonizers={}).form) == {"approximate"}
    assert set(held(frame, x, harmonizers={}, refit_without_site=True).form) == {"exact"}


def test_a_consortium_whose_policies_allow_it_gets_the_exact_form(tmp_path, run):
    frame, x, _ = run
    x = x[:, :6]
    results = consortium(tmp_path, frame, x, analyses=ONLY, components=5, refit_without_site=True).run()
    for harmonization in ("none", "combat"):
        row = one(results, "unseen_sites", site="S1", harmonization=harmonization)
        assert row.form == "exact"
        assert_scores(row, *without_site(x, frame, "S1", harmonization, components=5))


# The approximate form


@pytest.mark.parametrize("harmonization", ["none", "combat"])
def test_the_approximate_form_is_lda_of_the_other_sites_in_the_consortiums_components(run, harmonization):
    frame, x, results = run
    scores = pooled_scores(features_after(harmonization, frame, x), training(frame), 5)
    rows = table(results, "unseen_sites", harmonization=harmonization)
    for row in rows.dropna(subset="site").itertuples():
        here = (frame.site == row.site).to_numpy()
        model = LinearDiscriminantAnalysis().fit(
            scores[training(frame) & ~here], frame.diagnosis[training(frame) & ~here]
        )
        assert_scores(row, frame.diagnosis[here], model.predict(scores[here]), model.predict_proba(scores[here]))
        assert row.form == "approximate" and "components" in row.still_in and "covariance" not in row.still_in
    together = rows.iloc[-1]
    assert together.n_test == len(frame)
    assert together.auc == pytest.approx(np.average(rows.auc[:-1], weights=rows.n_test[:-1]))


def test_a_site_that_releases_no_means_by_level_is_never_scored_by_its_own_labels(rng, tmp_path):
    """S0 has 3 training patients and S1 covers it. Only their patients differ, so only their labels could tell."""
    frame = people(rng, sizes=(60, 90, 120, 120))
    patients = frame.index[(frame.site == "S0") & (frame.diagnosis == "patient") & training(frame)]
    frame.loc[patients[3:], "diagnosis"] = "control"
    x = rng.normal(size=(len(frame), 4))
    x[frame.site.isin(["S0", "S1"]) & (frame.diagnosis == "patient"), 0] += 3
    results = consortium(tmp_path, frame, x, analyses=ONLY, components=4, harmonizers={}).run()

    row = one(results, "unseen_sites", site="S1")
    others = training(frame) & frame.site.isin(["S2", "S3"]).to_numpy()
    here = (frame.site == "S1").to_numpy()
    model = LinearDiscriminantAnalysis().fit(x[others], frame.diagnosis[others])
    assert_scores(row, frame.diagnosis[here], model.predict(x[here]), model.predict_proba(x[here]))
    assert [note.sites for note in results.coded_notes if note.code == "unseen_site_not_scored"] == [("S0",)]


def test_no_site_is_scored_after_a_harmonizer_that_reads_its_labels(rng, tmp_path):
    frame = people(rng)
    settings = {"protocol": "transductive", "covariates": ["age", "diagnosis"]}
    results = consortium(tmp_path, frame, embeddings(rng, frame), analyses=ONLY, **settings).run()
    assert set(table(results, "unseen_sites").harmonization) == {"none"}


# The AUC


@pytest.mark.parametrize("harmonization", ["none", "combat"])
def test_the_auc_from_ten_bins_is_close_to_that_of_the_pooled_scores(run, harmonization):
    frame, x, results = run
    x, fitted = features_after(harmonization, frame, x), training(frame)
    probabilities = pipeline(5).fit(x[fitted], frame.diagnosis[fitted]).predict_proba(x[~fitted])
    row = one(results, "classifiers", target="diagnosis", harmonization=harmonization, classifier="lda")
    assert row.auc == pytest.approx(auc_of(frame.diagnosis[~fitted], probabilities), abs=0.01)
    assert 0.5 < row.auc_low < row.auc < row.auc_high < 1
    assert table(results, "classifiers", target="site").auc.isna().all()


@pytest.mark.parametrize("classes", [2, 3])
def test_an_svms_margins_rank_rows_as_scikit_learns_decision_function_does(rng, classes):
    labels = np.arange(90) % classes
    x = rng.normal(size=(90, 3)) + labels[:, None]
    synthetic = StandIns(x=x, labels=labels, weights=np.full(90, 1 / DRAWS), classes=tuple("abc"[:classes]))
    new = rng.normal(size=(40, 3)) + 1
    expected = SVC(gamma=0.3).fit(x, labels).decision_function(new).reshape(40, -1)
    margins = support_vector_machine(synthetic, 0.3, equal_priors=False).margins(new)
    assert (margins.argsort(axis=0) == expected.argsort(axis=0)).all()


@pytest.mark.parametrize("shift", [0, 1, 2.5])
def test_the_interval_of_an_auc_covers_the_truth(rng, shift):
    truth = norm.cdf(shift / np.sqrt(2))
    covered = []
    for _ in range(400):
        area = np.mean(rng.normal(shift, size=(15, 1)) > rng.normal(size=40))
        columns = auc_columns([Auc(area, np.array([15]), np.array([40]))])
        covered.append(columns["auc_low"] <= truth <= columns["auc_high"])
    assert 0.92 <= np.mean(covered) <= 0.995


# The curve of confounding


def test_the_curve_agrees_with_resampling_the_pooled_rows(run, rng, tmp_path):
    """In all columns, and with samples so large that they add no noise. simulations/holding.py has the other cases."""
    frame, x, _ = run
    x = x[:, :5]
    results = consortium(tmp_path, frame, x, analyses=ONLY, components=5).run()
    rows = table(results, "confounding").query("confounding in (0, 0.5, 0.9)")
    assert len(rows) == 6
    for row in rows.itertuples():
        expected = resampled(x, frame, row, rng, draws=1, components=5, size=6000)
        assert [row.apparent, row.unconfounded, row.reversed] == pytest.approx(expected.tolist(), abs=0.02)


def test_confounding_flatters_features_that_tell_the_site_and_no_others(rng, tmp_path):
    frame = people(rng, sizes=(300, 300, 300, 300))
    features = {"plain": rng.normal(size=(len(frame), 4)) + (frame.diagnosis == "patient").to_numpy()[:, None] / 2}
    features["sited"] = features["plain"] + np.outer(frame.site.isin(["S0", "S2"]), [4, -4, 0, 0])
    results = consortium(tmp_path, frame, features, analyses=ONLY, components=4, harmonizers={}).run()
    plain, sited = (table(results, "confounding", features=name).set_index("confounding") for name in features)
    assert np.ptp(plain[["apparent", "unconfounded", "reversed"]].to_numpy()) < 0.08
    assert sited.apparent[0.9] > 0.9 and sited.reversed[0.9] < 0.2
    assert sited.unconfounded[0.9] < 0.55 < sited.unconfounded_low[0]
    assert sorted([sited.first_sites[0], sited.second_sites[0]]) == [["S0", "S2"], ["S1", "S3"]]
