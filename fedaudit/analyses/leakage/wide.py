"""Probes of the site that see all columns, and not only the components.

A person's *remainder* is what the components leave of their row. A wide probe adds up to three scores for each site:

- that of LDA or QDA on the components;
- how far the remainder points in the direction of the site's mean remainder;
- how likely the remainder's length is at the site.

Where every site may release its mean in all columns, this is an ordinary classifier, and its accuracy is exact.
Elsewhere no mean leaves, and the accuracy is estimated. Each site then scores its test rows along its own mean, and
along synthetic people who stand in for the other sites' means.
"""

from asyncio import gather
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fedaudit.analyses.leakage.space import narrow_probes, probed_components
from fedaudit.analyses.leakage.wide_statistics import (
    Directed,
    OfRemainders,
    Probed,
    Probes,
    SiteRemainders,
    Whitening,
    WideProbe,
    WideProbes,
    WideProbing,
    WithProbes,
    remainder_lengths,
    score_squares,
    wide_hits,
)
from fedaudit.config.harmonizers import NONE
from fedaudit.config.study import SITE, Study
from fedaudit.disclosure.releases import Entries, Scope, allow
from fedaudit.federation.federation import Federation, once
from fedaudit.federation.jobs import if_possible
from fedaudit.protocol.selection import TEST_ROWS, TRAINING_ROWS, Selection, disjoint_split
from fedaudit.protocol.views import View
from fedaudit.protocol.wire import Array, Layout
from fedaudit.stats.classifiers.classes import Problem, class_covariances, class_moments
from fedaudit.stats.classifiers.discriminants import linear_discriminant, quadratic_discriminant
from fedaudit.stats.classifiers.predictions import scored_sites
from fedaudit.stats.covariates import WithinSite
from fedaudit.stats.krylov import shortened
from fedaudit.stats.moments import OfView, allow_sums, sums
from fedaudit.stats.pca import Components


class _Recipe(NamedTuple):
    narrow: str
    direction_weight: float
    """What one SD along a site's direction counts, beside the log likelihood of the components."""
    length_weight: float


WIDE_PROBES = {
    "wide_lda": _Recipe("lda", direction_weight=2, length_weight=0),
    "wide_lda_heavy": _Recipe("lda", direction_weight=8, length_weight=0),
    "wide_qda": _Recipe("qda", direction_weight=3, length_weight=0),
    "wide_lengths": _Recipe("lda", direction_weight=2, length_weight=1),
}
_PURPOSE = "wide probes"
_RIDGE = 0.5
"""As a multiple of the remainder's mean variance."""
_NO_REMAINDER = 1e-9
"""Components that leave a smaller share of the variance are all that there is."""
_POOLED_PEOPLE = 5
"""A site's variance of log lengths is shrunk to the mean of all sites', which weighs as much as so many people."""
_UNCLIPPED = 1.5
"""Clipping a tenth at each end of a Gaussian divides its variance by about this."""
_SMALLEST_SD = 0.01
"""The sites round to this."""


def _learning_rows(study: Study, harmonization: str) -> Selection:
    """Those whose means give the directions: all training rows that have not fitted a harmonizer."""
    return TRAINING_ROWS if harmonization == NONE else disjoint_split(study).train


def plan_wide_probes(scope: Scope, scores: View, harmonization: str) -> Entries:
    columns = scores.parent
    assert columns
    rows = _learning_rows(scope.study, harmonization)
    yield allow_sums(columns, rows, separately=True)
    yield allow(score_squares, {"values": ()}, view=columns, rows=TEST_ROWS)
    probe_rows = disjoint_split(scope.study).train
    yield allow(
        remainder_lengths, {"mean": (), "sd": ()}, separately=True, view=scores, columns=columns, rows=probe_rows
    )
    probed = planned_probes(scope.study, scores, harmonization)
    shapes: Layout = {"values": (len(WIDE_PROBES), 2)}
    yield allow(wide_hits, shapes, separately=True, **probed._asdict(), rows=TEST_ROWS, purpose=_PURPOSE)


def planned_probes(study: Study, scores: View, harmonization: str) -> Probed:
    """What ``with_probes`` gives, for the list of releases."""
    columns = scores.parent
    assert columns
    around_own_mean = columns.planned(WithinSite, rows=_learning_rows(study, harmonization))
    return Probed(scores.planned(WithProbes), columns, around_own_mean)


@once
async def with_probes(federation: Federation, features: str, harmonization: str) -> Probed:
    """The views of one space, with all the probes that could be trained in it."""
    components, narrow, wide = await gather(
        probed_components(federation, features, harmonization),
        narrow_probes(federation, features, harmonization),
        if_possible(_trained(federation, features, harmonization)),
    )
    return Probed(
        view=components.scores.then(WithProbes(probes=Probes(narrow=tuple(narrow.values()), wide=wide))),
        columns=components.columns,
        around_own_mean=components.columns.then(WithinSite(rows=_learning_rows(federation.study, harmonization))),
    )


class WideHits(NamedTuple):
    by_site: dict[str, Array]
    """For each of ``WIDE_PROBES``, the site's people that the probe traces to it, as it is and inverted."""
    is_estimate: bool


