"""The ``regression`` analysis: a continuous target, predicted over all sites, within sites, and by the site alone."""

from asyncio import gather

import numpy as np

from fedaudit.analyses.regression.left_out import allow_left_out_errors, left_out_r2
from fedaudit.analyses.regression.scores import Score, within_site_fit
from fedaudit.disclosure.releases import Entries, Scope
from fedaudit.federation.federation import Federation, once
from fedaudit.federation.jobs import Degenerate, side_by_side
from fedaudit.harmonizers.study import plan_reduced, reduced, spaces
from fedaudit.protocol.affine import Affine, require_shape
from fedaudit.protocol.design import Design
from fedaudit.protocol.selection import TEST_ROWS, TRAINING_ROWS
from fedaudit.protocol.views import FittedRows, Step, View
from fedaudit.protocol.wire import Vector
from fedaudit.results.rows import TableRow
from fedaudit.stats import covariates
from fedaudit.stats.covariates import Products, WithinSite
from fedaudit.stats.gathering import or_note
from fedaudit.stats.moments import Around, OfView, allow_squares, squares
from fedaudit.stats.ridge import PENALTIES, best_penalty

_FEWEST_DEGREES_OF_FREEDOM = 3


class TargetRegression(TableRow):
    """On test rows, unless said otherwise. Intervals are approximate, at 95 %. A value is None if it was withheld."""

    table = "regression"
    features: str
    harmonization: str
    target: str
    n_test: int
    r2: float
    r2_low: float
    r2_high: float
    rmse: float
    """The root mean squared error, in the target's unit."""
    site_only_r2: float | None
    """From predicting each site's own training mean."""
    site_only_rmse: float | None
    slope: float
    """How far the prediction rises when the target rises by 1."""
    slope_within_sites: float | None = None
    """The same among people of one site. It is lower by what the prediction owes to the site."""
    slope_within_sites_low: float | None = None
    slope_within_sites_high: float | None = None
    r_within_sites: float | None = None
    """The correlation of prediction and target, each less its mean at the person's site."""
    r_within_sites_low: float | None = None
    r_within_sites_high: float | None = None
    left_out_r2: float | None
    """Of the training rows, each predicted by a regression without their site. The components have seen all sites."""
    penalty: float


class TargetPrediction(Step):
    """x · weights: the predicted target, less the training rows' mean of it."""

    weights: Vector

    def width(self, before: int) -> int:
        return 1

    def affine(self, width: int, fitted: FittedRows | None) -> Affine:
        require_shape(self.weights, width)
        return Affine(matrix=self.weights[:, None])


class TargetValue(Step):
    """The participant's value of a continuous target in place of the features."""

    variable: str

    def width(self, before: int) -> int:
        return 1

    def design(self) -> Design:
        return Design((self.variable,))

    def shows(self) -> tuple[str, ...]:
        return (self.variable,)

    def affine(self, width: int, fitted: FittedRows | None) -> Affine:
        return Affine(matrix=np.zeros((width, 1)), slopes=np.ones((1, 1)))


def releases(scope: Scope) -> Entries:
    study = scope.study
    target = study.continuous_target
    if not target:
        return
    for features, harmonization in spaces(study):
        scores = yield from plan_reduced(scope, features, harmonization)
        prediction = scores.planned(TargetPrediction, width=1)
        yield covariates.allow_plain_products(study, scores, TRAINING_ROWS, (target,))
        yield covariates.allow_plain_products(study, prediction, TEST_ROWS, (target,))
        yield covariates.allow_within_site_products(study, prediction, TEST_ROWS, Design((target,)))
        yield allow_left_out_errors(scores, target)
        values = scope.view(features).planned(TargetValue, width=1, variable=target)
        yield allow_squares(values.planned(WithinSite, rows=TRAINING_ROWS), TEST_ROWS)


