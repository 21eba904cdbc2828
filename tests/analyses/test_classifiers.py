import numpy as np
import pytest
from scipy.stats import multivariate_normal
from sklearn import metrics
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC
from statsmodels.stats.proportion import proportion_confint

from fedaudit.analyses.classifiers.scoring import Metrics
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
@pytest.mark.parametrize(
    ("classifier", "model"),
    [("lda", LinearDiscriminantAnalysis()), ("logistic", LogisticRegression(solver="newton-cholesky", tol=1e-10))],
)
def test_predictions_and_metrics_equal_scikit_learn(audit, name, target, classifier, model):
    truth, predicted = predictions(audit, name, target, model)
    row = one(audit[1], "classifiers", harmonization=name, target=target, classifier=classifier)
    assert row.confusion == metrics.confusion_matrix(truth, predicted, labels=row.labels).tolist()
    weighted = metrics.precision_recall_fscore_support(truth, predicted, average="weighted", zero_division=0)[:3]
    assert (row.precision, row.recall, row.f1) == pytest.approx(weighted)
    assert row.balanced_accuracy == pytest.approx(metrics.balanced_accuracy_score(truth, predicted))
    interval = proportion_confint((truth == predicted).sum(), len(truth), method="wilson")
    assert (row.accuracy_low, row.accuracy_high) == pytest.approx(interval)


@pytest.mark.parametrize(("name", "target"), CASES)
def test_rbf_is_at_most_five_points_below_the_exact_svm(audit, name, target):
    exact = metrics.accuracy_score(*predictions(audit, name, target, SVC()))
    assert one(audit[1], "classifiers", harmonization=name, target=target, classifier="rbf").accuracy >= exact - 0.05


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