async def wide_probes(federation: Federation, features: str, harmonization: str) -> WideHits | None:
    """Train the probes and have the sites score them. It gives None if the components are all that there is."""
    wide = await _trained(federation, features, harmonization)
    if wide is None:
        return None
    probed = await with_probes(federation, features, harmonization)
    query = WideProbing(**probed._asdict(), rows=TEST_ROWS, purpose=_PURPOSE)
    sites = scored_sites(federation, TEST_ROWS, wide.probes[0].narrow.classes)
    answers = await federation.each(wide_hits, query, sites=sites)
    by_site = {site: answer.values for site, answer in answers.items()}
    return WideHits(by_site, is_estimate=wide.remainders.whitening is not None)


@once
async def _trained(federation: Federation, features: str, harmonization: str) -> WideProbes | None:
    federation.require_approval(2)
    components = await probed_components(federation, features, harmonization)
    if components.scatter.sum() > (1 - _NO_REMAINDER) * components.trace:
        return None
    problem = Problem(components.scores, disjoint_split(federation.study).train, SITE)
    sites = tuple(federation.sizes(problem.rows))
    rows = _learning_rows(federation.study, harmonization)
    whitening = _whitening(federation, components)

    of_all_columns = OfView(view=components.columns, rows=rows)
    is_estimate = not _may_release_means(federation, of_all_columns, sites)
    classes, covariances, (directions, sd), (length_means, length_sds) = await gather(
        class_moments(federation, problem),
        class_covariances(federation, problem),
        _directions(federation, components, whitening, sites, None if is_estimate else of_all_columns),
        _log_lengths(federation, components, problem.rows),
    )
    narrow = {
        "lda": linear_discriminant(classes, equal_priors=True),
        "qda": quadratic_discriminant(classes, covariances, equal_priors=True),
    }
    probes = [
        WideProbe(narrow=narrow[name], direction_weight=direction_weight / sd, length_weight=length_weight)
        for name, direction_weight, length_weight in WIDE_PROBES.values()
    ]
    remainders = SiteRemainders(
        directions=directions,
        whitening=whitening if is_estimate else None,
        log_length_means=length_means,
        log_length_sds=length_sds,
    )
    return WideProbes(probes=tuple(probes), remainders=remainders)


def _may_release_means(federation: Federation, query: OfView, sites: Sequence[str]) -> bool:
    """No site is asked for its mean in all columns unless every site may release it."""
    return not any(federation.refusal(sums, query, site) for site in sites)


async def _log_lengths(federation: Federation, components: Components, rows: Selection) -> tuple[Array, Array]:
    """The mean and the SD of each site's log lengths of the remainder."""
    query = OfRemainders(view=components.scores, columns=components.columns, rows=rows)
    sizes = federation.sizes(rows)
    for site in sizes:
        if refusal := federation.refusal(remainder_lengths, query, site):
            raise refusal
    answers = await federation.each(remainder_lengths, query)
    n = np.array(list(sizes.values()))
    variances = _UNCLIPPED * np.square([answers[site].sd for site in sizes])
    shrunk = (n * variances + _POOLED_PEOPLE * variances.mean()) / (n + _POOLED_PEOPLE)
    return np.array([answers[site].mean for site in sizes]), np.sqrt(shrunk).clip(_SMALLEST_SD)


def _whitening(federation: Federation, components: Components) -> Whitening:
    """A whitening shows a site who took part, so it has directions only if every site sets ``allow_wide``."""
    count = components.scores.width
    covariance = components.covariance if federation.allow_wide else components.covariance.leading(count)
    shrinkage = covariance.shrinkage(_RIDGE * covariance.mean_variance_after(count))
    return Whitening(directions=shortened(covariance.directions[:, count:]), shrinkage=shrinkage[count:])


async def _directions(
    federation: Federation, components: Components, whitening: Whitening, sites: Sequence[str], query: OfView | None
) -> tuple[Array, float]:
    """A direction for each site, and the test rows' SD along them. Without a ``query`` for means, from stand-ins."""
    if query:
        totals = await federation.each(sums, query, sites=sites)
        means = np.column_stack([totals[site].mean for site in sites])
    else:
        means = _stand_ins(federation, components.covariance.draws, sites)
    directions = shortened(whitening.weights(means, components.covariance.directions[:, : components.scores.width]))
    along = Directed(view=components.columns, rows=TEST_ROWS, directions=directions)
    squares = float((await federation.sum(score_squares, along)).values)
    scores = len(sites) * sum(federation.sizes(TEST_ROWS).values())
    return directions, max(np.sqrt(max(squares, 0) / scores), _NO_REMAINDER)


def _stand_ins(federation: Federation, draws: Array, sites: Sequence[str]) -> Array:
    """A synthetic person for each site. If there are too few draws, the others are mixtures of those.

    They are dealt out by the sites' sizes, so that the sites' names do not matter.
    """
    mixtures = np.random.default_rng(federation.study.seed).normal(size=(draws.shape[1], len(sites)))
    people = np.hstack([draws, draws @ mixtures])
    sizes = federation.sizes(TRAINING_ROWS)
    by_size = sorted(sites, key=lambda site: sizes[site])
    return people[:, [by_size.index(site) for site in sites]]
