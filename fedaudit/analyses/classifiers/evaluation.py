"""The ``classifiers`` analysis: how well site and diagnosis can be told from the leading components."""

from asyncio import gather
from dataclasses import dataclass

import numpy as np

from fedaudit.analyses.base import Degenerate, Finding, analysis, side_by_side
from fedaudit.analyses.classifiers.classes import Problem, class_moments
from fedaudit.analyses.classifiers.discriminants import lda, qda
from fedaudit.analyses.classifiers.logistic import logistic
from fedaudit.analyses.classifiers.rbf import rbf
from fedaudit.analyses.classifiers.scoring import Metrics, Predicting, confusion, separation
from fedaudit.analyses.harmonization.study import harmonizations, harmonized
from fedaudit.analyses.pca import Components, pca
from fedaudit.config.harmonizers import NONE
from fedaudit.config.study import SITE
from fedaudit.core.selection import ALL_ROWS, TEST_ROWS, Selection, Split, splits
from fedaudit.core.views import SiteData, Step
from fedaudit.core.wire import Array
from fedaudit.errors import listing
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
    precision: float | None
    recall: float
    f1: float | None
    """None in ``dp`` mode, like precision. No confusion matrix leaves there."""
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
    protocol: str
    folds: int
    """With more than one, everything was refitted in each fold, and the counts are added up."""
    artefact: bool
    """Below chance because of the harmonizer's fit, and so no sign that the site is gone."""
    labels: list[str]
    confusion: list[list[int]]
    """A row for each true label, and a column for each predicted one."""


class Shortcut(Finding):
    """How well LDA separates the target's levels among all test rows, and among those of one site. Chance is 0.5."""

    table = "shortcut"
    features: str
    harmonization: str
    overall: float
    overall_low: float
    within_sites: float | None
    """None if no site has two levels among its test rows."""
    within_sites_low: float | None
    within_sites_high: float | None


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
    study = federation.study
    if study.protocol == "transductive":
        federation.notes.add(
            "The protocol is transductive: harmonizers were fitted on the test rows too, so results after them are "
            "no estimate for new participants."
        )
    if not federation.sizes(TEST_ROWS):
        raise Degenerate("there are no test rows")
    jobs = {
        f"classifying {target} from {features} (harmonization {name})": _compare(federation, features, name, target)
        for features in study.features
        for name in harmonizations(study)
        for target in filter(None, [SITE, study.target])
    }
    return await side_by_side(federation, jobs)


@dataclass(frozen=True)
class _Fold:
    components: Components
    labels: tuple[str, ...]
    confusions: list[Array]
    """One for each classifier and then, unless the target is the site, one for the site label alone."""
    lda_by_site: list[Array]
    commonest: float
    """The test rows in the commonest class of the training rows."""


async def _fold(federation: Federation, features: str, name: str, target: str, split: Split) -> _Fold:
    study = federation.study
    components = await pca(federation, await harmonized(federation, features, name, split.harmonize), split.train)
    problem = Problem(components.scores, split.train, target)
    classes = await class_moments(federation, problem)
    labels = classes.names if target == SITE else study.levels(target)
    if absent := [site for site in federation.sizes(split.test) if target == SITE and site not in labels]:
        federation.notes.add(f"{listing(absent)} is too small to be a class under the disjoint protocol.")

    models = await gather(*(fit(federation, problem) for fit in CLASSIFIERS.values()))
    if target != SITE:
        untested = Selection(
            parts=tuple(part for part in ALL_ROWS.within(study) if part not in split.test.within(study))
        )
        majority = SiteMajority(rows=untested, classes=classes.names, overall=classes.n / classes.n.sum())
        models.append(problem.view.then(majority))
    queries = [
        Predicting(view=view, rows=split.test, target=target, classes=classes.names, labels=labels) for view in models
    ]
    totals, by_site = await gather(
        gather(*(federation.sum(confusion, query, sites=labels if target == SITE else None) for query in queries)),
        federation.each(confusion, queries[0], sites=() if target == SITE else None),
    )
    commonest = [labels.index(label) for label, n in zip(classes.names, classes.n, strict=True) if n == classes.n.max()]
    confusions = [total.values for total in totals]
    return _Fold(
        components,
        labels,
        confusions,
        [own.values for own in by_site.values()],
        confusions[0][commonest].sum(axis=1).max(),
    )


async def _compare(federation: Federation, features: str, name: str, target: str) -> list[Finding]:
    study = federation.study
    folds = await gather(*(_fold(federation, features, name, target, split) for split in splits(study)))
    scored = [Metrics(counts) for counts in np.sum([fold.confusions for fold in folds], axis=0)]
    site_only = scored.pop() if target != SITE else None
    findings: list[Finding] = [*folds[0].components.findings(name)] if target == SITE else []
    for classifier, metrics in zip(CLASSIFIERS, scored, strict=True):
        chance, (low, high) = 1 / len(metrics.recalls), metrics.balanced_interval
        findings.append(
            Classification(
                features=features,
                harmonization=name,
                target=target,
                classifier=classifier,
                accuracy=metrics.accuracy,
                balanced_accuracy=metrics.balanced_accuracy,
                precision=metrics.precision,
                recall=metrics.accuracy,
                f1=metrics.f1,
                accuracy_low=metrics.accuracy_interval[0],
                accuracy_high=metrics.accuracy_interval[1],
                balanced_accuracy_low=low,
                balanced_accuracy_high=high,
                chance=chance,
                majority=sum(fold.commonest for fold in folds) / metrics.support.sum(),
                site_only=site_only.accuracy if site_only else None,
                site_only_balanced=site_only.balanced_accuracy if site_only else None,
                n_test=metrics.support.sum(),
                protocol=study.protocol,
                folds=len(folds),
                artefact=name != NONE
                and (metrics.balanced_accuracy if study.protocol == "transductive" else high) < chance,
                labels=list(folds[0].labels),
                confusion=metrics.counts.tolist(),
            )
        )
    by_site = [counts for fold in folds for counts in fold.lda_by_site]
    if by_site and (overall := separation([np.sum(by_site, axis=0)])):
        within = separation(by_site)
        findings.append(
            Shortcut(
                features=features,
                harmonization=name,
                overall=overall[0],
                overall_low=overall[0] - overall[1],
                within_sites=within[0] if within else None,
                within_sites_low=within[0] - within[1] if within else None,
                within_sites_high=within[0] + within[1] if within else None,
            )
        )
    return findings
