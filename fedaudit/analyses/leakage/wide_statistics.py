"""What a site computes for the probes on all columns. ``wide.py`` explains them, and has the coordinator's part."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedaudit.protocol.affine import Affine, require_shape
from fedaudit.protocol.registry import Group, Release, Rows, Scoring, statistic
from fedaudit.protocol.views import FittedRows, Numbers, Step, View
from fedaudit.protocol.wire import Array, CoarseMatrix, Malformed, Result, Vector
from fedaudit.stats.classifiers.models import Classifier, LinearScores, QuadraticScores
from fedaudit.stats.covariance import shrunk
from fedaudit.stats.moments import Linear, OfView, Values

_LARGEST_LOG = 10
"""A length's logarithm is clipped to ± this, which bounds what a rounded answer can hold."""
_CLIPPED_SHARE = 0.1


def _log_lengths(columns: Array, components: Array) -> Array:
    """The logarithm of the root mean square of each person's remainder."""
    squares = np.einsum("ij,ij->i", columns, columns) - np.einsum("ij,ij->i", components, components)
    mean_squares = squares / columns.shape[1]
    return np.log(mean_squares.clip(np.exp(-2 * _LARGEST_LOG), np.exp(2 * _LARGEST_LOG))) / 2


class OfRemainders(OfView):
    """``view`` is that of the components."""

    columns: View


class LogLengths(Result):
    mean: float
    sd: float


@statistic(Release.SITE)
def remainder_lengths(rows: Rows, query: OfRemainders) -> LogLengths:
    """The mean and SD, to two decimals, of the logarithm of how much of each person's row the components leave.

    The tenth of people at each end, and at least one, count as the next one does. Discloses the site's typical length.
    """
    lengths = _log_lengths(rows.features(query.columns), rows.features(query.view))
    lowest = np.quantile(lengths, _CLIPPED_SHARE, method="higher")
    highest = np.quantile(lengths, 1 - _CLIPPED_SHARE, method="lower")
    if lowest > highest:
        return LogLengths(mean=0, sd=0)  # of two people, both are extremes
    clipped = lengths.clip(lowest, highest)
    return LogLengths(mean=clipped.mean().round(2), sd=clipped.std().round(2))


class Directed(OfView):
    directions: CoarseMatrix


@statistic(Release.POOLED, multiplies=True)
def score_squares(group: Group, query: Directed) -> Values:
    """Σ‖xW‖² for the directions W of the probes on all columns. Discloses that one number."""
    require_shape(query.directions, query.view.width, query.directions.shape[1])
    return Values(values=np.array(group.features(query.view).times(query.directions).squares(0).sum()))


class Whitening(Numbers):
    """Discounts the directions in which the remainder varies most. Without ``allow_wide`` it has none."""

    directions: CoarseMatrix
    shrinkage: Vector

    def weights(self, means: Array, components: Array) -> Array:
        """For each column of ``means``, the weights Σ⁻¹m / √(mᵀΣ⁻¹m) of its remainder m.

        ``components`` has the components' directions as columns.
        """
        require_shape(self.directions, len(means), len(self.shrinkage))
        remainders = means - components @ (components.T @ means)
        whitened = shrunk(remainders, self.directions, self.shrinkage)
        lengths = np.sqrt(np.abs((remainders * whitened).sum(axis=0)))
        return whitened / np.where(lengths > 0, lengths, np.inf)


class WideProbe(Numbers):
    """A classifier on the components, and the factors with which the remainder's scores are added to its own."""

    narrow: LinearScores | QuadraticScores
    direction_weight: float
    length_weight: float


class SiteRemainders(Numbers):
    """What the probes know of each site's remainders, in the order of their classes."""

    directions: CoarseMatrix
    """A column for each site."""
    whitening: Whitening | None
    """If there is one, the directions are stand-ins, and a site puts its own in the place of its column."""
    log_length_means: Vector
    log_length_sds: Vector


