"""Principal components of standardized features: the reduced space in which sites may be described."""

from dataclasses import dataclass

import numpy as np

from fedaudit.analyses.base import Finding
from fedaudit.analyses.krylov import NARROW, Krylov
from fedaudit.analyses.moments import Centred, Linear, OfView, Scale, scatter, standardized, symmetric
from fedaudit.core.selection import Selection
from fedaudit.core.views import View
from fedaudit.core.wire import Array
from fedaudit.federation.federation import Federation, once

_RESIDUAL = 1e-4
"""An eigenvalue's error is of the order of the square of this."""
_MOST_ROUNDS = 18


class Component(Finding):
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
    blocks: tuple[str, ...] = ()
    """The keys of the directions that finding them took, for wide features."""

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


@once
async def pca(federation: Federation, view: View, rows: Selection, most: int | None = None) -> Components:
    """As scikit-learn's ``StandardScaler`` and then ``PCA``, both fitted on ``rows``."""
    data, wanted = await standardized(federation, view, rows), most or federation.study.components
    blocks: tuple[str, ...] = ()
    if data.view.width <= NARROW:
        values, vectors = np.linalg.eigh(await pooled_scatter(federation, data))
        values, vectors = values[::-1][:wanted], vectors[:, ::-1][:, :wanted]
    else:
        values, vectors, blocks = await _leading(federation, data, wanted)
    real = values > 1e-10 * values[0]
    values, vectors = values[real], vectors[:, real]
    if len(values) < wanted and not most:
        federation.notes.add(f"{view.features} has only {len(values)} components, not {wanted}.")
    # A sign is arbitrary, and must not depend on the linear-algebra library.
    vectors = vectors * np.sign(np.random.default_rng(0).normal(size=len(vectors)) @ vectors)
    return Components(
        data.view.then(Linear(weights=vectors, offset=np.zeros(len(values)))), data.n, values, data.trace, blocks
    )


async def _leading(federation: Federation, data: Centred, wanted: int) -> tuple[Array, Array, tuple[str, ...]]:
    krylov = Krylov(federation, data, block=wanted + 12)
    for _ in range(_MOST_ROUNDS - 1):
        await krylov.extend()
        values, vectors, residuals = krylov.eigen(wanted)
        if residuals.max() <= _RESIDUAL:
            break
    else:
        federation.notes.add(
            f"The PCA of {data.view.features} is approximate: after {_MOST_ROUNDS} rounds its relative residual "
            f"is {residuals.max():.0e}. The trailing components have almost equal variances."
        )
    return values, krylov.expand(vectors), tuple(krylov.blocks)
