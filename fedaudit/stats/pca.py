"""Principal components: the reduced space in which sites may be described."""

from dataclasses import dataclass

import numpy as np

from fedaudit.config.study import Study
from fedaudit.disclosure.releases import Planning, Scope
from fedaudit.federation.federation import Federation, once
from fedaudit.protocol.selection import TRAINING_ROWS, Selection
from fedaudit.protocol.views import View
from fedaudit.protocol.wire import Array
from fedaudit.results.rows import TableRow
from fedaudit.stats.covariance import Covariance, most_directions
from fedaudit.stats.krylov import NARROW, SPECTRUM_BLOCK, Krylov, leading_eigenpairs, plan_scatter, shortened
from fedaudit.stats.moments import (
    Centred,
    Linear,
    OfView,
    Scale,
    centred,
    plan_scaling,
    scatter,
    standardized,
    symmetric,
)

_RESIDUAL = 1e-4
"""An eigenvalue's error is of the order of the square of this."""
_TOLERANCE = 2e-5
"""The error in a product with the scatter matrix, as a share of the smallest wanted eigenvalue."""
_LEAST_WEIGHT = 1 / 150
"""Late products matter less and may be coarser, but only by this factor: the further directions rest on them."""
MOST_ROUNDS = 18
_SPARE_DIRECTIONS = 12
"""Lanczos follows this many more directions than are wanted, so that the last wanted ones converge sooner."""
_ROUNDING = 1e-10
"""An eigenvalue that is this small beside the largest is rounding error."""
_FLAT = 1.5
"""A spectrum is flat if its largest eigenvalue is less than this many times what unrelated columns would give."""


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
    """The sum of squares of all scaled features over those rows."""
    covariance: Covariance
    """That of the scaled features, beyond the components too."""

    @property
    def columns(self) -> View:
        """The view of all columns, centred and scaled, of which the scores are a projection."""
        assert self.scores.parent
        return self.scores.parent

    def maps(self) -> tuple[Array, Array, Array]:
        """The features' centre, the matrix from centred features to scores, and the one from scores back."""
        scale = self.columns.step
        projection = self.scores.step
        assert isinstance(scale, Scale) and isinstance(projection, Linear)
        varies = scale.factor > 0
        vectors = np.zeros((len(scale.factor), self.scores.width))
        vectors[varies] = projection.weights
        to_scores = vectors * scale.factor[:, None]
        to_features = vectors.T / np.where(varies, scale.factor, 1)
        return scale.centre, to_scores, to_features

    def table_rows(self, harmonization: str) -> list[Component]:
        """A row for each component, with its variance. Without standardizing, that is in the features' own units."""
        scale = self.columns.step
        assert isinstance(scale, Scale)
        unit = 1 if scale.each_column else 1 / scale.factor.max()
        return [
            Component(
                features=self.scores.features,
                harmonization=harmonization,
                component=number,
                variance=unit**2 * value / (self.n - 1),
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

    If the study turns ``standardize`` off, the columns are only centred, and divided by one common SD.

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
    scaled = yield from plan_scaling(view, rows, each_column=scope.study.standardize)
    yield from plan_scatter(scaled, rows, _block(scope.study, most), MOST_ROUNDS)
    return scaled.planned(Linear, width=min(most, view.width), most=most)


def _block(study: Study, wanted: int) -> int:
    """The directions in a round of Lanczos.

    Without standardizing, PERMANOVA's spectrum iterates on the same view. The list of releases counts the two
    iterations apart only if their blocks differ.
    """
    block = wanted + _SPARE_DIRECTIONS
    return block + 1 if block == SPECTRUM_BLOCK and not study.standardize else block


@once
async def _pca(
    federation: Federation, view: View, rows: Selection, wanted: int, without: tuple[int, ...]
) -> Components:
    scaled = standardized if federation.study.standardize else centred
    data = await scaled(federation, view, rows, without)
    if data.view.width <= NARROW:
        values, vectors, draws = await _from_scatter(federation, data, wanted)
    else:
        values, vectors, draws = await _by_lanczos(federation, data, wanted)

    above_rounding = values > _ROUNDING * values[0]
    values = values[above_rounding]
    vectors = vectors[:, above_rounding]
    if len(values) < wanted and wanted == federation.study.components:
        federation.note("few_components", f"{view.features} has only {len(values)} components, not {wanted}.")
    if view.parent is None and data.view.width > wanted:
        _note_if_flat(federation, data, values[0] / data.n)

    # An eigenvector's sign is arbitrary, and must not depend on the linear-algebra library.
    reference = np.random.default_rng(0).normal(size=len(vectors))
    vectors = vectors * np.sign(reference @ vectors)
    return Components(
        scores=data.view.then(Linear(most=wanted, weights=shortened(vectors[:, :wanted]))),
        n=data.n,
        scatter=values[:wanted],
        trace=data.trace,
        covariance=Covariance(vectors, values / data.n, data.n, data.trace / data.n, draws / np.sqrt(data.n)),
    )


def _note_if_flat(federation: Federation, data: Centred, largest_variance: float) -> None:
    """Warn if no direction stands out, so that the leading components are an arbitrary few of many.

    The largest variance among p unrelated columns of n people is about (1 + √(p/n))², by Marchenko and Pastur's law.
    """
    if largest_variance >= _FLAT * (1 + np.sqrt(data.view.width / data.n)) ** 2:
        return
    text = (
        f"The spectrum of {data.view.features} is flat: no direction among its {data.view.width} columns varies much "
        "more than the others. So the leading components are arbitrary, and what is computed from them alone can "
        "miss both the site and the biology. Go by PERMANOVA and by the probes on all columns."
    )
    if federation.study.standardize:
        text += " If the columns are component scores already, set standardize = false in the study."
    federation.note("flat_spectrum", text)


async def _from_scatter(federation: Federation, data: Centred, wanted: int) -> tuple[Array, Array, Array]:
    """The leading eigenvalues and eigenvectors of the scatter matrix A, and A^½ times a random vector for each site."""
    width = data.view.width
    values, vectors = leading_eigenpairs(await pooled_scatter(federation, data), width)
    count = min(len(federation.sites), _block(federation.study, wanted))
    signs = np.random.default_rng(federation.study.seed).choice([-1.0, 1.0], (width, count))
    roots = np.sqrt(np.where(values > _ROUNDING * values[0], values, 0))
    draws = vectors @ (roots[:, None] * (vectors.T @ signs))
    kept = most_directions(width, wanted)
    return values[:kept], vectors[:, :kept], draws


async def _by_lanczos(federation: Federation, data: Centred, wanted: int) -> tuple[Array, Array, Array]:
    """The same from products with A. The directions after the ``wanted`` ones only approximate its eigenvectors."""
    krylov = Krylov(federation, data, block=_block(federation.study, wanted))
    guesses = await krylov.begin(_TOLERANCE * krylov.mean_eigenvalue)
    tolerance = _TOLERANCE * min(guesses[:wanted][-1], krylov.mean_eigenvalue)
    for _ in range(MOST_ROUNDS - 1):
        await krylov.extend(tolerance)
        values, _, residuals = krylov.eigen(wanted + _SPARE_DIRECTIONS)
        residuals = residuals[:wanted]
        if residuals.max() <= _RESIDUAL:
            break
        tolerance = _next_tolerance(values, residuals)
    else:
        federation.note(
            "pca_approximate",
            f"The PCA of {data.view.features} is approximate: after {MOST_ROUNDS} rounds its relative residual "
            f"is {residuals.max():.0e}. The trailing components have almost equal variances.",
        )
    # Directions that were found from a draw's own signs would describe it better than they do a real person.
    draws = min(len(federation.sites), _block(federation.study, wanted) // 2)
    values, vectors = krylov.eigen_without_signs(wanted, draws, most_directions(data.view.width, wanted))
    return values, krylov.expand(vectors), krylov.root_times_signs(draws)


def _next_tolerance(values: Array, residuals: Array) -> float:
    """The next block's weight in a wanted vector is about its residual over the gap to the eigenvalues that follow.

    An error in that block's product counts with this weight.
    """
    smallest = max(float(values[len(residuals) - 1]), 0)
    gap = smallest - values[-1]
    residual = residuals.max() * smallest
    weight = residual / gap if gap > residual else 1
    return _TOLERANCE * smallest / max(weight, _LEAST_WEIGHT)
