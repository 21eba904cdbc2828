"""How well a person's age and sex can be inferred from the components."""

from asyncio import gather
from collections.abc import Sequence
from typing import ClassVar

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
from fedaudit.protocol.wire import Array, Matrix, Result, Vector
from fedaudit.results.rows import TableRow
from fedaudit.stats.classifiers.classes import Classes, regular
from fedaudit.stats.classifiers.discriminants import linear_discriminant
from fedaudit.stats.classifiers.predictions import allow_confusions, balanced, confusions
from fedaudit.stats.covariates import Products, allow_plain_products, plain_products
from fedaudit.stats.moments import OfView, allow_triangle, scatter, symmetric

_PURPOSE = "attributes"
Blur = tuple[int, float]
"""How many leading components are kept, and the SD of the noise that is added to each."""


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
    """Of least squares for a continuous variable, in expectation over the noise. The test rows release only errors."""
    own, xx = await training_moments(federation, view, variable)
    mean, level = own.x / own.n, own.z.item() / own.n
    covariance, cross = xx / own.n - np.outer(mean, mean), own.zx[0] / own.n - level * mean
    weights = np.zeros((view.width, len(blurs)))
    for column, (kept, noise) in enumerate(blurs):
        blurred = covariance[:kept, :kept] + noise**2 * np.eye(kept)
        weights[:kept, column] = np.linalg.solve(regular(blurred), cross[:kept])
    query = Predictions(
        view=view,
        rows=TEST_ROWS,
        covariates=(variable,),
        purpose=purpose,
        weights=weights,
        offset=level - mean @ weights,
    )
    test = await federation.sum(prediction_errors, query)
    if (total := test.squares - test.total**2 / test.n) <= 1e-12 * test.squares:
        raise Degenerate(f"{variable} does not vary in the test rows")
    from_noise = test.n * np.square([noise for _, noise in blurs]) * np.square(weights).sum(axis=0)
    return (1 - (test.errors + from_noise) / total).tolist()


def plan_held_out_r2(scope: Scope, view: View, variable: str, purpose: str, models: int) -> Entries:
    yield from _plan_training_moments(scope, view, variable)
    shapes = {"n": (), "total": (), "squares": (), "errors": (models,)}
    yield allow(prediction_errors, {**shapes}, view=view, rows=TEST_ROWS, covariates=(variable,), purpose=purpose)


def _personal(study: Study) -> list[str]:
    return [variable for variable in ("age", "sex") if variable in study.variables and variable != study.target]


def plan_attributes(scope: Scope, view: View) -> Entries:
    for variable in _personal(scope.study):
        if scope.study.levels(variable):
            yield from _plan_training_moments(scope, view, variable)
            yield allow_confusions(scope.study, view, TEST_ROWS, variable, _PURPOSE, 1)
        else:
            yield from plan_held_out_r2(scope, view, variable, _PURPOSE, 1)


async def attributes(federation: Federation, features: str, name: str) -> list[TableRow]:
    study, view = federation.study, await probed(federation, features, name)

    async def infer(variable: str) -> list[Attribute]:
        about = {"features": features, "harmonization": name, "variable": variable}
        is_covariate = name != NONE and variable in study.covariates
        if not (levels := study.levels(variable)):
            (value,) = await held_out_r2(federation, view, variable, _PURPOSE, [(view.width, 0)])
            return [
                Attribute(**about, metric="r2", value=value, chance=0, low=None, high=None, is_covariate=is_covariate)
            ]
        own, xx = await training_moments(federation, view, variable)
        n, totals = np.rint([own.n - own.z.sum(), *own.z]), np.vstack([own.x - own.zx.sum(axis=0), own.zx])
        classes = Classes(tuple(np.array(levels)[n > 0].tolist()), n[n > 0], totals[n > 0] / n[n > 0, None], xx)
        model = linear_discriminant(classes, equal_priors=True)
        (counts,) = await confusions(federation, view, TEST_ROWS, variable, _PURPOSE, [model])
        metrics = balanced(counts, variable)
        low, high = metrics.balanced_interval
        return [
            Attribute(
                **about,
                metric="balanced_accuracy",
                value=metrics.balanced_accuracy,
                chance=1 / len(classes.names),
                low=low,
                high=high,
                is_covariate=is_covariate,
            )
        ]

    return await side_by_side(
        federation,
        {
            f"inferring {variable} from {features} (harmonization {name})": infer(variable)
            for variable in _personal(study)
        },
    )
