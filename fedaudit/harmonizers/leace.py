"""LEACE: the least change to the features after which all sites have the same mean.

It is one map for everyone, so it needs no site label, and serves a site that was never seen. With the sites' mean
deviations M as columns, and the features' covariance Σ, it is

    x − M (MᵀΣ⁻¹M)⁺ MᵀΣ⁻¹ (x − μ).

The means are those of the features less the covariates' share, so a site of older people does not cause age to be
erased. The map needs every site's mean in all columns, and tells their directions to whoever gets it. So each site
must allow releases at full width.

References
----------
.. [1] Belrose, N., et al. (2023). LEACE: Perfect linear concept erasure in closed form. Advances in Neural
   Information Processing Systems, 36.
"""

from asyncio import gather
from typing import ClassVar

import numpy as np

from fedaudit.config.harmonizers import LEACE, Harmonizer
from fedaudit.config.study import Study
from fedaudit.disclosure.refusals import Withheld
from fedaudit.disclosure.releases import Planning, Scope
from fedaudit.federation.federation import Federation
from fedaudit.harmonizers.adjustment import Adjustment, SiteEstimates
from fedaudit.harmonizers.location_scale import fit_pooled_part, plan_pooled_part, pooled_part_details, set_aside
from fedaudit.harmonizers.method import Method
from fedaudit.harmonizers.registry import built_in
from fedaudit.protocol.affine import Affine, require_shape
from fedaudit.protocol.design import Design, harmonizer_design
from fedaudit.protocol.selection import Selection
from fedaudit.protocol.views import FittedRows, View
from fedaudit.protocol.wire import Array, Malformed, Matrix
from fedaudit.stats.covariates import CovariateModel, Residual, planned_residual
from fedaudit.stats.krylov import NARROW
from fedaudit.stats.moments import OfView, Scale, allow_sums, sums
from fedaudit.stats.pca import Components, pca, plan_pca

_PEOPLE_PER_COLUMN = 2
"""With fewer, the whole covariance is too poorly known to be inverted."""
_NEGLIGIBLE = 1e-9
"""Beside the largest of its kind, a smaller variance or distance is rounding error."""


def whitener_times(deviations: Array, vectors: Array, variances: Array, rest: float) -> Array:
    """``deviations`` times Σ^(−1/2), where Σ has these variances along the orthonormal ``vectors``.

    Every other direction has the variance ``rest``. If that is 0, nothing varies there, and it is passed over.
    """
    elsewhere = rest**-0.5 if rest else 0.0
    return elsewhere * deviations + (deviations @ vectors * (variances**-0.5 - elsewhere)) @ vectors.T


def eraser(means: Array, vectors: Array, variances: Array, rest: float) -> tuple[Array, Array]:
    """U and V such that x − x · U · V is the same for all of ``means``, and otherwise changes x least.

    Parameters
    ----------
    means
        A row for each site.
    vectors, variances, rest
        The features' covariance, as for `whitener_times`.

    Examples
    --------
    Two sites differ in the first of two uncorrelated features:

    >>> u, v = eraser(np.array([[0.0, 5.0], [2.0, 5.0]]), np.eye(2), np.ones(2), 0)
    >>> (u @ v).round(9).tolist()
    [[1.0, 0.0], [0.0, 0.0]]
    """
    gaps = means[1:] - means[0]
    left, lengths, right = np.linalg.svd(whitener_times(gaps, vectors, variances, rest), full_matrices=False)
    is_real = lengths > _NEGLIGIBLE * lengths.max(initial=0)
    to_gaps = whitener_times(right[is_real], vectors, variances, rest).T
    from_gaps = (left[:, is_real] / lengths[is_real]).T @ gaps
    return to_gaps, from_gaps


