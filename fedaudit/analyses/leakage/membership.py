"""The audit of the audit: what someone who holds a person's features learns from the moments that were released.

They may learn that the person took part, and the person's level of the target. Measuring that on the real rows would
need further releases, so it is estimated on stand-ins: Gaussian people with as many columns, in groups of the same
sizes, whose levels differ as much as they do in the principal components. Each release is taken by itself, with one
plain attack.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fedaudit.analyses.leakage.attacks import Population, Risk, from_class_covariances, from_covariance, from_means
from fedaudit.analyses.leakage.space import probed
from fedaudit.config.harmonizers import NONE
from fedaudit.federation.federation import Answered, Federation
from fedaudit.federation.jobs import Degenerate, if_possible
from fedaudit.protocol.selection import TEST_ROWS, TRAINING_ROWS, Selection
from fedaudit.results.rows import TableRow
from fedaudit.stats.classifiers.classes import Classes, Problem, class_moments, regular
from fedaudit.stats.classifiers.scoring import Z
from fedaudit.stats.krylov import scatter_product
from fedaudit.stats.moments import class_scatter, scatter, sums


class Membership(TableRow):
    """An AUC of 0.5 is guessing and 1 is certainty. A better attack can only raise it."""

    table = "membership"
    features: str
    release: str
    """``means``; ``scatter``, or ``directions`` for wide features; ``site means``; ``site covariances``; or
    ``covariances by level``."""
    auc: float
    """Of telling participants from others of the same population."""
    auc_low: float
    auc_high: float
    """As if it had been measured on this many ``members`` and ``others``."""
    members: int
    others: int
    target_auc: float | None = None
    """Of telling a participant's level of the target. None if the release is not by level."""
    columns: int | None = None
    method: str = "measured on the participants"
    is_worst: bool = False
    """It has the feature set's highest ``auc`` or its highest ``target_auc``."""


@dataclass(frozen=True)
class _Release:
    name: str
    columns: int
    risks: Sequence[Risk]
    """One for each group that released it."""


async def membership(federation: Federation, features: str) -> list[Membership]:
    study = federation.study
    view = await probed(federation, features, NONE)
    by_level = Problem(view, TRAINING_ROWS, study.target) if study.target else None
    levels = await if_possible(class_moments(federation, by_level) if by_level else None)
    await federation.end_of_rounds()
    population = Population(_separation(levels) if levels else 0, study.seed)
    answered = [own for own in federation.answered if own.view.features == features]
    if not (releases := list(_releases(federation, answered, population))):
        raise Degenerate("nothing of these features was released")
    rows = [_finding(features, release, sum(federation.sizes(TEST_ROWS).values())) for release in releases]
    worst = max(rows, key=lambda row: row.auc), max(rows, key=lambda row: row.target_auc or 0)
    return [row.model_copy(update={"is_worst": row in worst}) for row in rows]


def _separation(levels: Classes) -> float:
    """The Mahalanobis distance between the two levels that are furthest apart, less what sampling adds to it."""
    gaps = levels.means[:, None] - levels.means
    squared = (gaps @ np.linalg.inv(regular(levels.within)) * gaps).sum(axis=2)
    return float(np.sqrt(max((squared - gaps.shape[2] * np.add.outer(1 / levels.n, 1 / levels.n)).max(), 0)))


