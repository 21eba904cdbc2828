import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import balanced_accuracy_score, mutual_info_score, roc_auc_score
from sklearn.naive_bayes import CategoricalNB, GaussianNB
from sklearn.preprocessing import StandardScaler

from fedaudit.analyses.leakage.compute import fano_bits, scored, strongest
from fedaudit.disclosure.refusals import Rule, Withheld
from fedaudit.disclosure.rules import judge, judge_listed
from fedaudit.protocol.registry import Request
from fedaudit.protocol.selection import HALVES
from fedaudit.protocol.views import Recipe
from fedaudit.stats.classifiers.scoring import Metrics
from fedaudit.stats.moments import OfView, sums
from tests.consortium import consortium, embeddings, one, people, table
from tests.oracles import pooled_combat, pooled_scores, training


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    rng = np.random.default_rng(0)
    frame = people(rng, (70, 110, 150, 190))
    frame["age"] += 4 * pd.factorize(frame.site)[0]
    x = embeddings(rng, frame, site=0.25) + 0.2 * np.outer(frame.sex == "F", rng.normal(size=30))
    group = consortium(tmp_path_factory.mktemp("leakage"), frame, x, analyses=["leakage"])
    probes = np.concatenate([cohort.probes for cohort in group.cohorts])
    return frame, x, probes, group, group.run()


def evened(model, x):
    """Predictions at equal priors."""
    scores = model.predict_log_proba(x) - np.log(model.shares)
    return model.classes_[scores.argmax(axis=1)]


def pooled_accuracy(model, scores, labels, train, test):
    model.fit(scores[train], labels[train]).shares = labels[train].value_counts(normalize=True).sort_index().to_numpy()
    return balanced_accuracy_score(labels[test], evened(model, scores[test]))


@pytest.mark.parametrize("harmonization", ["none", "combat"])
def test_probes_and_the_curve_equal_the_pooled_ones(audited, harmonization):
    frame, x, probes, _, results = audited
    train, test = training(frame), ~training(frame)
    assert probes.sum() / train.sum() == pytest.approx(3 / 7, abs=0.01) and not (probes & test).any()
    scores = pooled_scores(x if harmonization == "none" else pooled_combat(x, frame, train & ~probes), train)
    found = table(results, "leakage", harmonization=harmonization).set_index("probe").balanced_accuracy
    lda = LinearDiscriminantAnalysis()
    assert found["lda"] == pytest.approx(pooled_accuracy(lda, scores, frame.site, probes, test), abs=1e-12)
    logistic = pooled_accuracy(LogisticRegression(tol=1e-8, max_iter=5000), scores, frame.site, probes, test)
    assert found["logistic"] >= logistic - 0.05, "it is trained on stand-ins"
    assert one(results, "identifiability", harmonization=harmonization).balanced_accuracy == found.max()

    sex = one(results, "leakage_attributes", harmonization=harmonization, variable="sex")
    assert sex.value == pytest.approx(pooled_accuracy(lda, scores, frame.sex, train, test), abs=1e-12)
    for k in (20, 5):
        point = one(results, "tradeoff", harmonization=harmonization, components=k, noise=0)
        r2 = LinearRegression().fit(scores[train, :k], frame.age[train]).score(scores[test, :k], frame.age[test])
        assert point.age_r2 == pytest.approx(r2, abs=1e-6)
        assert point.target_accuracy == pytest.approx(pooled_accuracy(lda, scores[:, :k], frame.diagnosis, train, test))
        assert point.site_accuracy >= pooled_accuracy(lda, scores[:, :k], frame.site, probes, test) - 1e-12