class WideProbes(Numbers):
    probes: tuple[WideProbe, ...]
    remainders: SiteRemainders

    def sites(self, components: int, columns: int) -> tuple[str, ...]:
        """The probes' classes. Raises ``Malformed`` unless all the numbers fit them and these widths."""
        kinds = {(probe.narrow.classes, probe.narrow.components) for probe in self.probes}
        if len(kinds) != 1:
            raise Malformed("the probes must have the same sites and components")
        ((sites, seen),) = kinds
        if len(sites) < 2 or seen != components:
            raise Malformed("a probe must tell two sites or more apart, from all components")
        require_shape(self.remainders.directions, columns, len(sites))
        require_shape(self.remainders.log_length_means, len(sites))
        require_shape(self.remainders.log_length_sds, len(sites))
        return sites


class Probes(Numbers):
    """All probes of the site in one space."""

    narrow: tuple[Classifier, ...]
    wide: WideProbes | None


class WithProbes(Step):
    """Changes nothing. As part of a view, the probes are sent once, and are the same in every query of a run."""

    probes: Probes

    def affine(self, width: int, fitted: FittedRows | None) -> Affine:
        return Affine()


class Probed(NamedTuple):
    """The views that it takes to apply the probes of one space."""

    view: View
    """The components, with the probes."""
    columns: View
    around_own_mean: View
    """The columns, less the site's mean of the rows that give it its direction."""

    @property
    def probes(self) -> Probes:
        assert isinstance(self.view.step, WithProbes), "the list of releases has no other view here"
        return self.view.step.probes


class WideProbing(Scoring):
    """Its views are those of ``Probed``."""

    view: View
    columns: View
    around_own_mean: View


@statistic(Release.COUNTS)
def wide_hits(rows: Rows, query: WideProbing) -> Values:
    """For each probe on all columns, for how many of the site's people it ranks the site first, and last.

    Discloses those counts.
    """
    probed = Probed(query.view, query.columns, query.around_own_mean)
    if probed.probes.wide is None:
        raise Malformed("the view has no probes on all columns")
    return Values(values=ranks_site(rows, probed, probed.probes.wide).sum(axis=-1))


def ranks_site(rows: Rows, probed: Probed, wide: WideProbes) -> NDArray[np.bool_]:
    """Whether each probe ranks a person's own site first, and last: probes by 2 by people. This stays at the site."""
    sites = wide.sites(probed.view.width, probed.columns.width)
    if rows.site not in sites:
        raise Malformed("the site is not among the probes' classes")
    place = sites.index(rows.site)
    remainders = wide.remainders
    columns = rows.features(probed.columns)
    components = rows.features(probed.view)

    by_direction = columns @ remainders.directions
    if remainders.whitening:
        own_mean = columns[0] - rows.features(probed.around_own_mean)[0]
        own_direction = remainders.whitening.weights(own_mean[:, None], _directions_of(probed.view))
        by_direction = _beside_stand_ins(columns @ own_direction[:, 0], by_direction, place)

    deviations = _log_lengths(columns, components)[:, None] - remainders.log_length_means
    by_length = -np.square(deviations / remainders.log_length_sds) / 2 - np.log(remainders.log_length_sds)

    outcomes = []
    for probe in wide.probes:
        scores = probe.narrow.scores(components)
        scores = scores + probe.direction_weight * by_direction + probe.length_weight * by_length
        outcomes.append([scores.argmax(axis=1) == place, scores.argmin(axis=1) == place])
    return np.array(outcomes)


def _directions_of(with_probes: View) -> Array:
    components = with_probes.parent
    assert components and isinstance(components.step, Linear), "the list of releases has no other view here"
    return components.step.weights


def _beside_stand_ins(own_scores: Array, stand_in_scores: Array, place: int) -> Array:
    """Scores for all sites, from those along the site's own mean and those along stand-ins for the others.

    Around their centre, real sites' means add up to zero. The stand-ins are moved so that these do too, and keep their
    length. With two sites, for example, the other's score is exactly the opposite of one's own.
    """
    others = np.delete(stand_in_scores, place, axis=1)
    count = others.shape[1]
    deviations = others - others.mean(axis=1, keepdims=True)
    others = np.sqrt((count + 1) / count) * deviations - own_scores[:, None] / count
    return np.insert(others, place, own_scores, axis=1)
