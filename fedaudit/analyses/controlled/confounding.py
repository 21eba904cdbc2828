"""How accuracy falls as site and target are confounded more.

The sites are divided into two groups. The training cells are then weighed so that a share (1 + c) / 2 of one group are
cases, and as many of the other are controls. The confounding c is then the correlation of group and target. LDA is
trained on those moments, and its counts in the test cells are weighed in three ways: as in training, evenly, and the
other way round. Each group takes its turn as the one with more cases, and the two turns are averaged.
"""

from asyncio import gather
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedaudit.analyses.controlled.cells import Cell, CellMoments
from fedaudit.analyses.controlled.site_scores import ShiftedMargins, SiteOffsets, site_positives
from fedaudit.analyses.controlled.space import Leading, Space, space_of
from fedaudit.config.harmonizers import NONE
from fedaudit.config.study import Study
from fedaudit.disclosure.releases import Entries, Scope, allow, releases_of
from fedaudit.federation.federation import Federation
from fedaudit.federation.jobs import Degenerate
from fedaudit.harmonizers.study import plan_reduced, spaces
from fedaudit.protocol.selection import TEST_ROWS, TRAINING_ROWS
from fedaudit.protocol.wire import Array, Layout
from fedaudit.results.rows import TableRow
from fedaudit.stats.classifiers.classes import Classes, regular
from fedaudit.stats.classifiers.discriminants import linear_discriminant
from fedaudit.stats.classifiers.scoring import Z

STRENGTHS = (0, 0.25, 0.5, 0.75, 0.9)
_TILTS = tuple(sorted({sign * strength for strength in STRENGTHS for sign in (1, -1)}))
"""A strength, with the sign of the group that has more cases. There is one classifier for each."""
_PURPOSE = "confounding"


class Confounding(TableRow):
    """The accuracy of LDA that was trained at one strength of confounding. Half of every sample are cases."""

    table = "confounding"
    features: str
    harmonization: str
    confounding: float
    """The correlation, in the training rows, between the target and which of two groups of sites a person is in."""
    apparent: float
    """Among test rows that are confounded as the training rows are. It is what such a study would report."""
    unconfounded: float
    """Among test rows in which the site says nothing about the target."""
    unconfounded_low: float
    unconfounded_high: float
    reversed: float
    """Among test rows that are confounded the other way round."""
    control: str
    case: str
    """The two levels: the first, and the commonest other one."""
    n_test: int
    first_sites: list[str]
    second_sites: list[str]


@releases_of("controlled", version=2)
def _releases(scope: Scope) -> Entries:
    for features, harmonization in spaces(scope.study):
        for level in scope.study.levels(scope.study.target):
            scores = yield from plan_reduced(scope, features, harmonization)
            view = scores.planned(Leading)
            rows = TEST_ROWS.where(level)
            shapes: Layout = {"n": (), "total": (len(_TILTS),)}
            yield allow(site_positives, shapes, separately=True, view=view, rows=rows, purpose=_PURPOSE)


@dataclass(frozen=True)
class _Sample:
    """The training cells of the sites that have both levels. Arrays run over sites, and then over the two levels."""

    sites: list[str]
    sizes: Array
    means: Array
    sides: Array
    """Each site's group, as 1 or −1."""

    @classmethod
    def of(cls, moments: CellMoments, sites: list[str], levels: Sequence[str], sides: Array) -> "_Sample":
        sums = [[moments.sums[Cell(site, level)] for level in levels] for site in sites]
        sizes = np.array([[cell.n for cell in of_site] for of_site in sums])
        means = np.array([[cell.mean for cell in of_site] for of_site in sums])
        return cls(sites, sizes, means, sides)

    def weights(self, tilt: float) -> Array:
        """Each cell's share of a sample. The groups weigh the same, and within one a site counts by its rarer level."""
        rarer = self.sizes.min(axis=1)
        of_group = np.where(self.sides > 0, rarer[self.sides > 0].sum(), rarer[self.sides < 0].sum())
        cases = (1 + tilt * self.sides) / 2
        return (rarer / of_group / 2)[:, None] * np.column_stack([1 - cases, cases])

    def drift(self, tilt: float) -> Array:
        """How far each site's mean moves when its cells are weighed so."""
        weights = self.weights(tilt)
        change = weights / weights.sum(axis=1, keepdims=True) - self.sizes / self.sizes.sum(axis=1, keepdims=True)
        return (change[..., None] * self.means).sum(axis=1)


