"""The audit of the audit: what someone who holds a person's features learns from the moments that were released.

They may learn that the person took part, and the person's level of the target. Measuring that on the real rows would
need further releases, so it is estimated on stand-ins: Gaussian people with as many columns, in groups of the same
sizes, whose levels differ as much as they do in the principal components. Each release is taken by itself, with one
plain attack.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import permutations

import numpy as np

from fedaudit.analyses.leakage.attacks import Population, Risk, from_class_covariances, from_covariance, from_means
from fedaudit.analyses.leakage.continuous_target import separation_of_target
from fedaudit.analyses.leakage.space import probed
from fedaudit.config.harmonizers import NONE
from fedaudit.federation.federation import Answered, Federation
from fedaudit.federation.jobs import Degenerate, if_possible
from fedaudit.protocol.selection import TEST_ROWS, TRAINING_ROWS, Selection
from fedaudit.results.rows import TableRow
from fedaudit.stats.classifiers.classes import Problem, class_moments
from fedaudit.stats.classifiers.scoring import Z
from fedaudit.stats.krylov import scatter_product
from fedaudit.stats.moments import class_scatter, scatter, sums


class Membership(TableRow):
    """An AUC of 0.5 is guessing and 1 is certainty. A better attack can only raise it."""

    table = "membership"
    features: str
    release: str
    """``means``; ``scatter``, or ``directions`` for wide features; ``covariances by level``; ``site means``;
    ``site means by level``; or ``site covariances``."""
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
    """The default is for stored results that lack the column."""
    is_worst: bool = False
    """It has the feature set's highest ``auc`` or its highest ``target_auc``."""


@dataclass(frozen=True)
class _Release:
    name: str
    columns: int
    risks: Sequence[Risk]
    """One for each group that released it."""


async def membership(federation: Federation, features: str) -> list[Membership]:
    """A row for each kind of moment of these features that left the sites. It waits until the run has asked all."""
    study = federation.study
    view = await probed(federation, features, NONE)
    separation = 0.0
    if study.target:
        levels = await if_possible(class_moments(federation, Problem(view, TRAINING_ROWS, study.target)))
        # The attacker is given the two levels that are furthest apart.
        separation = float(levels.distances().max()) if levels else 0
    if study.continuous_target:
        separation = await if_possible(separation_of_target(federation, features)) or 0
    await federation.end_of_rounds()

    population = Population(separation, study.seed)
    answers = [answer for answer in federation.answered if answer.view.features == features]
    releases = [*_pooled_releases(federation, answers, population), *_site_releases(federation, answers, population)]
    if not releases:
        raise Degenerate("nothing of these features was released")

    rows = [_row(features, release, others=_size(federation, TEST_ROWS)) for release in releases]
    worst_for_membership = max(rows, key=lambda row: row.auc)
    worst_for_target = max(rows, key=lambda row: row.target_auc or 0)
    return [row.model_copy(update={"is_worst": row in (worst_for_membership, worst_for_target)}) for row in rows]


def _pooled_releases(federation: Federation, answers: Sequence[Answered], population: Population) -> Iterator[_Release]:
    """The risks from sums over the consortium. Each kind is judged at its most columns and its fewest people."""
    pooled = [answer for answer in answers if not answer.separately]

    if means := _widest(pooled, sums):
        width = means[0].view.width
        n = _size(federation, _smallest_rows(federation, means))
        level_sizes: tuple[int, ...] = ()
        if federation.study.continuous_target or _widest(_by_level(pooled), sums):
            level_sizes = _level_sizes(federation, _smallest_rows(federation, _without_halves(means)))
        yield _Release("means", width, [from_means(population, width, n, level_sizes)])

    if covariances := _widest(pooled, scatter, scatter_product):
        width = covariances[0].view.width
        n = _size(federation, _smallest_rows(federation, covariances))
        risk = from_covariance(population, width, n, ())
        whole_rows = _smallest_rows(federation, _without_halves(covariances))
        if level_sizes := _level_sizes(federation, whole_rows):
            by_level = from_covariance(population, width, _size(federation, whole_rows), level_sizes)
            risk = replace(risk, target=by_level.target)
        name = "scatter" if covariances[0].statistic is scatter else "directions"
        yield _Release(name, width, [risk])

    if level_covariances := _widest(pooled, class_scatter):
        width = level_covariances[0].view.width
        level_sizes = _level_sizes(federation, level_covariances[0].rows.where(None))
        yield _Release("covariances by level", width, [from_class_covariances(population, width, level_sizes)])


