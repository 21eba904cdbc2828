"""Stand-ins: synthetic rows with the released moments, on which the coordinator trains what moments alone cannot."""

from asyncio import gather
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedaudit.config.study import SITE
from fedaudit.disclosure.refusals import Rule, Withheld
from fedaudit.disclosure.releases import Entries, Scope, allow
from fedaudit.federation.federation import Federation, once
from fedaudit.federation.jobs import if_possible
from fedaudit.protocol.moments import centred
from fedaudit.protocol.registry import Release, Rows, statistic
from fedaudit.protocol.wire import Array
from fedaudit.stats.classifiers.classes import (
    Classes,
    Problem,
    class_covariances,
    class_moments,
    plan_classes,
    require_means,
)
from fedaudit.stats.classifiers.models import MOST_SUPPORT_VECTORS
from fedaudit.stats.moments import OfView, Values

DRAWS = 6
"""Stand-ins for each training participant, unless that would make more than ``MOST_SUPPORT_VECTORS``."""
_POOLED_WEIGHT = 1 / 4
"""A group's covariance is shrunk to the pooled one, which weighs as much as this many people for each dimension."""


@statistic(Release.SITE)
def tail_weight(rows: Rows, query: OfView) -> Values:
    """Mean d⁴ over (mean d²)², rounded to two digits, for distances d from the site's mean in the site's own SDs.

    Discloses how heavy the site's tails are.
    """
    squares = centred(rows.features(query.view))[1] ** 2
    lengths = np.nan_to_num(squares / squares.mean(axis=0)).sum(axis=1)
    return Values(values=np.array(float(f"{np.mean(lengths**2) / np.mean(lengths) ** 2:.2g}")))


def plan_stand_ins(scope: Scope, problem: Problem) -> Entries:
    for target in {problem.target, SITE}:
        yield from plan_classes(scope, Problem(problem.view, problem.rows, target), spreads=True)
    yield allow(tail_weight, {"values": ()}, view=problem.view, rows=problem.rows, separately=True)


@dataclass(frozen=True)
class Cell:
    """People of one class who are taken to have one distribution."""

    label: int
    n: float
    mean: Array
    covariance: Array
    tail: float = 0
    """The SD of the logarithm of a factor by which each person's deviation is scaled."""


@dataclass(frozen=True)
class StandIns:
    x: Array
    labels: NDArray[np.intp]
    """Places among ``classes``."""
    weights: Array
    """How many real participants each row stands for."""
    classes: tuple[str, ...]
    """From the smallest to the largest, so that their names do not matter."""


@once
async def stand_ins(federation: Federation, problem: Problem) -> StandIns:
    require_means(federation, problem)
    classes, by_site, covariances = await gather(
        class_moments(federation, problem),
        if_possible(_by_site(federation, problem)),
        class_covariances(federation, problem, _POOLED_WEIGHT),
    )
    by_class = [Cell(label, *own) for label, own in enumerate(zip(classes.n, classes.means, covariances, strict=True))]
    return _drawn(classes, by_site or by_class, federation.study.seed)


async def _site_tails(federation: Federation, problem: Problem) -> Array:
    """For each site, the ``tail`` at which stand-ins have that site's tail weight."""
    require_means(federation, problem)
    sites, covariances, weights = await gather(
        class_moments(federation, problem),
        class_covariances(federation, problem, _POOLED_WEIGHT),
        federation.each(tail_weight, OfView(view=problem.view, rows=problem.rows)),
    )
    tails = []
    for site, covariance in zip(sites.names, covariances, strict=True):
        sd = np.sqrt(np.diag(covariance))
        gaussian = 1 + 2 * np.square(covariance / np.outer(sd, sd)).sum() / len(sd) ** 2
        excess = float(weights[site].values) / gaussian if site in weights else 1
        # A log-normal factor with this SD raises mean d⁴ / (mean d²)² by exp(4 SD²).
        tails.append(np.sqrt(np.log(max(excess, 1)) / 4))
    return np.array(tails)


async def _by_site(federation: Federation, problem: Problem) -> list[Cell]:
    of_sites = Problem(problem.view, problem.rows, SITE)
    classes, sites, covariances, tails = await gather(
        class_moments(federation, problem),
        class_moments(federation, of_sites),
        class_covariances(federation, of_sites, _POOLED_WEIGHT),
        _site_tails(federation, of_sites),
    )
    if problem.target == SITE:
        return [
            Cell(label, *own) for label, own in enumerate(zip(sites.n, sites.means, covariances, tails, strict=True))
        ]

    sizes = [federation.sizes(problem.rows.where(level)) for level in classes.names]
    table = np.array([[own.get(site, 0) for own in sizes] for site in sites.names], float)
    if not np.array_equal(table.sum(axis=1), sites.n):
        raise Withheld("a site withholds its counts", Rule.MIN_COUNT)
    # No site's means by level are asked for. A level is taken to shift the features alike at every site.
    shares = table / sites.n[:, None]
    unexplained = classes.n[:, None] * classes.means - table.T @ sites.means
    effects = np.linalg.pinv(np.diag(classes.n) - table.T @ shares, rcond=1e-9, hermitian=True) @ unexplained
    cells = []
    for site in range(len(sites.names)):
        shifts = effects - shares[site] @ effects
        within_levels = covariances[site] - shifts.T * shares[site] @ shifts
        for label in np.flatnonzero(table[site]):
            mean = sites.means[site] + shifts[label]
            cells.append(Cell(int(label), table[site, label], mean, within_levels, tails[site]))
    return cells


def _whitened(draws: Array) -> Array:
    """The nearest rows whose second moments are exactly those of the identity, as far as their number allows."""
    left, _, right = np.linalg.svd(draws, full_matrices=False)
    return np.sqrt(max(draws.shape)) * left @ right


def _drawn(classes: Classes, cells: list[Cell], seed: int) -> StandIns:
    """In mirrored pairs, so that each cell has exactly its mean. The order of sites and levels does not matter."""
    rng = np.random.default_rng(seed)
    each = min(DRAWS, (MOST_SUPPORT_VECTORS - 2 * len(cells)) / classes.n.sum())
    order = sorted(range(len(classes.n)), key=lambda label: (classes.n[label], classes.means[label, 0]))
    x, labels, weights = [], [], []
    for cell in sorted(cells, key=lambda cell: (cell.n, cell.mean[0])):
        pairs = max(1, int(each * cell.n / 2))
        values, vectors = np.linalg.eigh(cell.covariance)
        root = vectors * np.sqrt(np.maximum(values, 0)) @ vectors.T
        factors = np.exp(cell.tail * rng.normal(size=(pairs, 1)) - cell.tail**2)
        deviations = factors * _whitened(rng.normal(size=(pairs, len(root)))) @ root
        x += [cell.mean + deviations, cell.mean - deviations]
        labels += [order.index(cell.label)] * (2 * pairs)
        weights += [cell.n / (2 * pairs)] * (2 * pairs)
    return StandIns(np.vstack(x), np.array(labels), np.array(weights), tuple(classes.names[label] for label in order))
