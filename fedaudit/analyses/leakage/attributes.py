"""How well a person's age and sex can be inferred from the components."""

from asyncio import gather
from collections.abc import Sequence
from itertools import compress
from typing import ClassVar, NamedTuple

import numpy as np

from fedaudit.analyses.leakage.space import probed
from fedaudit.config.harmonizers import NONE
from fedaudit.config.study import Study
from fedaudit.disclosure.releases import Entries, Scope, allow
from fedaudit.federation.federation import Federation, once
from fedaudit.federation.jobs import Degenerate, side_by_side
from fedaudit.protocol.affine import require_shape
from fedaudit.protocol.registry import Group, Release, statistic
from fedaudit.protocol.selection import TEST_ROWS, TRAINING_ROWS
from fedaudit.protocol.views import View
from fedaudit.protocol.wire import Array, Layout, Matrix, Result, Vector
from fedaudit.results.rows import TableRow
from fedaudit.stats.classifiers.classes import Classes, regular
from fedaudit.stats.classifiers.discriminants import linear_discriminant
from fedaudit.stats.classifiers.predictions import allow_confusions, balanced, confusions
from fedaudit.stats.covariates import Products, allow_plain_products, plain_products
from fedaudit.stats.moments import OfView, allow_triangle, scatter, symmetric

_PURPOSE = "attributes"


class Blur(NamedTuple):
    """A way to make components less telling."""

    components: int
    """How many leading ones are kept."""
    noise: float
    """The SD of the noise that is added to each."""


class Attribute(TableRow):
    """On test rows: R² of least squares for a continuous variable, balanced accuracy of LDA for a categorical one."""

    table = "leakage_attributes"
    features: str
    harmonization: str
    variable: str
    metric: str
    value: float
    chance: float
    low: float | None
    high: float | None
    is_covariate: bool
    """The harmonizer was given each person's own value, and wrote some of it into the features."""


class Predictions(OfView):
    """A column of ``weights`` for each linear model of the query's one covariate."""

    is_last: ClassVar[bool] = True
    purpose: str
    weights: Matrix
    offset: Vector


class Errors(Result):
    n: float
    total: float
    squares: float
    errors: Array


@statistic(Release.POOLED, multiplies=True)
def prediction_errors(group: Group, query: Predictions) -> Errors:
    """n, Σz and Σz² of a variable such as age, and Σ(z − xw − b)² for each model. Discloses its fit."""
    models = len(query.offset)
    require_shape(query.weights, query.view.width, models)
    z = group.design()
    errors = z.times(np.ones((1, models))) - group.features(query.view).times(query.weights)
    return Errors(n=group.n, total=z.total.item(), squares=z.squares(0).item(), errors=errors.squares(query.offset))


@once
async def training_moments(federation: Federation, view: View, variable: str) -> tuple[Products, Array]:
    """Over the training rows: the products of the components with one variable, and the components' Σxxᵀ."""
    products, upper = await gather(
        federation.sum(plain_products, OfView(view=view, rows=TRAINING_ROWS, covariates=(variable,))),
        federation.sum(scatter, OfView(view=view, rows=TRAINING_ROWS)),
    )
    return products, symmetric(upper, view.width)


def _plan_training_moments(scope: Scope, view: View, variable: str) -> Entries:
    yield allow_plain_products(scope.study, view, TRAINING_ROWS, (variable,))
    yield allow_triangle(scatter, view, TRAINING_ROWS)


async def held_out_r2(
    federation: Federation, view: View, variable: str, purpose: str, blurs: Sequence[Blur]
) -> list[float]:
    """Predict a continuous variable by least squares, and give R² on the test rows. They release only errors.

    No noise is drawn. Noise with the SD σ adds σ² to each variance in training, and n σ² ‖w‖² to the expected squared
    error of the weights w in testing.

    Parameters
    ----------
    federation
        The consortium to ask.
    view
        The components to predict from.
    variable
        The name of the variable.
    purpose
        The one under which ``plan_held_out_r2`` put this request on the list of releases.
    blurs
        There is a model, and an R², for each.

    Raises
    ------
    Degenerate
        If the variable is constant in the test rows.
    """
    products, xx = await training_moments(federation, view, variable)
    n = products.n
    x_mean = products.x / n
    z_mean = products.z.item() / n
    covariance = xx / n - np.outer(x_mean, x_mean)
    cross_covariance = products.zx[0] / n - z_mean * x_mean
    weights = np.zeros((view.width, len(blurs)))
    for column, (kept, noise) in enumerate(blurs):
        blurred = covariance[:kept, :kept] + noise**2 * np.eye(kept)
        weights[:kept, column] = np.linalg.solve(regular(blurred), cross_covariance[:kept])

    query = Predictions(
        view=view,
        rows=TEST_ROWS,
        covariates=(variable,),
        purpose=purpose,
        weights=weights,
        offset=z_mean - x_mean @ weights,
    )
    test = await federation.sum(prediction_errors, query)
    total_squares = test.squares - test.total**2 / test.n
    if total_squares <= 1e-12 * test.squares:
        raise Degenerate(f"{variable} does not vary in the test rows")
    noise_variances = np.square([blur.noise for blur in blurs])
    from_noise = test.n * noise_variances * np.square(weights).sum(axis=0)
    return (1 - (test.errors + from_noise) / total_squares).tolist()


