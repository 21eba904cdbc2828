"""Principal components of standardized features: the reduced space in which sites may be described."""

from dataclasses import dataclass

import numpy as np

from fedaudit.disclosure.releases import Planning, Scope
from fedaudit.federation.federation import Federation, once
from fedaudit.protocol.selection import TRAINING_ROWS, Selection
from fedaudit.protocol.views import View
from fedaudit.protocol.wire import Array
from fedaudit.results.rows import TableRow
from fedaudit.stats.krylov import NARROW, Krylov, plan_scatter
from fedaudit.stats.moments import Centred, Linear, OfView, Scale, plan_scaling, scatter, standardized, symmetric

_RESIDUAL = 1e-4
"""An eigenvalue's error is of the order of the square of this."""
MOST_ROUNDS = 18
_SPARE_DIRECTIONS = 12


class Component(TableRow):
    table = "components"
    features: str
    harmonization: str
    component: int
    variance: float
    variance_share: float


@dataclass(frozen=True)
class Components:
    scores: View
    n: int
    scatter: Array
    """The sum of squares of each score over the fitted rows. Their cross-products are 0."""
    trace: float

    def maps(self) -> tuple[Array, Array, Array]:
        """The features' centre, the matrix from centred features to scores, and the one from scores back."""
        assert self.scores.parent
        scale, linear = self.scores.parent.step, self.scores.step
        assert isinstance(scale, Scale) and isinstance(linear, Linear)
        vectors = np.zeros((len(scale.factor), self.scores.width))
        vectors[scale.factor > 0] = linear.weights
        return scale.centre, vectors * scale.factor[:, None], vectors.T / np.where(scale.factor > 0, scale.factor, 1)

    def findings(self, harmonization: str) -> list[Component]:
        return [
            Component(
                features=self.scores.features,
                harmonization=harmonization,
                component=number,
                variance=value / (self.n - 1),
                variance_share=value / self.trace,
            )
            for number, value in enumerate(self.scatter, 1)
        ]


@once
async def pooled_scatter(federation: Federation, data: Centred) -> Array:
    upper = await federation.sum(scatter, OfView(view=data.view, rows=data.rows), bound=2 * data.trace)
    return symmetric(upper, data.view.width)


async def pca(federation: Federation, view: View, rows: Selection, most: int | None = None) -> Components:
    """As scikit-learn's ``StandardScaler`` and then ``PCA``, both fitted on ``rows`` if the policies allow that.

    Covariances over two sets of rows would give those over their difference. So without ``allow_wide``, components
    always come from the training rows.
    """
    if rows != TRAINING_ROWS and not federation.allow_wide:
        federation.note(
            "pca_on_training_rows",
            "Without allow_wide, covariances of the features leave for one set of rows only. So all principal "
            "components were fitted on the training rows (with folds, on those of the first fold), and not anew for "
            "each fold, protocol or harmonizer's rows. They use no labels.",
        )
        rows = TRAINING_ROWS
    return await _pca(federation, view, rows, most or federation.study.components)


def plan_pca(scope: Scope, view: View, rows: Selection, most: int | None = None) -> Planning[View]:
    rows = rows if scope.allow_wide else TRAINING_ROWS
    most = most or scope.study.components
    scaled = yield from plan_scaling(view, rows, each_column=True)
    yield from plan_scatter(scaled, rows, most + _SPARE_DIRECTIONS, MOST_ROUNDS)
    return scaled.planned(Linear, width=min(most, view.width), most=most)


@once
async def _pca(federation: Federation, view: View, rows: Selection, wanted: int) -> Components:
    data = await standardized(federation, view, rows)
    if data.view.width <= NARROW:
        values, vectors = np.linalg.eigh(await pooled_scatter(federation, data))
        values, vectors = values[::-1][:wanted], vectors[:, ::-1][:, :wanted]
    else:
        values, vectors = await _leading(federation, data, wanted)
    real = values > 1e-10 * values[0]
    values, vectors = values[real], vectors[:, real]
    if len(values) < wanted == federation.study.components:
        federation.note("few_components", f"{view.features} has only {len(values)} components, not {wanted}.")
    # A sign is arbitrary, and must not depend on the linear-algebra library.
    vectors = vectors * np.sign(np.random.default_rng(0).normal(size=len(vectors)) @ vectors)
    return Components(data.view.then(Linear(most=wanted, weights=vectors)), data.n, values, data.trace)


async def _leading(federation: Federation, data: Centred, wanted: int) -> tuple[Array, Array]:
    krylov = Krylov(federation, data, block=wanted + _SPARE_DIRECTIONS)
    for _ in range(MOST_ROUNDS - 1):
        await krylov.extend()
        values, vectors, residuals = krylov.eigen(wanted)
        if residuals.max() <= _RESIDUAL:
            break
    else:
        federation.note(
            "pca_approximate",
            f"The PCA of {data.view.features} is approximate: after {MOST_ROUNDS} rounds its relative residual "
            f"is {residuals.max():.0e}. The trailing components have almost equal variances.",
        )
    return values, krylov.expand(vectors)