async def regressions(federation: Federation) -> list[TableRow]:
    """Predict the study's continuous target from each feature set, raw and after each harmonizer.

    Ridge regression is fitted to the training rows' components, with the penalty of least generalized cross-validation
    error. On the test rows::

        R² = 1 − Σ(y − ŷ)² / Σ(y − ȳ)²
    """
    target = federation.study.continuous_target
    if not target:
        raise Degenerate("the study has no continuous target")
    jobs = {}
    for features, harmonization in spaces(federation.study):
        name = f"predicting {target} from {features} (harmonization {harmonization})"
        jobs[name] = _regression(federation, features, harmonization, target)
    return await side_by_side(federation, jobs)


async def _regression(federation: Federation, features: str, harmonization: str, target: str) -> list[TableRow]:
    if sum(federation.sizes(TEST_ROWS).values()) < _FEWEST_DEGREES_OF_FREEDOM + 2:
        raise Degenerate("there are too few test rows")
    components = await reduced(federation, features, harmonization)
    training = await _products(federation, OfView(view=components.scores, rows=TRAINING_ROWS, covariates=(target,)))
    products = training.zx[0]
    penalty = best_penalty(PENALTIES * training.n, components.scatter, products**2, training.zz.item(), training.n)
    prediction = components.scores.then(TargetPrediction(weights=products / (components.scatter + penalty)))

    what = f"predicting {target} from {features} (harmonization {harmonization})"
    test, within_sites, site_only_errors, left_out = await gather(
        _products(federation, OfView(view=prediction, rows=TEST_ROWS, covariates=(target,))),
        or_note(federation, f"{what} within sites", _within_sites(federation, prediction, target)),
        or_note(federation, f"predicting {target} from the site alone", _site_only_errors(federation, features)),
        or_note(federation, f"{what} at a left-out site", left_out_r2(federation, components, training, penalty)),
    )
    score = Score.of(test, intercept=training.z.item() / training.n)
    low, high = score.r2_interval()
    row = TargetRegression(
        features=features,
        harmonization=harmonization,
        target=target,
        n_test=score.n,
        r2=score.r2,
        r2_low=low,
        r2_high=high,
        rmse=np.sqrt(score.errors / score.n),
        site_only_r2=None if site_only_errors is None else 1 - site_only_errors / score.total,
        site_only_rmse=None if site_only_errors is None else np.sqrt(site_only_errors / score.n),
        slope=test.zx.item() / score.total,
        **(within_sites or {}),
        left_out_r2=left_out,
        penalty=penalty,
    )
    return [row]


async def _products(federation: Federation, query: OfView) -> Products:
    """The products of a view with the target, around the consortium's means."""
    products = covariates.around_the_mean(await federation.sum(covariates.plain_products, query))
    _, rank = covariates.generalized_inverse(products)
    if rank == 0:
        raise Degenerate(f"{query.covariates[0]} does not vary in the {query.rows.name} rows")
    return products


@once
async def _site_only_errors(federation: Federation, features: str) -> float:
    """The test rows' Σ(y − ŷ)², where ŷ is the training mean of the person's site."""
    values = federation.view(features).then(TargetValue(variable=str(federation.study.continuous_target)))
    query = Around(view=values.then(WithinSite(rows=TRAINING_ROWS)), rows=TEST_ROWS, centre=np.zeros(1))
    return (await federation.sum(squares, query)).values.item()


async def _within_sites(federation: Federation, prediction: View, target: str) -> dict[str, float]:
    query = covariates.Regression(view=prediction, rows=TEST_ROWS, covariates=(target,))
    products = await federation.sum(covariates.within_site_products, query)
    _, rank = covariates.generalized_inverse(products)
    df = round(products.n) - len(federation.sizes(TEST_ROWS)) - 1
    if rank == 0 or df < _FEWEST_DEGREES_OF_FREEDOM or products.xx.item() <= 0:
        raise Degenerate(f"{target} or its prediction varies too little within sites")
    return within_site_fit(products, df)