def test_noise_costs_what_it_costs_on_noised_rows(audited, rng):
    frame, x, probes, _, results = audited
    train, scores = training(frame), pooled_scores(x, training(frame))
    many, age, fitted = np.tile(scores, (300, 1)), np.tile(frame.age, 300), np.tile(train, 300)
    many += np.sqrt(np.mean(scores[probes] ** 2)) * rng.normal(size=many.shape)
    r2 = LinearRegression().fit(many[fitted], age[fitted]).score(many[~fitted], age[~fitted])
    curve = table(results, "tradeoff", harmonization="none", components=20).set_index("noise")
    assert curve.age_r2[1] == pytest.approx(r2, abs=0.01)
    assert curve.site_accuracy[4] < curve.site_accuracy[1] < curve.site_accuracy[0]
    points, best = table(results, "tradeoff"), one(results, "tradeoff", best=True)
    assert (
        best.utility_kept - best.identifiability_left == (points.utility_kept - points.identifiability_left).max() > 0
    )


def test_demographics_equal_naive_bayes_with_each_person_left_out(audited):
    frame, *_, results = audited
    ages, levels = frame[["age"]].to_numpy(), np.column_stack([frame.sex == "F", frame.diagnosis == "patient"])
    sites, predicted = frame.site.to_numpy(), []
    for person in np.flatnonzero(~training(frame)):
        rest = np.arange(len(frame)) != person
        age = GaussianNB(priors=[0.25] * 4).fit(ages[rest], sites[rest]).predict_joint_log_proba(ages[~rest])
        others = CategoricalNB(fit_prior=False).fit(levels[rest], sites[rest]).predict_joint_log_proba(levels[~rest])
        predicted.append(f"S{(age + others).argmax()}")
    expected = balanced_accuracy_score(sites[~training(frame)], predicted)
    assert one(results, "leakage_demographics").balanced_accuracy == pytest.approx(expected) and expected > 0.25


def estimated_and_measured_risks(folder, rng, width, *, separation=0, tail=0):
    """Membership and diagnosis from the scatter: the product's estimate, and a plain attack on pooled rows."""
    frame = people(rng, (150,) * 4)
    train, is_patient = training(frame), (frame.diagnosis == "patient").to_numpy()
    shift = separation * np.outer(is_patient, np.ones(width)) / np.sqrt(width)

    def drawn():
        return rng.normal(size=(len(frame), width)) * np.exp(tail * rng.normal(size=(len(frame), 1))) + shift

    def attacked(x):
        z = StandardScaler().fit(x[train]).transform(x)
        whitened = z @ np.linalg.inv(z[train].T @ z[train])
        told = whitened[train] @ z[train & is_patient].sum(axis=0)
        return roc_auc_score(train, -(whitened * z).sum(axis=1)), roc_auc_score(is_patient[train], told)

    settings = {"analyses": ["leakage"], "harmonizers": {}, "policy": {"allow_wide": False}}
    row = one(consortium(folder, frame, drawn(), **settings).run(), "membership", release="scatter")
    assert (row.columns, row.members, row.method) == (width, train.sum(), "estimated on stand-ins")
    return np.array([row.auc, row.target_auc]), np.mean([attacked(drawn()) for _ in range(20)], axis=0)


@pytest.mark.parametrize(("width", "separation"), [(25, 0), (25, 1), (60, 0), (60, 2), (150, 0)])
def test_the_estimated_risks_are_those_of_a_pooled_attack(tmp_path, rng, width, separation):
    estimated, measured = estimated_and_measured_risks(tmp_path, rng, width, separation=separation)
    assert estimated == pytest.approx(measured, abs=0.05)


@pytest.mark.parametrize(("width", "tail"), [(60, 0.4), (150, 0.2)])
def test_heavy_tails_do_not_make_the_estimate_too_low(tmp_path, rng, width, tail):
    estimated, measured = estimated_and_measured_risks(tmp_path, rng, width, tail=tail)
    assert (estimated > measured - 0.05).all()


@pytest.mark.parametrize(
    ("sizes", "width", "low", "high"),
    [((900,) * 3, 8, 0.46, 0.54), ((40,) * 4, 300, 0.99, 1), ((40,) * 4, 2100, 0.99, 1)],
)
def test_membership_is_hidden_among_many_people_and_not_among_many_columns(tmp_path, rng, sizes, width, low, high):
    frame = people(rng, sizes)
    results = consortium(tmp_path, frame, embeddings(rng, frame, width), analyses=["leakage"], harmonizers={}).run()
    assert low <= table(results, "membership").auc.max() <= high


