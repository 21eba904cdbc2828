"""The ``classifiers`` analysis: how well site and diagnosis can be told from the leading components."""

from asyncio import gather
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedaudit.analyses.classifiers import shortcut
from fedaudit.analyses.classifiers.saving import TrainedClassifiers
from fedaudit.config.harmonizers import NONE
from fedaudit.config.study import SITE, Study
from fedaudit.disclosure.refusals import Withheld
from fedaudit.disclosure.releases import Entries, Planning, Scope, releases_of
from fedaudit.errors import listing
from fedaudit.federation.federation import Federation
from fedaudit.federation.jobs import Degenerate, side_by_side
from fedaudit.harmonizers.study import harmonized, plan_harmonized, spaces
from fedaudit.protocol.selection import TEST_ROWS, Selection, Split, splits
from fedaudit.protocol.views import View
from fedaudit.protocol.wire import Array
from fedaudit.results.rows import TableRow
from fedaudit.stats.classifiers.auc import Auc, allow_score_bins, auc_columns, binned_aucs
from fedaudit.stats.classifiers.classes import Classes, Problem, class_moments
from fedaudit.stats.classifiers.models import Classifier
from fedaudit.stats.classifiers.predictions import Predicting, allow_confusions, confusions, kept_confusion, labels
from fedaudit.stats.classifiers.scoring import Metrics
from fedaudit.stats.classifiers.standins import plan_stand_ins, stand_ins
from fedaudit.stats.classifiers.training import TRAINED_ON, trained
from fedaudit.stats.pca import Components, pca, plan_pca
from fedaudit.stats.terms import site_and_target

_PURPOSE = "classifiers"
_LDA = list(TRAINED_ON).index("lda")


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
    """A row for each true label, and a column for each predicted one. Empty where those are very many sites."""
    trained_on: str | None = None
    """The training rows' ``moments``, or ``stand-ins`` that were drawn from those. It was scored on real rows."""
    auc: float | None = None
    """For the target alone, among the test rows of all sites. It is approximate: scores are counted in ten bins."""
    auc_low: float | None = None
    auc_high: float | None = None


def releases(scope: Scope) -> Entries:
    study = scope.study
    for features, harmonization in spaces(study):
        for split in splits(study):
            scores = yield from _plan_scores(scope, features, harmonization, split)
            for target in site_and_target(study):
                yield from plan_stand_ins(scope, Problem(scores, split.train, target))
                yield allow_confusions(study, scores, split.test, target, _PURPOSE, len(TRAINED_ON))
            if study.target:
                yield from shortcut.plan_shortcut(scope, scores, split.test)


@releases_of("classifiers", version=2)
def _releases_for_the_auc(scope: Scope) -> Entries:
    study = scope.study
    if not study.target:
        return
    for features, harmonization in spaces(study):
        for split in splits(study):
            scores = yield from _plan_scores(scope, features, harmonization, split)
            yield allow_score_bins(study, scores, split.test, len(TRAINED_ON))


def _plan_scores(scope: Scope, features: str, harmonization: str, split: Split) -> Planning[View]:
    view = yield from plan_harmonized(scope, features, harmonization, split.harmonize)
    return (yield from plan_pca(scope, view, split.train))


async def classifiers(federation: Federation) -> list[TableRow]:
    """Train the classifiers of the site and of the target, and score them on the sites' test rows.

    They see the leading principal components of each feature set, raw and after each harmonizer. The coordinator
    trains them from released moments, and the sites return only counts of their predictions.

    Returns
    -------
    list of TableRow
        A ``Classification`` for each classifier, a ``Component`` for each component, and with a target a ``Shortcut``.

    Raises
    ------
    Degenerate
        If there are no test rows.
    """
    study = federation.study
    if study.protocol == "transductive":
        federation.note(
            "transductive",
            "The protocol is transductive: harmonizers were fitted on the test rows too, so results after them are "
            "no estimate for new participants.",
        )
    if not federation.sizes(TEST_ROWS):
        raise Degenerate("there are no test rows")
    jobs = {}
    for features, harmonization in spaces(study):
        for target in site_and_target(study):
            name = f"classifying {target} from {features} (harmonization {harmonization})"
            jobs[name] = _classify(federation, features, harmonization, target)
    return await side_by_side(federation, jobs)


@dataclass(frozen=True)
class _Fold:
    """What the sites counted for one split into training and test rows."""

    components: Components
    labels: tuple[str, ...]
    classifiers: tuple[str, ...]
    confusions: Array
    """One for each classifier."""
    majority_hits: float
    """The test rows in the commonest class of the training rows."""
    site_only: Array | None = None
    """The confusion matrix of the site label alone. Like ``within_sites`` it is None if the target is the site."""
    within_sites: shortcut.Separation | None = None
    aucs: Sequence[Auc | None] = (None,) * len(TRAINED_ON)


