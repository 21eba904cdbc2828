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
from fedaudit.config.study import SITE, Study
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
from fedaudit.stats.classifiers.scoring import Metrics

_PURPOSE = "trade-off"
_FEWER = (10, 5, 2)
_NOISE = (0.5, 1, 2, 4)
_USEFUL_R2 = 0.05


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


def _settings(width: int) -> list[tuple[int, float]]:
    """The components that are kept, and the noise as a multiple of their root mean square."""
    return [(width, 0.0), *((kept, 0.0) for kept in _FEWER if kept < width), *((width, noise) for noise in _NOISE)]


def _has_age(study: Study) -> bool:
    return "age" in study.variables and not study.levels("age")


def plan_tradeoff(scope: Scope, view: View) -> Entries:
    study, points = scope.study, len(_settings(view.width))
    yield from plan_classes(scope, Problem(view, disjoint_split(study).train, SITE), spreads=True)
    yield allow(site_hits, {"values": (2 * points,)}, separately=True, view=view, rows=TEST_ROWS, purpose=_PURPOSE)
    if study.target:
        yield from plan_classes(scope, Problem(view, TRAINING_ROWS, study.target))
        yield allow_confusions(study, view, TEST_ROWS, study.target, _PURPOSE, points)
    if _has_age(study):
        yield from plan_held_out_r2(scope, view, "age", _PURPOSE, points)


async def tradeoffs(federation: Federation, features: str) -> list[TradeOff]:
    jobs = {
        f"the trade-off of {features} (harmonization {name})": _curve(federation, features, name)
        for name in harmonizations(federation.study)
    }
    return _ranked([point for point in await side_by_side(federation, jobs) if isinstance(point, TradeOff)])


async def _curve(federation: Federation, features: str, name: str) -> list[TradeOff]:
    study, view = federation.study, await probed(federation, features, name)
    problem = Problem(view, disjoint_split(study).train, SITE)
    sites, covariances, levels, _ = await gather(
        class_moments(federation, problem),
        class_covariances(federation, problem),
        if_possible(class_moments(federation, Problem(view, TRAINING_ROWS, study.target)) if study.target else None),
        if_possible(training_moments(federation, view, "age") if _has_age(study) else None),
    )
    size = np.sqrt(np.trace(sites.scatter) / sites.n.sum() / view.width)
    settings = _settings(view.width)
    blurs = [(kept, noise * size) for kept, noise in settings]
    site_accuracies, targets, ages = await gather(
        _site_accuracies(federation, view, sites, covariances, blurs),
        if_possible(_target_scores(federation, view, levels, blurs) if levels else None),
        if_possible(held_out_r2(federation, view, "age", _PURPOSE, blurs) if _has_age(study) else None),
    )
    return [
        TradeOff(
            features=features,
            harmonization=name,
            components=kept,
            noise=noise,
            site_accuracy=site_accuracies[point],
            site_chance=1 / len(sites.names),
            target_accuracy=targets[point].balanced_accuracy if targets else None,
            target_accuracy_low=targets[point].balanced_interval[0] if targets else None,
            target_chance=1 / len(levels.names) if levels else None,
            age_r2=ages[point] if ages else None,
        )
        for point, (kept, noise) in enumerate(settings)
    ]


async def _site_accuracies(
    federation: Federation, view: View, sites: Classes, covariances: Array, blurs: Sequence[Blur]
) -> Array:
    """For each blur, the better balanced accuracy of LDA and QDA."""
    models: list[Classifier] = []
    for kept, noise in blurs:
        classes = _blurred(sites, kept, noise)
        spreads = covariances[:, :kept, :kept] + noise**2 * np.eye(kept)
        pair = (
            linear_discriminant(classes, equal_priors=True),
            quadratic_discriminant(classes, spreads, equal_priors=True),
        )
        models += [model.model_copy(update={"noise": noise}) for model in pair]
    query = Predicting(view=view, rows=TEST_ROWS, purpose=_PURPOSE, models=models)
    hits = await federation.each(site_hits, query, sites=scored_sites(federation, TEST_ROWS, sites.names))
    sizes = federation.sizes(TEST_ROWS)
    recalls = np.sort([own.values / sizes[site] for site, own in hits.items()], axis=0)
    return recalls.mean(axis=0).reshape(-1, 2).max(axis=1)


async def _target_scores(federation: Federation, view: View, levels: Classes, blurs: Sequence[Blur]) -> list[Metrics]:
    target = str(federation.study.target)
    models = [
        linear_discriminant(_blurred(levels, kept, noise), equal_priors=True).model_copy(update={"noise": noise})
        for kept, noise in blurs
    ]
    return [balanced(own, target) for own in await confusions(federation, view, TEST_ROWS, target, _PURPOSE, models)]


def _blurred(classes: Classes, kept: int, noise: float) -> Classes:
    leading = classes.leading(kept)
    return replace(leading, scatter=leading.scatter + classes.n.sum() * noise**2 * np.eye(kept))


def _ranked(points: Sequence[TradeOff]) -> list[TradeOff]:
    if not points or (raw := points[0]).harmonization != NONE:
        return list(points)

    def share(value: float | None, whole: float, floor: float) -> float:
        return float(np.clip(((value or 0) - floor) / (whole - floor), 0, 1))

    ranked = []
    for point in points:
        kept = []
        if raw.target_accuracy and raw.target_chance and (raw.target_accuracy_low or 0) > raw.target_chance:
            kept.append(share(point.target_accuracy, raw.target_accuracy, raw.target_chance))
        if raw.age_r2 and raw.age_r2 > _USEFUL_R2:
            kept.append(share(point.age_r2, raw.age_r2, 0))
        is_leaky = raw.site_accuracy > raw.site_chance
        left = share(point.site_accuracy, raw.site_accuracy, raw.site_chance) if is_leaky else None
        shares = {"identifiability_left": left, "utility_kept": float(np.mean(kept)) if kept else None}
        ranked.append(point.model_copy(update=shares))
    if ranked[0].utility_kept is None or ranked[0].identifiability_left is None:
        return ranked
    best = max(ranked, key=lambda point: (point.utility_kept or 0) - (point.identifiability_left or 0))
    return [point.model_copy(update={"best": point is best}) for point in ranked]
