import numpy as np
import pytest
from scipy.stats import multivariate_normal
from sklearn import metrics
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC
from statsmodels.stats.proportion import proportion_confint

from fedaudit.harmonizers.study import reduced
from fedaudit.protocol.selection import TRAINING_ROWS
from fedaudit.protocol.site_data import SiteData
from fedaudit.stats.classifiers.classes import Problem
from fedaudit.stats.classifiers.scoring import Metrics
from fedaudit.stats.classifiers.standins import DRAWS, StandIns, stand_ins
from fedaudit.stats.classifiers.training import logistic, support_vector_machine
from tests.consortium import consortium, embeddings, one, people, table
from tests.oracles import pooled_combat, pooled_scores, training

CASES = [(name, target) for name in ("none", "combat") for target in ("site", "diagnosis")]


@pytest.fixture(scope="module")
def audit(tmp_path_factory):
    rng = np.random.default_rng(1)
    frame = people(rng, (50, 57, 130, 150))
    frame.loc[(frame.site == "S0") & (frame.index % 4 == 1), "diagnosis"] = "control"
    frame.loc[(frame.site == "S1") & (frame.index % 4 == 0), "diagnosis"] = "patient"
    x, train = embeddings(rng, frame, 50, site=0.2, diagnosis=0.2), training(frame)
    results = consortium(tmp_path_factory.mktemp("run"), frame, x, analyses=["classifiers"]).run()
    return (
        frame,
        results,
        {"none": pooled_scores(x, train), "combat": pooled_scores(pooled_combat(x, frame, train), train)},
    )


def predictions(audit, name, target, model):
    frame, _, scores = audit
    train, y = training(frame), frame[target].to_numpy(str)
    return y[~train], model.fit(scores[name][train], y[train]).predict(scores[name][~train])


@pytest.mark.parametrize(("name", "target"), CASES)
def test_lda_and_its_metrics_equal_scikit_learn(audit, name, target):
    truth, predicted = predictions(audit, name, target, LinearDiscriminantAnalysis())
    row = one(audit[1], "classifiers", harmonization=name, target=target, classifier="lda")
    assert row.confusion == metrics.confusion_matrix(truth, predicted, labels=row.labels).tolist()
    weighted = metrics.precision_recall_fscore_support(truth, predicted, average="weighted", zero_division=0)[:3]
    assert (row.precision, row.recall, row.f1) == pytest.approx(weighted)
    assert row.balanced_accuracy == pytest.approx(metrics.balanced_accuracy_score(truth, predicted))
    interval = proportion_confint((truth == predicted).sum(), len(truth), method="wilson")
    assert (row.accuracy_low, row.accuracy_high) == pytest.approx(interval)


@pytest.mark.parametrize(("name", "target"), CASES)
@pytest.mark.parametrize(("classifier", "model"), [("logistic", LogisticRegression()), ("rbf", SVC())])
def test_training_on_stand_ins_costs_at_most_five_points(audit, name, target, classifier, model):
    on_real_rows = metrics.accuracy_score(*predictions(audit, name, target, model))
    row = one(audit[1], "classifiers", harmonization=name, target=target, classifier=classifier)
    assert row.accuracy >= on_real_rows - 0.05 and row.trained_on == "stand-ins"


@pytest.mark.parametrize("count", [2, 4])
def test_sites_predict_what_scikit_learn_predicts_from_the_same_stand_ins(rng, count):
    labels, new = np.arange(400) % count, rng.normal(size=(500, 5))
    x = rng.normal(size=(400, 5)) * (1 + labels[:, None] / 4) + rng.normal(size=(count, 5))[labels] / 2
    synthetic = StandIns(x, labels, np.full(400, 1 / DRAWS), tuple("abcd"[:count]))
    names = np.array(synthetic.classes)[labels]
    for ours, theirs in (
        (logistic(synthetic, False), LogisticRegression(C=1 / DRAWS, solver="newton-cholesky", tol=1e-10)),
        (support_vector_machine(synthetic, 0.2, False), SVC(gamma=0.2)),
    ):
        assert ours.predict(new, 0 * new).tolist() == theirs.fit(x, names).predict(new).tolist()


