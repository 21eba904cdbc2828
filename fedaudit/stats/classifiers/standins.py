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
from fedaudit.protocol.selection import Selection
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
"""Stand-ins for each training participant of a small consortium."""
_FEWEST_DRAWS = 3
_ENOUGH = 2000
"""Beyond so many stand-ins, each participant gets fewer, down to ``_FEWEST_DRAWS``.

An SVM's cost grows with the square of their number. There are never more than ``MOST_SUPPORT_VECTORS``.
"""
_POOLED_WEIGHT = 1 / 4
"""A group's covariance is shrunk to the pooled one, which weighs as much as this many people for each dimension."""


@statistic(Release.SITE)
def tail_weight(rows: Rows, query: OfView) -> Values:
    """Mean d⁴ over (mean d²)², rounded to two digits, for distances d from the site's mean in the site's own SDs.

    Discloses how heavy the site's tails are.
    """
    _, deviations = centred(rows.features(query.view))
    squares = deviations**2
    squared_distances = np.nan_to_num(squares / squares.mean(axis=0)).sum(axis=1)
    weight = np.mean(squared_distances**2) / np.mean(squared_distances) ** 2
    two_digits = float(f"{weight:.2g}")
    return Values(values=np.array(two_digits))


def plan_stand_ins(scope: Scope, problem: Problem) -> Entries:
    """What ``stand_ins`` asks for."""
    for target in {problem.target, SITE}:
        yield from plan_classes(scope, Problem(problem.view, problem.rows, target), spreads=True)
    yield allow(tail_weight, {"values": ()}, view=problem.view, rows=problem.rows, separately=True)


@dataclass(frozen=True)
class Cell:
    """People of one class who are taken to have one distribution."""

    label: int
    """The place of the class among ``Classes.names``."""
    n: float
    mean: Array
    covariance: Array
    tail: float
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
    """Draw synthetic training rows for a problem.

    Where the sites may release their moments, each class at each site has a distribution of its own, with the site's
    covariance and the weight of its tails. Otherwise each class is one Gaussian.
    """
    require_means(federation, problem)
    classes, cells, covariances = await gather(
        class_moments(federation, problem),
        if_possible(_cells_by_site(federation, problem)),
        class_covariances(federation, problem, _POOLED_WEIGHT),
    )
    if not cells:
        cells = _one_cell_each(classes, covariances, tails=np.zeros(len(classes.names)))
    return _drawn(classes, cells, federation.study.seed)


def _one_cell_each(classes: Classes, covariances: Array, tails: Array) -> list[Cell]:
    return [
        Cell(label, classes.n[label], classes.means[label], covariances[label], tails[label])
        for label in range(len(classes.names))
    ]


async def site_tails(federation: Federation, problem: Problem) -> Array:
    """For each site, the ``tail`` at which stand-ins have that site's tail weight."""
    require_means(federation, problem)
    sites, covariances, tail_weights = await gather(
        class_moments(federation, problem),
        class_covariances(federation, problem, _POOLED_WEIGHT),
        federation.each(tail_weight, OfView(view=problem.view, rows=problem.rows)),
    )
    tails = []
    for site, covariance in zip(sites.names, covariances, strict=True):
        sd = np.sqrt(np.diag(covariance))
        correlations = covariance / np.outer(sd, sd)
        if_gaussian = 1 + 2 * np.square(correlations).sum() / len(sd) ** 2
        excess = float(tail_weights[site].values) / if_gaussian if site in tail_weights else 1
        # A log-normal factor with this SD raises mean d⁴ / (mean d²)² by exp(4 SD²).
        tails.append(np.sqrt(np.log(max(excess, 1)) / 4))
    return np.array(tails)


