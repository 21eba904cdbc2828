"""The privacy–utility curve: what harmonizing, dropping components and adding noise do to site, diagnosis and age.

Every point follows from moments that have left already. Sites only return counts of predictions for it.
"""

from asyncio import gather
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fedaudit.analyses.leakage.attributes import Blur, held_out_r2, plan_held_out_r2, training_moments
from fedaudit.analyses.leakage.space import probed
from fedaudit.config.harmonizers import NONE
from fedaudit.config.study import SITE
from fedaudit.disclosure.releases import Entries, Scope, allow
from fedaudit.federation.federation import Federation
from fedaudit.federation.jobs import if_possible, side_by_side
from fedaudit.harmonizers.study import harmonizations
from fedaudit.protocol.selection import TEST_ROWS, TRAINING_ROWS, disjoint_split
from fedaudit.protocol.views import View
from fedaudit.protocol.wire import Array
from fedaudit.results.rows import TableRow
from fedaudit.stats.classifiers.classes import Classes, Problem, class_covariances, class_moments, plan_classes
from fedaudit.stats.classifiers.discriminants import linear_discriminant, quadratic_discriminant
from fedaudit.stats.classifiers.models import Classifier
from fedaudit.stats.classifiers.predictions import (
    Predicting,
    allow_confusions,
    balanced,
    confusions,
    scored_sites,
    site_hits,
)
from fedaudit.stats.classifiers.scoring import Metrics, mean_recall
from fedaudit.stats.terms import AGE, has_continuous_age

_PURPOSE = "trade-off"
_FEWER_COMPONENTS = (10, 5, 2)
_NOISE_MULTIPLES = (0.5, 1, 2, 4)
_USEFUL_R2 = 0.05
"""Age counts towards utility only if the raw features predict it better than this."""


class TradeOff(TableRow):
    """One way to share a feature set. Accuracies are balanced; a value is None where there is nothing to predict."""

    table = "tradeoff"
    features: str
    harmonization: str
    components: int
    noise: float
    """The SD of Gaussian noise on each component, as a multiple of the components' root mean square."""
    site_accuracy: float
    """The better of lda and qda."""
    site_chance: float
    target_accuracy: float | None
    target_accuracy_low: float | None
    target_chance: float | None
    age_r2: float | None
    identifiability_left: float | None = None
    """Site accuracy above chance, as a share of that of the raw features. None if theirs is not above chance."""
    utility_kept: float | None = None
    """Likewise, averaged over those of the target and age that the raw features predict."""
    best: bool = False
    """It has the largest ``utility_kept`` less ``identifiability_left``, on the very rows that chose it."""


def _settings(width: int) -> list[Blur]:
    """The points of a curve: all as it is, fewer components, and more noise. Noise is a multiple of their size."""
    settings = [Blur(width, 0.0)]
    settings += [Blur(kept, 0.0) for kept in _FEWER_COMPONENTS if kept < width]
    settings += [Blur(width, noise) for noise in _NOISE_MULTIPLES]
    return settings


def plan_tradeoff(scope: Scope, view: View) -> Entries:
    study = scope.study
    points = len(_settings(view.width))
    yield from plan_classes(scope, Problem(view, disjoint_split(study).train, SITE), spreads=True)
    yield allow(site_hits, {"values": (2 * points,)}, separately=True, view=view, rows=TEST_ROWS, purpose=_PURPOSE)
    if study.target:
        yield from plan_classes(scope, Problem(view, TRAINING_ROWS, study.target))
        yield allow_confusions(study, view, TEST_ROWS, study.target, _PURPOSE, points)
    if has_continuous_age(study):
        yield from plan_held_out_r2(scope, view, AGE, _PURPOSE, points)


async def tradeoffs(federation: Federation, features: str) -> list[TradeOff]:
    """A curve for each harmonization of a feature set, with each point set beside the raw features."""
    jobs = {}
    for harmonization in harmonizations(federation.study):
        name = f"the trade-off of {features} (harmonization {harmonization})"
        jobs[name] = _curve(federation, features, harmonization)
    points = [row for row in await side_by_side(federation, jobs) if isinstance(row, TradeOff)]
    if not points or points[0].harmonization != NONE:
        return points  # there are no raw features to compare with
    raw = points[0]
    return _with_best_marked([_compared(point, raw) for point in points])


