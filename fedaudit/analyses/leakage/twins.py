"""The twin test: do the sites differ in more than the location and scale of each column?

After a harmonizer the probes cannot say, because the fit's own error marks each site. Here nothing is fitted on some
rows and applied to others. A site's training rows and its test rows are twins, and each is standardized by its own
means and SDs. If a classifier that learns on one twin still recognizes the other, they share something else.
"""

import math
from dataclasses import replace
from itertools import permutations
from typing import ClassVar, Literal

import numpy as np

from fedaudit.analyses.leakage.space import probed_components
from fedaudit.config.harmonizers import NONE
from fedaudit.config.study import SITE
from fedaudit.disclosure.releases import Entries, Scope
from fedaudit.federation.federation import Federation
from fedaudit.federation.jobs import if_possible
from fedaudit.protocol.affine import Affine
from fedaudit.protocol.selection import TEST_ROWS, TRAINING_ROWS, Selection
from fedaudit.protocol.views import FittedRows, Step, View
from fedaudit.protocol.wire import Array
from fedaudit.results.rows import TableRow
from fedaudit.stats.classifiers.classes import Problem, class_covariances, class_moments, plan_classes
from fedaudit.stats.classifiers.discriminants import quadratic_discriminant
from fedaudit.stats.classifiers.predictions import allow_confusions, balanced, confusions
from fedaudit.stats.krylov import leading_eigenpairs, shortened
from fedaudit.stats.moments import ROUNDING, Linear, OfView, allow_triangle, mean_and_sd, scatter, symmetric
from fedaudit.stats.pca import Components

ALPHA = 0.05
FEWEST_SITES = 4
"""Three sites have six orders, so their p-value is never below 1/6."""
DIMENSIONS = 10
"""A site of 30 training rows may release its covariance in so many. In 20 it takes 60, and most give only variances."""
_PERMUTATIONS = 9999
_PURPOSE = "twin test"


class TwinTest(TableRow):
    """Whether the raw features of the sites differ beyond each column's location and scale."""

    table = "twin_test"
    features: str
    outcome: Literal["remains", "not_detected", "cannot_tell"]
    sites: int
    """Those with enough test rows to be scored."""
    p_value: float | None = None
    balanced_accuracy: float | None = None
    chance: float | None = None
    n_test: int


class OwnScale(Step):
    """(x − mean) / SD, both the site's own over ``rows``. A column that is constant there becomes 0."""

    reweighs: ClassVar[bool] = True
    rows: Selection

    def fitted_on(self) -> Selection:
        return self.rows

    def affine(self, width: int, fitted: FittedRows | None) -> Affine:
        assert fitted
        x = fitted.features
        sd = np.sqrt(x.squares() / x.n)
        factor = 1 / np.where(sd > ROUNDING * np.abs(x.mean), sd, np.inf)
        return Affine(scale=factor, offset=-x.mean * factor)


def plan_twin_test(scope: Scope, features: str) -> Entries:
    if len(scope.study.sites) < FEWEST_SITES:
        return
    view = scope.view(features)
    most = scope.study.components
    components = min(most, view.width)
    dimensions = min(DIMENSIONS, components)
    training = view.planned(OwnScale, rows=TRAINING_ROWS).planned(Linear, width=components, most=most)
    yield allow_triangle(scatter, training, TRAINING_ROWS)
    leading = training.planned(Linear, width=dimensions, most=DIMENSIONS)
    yield from plan_classes(scope, Problem(leading, TRAINING_ROWS, SITE), spreads=True)
    test = view.planned(OwnScale, rows=TEST_ROWS).planned(Linear, width=dimensions, most=DIMENSIONS)
    yield allow_confusions(scope.study, test, TEST_ROWS, SITE, _PURPOSE, 1)


