"""How well a person's age and sex can be inferred from the components."""

from asyncio import gather
from dataclasses import dataclass

import numpy as np

from fedaudit.analyses.base import Degenerate, Finding, side_by_side
from fedaudit.analyses.classifiers.classes import Classes, regular
from fedaudit.analyses.classifiers.discriminants import linear_discriminant
from fedaudit.analyses.covariates import Products
from fedaudit.analyses.leakage.space import balanced_score, probed
from fedaudit.analyses.leverage import products_overall
from fedaudit.analyses.moments import OfView, scatter, symmetric
from fedaudit.config.harmonizers import NONE
from fedaudit.core.selection import TEST_ROWS, TRAINING_ROWS, Selection
from fedaudit.core.views import View
from fedaudit.core.wire import Array
from fedaudit.federation.federation import Federation, once


class Attribute(Finding):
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


@once
async def _moments(federation: Federation, view: View, rows: Selection, variable: str) -> tuple[Products, Array]:
    products = await products_overall(federation, OfView(view=view, rows=rows, covariates=(variable,)))
    return products, symmetric(await federation.sum(scatter, OfView(view=view, rows=rows)), view.width)


@dataclass(frozen=True)
class Regression:
    """The products of (1, a continuous variable, the components) over training and test rows."""

    train: Array
    test: Array

    def r2(self, components: int, noise: float = 0) -> float:
        """From the leading components, in expectation over added noise of the SD ``noise``."""
        added = noise**2 * np.diag([0, 0, *[1] * components])
        train, test = (own[: components + 2, : components + 2] / own[0, 0] + added for own in (self.train, self.test))
        known, weights = [0, *range(2, components + 2)], np.full(components + 2, -1.0)
        weights[known] = np.linalg.solve(regular(train[np.ix_(known, known)]), train[known, 1])
        return float(1 - weights @ test @ weights / (test[1, 1] - test[0, 1] ** 2))


async def regression(federation: Federation, view: View, variable: str) -> Regression:
    matrices = [
        np.block([[own.n, own.z, own.x], [own.z[:, None], own.zz, own.zx], [own.x[:, None], own.zx.T, xx]])
        for own, xx in await gather(
            *(_moments(federation, view, rows, variable) for rows in (TRAINING_ROWS, TEST_ROWS))
        )
    ]
    (n, total), (_, squares) = matrices[1][:2, :2]
    if squares - total**2 / n <= 1e-12 * squares:
        raise Degenerate(f"{variable} does not vary in the test rows")
    return Regression(*matrices)


async def attributes(federation: Federation, features: str, name: str) -> list[Finding]:
    study, view = federation.study, await probed(federation, features, name)

    async def infer(variable: str) -> list[Attribute]:
        about = {"features": features, "harmonization": name, "variable": variable}
        is_covariate = name != NONE and variable in study.covariates
        if not (levels := study.levels(variable)):
            value = (await regression(federation, view, variable)).r2(view.width)
            return [
                Attribute(**about, metric="r2", value=value, chance=0, low=None, high=None, is_covariate=is_covariate)
            ]
        own, xx = await _moments(federation, view, TRAINING_ROWS, variable)
        n, totals = np.rint([own.n - own.z.sum(), *own.z]), np.vstack([own.x - own.zx.sum(axis=0), own.zx])
        classes = Classes(tuple(np.array(levels)[n > 0].tolist()), n[n > 0], totals[n > 0] / n[n > 0, None], xx)
        metrics = await balanced_score(federation, view.then(linear_discriminant(classes)), variable, classes)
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

    personal = [variable for variable in ("age", "sex") if variable in study.variables and variable != study.target]
    return await side_by_side(
        federation,
        {f"inferring {variable} from {features} (harmonization {name})": infer(variable) for variable in personal},
    )
