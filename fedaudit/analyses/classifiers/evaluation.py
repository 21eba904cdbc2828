"""The ``classifiers`` analysis: how well site and diagnosis can be told from the leading components."""

from asyncio import gather

import numpy as np

from fedaudit.analyses.base import Degenerate, Finding, analysis, side_by_side
from fedaudit.analyses.classifiers.classes import Problem, class_moments
from fedaudit.analyses.classifiers.discriminants import lda, qda
from fedaudit.analyses.classifiers.logistic import logistic
from fedaudit.analyses.classifiers.rbf import rbf
from fedaudit.analyses.classifiers.scoring import Metrics, Predicting, confusion
from fedaudit.analyses.harmonizers import harmonizations, harmonized
from fedaudit.analyses.pca import pca
from fedaudit.config.study import SITE
from fedaudit.core.selection import TEST_ROWS, TRAINING_ROWS, Selection
from fedaudit.core.views import SiteData, Step, View
from fedaudit.core.wire import Array
from fedaudit.federation.federation import Federation

CLASSIFIERS = {"lda": lda, "logistic": logistic, "rbf": rbf, "qda": qda}


class Classification(Finding):
    """Intervals are at 95 %, and cover the sampling of test rows, not that of training rows."""

    table = "classifiers"
    features: str
    harmonization: str
    target: str
    classifier: str
    accuracy: float
    balanced_accuracy: float
    precision: float
    recall: float
    f1: float
    accuracy_low: float
    accuracy_high: float
    balanced_accuracy_low: float
    balanced_accuracy_high: float
    chance: float
    majority: float
    """The accuracy of always naming the commonest class of the training rows."""
    site_only: float | None
    """The accuracy of naming the commonest class of one's own site. None when the target is the site."""
    site_only_balanced: float | None
    n_test: int
    labels: list[str]
    confusion: list[list[int]]
    """A row for each true label, and a column for each predicted one."""


class SiteMajority(Step):
    """Scores that ignore the features: how common each class is among the site's own ``rows``."""

    rows: Selection
    classes: tuple[str, ...]
    overall: Array
    """The consortium's shares, which break ties."""

    def width(self, before: int) -> int:
        return len(self.classes)

    def fitted_on(self) -> Selection:
        return self.rows

    def apply(self, x: Array, site: SiteData) -> Array:
        labels = site.cohort.variables[str(site.study.target)][site.mask(self.rows)]
        return np.tile(np.equal.outer(self.classes, labels).sum(axis=1) + self.overall / 2, (len(x), 1))


@analysis
async def classifiers(federation: Federation) -> list[Finding]:
    jobs = {
        f"Classification from {features} (harmonization {name})": _in_one_space(federation, features, name)
        for features in federation.study.features
        for name in harmonizations(federation.study)
    }
    return await side_by_side(federation, jobs)


async def _in_one_space(federation: Federation, features: str, name: str) -> list[Finding]:
    if not federation.sizes(TEST_ROWS):
        raise Degenerate("there are no test rows")
    components = await pca(federation, await harmonized(federation, features, name), TRAINING_ROWS)
    jobs = {
        f"Classification of {target} from {features} (harmonization {name})": _compare(
            federation, Problem(components.scores, TRAINING_ROWS, target), name
        )
        for target in filter(None, [SITE, federation.study.target])
    }
    return [*components.findings(name), *await side_by_side(federation, jobs)]


async def _compare(federation: Federation, problem: Problem, harmonization: str) -> list[Classification]:
    classes = await class_moments(federation, problem)
    labels = classes.names if problem.target == SITE else federation.study.levels(problem.target)

    async def score(scores: View) -> Metrics:
        query = Predicting(view=scores, rows=TEST_ROWS, target=problem.target, classes=classes.names, labels=labels)
        return Metrics((await federation.sum(confusion, query)).values)

    models = await gather(*(fit(federation, problem) for fit in CLASSIFIERS.values()))
    if problem.target != SITE:
        shares = classes.n / classes.n.sum()
        models.append(problem.view.then(SiteMajority(rows=problem.rows, classes=classes.names, overall=shares)))
    scored = await gather(*map(score, models))
    site_only = scored.pop() if problem.target != SITE else None
    commonest = [labels.index(name) for name, n in zip(classes.names, classes.n, strict=True) if n == classes.n.max()]
    return [
        Classification(
            features=problem.view.features,
            harmonization=harmonization,
            target=problem.target,
            classifier=name,
            accuracy=metrics.accuracy,
            balanced_accuracy=metrics.balanced_accuracy,
            precision=metrics.precision,
            recall=metrics.accuracy,
            f1=metrics.f1,
            accuracy_low=metrics.accuracy_interval[0],
            accuracy_high=metrics.accuracy_interval[1],
            balanced_accuracy_low=metrics.balanced_interval[0],
            balanced_accuracy_high=metrics.balanced_interval[1],
            chance=1 / len(metrics.recalls),
            majority=metrics.support[commonest].max() / metrics.support.sum(),
            site_only=site_only.accuracy if site_only else None,
            site_only_balanced=site_only.balanced_accuracy if site_only else None,
            n_test=metrics.support.sum(),
            labels=list(labels),
            confusion=metrics.counts.tolist(),
        )
        for name, metrics in zip(CLASSIFIERS, scored, strict=True)
    ]