def test_stand_ins_have_the_classes_means_and_about_their_covariance(tmp_path, rng):
    frame = people(rng, (150, 200, 250, 300))
    x, train = embeddings(rng, frame, 6, site=1, diagnosis=1), training(frame)

    async def job(federation):
        scores = (await reduced(federation, "x", "none")).scores
        return await stand_ins(federation, Problem(scores, TRAINING_ROWS, "diagnosis")), scores

    group = consortium(tmp_path, frame, x, analyses=["classifiers"])
    synthetic, view = group.compute(job)
    real = np.vstack([SiteData(cohort, group.study).evaluate(view) for cohort in group.cohorts])
    for label, level in enumerate(synthetic.classes):
        drawn, own = synthetic.x[synthetic.labels == label], real[train & (frame.diagnosis == level)]
        assert 1000 - 2 * 4 < len(drawn) <= 1000  # half of 2,000, rounded down to whole pairs at four sites
        weights = synthetic.weights[synthetic.labels == label]
        assert weights.sum() == pytest.approx(len(own))
        np.testing.assert_allclose(np.average(drawn, axis=0, weights=weights), own.mean(axis=0), atol=1e-9)
        np.testing.assert_allclose(drawn.std(axis=0), own.std(axis=0), rtol=0.1)


class ShrunkQda:
    def fit(self, x, y):
        self.classes, k = np.unique(y), x.shape[1]
        within = LinearDiscriminantAnalysis(store_covariance=True).fit(x, y).covariance_
        correlation = within / np.sqrt(np.outer(np.diag(within), np.diag(within)))
        self.densities = []
        for own in (x[y == name] for name in self.classes):
            sd = own.std(axis=0, ddof=1)
            covariance = np.cov(own.T) if len(own) >= 3 * k else correlation * np.outer(sd, sd)
            size = np.mean(sd**2 / np.diag(within))
            shrunk = ((len(own) - 1) * covariance + k * size * within) / (len(own) - 1 + k)
            self.densities.append((np.log(len(own)), multivariate_normal(own.mean(axis=0), shrunk)))
        return self

    def predict(self, x):
        return self.classes[np.argmax([prior + density.logpdf(x) for prior, density in self.densities], axis=0)]


@pytest.mark.parametrize(("name", "target"), CASES)
def test_qda_equals_its_pooled_definition(audit, name, target):
    row = one(audit[1], "classifiers", harmonization=name, target=target, classifier="qda")
    assert row.confusion == metrics.confusion_matrix(*predictions(audit, name, target, ShrunkQda())).tolist()


def test_baselines(audit):
    frame, results, _ = audit
    train, test = frame[training(frame)], frame[~training(frame)]
    overall = train.diagnosis.mode()[0]
    by_site = train.groupby("site").diagnosis.agg(lambda own: own.mode()[0] if len(own.mode()) == 1 else overall)
    row = one(results, "classifiers", harmonization="none", target="diagnosis", classifier="lda")
    assert row.site_only == pytest.approx((test.site.map(by_site) == test.diagnosis).mean())
    assert (row.chance, row.majority) == pytest.approx((0.5, (test.diagnosis == overall).mean()))
    row = one(results, "classifiers", harmonization="none", target="site", classifier="lda")
    assert (row.chance, row.majority) == pytest.approx((0.25, (test.site == "S3").mean()))


def test_the_interval_of_balanced_accuracy_covers_the_truth(rng):
    recalls, support = np.array([0.9, 0.5, 0.2, 0.7]), np.array([60, 8, 15, 30])
    covered = []
    for right in rng.binomial(support, recalls, size=(1000, 4)):
        low, high = Metrics(np.diag(right) + np.roll(np.diag(support - right), 1, axis=1)).balanced_interval
        covered.append(low <= recalls.mean() <= high)
    assert 0.92 < np.mean(covered) < 0.98


def test_sites_with_controls_only_or_men_only_take_part(tmp_path, rng):
    frame = people(rng, (40, 47, 53, 61, 30))
    frame.loc[frame.site == "S0", "diagnosis"] = "control"
    frame.loc[frame.site == "S1", "sex"] = "M"
    results = consortium(tmp_path, frame, embeddings(rng, frame), analyses=["classifiers"]).run()
    assert list(table(results, "classifiers").n_test) == [(frame.split == "test").sum()] * 16


def test_no_classifier_learns_a_label_that_moments_do_not_hold(tmp_path, rng):
    """The label is the sign of a product of three features. An SVM on the real rows learns it."""
    frame = people(rng, (400,) * 4)
    x, train = rng.normal(size=(len(frame), 3)), training(frame)
    frame["diagnosis"] = np.where(x.prod(axis=1) > 0, "patient", "control")
    assert SVC().fit(x[train], frame.diagnosis[train]).score(x[~train], frame.diagnosis[~train]) > 0.8
    results = consortium(tmp_path, frame, x, analyses=["classifiers"], harmonizers={}).run()
    rows = table(results, "classifiers", target="diagnosis")
    assert {"lda", "logistic", "rbf"} <= set(rows.classifier) and rows.accuracy.max() <= 0.62