@built_in(LEACE)
class LeaceMethod(Method):
    """One round for the regression, and then the sites' means beside a PCA of the features as they came."""

    title = "LEACE"
    description = "LEACE (Belrose et al. 2023), one linear map for all sites that makes their means equal"
    references: tuple[str, ...] = (
        "Belrose, N., et al. (2023). LEACE: Perfect linear concept erasure in closed form. Advances in Neural "
        "Information Processing Systems, 36.",
    )
    options: ClassVar[tuple[str, ...]] = ("knots", "components")
    list_version: ClassVar[int] = 2

    async def fit(self, federation: Federation, view: View, rows: Selection, name: str) -> View:
        pooled = await fit_pooled_part(federation, view, rows, name, self.title)
        query = OfView(view=view.then(Residual(rows=rows, model=pooled.model)), rows=rows)
        _require_every_mean(federation, query)
        n = sum(federation.sizes(rows).values())
        most = _most_components(federation.study, name, view.width, n)
        totals, components = await gather(
            federation.each(sums, query), pca(federation, view, rows, most, without=set_aside(pooled.sd))
        )
        if most < np.count_nonzero(pooled.sd):
            federation.note(
                "leace_approximate",
                f"{name} takes the covariance of {view.features} to be {most} components and an even remainder. It "
                "makes the sites' means equal all the same, by a change that is not quite the least.",
            )
        to_gaps, from_gaps = _erasure(np.array([total.mean for total in totals.values()]), components)
        centre = CovariateModel(covariates=(), alpha=pooled.mean, beta=np.zeros((0, view.width)))
        most_gaps = len(federation.study.sites) - 1
        return view.then(Leace(rows=rows, model=centre, to_gaps=to_gaps, from_gaps=from_gaps, most=most_gaps))

    def plan(self, scope: Scope, view: View, rows: Selection, name: str) -> Planning[View]:
        study = scope.study
        yield from plan_pooled_part(scope, view, rows, name)
        yield allow_sums(planned_residual(view, rows, harmonizer_design(study, name)), rows, separately=True)
        # The number of components changes what is asked only for wide features, where it does not depend on people.
        yield from plan_pca(scope, view, rows, _most_components(study, name, view.width, n=0))
        return view.planned(Leace, rows=rows, model=CovariateModel.planned(Design()), most=len(study.sites) - 1)

    def rounds(self, settings: Harmonizer, pca_rounds: int) -> int:
        return 1 + pca_rounds

    def details(self, settings: Harmonizer) -> list[str]:
        return ["the sites' means adjusted for the covariates", *pooled_part_details(settings)]


def _most_components(study: Study, name: str, width: int, n: int) -> int:
    """All of them, which gives the exact covariance, if n people are enough for that and the features are narrow."""
    is_known = width <= NARROW and n >= _PEOPLE_PER_COLUMN * width
    return study.harmonizers[name].components or (width if is_known else study.components)


def _require_every_mean(federation: Federation, query: OfView) -> None:
    """Raise ``Withheld`` before any site's mean is asked for, unless all of them may leave."""
    for site in federation.sizes(query.rows):
        refusal = federation.refusal(sums, query, site)
        if refusal:
            text = f"LEACE's map needs and tells every site's mean in all columns, and {refusal}"
            raise Withheld(text, refusal.code, refusal.sites)


def _erasure(means: Array, components: Components) -> tuple[Array, Array]:
    """`eraser` in the units in which the components were found, and then in those of the features."""
    scale = components.columns.step
    assert isinstance(scale, Scale)
    factor = scale.factor
    unit = np.divide(1, factor, out=np.zeros_like(factor), where=factor > 0)
    _, to_scores, _ = components.maps()

    other_directions = np.count_nonzero(factor) - len(components.scatter)
    remainder = components.trace - components.scatter.sum()
    rest = 0.0
    if other_directions and remainder > _NEGLIGIBLE * components.trace:
        rest = remainder / other_directions
    to_gaps, from_gaps = eraser(means * factor, to_scores * unit[:, None], components.scatter, rest)
    return to_gaps * factor[:, None], from_gaps * unit


class Leace(Adjustment):
    """x − (x − α) · to_gaps · from_gaps, at every site alike. It has no local part, so it cannot weigh the sites."""

    stored_as: ClassVar[str] = "leace"
    format_version: ClassVar[int] = 2
    reweighs: ClassVar[bool] = False
    needs_site_means: ClassVar[bool] = True
    to_gaps: Matrix
    from_gaps: Matrix
    most: int
    """The most directions that are erased: one fewer than the study has sites."""

    def fitted_on(self) -> None:
        return None

    def learn(self, fitted: FittedRows) -> SiteEstimates:
        return {}

    def adjustment(self, estimates: SiteEstimates) -> Affine:
        return Affine(update=(self.to_gaps, -self.from_gaps), offset=self.model.alpha @ self.to_gaps @ self.from_gaps)

    def kept(self, slopes: Array) -> Array:
        return slopes - slopes @ self.to_gaps @ self.from_gaps

    def affine(self, width: int, fitted: FittedRows | None) -> Affine:
        count = len(self.from_gaps)
        if count > self.most:
            raise Malformed("a harmonizer erases more directions than there are between the sites")
        self.model.require_width(width)
        require_shape(self.to_gaps, width, count)
        require_shape(self.from_gaps, count, width)
        return self.adjustment({})
