"""Two spaces compared on the same test participants: how well each tells the site, and each biological variable.

Each space's own score is known already. What pairing adds is how the two scores go together, which narrows the interval
of their difference.
"""

from asyncio import gather
from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np

from fedaudit.analyses.leakage import gaps
from fedaudit.analyses.leakage.biology import Tested, biological_variables, planned_predictions, predictions, tested
from fedaudit.analyses.leakage.compute import INVERTED, Leakage, site_probes
from fedaudit.analyses.leakage.pair_statistics import (
    Disagreements,
    OfTwoViews,
    TwoProbed,
    disagreements,
    prediction_products,
    views_of,
)
from fedaudit.analyses.leakage.space import Space, all_spaces, plan_probed, probed
from fedaudit.analyses.leakage.wide import WIDE_PROBES, planned_probes, with_probes
from fedaudit.config.study import SITE, Study
from fedaudit.disclosure.releases import Entries, Scope, allow, releases_of
from fedaudit.federation.federation import Federation, once
from fedaudit.federation.jobs import if_possible
from fedaudit.harmonizers.study import spaces
from fedaudit.protocol.selection import TEST_ROWS, disjoint_split
from fedaudit.protocol.wire import Array, Layout
from fedaudit.results.rows import TableRow
from fedaudit.stats.classifiers.classes import Problem, class_covariances, class_moments
from fedaudit.stats.classifiers.standins import site_tails
from fedaudit.stats.classifiers.training import TRAINED_ON

MOST_FULLY_PAIRED = 12
"""With more spaces, only those that share a feature set or a harmonizer are paired, which keeps the release small."""
_PURPOSE = "paired probes"
_UPRIGHT_PROBES = len(TRAINED_ON) + len(WIDE_PROBES)


class PairedTest(TableRow):
    """One space's strongest probe less the other's. The 95 % interval and p allow for having picked those probes."""

    table = "paired_tests"
    features: str
    harmonization: str
    other_features: str
    other_harmonization: str
    measure: str
    """The site, or a variable that is told within sites."""
    metric: str
    difference: float
    low: float
    high: float
    p_value: float
    is_paired: bool
    """If false, it is not known how the two go together, and the interval is one that holds however they do."""

    @property
    def spaces(self) -> tuple[Space, Space]:
        return Space(self.features, self.harmonization), Space(self.other_features, self.other_harmonization)


def _all_pairs(study: Study) -> list[tuple[Space, Space]]:
    return list(combinations(all_spaces(study), 2))


def _is_paired(study: Study, first: Space, second: Space) -> bool:
    if len(spaces(study)) <= MOST_FULLY_PAIRED:
        return True
    return first.features == second.features or first.harmonization == second.harmonization


@releases_of("leakage", version=2)
def _releases(scope: Scope) -> Entries:
    study = scope.study
    planned = {}
    for features, harmonization in spaces(study):
        scores = yield from plan_probed(scope, features, harmonization)
        planned[features, harmonization] = planned_probes(study, scores, harmonization)
    for first, second in _all_pairs(study):
        if not _is_paired(study, first, second):
            continue
        shapes: Layout = {"sites": (), "weighted": (_UPRIGHT_PROBES, _UPRIGHT_PROBES)}
        views: dict[str, Any] = views_of(planned[first], planned[second])
        yield allow(disagreements, shapes, **views, rows=TEST_ROWS, purpose=_PURPOSE)
        for variable in biological_variables(study):
            view = planned_predictions(study, planned[first].columns, variable, within_sites=True)
            other_view = planned_predictions(study, planned[second].columns, variable, within_sites=True)
            shapes = {"values": (view.width, other_view.width)}
            yield allow(prediction_products, shapes, view=view, other_view=other_view, rows=TEST_ROWS)


async def paired_tests(federation: Federation) -> list[PairedTest]:
    """A row for each two spaces and each measure that both have. The notes on a space say why it lacks one."""
    jobs = []
    for first, second in _all_pairs(federation.study):
        jobs.append(_test_of_site(federation, first, second))
        for variable in biological_variables(federation.study):
            jobs.append(_test_of_variable(federation, first, second, variable))
    rows = await gather(*map(if_possible, jobs))
    return [row for row in rows if row]


def paired_test(
    first: Space, second: Space, measure: str, metric: str, gap: gaps.Gap, *, is_paired: bool
) -> PairedTest:
    return PairedTest(
        **first._asdict(),
        other_features=second.features,
        other_harmonization=second.harmonization,
        measure=measure,
        metric=metric,
        **gap._asdict(),
        is_paired=is_paired,
    )


# The site