@pytest.mark.parametrize(
    ("each", "columns"), [(100, 1), (240, 30)], ids=["gain, by variances", "shape, by covariances"]
)
def test_a_difference_in_spread_alone_is_missed_by_lda_and_caught_by_qda(tmp_path, rng, each, columns):
    frame = people(rng, (each,) * 4)
    spreads = rng.permuted(np.tile([0.5, 0.8, 1.25, 2], (columns, 1)), axis=1).T
    x = rng.normal(size=(len(frame), 30)) * spreads.repeat(each, axis=0)
    results = consortium(tmp_path, frame, x, analyses=["leakage"], harmonizers={}).run()
    lda, qda = (one(results, "leakage", probe=probe) for probe in ("lda", "qda"))
    assert lda.balanced_accuracy_low < 0.25 < 0.6 < qda.balanced_accuracy_low
    assert one(results, "identifiability").bits > 0.4


def test_the_interval_of_the_strongest_of_four_guessers_holds_chance(rng):
    def guesser():
        counts = np.array([rng.multinomial(n, [1 / 9] * 9) for n in (25, 64, 15, 24, 25, 20, 13, 27, 18)], float)
        return scored(Metrics(counts), "abcdefghi", features="x", harmonization="none", protocol="", probe="")

    picked = [strongest([guesser() for _ in range(4)]) for _ in range(300)]
    assert np.mean([row.balanced_accuracy for row in picked]) > 1 / 9 + 0.015, "picking is biased"
    assert np.mean([row.balanced_accuracy_low <= 1 / 9 <= row.balanced_accuracy_high for row in picked]) >= 0.93


def test_bits_never_exceed_the_mutual_information_and_reach_it_for_even_errors(rng):
    for _ in range(50):
        counts = np.array(
            [rng.multinomial(200, p) for p in stats.dirichlet(np.ones(5)).rvs(5, rng) / 2 + np.eye(5) / 2]
        )
        assert (
            0 < fano_bits(np.trace(counts) / 1000, 5) <= mutual_info_score(None, None, contingency=counts) / np.log(2)
        )
    even = 10 + 50 * np.eye(5, dtype=int)
    assert fano_bits(0.6, 5) == pytest.approx(mutual_info_score(None, None, contingency=even) / np.log(2))
    assert fano_bits(1, 4) == 2


def test_halving_costs_the_other_analyses_nothing_and_a_small_site_is_not_halved(tmp_path, rng):
    frame = people(rng, (12, 47, 53, 61, 70))
    x = embeddings(rng, frame)
    groups = [
        consortium(tmp_path / str(len(names)), frame, x, analyses=names, policies={"S1": {"min_cell": 15}})
        for names in (["classifiers"], ["classifiers", "leakage"])
    ]
    without, both = (group.run() for group in groups)
    assert without.tables["classifiers"] == both.tables["classifiers"]
    assert one(both, "identifiability", harmonization="combat").labels == ["S2", "S3", "S4"]
    assert [note.sites for note in both.coded_notes if note.code == "site_not_probed"] == [("S0", "S1")]


def test_a_half_is_never_cut_by_diagnosis_nor_had_without_the_leakage_analysis(tmp_path, rng):
    frame = people(rng)
    for analyses, rows, rule in (
        (["leakage"], HALVES[1].where("patient"), Rule.HALF_BY_LEVEL),
        (["cohort"], HALVES[1], Rule.NO_SUCH_HALF),
    ):
        plan = consortium(tmp_path / rule, frame, embeddings(rng, frame), analyses=analyses).connect().plan
        request = Request(sums, OfView(view=Recipe.of("x", 30), rows=rows), plan.members)
        with pytest.raises(Withheld) as refused:
            judge(plan, request)
        assert refused.value.code == Rule.NOT_LISTED
        with pytest.raises(Withheld) as refused:
            judge_listed(plan, request)
        assert refused.value.code == rule
