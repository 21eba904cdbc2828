"""The privacy–utility curve: what harmonizing, dropping components and adding noise do to site, diagnosis and age.

Every point follows from moments that have left already. Sites only return counts of predictions for it.
"""

from asyncio import gather
from collections.abc import Awaitable, Sequence
from typing import TypeVar

import numpy as np

from fedaudit.analyses.base import Degenerate, Finding, side_by_side
from fedaudit.analyses.classifiers.classes import Classes, Problem, class_covariances, class_moments
from fedaudit.analyses.classifiers.discriminants import linear_discriminant, quadratic_discriminant
from fedaudit.analyses.harmonization.study import harmonizations
from fedaudit.analyses.leakage.attributes import regression
from fedaudit.analyses.leakage.space import balanced_score, probed
from fedaudit.config.harmonizers import NONE
from fedaudit.config.study import SITE
from fedaudit.core.selection import TRAINING_ROWS, disjoint_split
from fedaudit.core.views import SiteData, Step
from fedaudit.core.wire import Array
from fedaudit.federation.federation import Federation, Withheld

_FEWER = (10, 5, 2)
_NOISE = (0.5, 1, 2, 4)
_USEFUL_R2 = 0.05

T = TypeVar("T")


class TradeOff(Finding):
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


class Blur(Step):
    """The leading columns, with seeded noise. It stands for a defence under study, and protects nothing."""

    keep: int
    sd: float

    def width(self, before: int) -> int:
        return min(before, self.keep)

    def apply(self, x: Array, site: SiteData) -> Array:
        noise = np.random.default_rng([site.study.seed, len(x)]).normal(size=x.shape)
        return (x + self.sd * noise)[:, : self.keep]

    def covariance(self, before: Array, people: float = 1) -> Array:
        return before[..., : self.keep, : self.keep] + people * self.sd**2 * np.eye(self.keep)

    def classes(self, before: Classes) -> Classes:
        return Classes(
            before.names, before.n, before.means[:, : self.keep], self.covariance(before.scatter, before.n.sum())
        )


async def tradeoffs(federation: Federation, features: str) -> list[TradeOff]:
    jobs = {
        f"the trade-off of {features} (harmonization {name})": _curve(federation, features, name)
        for name in harmonizations(federation.study)
    }
    return _ranked([point for point in await side_by_side(federation, jobs) if isinstance(point, TradeOff)])


async def _if_possible(job: Awaitable[T] | None) -> T | None:
    try:
        return await job if job else None
    except (Withheld, Degenerate):
        return None


async def _curve(federation: Federation, features: str, name: str) -> list[TradeOff]:
    study, view = federation.study, await probed(federation, features, name)
    problem = Problem(view, disjoint_split(study).train, SITE)
    has_age = "age" in study.variables and not study.levels("age")
    sites, covariances, levels, age = await gather(
        class_moments(federation, problem),
        class_covariances(federation, problem),
        _if_possible(class_moments(federation, Problem(view, TRAINING_ROWS, study.target)) if study.target else None),
        _if_possible(regression(federation, view, "age") if has_age else None),
    )
    size = np.sqrt(np.trace(sites.scatter) / sites.n.sum() / view.width)

    async def point(components: int, noise: float) -> TradeOff:
        blur = Blur(keep=components, sd=noise * size)
        blurred, classes = view.then(blur), blur.classes(sites)
        lda, qda, target = await gather(
            balanced_score(federation, blurred.then(linear_discriminant(classes)), SITE, sites),
            balanced_score(
                federation, blurred.then(quadratic_discriminant(classes, blur.covariance(covariances))), SITE, sites
            ),
            _if_possible(
                balanced_score(
                    federation, blurred.then(linear_discriminant(blur.classes(levels))), str(study.target), levels
                )
                if levels
                else None
            ),
        )
        return TradeOff(
            features=features,
            harmonization=name,
            components=components,
            noise=noise,
            site_accuracy=max(lda.balanced_accuracy, qda.balanced_accuracy),
            site_chance=1 / len(sites.names),
            target_accuracy=target.balanced_accuracy if target else None,
            target_accuracy_low=target.balanced_interval[0] if target else None,
            target_chance=1 / len(levels.names) if levels else None,
            age_r2=age.r2(components, blur.sd) if age else None,
        )

    settings = [(view.width, 0.0), *((k, 0.0) for k in _FEWER if k < view.width), *((view.width, sd) for sd in _NOISE)]
    return await gather(*(point(*setting) for setting in settings))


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