def plan_held_out_r2(scope: Scope, view: View, variable: str, purpose: str, models: int) -> Entries:
    yield from _plan_training_moments(scope, view, variable)
    shapes: Layout = {"n": (), "total": (), "squares": (), "errors": (models,)}
    yield allow(prediction_errors, shapes, view=view, rows=TEST_ROWS, covariates=(variable,), purpose=purpose)


def _inferred_variables(study: Study) -> list[str]:
    return [variable for variable in ("age", "sex") if variable in study.variables and variable != study.target]


def plan_attributes(scope: Scope, view: View) -> Entries:
    for variable in _inferred_variables(scope.study):
        if scope.study.levels(variable):
            yield from _plan_training_moments(scope, view, variable)
            yield allow_confusions(scope.study, view, TEST_ROWS, variable, _PURPOSE, 1)
        else:
            yield from plan_held_out_r2(scope, view, variable, _PURPOSE, 1)


async def attributes(federation: Federation, features: str, harmonization: str) -> list[TableRow]:
    """A row for age and one for sex, as far as the study has them and they are not its target."""
    view = await probed(federation, features, harmonization)
    jobs = {}
    for variable in _inferred_variables(federation.study):
        infer = _infer_categorical if federation.study.levels(variable) else _infer_continuous
        name = f"inferring {variable} from {features} (harmonization {harmonization})"
        jobs[name] = infer(federation, view, harmonization, variable)
    return await side_by_side(federation, jobs)


async def _infer_continuous(federation: Federation, view: View, harmonization: str, variable: str) -> list[Attribute]:
    (r2,) = await held_out_r2(federation, view, variable, _PURPOSE, [Blur(view.width, noise=0)])
    row = Attribute(
        features=view.features,
        harmonization=harmonization,
        variable=variable,
        metric="r2",
        value=r2,
        chance=0,
        low=None,
        high=None,
        is_covariate=is_covariate(federation.study, harmonization, variable),
    )
    return [row]


async def _infer_categorical(federation: Federation, view: View, harmonization: str, variable: str) -> list[Attribute]:
    products, xx = await training_moments(federation, view, variable)
    classes = _classes(federation.study.levels(variable), products, xx)
    model = linear_discriminant(classes, equal_priors=True)
    (counts,) = await confusions(federation, view, TEST_ROWS, variable, _PURPOSE, [model])
    metrics = balanced(counts, variable)
    low, high = metrics.balanced_interval
    row = Attribute(
        features=view.features,
        harmonization=harmonization,
        variable=variable,
        metric="balanced_accuracy",
        value=metrics.balanced_accuracy,
        chance=1 / len(classes.names),
        low=low,
        high=high,
        is_covariate=is_covariate(federation.study, harmonization, variable),
    )
    return [row]


def _classes(levels: Sequence[str], products: Products, xx: Array) -> Classes:
    """The moments of the levels that occur.

    Each level but the first has an indicator, whose sum is its size and whose product with x is its Σx. The first
    level has what is left of the totals.
    """
    n = np.rint([products.n - products.z.sum(), *products.z])
    totals = np.vstack([products.x - products.zx.sum(axis=0), products.zx])
    occurs = n > 0
    names = tuple(compress(levels, occurs))
    return Classes(names, n[occurs], totals[occurs] / n[occurs, None], xx)


def is_covariate(study: Study, harmonization: str, variable: str) -> bool:
    """Whether the harmonizer is given each person's own value of the variable."""
    return harmonization != NONE and variable in study.covariates