async def _cells_by_site(federation: Federation, problem: Problem) -> list[Cell]:
    """A cell for each class at each site."""
    of_sites = Problem(problem.view, problem.rows, SITE)
    classes, sites, covariances, tails = await gather(
        class_moments(federation, problem),
        class_moments(federation, of_sites),
        class_covariances(federation, of_sites, _POOLED_WEIGHT),
        site_tails(federation, of_sites),
    )
    if problem.target == SITE:
        return _one_cell_each(sites, covariances, tails)

    counts = _counts_by_site(federation, problem.rows, sites, classes)
    shares = counts / sites.n[:, None]
    effects = _level_effects(sites, classes, counts)
    cells = []
    for site in range(len(sites.names)):
        # Each level's mean less the site's. The site's covariance holds these shifts, so they are taken out of it.
        shifts = effects - shares[site] @ effects
        within_levels = covariances[site] - shifts.T * shares[site] @ shifts
        for label in np.flatnonzero(counts[site]):
            mean = sites.means[site] + shifts[label]
            cells.append(Cell(int(label), counts[site, label], mean, within_levels, tails[site]))
    return cells


def _counts_by_site(federation: Federation, rows: Selection, sites: Classes, levels: Classes) -> Array:
    """The announced head counts, as sites by levels."""
    counts = np.zeros((len(sites.names), len(levels.names)))
    for label, level in enumerate(levels.names):
        sizes = federation.sizes(rows.where(level))
        counts[:, label] = [sizes.get(site, 0) for site in sites.names]
    if not np.array_equal(counts.sum(axis=1), sites.n):
        raise Withheld("a site withholds its counts", Rule.MIN_COUNT)
    return counts


def _level_effects(sites: Classes, levels: Classes, counts: Array) -> Array:
    """Each level's effect, by least squares in the model x = site + level.

    That model needs only the sites' means and the levels' means. No site's means by level are asked for.
    """
    shares = counts / sites.n[:, None]
    unexplained_by_site = levels.n[:, None] * levels.means - counts.T @ sites.means
    information = np.diag(levels.n) - counts.T @ shares
    return np.linalg.pinv(information, rcond=1e-9, hermitian=True) @ unexplained_by_site


def _whitened(draws: Array) -> Array:
    """The nearest rows whose second moments are exactly those of the identity, as far as their number allows."""
    left, _, right = np.linalg.svd(draws, full_matrices=False)
    return np.sqrt(max(draws.shape)) * left @ right


def _deviations(cell: Cell, count: int, rng: np.random.Generator) -> Array:
    """So many deviations from the cell's mean, with its covariance and its tails."""
    values, vectors = np.linalg.eigh(cell.covariance)
    root = vectors * np.sqrt(np.maximum(values, 0)) @ vectors.T
    # The factors are log-normal with a mean square of 1, so on average they leave the covariance as it is.
    factors = np.exp(cell.tail * rng.normal(size=(count, 1)) - cell.tail**2)
    return factors * _whitened(rng.normal(size=(count, len(root)))) @ root


def _drawn(classes: Classes, cells: list[Cell], seed: int) -> StandIns:
    """Draw stand-ins in mirrored pairs, so that each cell has exactly its mean.

    Classes and cells are taken by size, so that the names of sites and levels do not change the draws.
    """
    rng = np.random.default_rng(seed)
    people = classes.n.sum()
    wanted = np.clip(_ENOUGH / people, _FEWEST_DRAWS, DRAWS)
    per_person = min(wanted, (MOST_SUPPORT_VECTORS - 2 * len(cells)) / people)
    order = sorted(range(len(classes.n)), key=lambda label: (classes.n[label], classes.means[label, 0]))
    x = []
    labels = []
    weights = []
    for cell in sorted(cells, key=lambda cell: (cell.n, cell.mean[0])):
        pairs = max(1, int(per_person * cell.n / 2))
        deviations = _deviations(cell, pairs, rng)
        x += [cell.mean + deviations, cell.mean - deviations]
        labels.append(np.full(2 * pairs, order.index(cell.label)))
        weights.append(np.full(2 * pairs, cell.n / (2 * pairs)))
    return StandIns(
        x=np.vstack(x),
        labels=np.concatenate(labels),
        weights=np.concatenate(weights),
        classes=tuple(classes.names[label] for label in order),
    )