async def _fold(federation: Federation, features: str, harmonization: str, target: str, split: Split) -> _Fold:
    view = await harmonized(federation, features, harmonization, split.harmonize)
    components = await pca(federation, view, split.train)
    scores = components.scores
    problem = Problem(scores, split.train, target)
    classes, by_name = await gather(class_moments(federation, problem), trained(federation, problem))
    models = list(by_name.values())
    names = labels(federation.study, target, classes.names)
    training_sizes = _sizes_by_label(classes, names)

    scoring = confusions(federation, scores, split.test, target, _PURPOSE, models)
    if target == SITE:
        _note_sites_without_class(federation, split, names)
        counts = await scoring
        return _Fold(components, names, tuple(by_name), counts, _majority_hits(counts[0], training_sizes))

    shares = training_sizes / training_sizes.sum()
    majority = shortcut.Majority(rows=split.test, purpose=shortcut.PURPOSE, by=target, overall=shares)
    lda = Predicting(view=scores, rows=split.test, purpose=shortcut.PURPOSE, by=target, models=[by_name["lda"]])
    counts, site_only, within_sites, aucs = await gather(
        scoring,
        federation.sum(shortcut.site_majority, majority),
        federation.sum(shortcut.within_site_separation, lda),
        _aucs(federation, harmonization, problem, split.test, models),
    )
    if split.test == TEST_ROWS:
        federation.kept.append(TrainedClassifiers(harmonization, components, by_name))
    majority_hits = _majority_hits(counts[0], training_sizes)
    return _Fold(components, names, tuple(by_name), counts, majority_hits, site_only.values, within_sites, aucs)


async def _aucs(
    federation: Federation, harmonization: str, problem: Problem, rows: Selection, models: Sequence[Classifier]
) -> Sequence[Auc | None]:
    """The accuracies stand without an AUC, as where a site approved the study before fedaudit had one."""
    try:
        federation.require_approval(2)
        synthetic = await stand_ins(federation, problem)
        return await binned_aucs(federation, problem.view, rows, models, synthetic.x)
    except Withheld as refusal:
        federation.omit(f"the AUC of {problem.view.features} (harmonization {harmonization})", refusal)
        return [None] * len(models)


def _sizes_by_label(classes: Classes, names: Sequence[str]) -> Array:
    """The training rows of each label. A level that none of them has gets 0."""
    sizes = dict(zip(classes.names, classes.n, strict=True))
    return np.array([sizes.get(name, 0) for name in names])


def _majority_hits(confusion: Array, training_sizes: Array) -> float:
    """The test rows of the largest training class. Of equally large classes, the one with most test rows counts."""
    test_sizes = confusion.sum(axis=1)
    return test_sizes[training_sizes == training_sizes.max()].max()


def _note_sites_without_class(federation: Federation, split: Split, names: Sequence[str]) -> None:
    absent = [site for site in federation.sizes(split.test) if site not in names]
    if absent:
        federation.note(
            "site_not_a_class",
            f"{listing(absent)} is too small to be a class under the disjoint protocol.",
            sites=absent,
        )


async def _classify(federation: Federation, features: str, harmonization: str, target: str) -> list[TableRow]:
    """The rows of one target in one space, with the counts of all folds added up."""
    study = federation.study
    folds = await gather(*(_fold(federation, features, harmonization, target, split) for split in splits(study)))
    counts = np.sum([fold.confusions for fold in folds], axis=0)
    by_site_label = [fold.site_only for fold in folds if fold.site_only is not None]
    site_only = Metrics(np.sum(by_site_label, axis=0)) if by_site_label else None
    majority_hits = sum(fold.majority_hits for fold in folds)

    rows: list[TableRow] = []
    if target == SITE:  # the target's classifiers see the same components, so these rows are given once
        rows += folds[0].components.table_rows(harmonization)
    for place, (classifier, confusion) in enumerate(zip(folds[0].classifiers, counts, strict=True)):
        metrics = Metrics(confusion)
        chance = 1 / len(metrics.recalls)
        accuracy_low, accuracy_high = metrics.accuracy_interval
        balanced_low, balanced_high = metrics.balanced_interval
        rows.append(
            Classification(
                features=features,
                harmonization=harmonization,
                target=target,
                classifier=classifier,
                accuracy=metrics.accuracy,
                balanced_accuracy=metrics.balanced_accuracy,
                precision=metrics.precision,
                recall=metrics.accuracy,
                f1=metrics.f1,
                accuracy_low=accuracy_low,
                accuracy_high=accuracy_high,
                balanced_accuracy_low=balanced_low,
                balanced_accuracy_high=balanced_high,
                chance=chance,
                majority=majority_hits / metrics.support.sum(),
                site_only=site_only.accuracy if site_only else None,
                site_only_balanced=site_only.balanced_accuracy if site_only else None,
                n_test=metrics.support.sum(),
                protocol=study.protocol,
                folds=len(folds),
                artefact=_is_artefact(study, harmonization, metrics, chance),
                labels=list(folds[0].labels),
                confusion=kept_confusion(target, confusion),
                trained_on=TRAINED_ON[classifier],
                **auc_columns([fold.aucs[place] for fold in folds]),
            )
        )
    separations = [fold.within_sites for fold in folds if fold.within_sites]
    if separations:
        within_sites = sum(separations[1:], start=separations[0])
        rows += shortcut.shortcut(features, harmonization, counts[_LDA], within_sites)
    return rows


def _is_artefact(study: Study, harmonization: str, metrics: Metrics, chance: float) -> bool:
    """Whether a harmonizer's fit has pushed the accuracy below chance.

    A harmonizer that was fitted on the test rows too is known to do so, and any shortfall counts. Otherwise the whole
    interval must lie below chance.
    """
    if harmonization == NONE:
        return False
    if study.protocol == "transductive":
        return metrics.balanced_accuracy < chance
    _, high = metrics.balanced_interval
    return high < chance