def _site_releases(federation: Federation, answers: Sequence[Answered], population: Population) -> Iterator[_Release]:
    """The risks from what each site released for itself."""
    by_site = [answer for answer in answers if answer.separately]

    if means := _widest(by_site, sums):
        width = means[0].view.width
        risks = [from_means(population, width, n, ()) for n in _smallest_at_each_site(federation, means)]
        yield _Release("site means", width, risks)

    if level_means := _widest(_by_level(by_site), sums):
        width = level_means[0].view.width
        sizes = federation.sizes(TRAINING_ROWS)
        sites = set[str]().union(*(answer.sites for answer in level_means))
        risks = []
        for site in sorted(sites):
            risks.append(from_means(population, width, sizes[site], _level_sizes(federation, TRAINING_ROWS, site)))
        yield _Release("site means by level", width, risks)

    if covariances := _widest(by_site, class_scatter):
        width = covariances[0].view.width
        risks = [from_covariance(population, width, n, ()) for n in _smallest_at_each_site(federation, covariances)]
        yield _Release("site covariances", width, risks)


def _widest(answers: Sequence[Answered], *statistics: object) -> list[Answered]:
    """Of the answers to these statistics, those with the most columns."""
    of_kind = [answer for answer in answers if answer.statistic in statistics]
    width = max((answer.view.width for answer in of_kind), default=0)
    return [answer for answer in of_kind if answer.view.width == width]


def _by_level(answers: Sequence[Answered]) -> list[Answered]:
    return [answer for answer in answers if answer.rows.level]


def _smallest_rows(federation: Federation, answers: Sequence[Answered]) -> Selection:
    """The fewest people whose sums were released, or follow as the difference of two that were."""
    released = {answer.rows.where(None) for answer in answers}
    sets_of_parts = {frozenset(rows.within(federation.study)) for rows in released if not rows.half}
    differences = set()
    for one, other in permutations(sets_of_parts, 2):
        if one - other:
            differences.add(Selection(parts=tuple(sorted(one - other))))
    candidates = [rows for rows in released | differences if _size(federation, rows)]
    return min(candidates, key=lambda rows: (_size(federation, rows), rows.name))


def _without_halves(answers: Sequence[Answered]) -> list[Answered]:
    """No sum over a half of the training rows leaves by level, so the halves do not count for the target."""
    return [answer for answer in answers if not answer.rows.half]


def _smallest_at_each_site(federation: Federation, answers: Sequence[Answered]) -> list[int]:
    """For each site, the fewest people that it gave any of these answers about."""
    sizes = defaultdict(list)
    for answer in answers:
        people = federation.sizes(answer.rows.where(None))
        for site in answer.sites:
            sizes[site].append(people[site])
    return sorted(min(of_site) for of_site in sizes.values())


def _size(federation: Federation, rows: Selection) -> int:
    return sum(federation.sizes(rows).values())


def _level_sizes(federation: Federation, rows: Selection, site: str | None = None) -> tuple[int, ...]:
    """The sizes of the two largest levels of the target, at a site or in all. It is empty if there are not two.

    A continuous target counts as two levels of equal size.
    """
    if federation.study.continuous_target:
        half = _size(federation, rows) // 2
        return (half, half) if half else ()
    sizes = []
    for level in federation.levels(rows):
        by_site = federation.sizes(rows.where(level))
        size = by_site.get(site, 0) if site else sum(by_site.values())
        if size:
            sizes.append(size)
    if len(sizes) < 2:
        return ()
    return tuple(sorted(sizes)[-2:])


def _row(features: str, release: _Release, others: int) -> Membership:
    """The risks, averaged over all the participants in the release's groups."""
    members = sum(risk.people for risk in release.risks)
    auc = sum(risk.membership * risk.people for risk in release.risks) / members
    by_level = [(risk.target, risk.people) for risk in release.risks if risk.target is not None]
    target_auc = None
    if by_level:
        target_auc = sum(target * n for target, n in by_level) / sum(n for _, n in by_level)
    # The standard error is that of the Mann–Whitney statistic when both groups are alike.
    margin = Z * np.sqrt((members + others + 1) / (12 * members * others))
    return Membership(
        features=features,
        release=release.name,
        auc=auc,
        auc_low=max(auc - margin, 0),
        auc_high=min(auc + margin, 1),
        members=members,
        others=others,
        target_auc=target_auc,
        columns=release.columns,
        method="estimated on stand-ins",
    )
