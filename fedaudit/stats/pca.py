"""Principal components of standardized features: the reduced space in which sites may be described."""

from dataclasses import dataclass

import numpy as np

from fedaudit.disclosure.releases import Planning, Scope
from fedaudit.federation.federation import Federation, once
from fedaudit.protocol.selection import TRAINING_ROWS, Selection
from fedaudit.protocol.views import View
from fedaudit.protocol.wire import Array
from fedaudit.results.rows import TableRow
from fedaudit.stats.krylov import NARROW, Krylov, leading_eigenpairs, plan_scatter
from fedaudit.stats.moments import Centred, Linear, OfView, Scale, plan_scaling, scatter, standardized, symmetric

_RESIDUAL = 1e-4
"""An eigenvalue's error is of the order of the square of this."""
MOST_ROUNDS = 18
_SPARE_DIRECTIONS = 12
"""Lanczos follows this many more directions than are wanted, so that the last wanted ones converge sooner."""


class Component(TableRow):
    table = "components"
    features: str
    harmonization: str
    component: int
    variance: float
    variance_share: float


@dataclass(frozen=True)
class Components:
    """A fitted PCA. ``scores`` is the view of each person's components."""

    scores: View
    n: int
    scatter: Array
    """The sum of squares of each score over the fitted rows. Their cross-products are 0."""
    trace: float
    """The sum of squares of all standardized features over those rows."""

    def maps(self) -> tuple[Array, Array, Array]:
        """The features' centre, the matrix from centred features to scores, and the one from scores back."""
        assert self.scores.parent
        scale = self.scores.parent.step
        projection = self.scores.step
        assert isinstance(scale, Scale) and isinstance(projection, Linear)
        varies = scale.factor > 0
        vectors = np.zeros((len(scale.factor), self.scores.width))
        vectors[varies] = projection.weights
        to_scores = vectors * scale.factor[:, None]
        to_features = vectors.T / np.where(varies, scale.factor, 1)
        return scale.centre, to_scores, to_features

    def table_rows(self, harmonization: str) -> list[Component]:
        """A row for each component, with its variance."""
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
    """The consortium's Σxxᵀ, as a whole matrix."""
    upper = await federation.sum(scatter, OfView(view=data.view, rows=data.rows), bound=2 * data.trace)
    return symmetric(upper, data.view.width)


async def pca(
    federation: Federation, view: View, rows: Selection, most: int | None = None, without: tuple[int, ...] = ()
) -> Components:
    """Principal components, as from scikit-learn's ``StandardScaler`` and then ``PCA`` on the pooled rows.

    Up to ``NARROW`` features, they are the eigenvectors of the pooled scatter matrix. With more, block Lanczos finds
    them from products with that matrix.

    Parameters
    ----------
    federation
        The consortium to ask.
    view
        The features.
    rows
        The people to fit on. Covariances over two sets of rows would give those over their difference. So without
        ``allow_wide`` the training rows are used whatever is given here, and a note says so.
    most
        How many components to keep. By default, the study's ``components``.
    without
        The places of features that get no weight in any component.

    Returns
    -------
    Components
        Fewer than ``most`` if the features span fewer dimensions.
    """
    if rows != TRAINING_ROWS and not federation.allow_wide:
        federation.note(
            "pca_on_training_rows",
            "Without allow_wide, covariances of the features leave for one set of rows only. So all principal "
            "components were fitted on the training rows (with folds, on those of the first fold), and not anew for "
            "each fold, protocol or harmonizer's rows. They use no labels.",
        )
        rows = TRAINING_ROWS
    return await _pca(federation, view, rows, most or federation.study.components, without)


def plan_pca(scope: Scope, view: View, rows: Selection, most: int | None = None) -> Planning[View]:
    """What ``pca`` asks for."""
    if not scope.allow_wide:
        rows = TRAINING_ROWS
    most = most or scope.study.components
    scaled = yield from plan_scaling(view, rows, each_column=True)
    yield from plan_scatter(scaled, rows, most + _SPARE_DIRECTIONS, MOST_ROUNDS)
    return scaled.planned(Linear, width=min(most, view.width), most=most)


@once
async def _pca(
    federation: Federation, view: View, rows: Selection, wanted: int, without: tuple[int, ...]
) -> Components:
    data = await standardized(federation, view, rows, without)
    if data.view.width <= NARROW:
        values, vectors = leading_eigenpairs(await pooled_scatter(federation, data), wanted)
    else:
        values, vectors = await _by_lanczos(federation, data, wanted)

    above_rounding = values > 1e-10 * values[0]
    values = values[above_rounding]
    vectors = vectors[:, above_rounding]
    if len(values) < wanted and wanted == federation.study.components:
        federation.note("few_components", f"{view.features} has only {len(values)} components, not {wanted}.")

    # An eigenvector's sign is arbitrary, and must not depend on the linear-algebra library.
    reference = np.random.default_rng(0).normal(size=len(vectors))
    vectors = vectors * np.sign(reference @ vectors)
    scores = data.view.then(Linear(most=wanted, weights=vectors))
    return Components(scores=scores, n=data.n, scatter=values, trace=data.trace)


async def _by_lanczos(federation: Federation, data: Centred, wanted: int) -> tuple[Array, Array]:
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