async def twin_test(federation: Federation, features: str) -> list[TwinTest]:
    """Train QDA on the sites' standardized training rows, and score it on their standardized test rows."""
    federation.require_approval(2)
    # One test participant alone cannot be standardized.
    tested = {site: n for site, n in federation.sizes(TEST_ROWS).items() if n > 1}
    sizes = {site: n for site, n in tested.items() if federation.is_large(site, TEST_ROWS)}
    n_test = sum(sizes.values())
    if len(sizes) < FEWEST_SITES or min(federation.view(features).width, federation.study.components) < 2:
        return [TwinTest(features=features, outcome="cannot_tell", sites=len(sizes), n_test=n_test)]

    training, test = await _twins(federation, features)
    problem = Problem(training, TRAINING_ROWS, SITE)
    covariances = await class_covariances(federation, problem)
    everyone = await class_moments(federation, problem)
    is_scored = np.isin(everyone.names, list(sizes))
    classes = replace(everyone, names=tuple(sizes), n=everyone.n[is_scored], means=everyone.means[is_scored])
    model = quadratic_discriminant(classes, covariances[is_scored], equal_priors=True)
    (counts,) = await confusions(federation, test, TEST_ROWS, SITE, _PURPOSE, [model])

    # The sites are taken by size, so that their names do not change which permutations are drawn.
    order = np.lexsort([classes.n, counts.sum(axis=1)])
    p_value = whole_site_p_value(counts[np.ix_(order, order)], federation.study.seed)
    row = TwinTest(
        features=features,
        outcome="remains" if p_value <= ALPHA else "not_detected",
        sites=len(sizes),
        p_value=p_value,
        balanced_accuracy=balanced(counts, SITE).balanced_accuracy,
        chance=1 / len(sizes),
        n_test=n_test,
    )
    return [row]


async def _twins(federation: Federation, features: str) -> tuple[View, View]:
    """The views of the two twins, in the directions in which people vary most within sites.

    Those are sought among components that the run has found anyway, so nothing more leaves in all columns.
    """
    components = await _components_within_sites(federation, features)
    assert components.columns.parent
    _, _, sd = await mean_and_sd(federation, components.columns.parent, TRAINING_ROWS)
    _, to_scores, _ = components.maps()
    weights = shortened(sd[:, None] * to_scores)

    view = federation.view(features)
    training = view.then(OwnScale(rows=TRAINING_ROWS)).then(Linear(most=federation.study.components, weights=weights))
    upper = await federation.sum(scatter, OfView(view=training, rows=TRAINING_ROWS))
    _, leading = leading_eigenpairs(symmetric(upper, training.width), DIMENSIONS)
    test = view.then(OwnScale(rows=TEST_ROWS)).then(Linear(most=DIMENSIONS, weights=shortened(weights @ leading)))
    return training.then(Linear(most=DIMENSIONS, weights=leading)), test


async def _components_within_sites(federation: Federation, features: str) -> Components:
    """Those after the study's first harmonizer, if it has one. The raw ones spend some directions on sites' means."""
    first = next(iter(federation.study.harmonizers), NONE)
    harmonized = await if_possible(probed_components(federation, features, first))
    return harmonized or await probed_components(federation, features, NONE)


def whole_site_p_value(counts: Array, seed: int) -> float:
    """How often the balanced accuracy is as high when whole sites' test rows are given other sites' names.

    A site's test rows were standardized together, so they are no independent trials. Up to seven sites, all orders
    are tried. With more, ``_PERMUTATIONS`` are drawn.

    Examples
    --------
    >>> whole_site_p_value(np.eye(4), seed=0) == 1 / 24
    True
    """
    shares = counts / counts.sum(axis=1, keepdims=True)
    sites = np.arange(len(shares))
    if math.factorial(len(sites)) <= _PERMUTATIONS:
        orders = np.array(list(permutations(sites)))
    else:
        drawn = np.random.default_rng(seed).permuted(np.tile(sites, (_PERMUTATIONS, 1)), axis=1)
        orders = np.vstack([sites, drawn])
    accuracies = shares[sites, orders].sum(axis=1)
    return float(np.mean(accuracies >= np.trace(shares) - 1e-9))