async def confounding(federation: Federation, features: str, harmonization: str) -> list[Confounding]:
    """A row for each of the ``STRENGTHS``."""
    federation.require_approval(2)
    raw = await space_of(federation, features, NONE)
    space = await space_of(federation, features, harmonization)
    recentres = _recentres(federation.study, space)
    levels = _two_levels(federation)
    sites = [site for site in federation.sites if _has_both(federation, (raw, space), site, levels)]
    if len(sites) < 2:
        raise Degenerate(f"fewer than two sites may release their means and counts for each {federation.study.target}")
    sample = _Sample.of(space.moments, sites, levels, _sides(raw.moments, sites, levels))

    weights, offsets = zip(*(_margin(sample, space.moments.within, tilt, recentres) for tilt in _TILTS), strict=True)
    shifts = SiteOffsets(sites=tuple(sites), offsets=np.transpose(offsets))
    queries = [_query(space, level, np.transpose(weights), shifts) for level in levels]
    answers = await gather(*(federation.each(site_positives, query, sites=sites) for query in queries))
    n = np.array([[of_level[site].n for of_level in answers] for site in sites])
    called_cases = np.array([[of_level[site].total for of_level in answers] for site in sites])
    right = np.stack([n[:, 0, None] - called_cases[:, 0], called_cases[:, 1]], axis=1)  # sites by levels by tilts

    rows = []
    for strength in STRENGTHS:
        turns = {tilt: right[..., _TILTS.index(tilt)] for tilt in (strength, -strength)}
        accuracies = {
            name: np.mean([np.sum(sample.weights(sign * tilt) * hits / n) for tilt, hits in turns.items()])
            for name, sign in (("apparent", 1), ("unconfounded", 0), ("reversed", -1))
        }
        # The two turns score the same people, so their errors are taken to move together.
        margin = Z * np.mean([_sd(sample.weights(0), hits, n) for hits in turns.values()])
        rows.append(
            Confounding(
                features=features,
                harmonization=harmonization,
                confounding=strength,
                **accuracies,
                unconfounded_low=max(accuracies["unconfounded"] - margin, 0),
                unconfounded_high=min(accuracies["unconfounded"] + margin, 1),
                control=levels[0],
                case=levels[1],
                n_test=n.sum(),
                first_sites=[site for site, side in zip(sites, sample.sides, strict=True) if side > 0],
                second_sites=[site for site, side in zip(sites, sample.sides, strict=True) if side < 0],
            )
        )
    return rows


def _recentres(study: Study, space: Space) -> bool:
    """Whether the harmonizer, were it fitted on a confounded sample, would take each site's mean in that one away.

    One that learns from a single level, or that preserves the target, would be fitted as it is.
    """
    if space.harmonization == NONE:
        return False
    if not any(step.fitted_on() for step in space.view.steps()):
        raise Degenerate("a harmonizer that is one map for all sites would have to be fitted again on each sample")
    return not study.harmonizers[space.harmonization].fit_on and study.target not in study.covariates


def _two_levels(federation: Federation) -> tuple[str, str]:
    first, *others = federation.levels(TRAINING_ROWS)
    return first, max(others, key=lambda level: sum(federation.sizes(TRAINING_ROWS.where(level)).values()))


def _has_both(federation: Federation, in_spaces: Sequence[Space], site: str, levels: Sequence[str]) -> bool:
    """Whether, at both levels, the site has released its training mean and may release counts of predictions."""
    for space in in_spaces:
        for level in levels:
            any_classifier = _query(space, level, np.zeros((0, 0)), SiteOffsets(sites=(), offsets=np.zeros((0, 0))))
            if Cell(site, level) not in space.moments.sums or federation.refusal(site_positives, any_classifier, site):
                return False
    return True


def _query(space: Space, level: str, weights: Array, shifts: SiteOffsets) -> ShiftedMargins:
    rows = TEST_ROWS.where(level)
    return ShiftedMargins(view=space.view, rows=rows, purpose=_PURPOSE, weights=weights, shifts=shifts)


def _sides(raw: CellMoments, sites: list[str], levels: Sequence[str]) -> Array:
    """Halve the sites along the direction in which their raw features differ most, beside the spread within cells.

    Groups drawn by lot would average the sites' effects away, and so understate what confounding can do.
    """
    sample = _Sample.of(raw, sites, levels, np.ones(len(sites)))
    rarer = sample.sizes.min(axis=1)
    centres = sample.means.mean(axis=1)
    centres -= np.average(centres, axis=0, weights=rarer)
    whitened = np.linalg.solve(np.linalg.cholesky(regular(raw.within)), centres.T).T
    _, _, directions = np.linalg.svd(np.sqrt(rarer)[:, None] * whitened, full_matrices=False)
    positions = whitened @ directions[0]
    order = np.argsort(positions * np.sign(positions[0] or 1))  # a direction's sign is arbitrary
    imbalance = np.abs(2 * np.cumsum(rarer[order])[:-1] - rarer.sum())
    sides = np.ones(len(sites))
    sides[order[: imbalance.argmin() + 1]] = -1
    return sides


def _margin(sample: _Sample, within: Array, tilt: float, recentres: bool) -> tuple[Array, Array]:
    """LDA of the weighed cells, as the weights of the cases' score less the controls', and an offset for each site."""
    weights = sample.weights(tilt)
    shifts = sample.drift(tilt) if recentres else np.zeros_like(sample.means[:, 0])
    means = sample.means - shifts[:, None]
    shares = weights.sum(axis=0)
    class_means = (weights[..., None] * means).sum(axis=0) / shares[:, None]
    scatter = within + np.einsum("sl,sli,slj->ij", weights, means, means)
    model = linear_discriminant(Classes(("control", "case"), shares, class_means, scatter))
    direction = model.weights[:, 1] - model.weights[:, 0]
    return direction, model.offset[1] - model.offset[0] - shifts @ direction


def _sd(weights: Array, hits: Array, n: Array) -> float:
    """The sampling error of a weighted mean of the cells' rates. Each is drawn a little towards a half."""
    rates = (hits + 1) / (n + 2)
    return float(np.sqrt(np.sum(weights**2 * rates * (1 - rates) / n)))
