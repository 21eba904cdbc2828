"""The ``classifiers`` analysis: how well site and diagnosis can be told from the leading components."""

from asyncio import gather
from dataclasses import dataclass

import numpy as np

from fedaudit.analyses.classifiers import shortcut
from fedaudit.config.harmonizers import NONE
from fedaudit.config.study import SITE
from fedaudit.disclosure.releases import Entries, Scope
from fedaudit.errors import listing
from fedaudit.federation.federation import Federation
from fedaudit.federation.jobs import Degenerate, side_by_side
from fedaudit.harmonizers.study import harmonized, plan_harmonized, spaces
from fedaudit.protocol.selection import TEST_ROWS, Split, splits
from fedaudit.protocol.wire import Array
from fedaudit.results.rows import TableRow
from fedaudit.stats.classifiers.classes import Problem, class_moments
from fedaudit.stats.classifiers.predictions import Predicting, allow_confusions, confusions, labels
from fedaudit.stats.classifiers.scoring import Metrics
from fedaudit.stats.classifiers.standins import plan_stand_ins
from fedaudit.stats.classifiers.training import TRAINED_ON, trained
from fedaudit.stats.pca import Components, pca, plan_pca

_PURPOSE = "classifiers"


class Classification(TableRow):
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
    trained_on: str | None = None
    """The training rows' ``moments``, or ``stand-ins`` that were drawn from those. It was scored on real rows."""


def releases(scope: Scope) -> Entries:
    study = scope.study
    for features, name in spaces(study):
        for split in splits(study):
            view = yield from plan_harmonized(scope, features, name, split.harmonize)
            scores = yield from plan_pca(scope, view, split.train)
            for target in filter(None, [SITE, study.target]):
                yield from plan_stand_ins(scope, Problem(scores, split.train, target))
                yield allow_confusions(study, scores, split.test, target, _PURPOSE, len(TRAINED_ON))
            if study.target:
                yield from shortcut.plan_shortcut(scope, scores, split.test)


async def classifiers(federation: Federation) -> list[TableRow]:
    study = federation.study
    if study.protocol == "transductive":
        federation.note(
            "transductive",
            "The protocol is transductive: harmonizers were fitted on the test rows too, so results after them are "
            "no estimate for new participants.",
        )
    if not federation.sizes(TEST_ROWS):
        raise Degenerate("there are no test rows")
    jobs = {
        f"classifying {target} from {features} (harmonization {name})": _compare(federation, features, name, target)
        for features, name in spaces(study)
        for target in filter(None, [SITE, study.target])
    }
    return await side_by_side(federation, jobs)


@dataclass(frozen=True)
class _Fold:
    components: Components
    labels: tuple[str, ...]
    confusions: Array
    """One for each classifier."""
    commonest: float
    """The test rows in the commonest class of the training rows."""
    site_only: Array | None = None
    """The confusion matrix of the site label alone. Like ``within_sites`` it is None if the target is the site."""
    within_sites: shortcut.Separation | None = None


async def _fold(federation: Federation, features: str, name: str, target: str, split: Split) -> _Fold:
    components = await pca(federation, await harmonized(federation, features, name, split.harmonize), split.train)
    scores = components.scores
    problem = Problem(scores, split.train, target)
    classes, models = await gather(class_moments(federation, problem), trained(federation, problem))
    names = labels(federation.study, target, classes.names)
    sizes = dict(zip(classes.names, classes.n, strict=True))
    largest = [names.index(label) for label in sizes if sizes[label] == classes.n.max()]

    scored = confusions(federation, scores, split.test, target, _PURPOSE, models)
    if target == SITE:
        if absent := [site for site in federation.sizes(split.test) if site not in names]:
            federation.note(
                "site_not_a_class",
                f"{listing(absent)} is too small to be a class under the disjoint protocol.",
                sites=absent,
            )
        counts = await scored
        return _Fold(components, names, counts, counts[0][largest].sum(axis=1).max())
    overall = np.array([sizes.get(level, 0) for level in names]) / classes.n.sum()
    majority = shortcut.Majority(rows=split.test, purpose=shortcut.PURPOSE, by=target, overall=overall)
    lda = Predicting(view=scores, rows=split.test, purpose=shortcut.PURPOSE, by=target, models=models[:1])
    counts, site_only, within_sites = await gather(
        scored, federation.sum(shortcut.site_majority, majority), federation.sum(shortcut.within_site_separation, lda)
    )
    return _Fold(components, names, counts, counts[0][largest].sum(axis=1).max(), site_only.values, within_sites)


async def _compare(federation: Federation, features: str, name: str, target: str) -> list[TableRow]:
    study = federation.study
    folds = await gather(*(_fold(federation, features, name, target, split) for split in splits(study)))
    scored = [Metrics(counts) for counts in np.sum([fold.confusions for fold in folds], axis=0)]
    by_site_label = [fold.site_only for fold in folds if fold.site_only is not None]
    site_only = Metrics(np.sum(by_site_label, axis=0)) if by_site_label else None
    findings: list[TableRow] = [*folds[0].components.table_rows(name)] if target == SITE else []
    for classifier, metrics in zip(TRAINED_ON, scored, strict=True):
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
                trained_on=TRAINED_ON[classifier],
            )
        )
    if within_sites := [fold.within_sites for fold in folds if fold.within_sites]:
        findings += shortcut.shortcut(features, name, scored[0].counts, sum(within_sites[1:], within_sites[0]))
    return findings