async def _test_of_site(federation: Federation, first: Space, second: Space) -> PairedTest:
    (*probes, _), (*other_probes, _), joint = await gather(
        site_probes(federation, *first),
        site_probes(federation, *second),
        if_possible(_ask_disagreements(federation, first, second)),
    )
    _, sizes = probes[0].hits_and_sizes()
    hits = _hits(probes)
    other_hits = _hits(other_probes)
    weighted = gaps.most_disagreements(hits, other_hits, sizes)

    # The sites count only for probes that are not inverted. The others keep their worst case.
    is_paired = False
    if joint and round(joint.sites) == len(sizes):
        is_paired = True
        upright = _upright(probes)
        other_upright = _upright(other_probes)
        counted = np.ix_(upright, other_upright)
        weighted[counted] = np.minimum(weighted[counted], joint.weighted[: len(upright), : len(other_upright)])

    sds = gaps.sds_of_balanced_accuracies(weighted, sizes)
    gap = gaps.gap_of_strongest((hits / sizes).mean(axis=1), (other_hits / sizes).mean(axis=1), sds)
    return paired_test(first, second, SITE, "accuracy", gap, is_paired=is_paired)


async def _ask_disagreements(federation: Federation, first: Space, second: Space) -> Disagreements | None:
    federation.require_approval(2)
    if not _is_paired(federation.study, first, second):
        return None
    both = await gather(with_probes(federation, *first), with_probes(federation, *second))
    return await federation.sum(disagreements, TwoProbed(**views_of(*both), rows=TEST_ROWS, purpose=_PURPOSE))


def _hits(probes: Sequence[Leakage]) -> Array:
    """Probes by the sites that were scored."""
    return np.array([probe.hits_and_sizes()[0] for probe in probes])


def _upright(probes: Sequence[Leakage]) -> list[int]:
    return [place for place, row in enumerate(probes) if not row.probe.endswith(INVERTED)]


# Biology


async def _test_of_variable(federation: Federation, first: Space, second: Space, variable: str) -> PairedTest:
    federation.require_approval(2)
    view, other_view = await gather(
        predictions(federation, *first, variable, within_sites=True),
        predictions(federation, *second, variable, within_sites=True),
    )
    asked = None
    if _is_paired(federation.study, first, second):
        asked = federation.sum(prediction_products, OfTwoViews(view=view, other_view=other_view, rows=TEST_ROWS))
    one, other, joint, *kurtoses = await gather(
        tested(federation, view, variable, within_sites=True),
        tested(federation, other_view, variable, within_sites=True),
        if_possible(asked),
        _kurtosis(federation, first),
        _kurtosis(federation, second),
    )
    xa = np.array([[trial.correlation] for trial in one.trials])
    yb = np.array([trial.correlation for trial in other.trials])
    if joint:
        xy, xb, ya, ab = _correlations_between(one, other, joint.values)
        correlation = gaps.correlation_of_correlations(xa=xa, yb=yb, xy=xy, xb=xb, ya=ya, ab=ab)
    else:
        # The worst cases: the two scores go against each other, and so far as tails matter the errors are unrelated.
        ab = xa * yb
        correlation = np.full(ab.shape, -1.0)
    from_tails = gaps.variance_from_tails(xa=xa, yb=yb, ab=ab, kurtosis=max(kurtoses))
    sds = gaps.sds_of_fisher_z(correlation, one.df, from_tails)
    gap = gaps.gap_of_strongest(np.arctanh(xa[:, 0]), np.arctanh(yb), sds)
    return paired_test(first, second, variable, "fisher_z", gap, is_paired=joint is not None)


@once
async def _kurtosis(federation: Federation, space: Space) -> float:
    """How unevenly people's rows vary in size, within sites and between them. The site's probes have asked for all."""
    problem = Problem(await probed(federation, *space), disjoint_split(federation.study).train, SITE)
    tails = await site_tails(federation, problem)
    sites = await class_moments(federation, problem)
    variances = (await class_covariances(federation, problem)).trace(axis1=1, axis2=2)
    fourth_powers = variances**2 * np.exp(4 * tails**2)
    return float(np.average(fourth_powers, weights=sites.n) / np.average(variances, weights=sites.n) ** 2)


def _correlations_between(one: Tested, other: Tested, cross_products: Array) -> tuple[Array, Array, Array, Array]:
    """xy, xb, ya and ab for each two trials, where x and y are their truths, and a and b their predictions."""
    x, a, a_scale = _places(one)
    y, b, b_scale = _places(other)
    zz = one.products.zz
    x_scale = 1 / np.sqrt(zz[x, x])
    y_scale = 1 / np.sqrt(zz[y, y])
    return (
        zz[np.ix_(x, y)] * np.outer(x_scale, y_scale),
        other.products.zx[np.ix_(x, b)] * np.outer(x_scale, b_scale),
        one.products.zx.T[np.ix_(a, y)] * np.outer(a_scale, y_scale),
        cross_products[np.ix_(a, b)] * np.outer(a_scale, b_scale),
    )


def _places(scored: Tested) -> tuple[list[int], list[int], Array]:
    """For each trial: its column of the variable, its prediction, and what scales that prediction to length 1.

    The scale is negative for an inverted trial, and 0 for a prediction that is constant.
    """
    columns = [trial.column for trial in scored.trials]
    places = [trial.prediction for trial in scored.trials]
    signs = np.array([trial.sign if trial.correlation else 0 for trial in scored.trials])
    return columns, places, signs / np.sqrt(np.where(signs, scored.products.xx[places], 1))