async def _curve(federation: Federation, features: str, harmonization: str) -> list[TradeOff]:
    study = federation.study
    view = await probed(federation, features, harmonization)
    of_sites = Problem(view, disjoint_split(study).train, SITE)
    of_levels = Problem(view, TRAINING_ROWS, study.target) if study.target else None
    # The moments of age are not used until ``held_out_r2``, and asking for them now saves a round.
    sites, covariances, levels, _ = await gather(
        class_moments(federation, of_sites),
        class_covariances(federation, of_sites),
        if_possible(class_moments(federation, of_levels) if of_levels else None),
        if_possible(training_moments(federation, view, AGE) if has_continuous_age(study) else None),
    )

    root_mean_square = np.sqrt(np.trace(sites.scatter) / sites.n.sum() / view.width)
    settings = _settings(view.width)
    blurs = [Blur(setting.components, setting.noise * root_mean_square) for setting in settings]
    site_accuracies, target_scores, age_r2s = await gather(
        _site_accuracies(federation, view, sites, covariances, blurs),
        if_possible(_target_scores(federation, view, levels, blurs) if levels else None),
        if_possible(held_out_r2(federation, view, AGE, _PURPOSE, blurs) if has_continuous_age(study) else None),
    )

    points = []
    for place, setting in enumerate(settings):
        target = target_scores[place] if target_scores else None
        points.append(
            TradeOff(
                features=features,
                harmonization=harmonization,
                components=setting.components,
                noise=setting.noise,
                site_accuracy=site_accuracies[place],
                site_chance=1 / len(sites.names),
                target_accuracy=target.balanced_accuracy if target else None,
                target_accuracy_low=target.balanced_interval[0] if target else None,
                target_chance=1 / len(levels.names) if levels else None,
                age_r2=age_r2s[place] if age_r2s else None,
            )
        )
    return points


async def _site_accuracies(
    federation: Federation, view: View, sites: Classes, covariances: Array, blurs: Sequence[Blur]
) -> Array:
    """For each blur, the better balanced accuracy of LDA and QDA."""
    models: list[Classifier] = []
    for blur in blurs:
        kept = blur.components
        classes = _blurred(sites, blur)
        blurred_covariances = covariances[:, :kept, :kept] + blur.noise**2 * np.eye(kept)
        lda = linear_discriminant(classes, equal_priors=True)
        qda = quadratic_discriminant(classes, blurred_covariances, equal_priors=True)
        models += [lda.with_noise(blur.noise), qda.with_noise(blur.noise)]

    query = Predicting(view=view, rows=TEST_ROWS, purpose=_PURPOSE, models=models)
    hits = await federation.each(site_hits, query, sites=scored_sites(federation, TEST_ROWS, sites.names))
    sizes = federation.sizes(TEST_ROWS)
    recalls = [of_site.values / sizes[site] for site, of_site in hits.items()]
    accuracies = mean_recall(np.array(recalls))
    return accuracies.reshape(len(blurs), 2).max(axis=1)


async def _target_scores(federation: Federation, view: View, levels: Classes, blurs: Sequence[Blur]) -> list[Metrics]:
    """For each blur, how LDA does on the target."""
    target = str(federation.study.target)
    models = [linear_discriminant(_blurred(levels, blur), equal_priors=True).with_noise(blur.noise) for blur in blurs]
    counts = await confusions(federation, view, TEST_ROWS, target, _PURPOSE, models)
    return [balanced(confusion, target) for confusion in counts]


def _blurred(classes: Classes, blur: Blur) -> Classes:
    """The moments that blurred training rows would have, in expectation."""
    leading = classes.leading(blur.components)
    from_noise = classes.n.sum() * blur.noise**2 * np.eye(blur.components)
    return replace(leading, scatter=leading.scatter + from_noise)


def _compared(point: TradeOff, raw: TradeOff) -> TradeOff:
    """The point, with the shares that it has left of the raw features' identifiability and utility."""
    identifiability = None
    if raw.site_accuracy > raw.site_chance:
        identifiability = _share_left(point.site_accuracy, raw.site_accuracy, raw.site_chance)
    utilities = []
    if raw.target_accuracy and raw.target_chance and (raw.target_accuracy_low or 0) > raw.target_chance:
        utilities.append(_share_left(point.target_accuracy, raw.target_accuracy, raw.target_chance))
    if raw.age_r2 and raw.age_r2 > _USEFUL_R2:
        utilities.append(_share_left(point.age_r2, raw.age_r2, chance=0))
    utility = float(np.mean(utilities)) if utilities else None
    return point.model_copy(update={"identifiability_left": identifiability, "utility_kept": utility})


def _share_left(score: float | None, raw_score: float, chance: float) -> float:
    """How much of the raw score's lead over chance is left. From 0.9 to 0.6 with chance at 0.5, it is a quarter."""
    if score is None:
        return 0.0
    return float(np.clip((score - chance) / (raw_score - chance), 0, 1))


def _with_best_marked(points: list[TradeOff]) -> list[TradeOff]:
    if points[0].utility_kept is None or points[0].identifiability_left is None:
        return points
    best = max(points, key=lambda point: (point.utility_kept or 0) - (point.identifiability_left or 0))
    return [point.model_copy(update={"best": point is best}) for point in points]