def _releases(federation: Federation, answered: Sequence[Answered], population: Population) -> Iterator[_Release]:
    def widest(*kinds: object, separately: bool, by_level: bool | None = None) -> list[Answered]:
        alike = [own for own in answered if own.statistic in kinds and own.separately == separately]
        alike = [own for own in alike if by_level in (None, bool(own.rows.level))]
        return [own for own in alike if own.view.width == max(other.view.width for other in alike)]

    if means := widest(sums, separately=False):
        width, rows = means[0].view.width, _smallest_rows(federation, means)
        levels = _smallest_levels(federation, means) if widest(sums, separately=False, by_level=True) else ()
        yield _Release("means", width, [from_means(population, width, _size(federation, rows), levels)])
    if covariances := widest(scatter, scatter_product, separately=False):
        width, rows = covariances[0].view.width, _smallest_rows(federation, covariances)
        name = "scatter" if covariances[0].statistic is scatter else "directions"
        risk = from_covariance(population, width, _size(federation, rows), ())
        if levels := _smallest_levels(federation, covariances):
            whole = _size(federation, _smallest_rows(federation, _without_halves(covariances)))
            risk = replace(risk, target=from_covariance(population, width, whole, levels).target)
        yield _Release(name, width, [risk])
    if both_levels := widest(class_scatter, separately=False):
        width, rows = both_levels[0].view.width, both_levels[0].rows.where(None)
        yield _Release(
            "covariances by level", width, [from_class_covariances(population, width, _levels(federation, rows))]
        )
    if site_means := widest(sums, separately=True):
        width = site_means[0].view.width
        risks = [from_means(population, width, n, ()) for n in _smallest_at_each_site(federation, site_means)]
        yield _Release("site means", width, risks)
    if cells := widest(sums, separately=True, by_level=True):
        width, sizes = cells[0].view.width, federation.sizes(TRAINING_ROWS)
        sites = sorted({site for own in cells for site in own.sites})
        risks = [from_means(population, width, sizes[site], _levels(federation, TRAINING_ROWS, site)) for site in sites]
        yield _Release("site means by level", width, risks)
    if site_covariances := widest(class_scatter, separately=True):
        width = site_covariances[0].view.width
        sizes_here = _smallest_at_each_site(federation, site_covariances)
        yield _Release("site covariances", width, [from_covariance(population, width, n, ()) for n in sizes_here])


def _smallest_rows(federation: Federation, answered: Sequence[Answered]) -> Selection:
    """The fewest people whose sums were released, or follow as the difference of two that were."""
    released = {own.rows.where(None) for own in answered}
    parts = {frozenset(rows.within(federation.study)) for rows in released if not rows.half}
    differences = {Selection(parts=tuple(sorted(one - other))) for one in parts for other in parts if one - other}
    candidates = [rows for rows in released | differences if _size(federation, rows)]
    return min(candidates, key=lambda rows: (_size(federation, rows), rows.name))


def _without_halves(answered: Sequence[Answered]) -> list[Answered]:
    """No sum over a half of the training rows leaves by level."""
    return [own for own in answered if not own.rows.half]


def _smallest_levels(federation: Federation, answered: Sequence[Answered]) -> tuple[int, ...]:
    return _levels(federation, _smallest_rows(federation, _without_halves(answered)))


def _smallest_at_each_site(federation: Federation, answered: Sequence[Answered]) -> list[int]:
    sizes: dict[str, int] = {}
    for own in answered:
        released = federation.sizes(own.rows.where(None))
        for site in own.sites:
            sizes[site] = min(released[site], sizes.get(site, released[site]))
    return sorted(sizes.values())


def _size(federation: Federation, rows: Selection) -> int:
    return sum(federation.sizes(rows).values())


def _levels(federation: Federation, rows: Selection, site: str | None = None) -> tuple[int, ...]:
    """The sizes of the two largest levels of the target, or nothing if there are not two."""
    by_site = [federation.sizes(rows.where(level)) for level in federation.levels(rows)]
    sizes = sorted(filter(None, (own.get(site, 0) if site else sum(own.values()) for own in by_site)))
    return tuple(sizes[-2:]) if len(sizes) > 1 else ()


def _finding(features: str, release: _Release, others: int) -> Membership:
    """Over all the participants in the release's groups."""
    members = sum(risk.people for risk in release.risks)
    auc = sum(risk.membership * risk.people for risk in release.risks) / members
    by_level = [(risk.target, risk.people) for risk in release.risks if risk.target is not None]
    margin = Z * np.sqrt((members + others + 1) / (12 * members * others))
    return Membership(
        features=features,
        release=release.name,
        auc=auc,
        auc_low=max(auc - margin, 0),
        auc_high=min(auc + margin, 1),
        members=members,
        others=others,
        target_auc=sum(own * n for own, n in by_level) / sum(n for _, n in by_level) if by_level else None,
        columns=release.columns,
        method="estimated on stand-ins",
    )
