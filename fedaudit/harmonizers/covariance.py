"""What CovBat and alignment share. Both remove what ComBat leaves: differences in how features covary at each site.

They run ComBat, take the leading principal components of its standardized residuals, and let each site replace its
scores s by (s − the site's mean) · M. They differ in the matrix M, and in how many components they take.
"""

from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from fedaudit.config.harmonizers import Harmonizer
from fedaudit.config.study import Study
from fedaudit.disclosure.releases import Entries, Planning, Scope
from fedaudit.federation.federation import Federation
from fedaudit.harmonizers.adjustment import Adjustment, SiteEstimates, are_heavy_enough
from fedaudit.harmonizers.combat import Combat, CombatMethod
from fedaudit.harmonizers.location_scale import set_aside
from fedaudit.harmonizers.matrices import variances_of
from fedaudit.harmonizers.method import COMMON_OPTIONS
from fedaudit.harmonizers.registry import HARMONIZERS
from fedaudit.protocol.affine import Affine, require_shape
from fedaudit.protocol.design import harmonizer_design
from fedaudit.protocol.selection import Selection
from fedaudit.protocol.views import FittedRows, View
from fedaudit.protocol.wire import Array, Malformed, Matrix
from fedaudit.stats.covariates import CovariateModel, Residual, planned_residual
from fedaudit.stats.pca import Components, pca, plan_pca


class CovarianceMethod(CombatMethod):
    """ComBat, followed by a `Rescore` stage."""

    options: ClassVar[tuple[str, ...]] = (*COMMON_OPTIONS, "empirical_bayes", "components")
    refits_harmonized: ClassVar[bool] = True
    each_alone: ClassVar[bool]
    """The method adjusts each component alone. Queries and stored fits tell the methods apart by this."""

    @abstractmethod
    def default_components(self, study: Study, width: int) -> int:
        """The most components that are adjusted, if the study's harmonizer does not say."""

    @abstractmethod
    async def pooled_covariance(self, federation: Federation, components: Components, rows: Selection) -> Array:
        """The covariance within sites of the components that are to be adjusted, which are the first few."""

    @abstractmethod
    def plan_pooled_covariance(self, study: Study, scores: View, rows: Selection) -> Entries:
        """Yield what ``pooled_covariance`` asks for."""

    @abstractmethod
    def matrix(self, site_covariance: Array, pooled_covariance: Array, n: int) -> Array:
        """The matrix M for a site whose n participants have this covariance of the scores. It runs at the site."""

    async def fit(self, federation: Federation, view: View, rows: Selection, name: str) -> View:
        view = await super().fit(federation, view, rows, name)
        assert isinstance(view.step, Combat)
        model = view.step.model
        most = self._most_components(federation.study, name, view.width)
        residuals = view.then(Residual(rows=rows, model=model))
        components = await pca(federation, residuals, rows, most, without=set_aside(view.step.sd))
        covariance = await self.pooled_covariance(federation, components, rows)
        count = len(covariance)
        centre, to_scores, from_scores = components.maps()
        stage = Rescore(
            rows=rows,
            model=model.model_copy(update={"alpha": model.alpha + centre}),
            to_scores=to_scores[:, :count],
            from_scores=from_scores[:count],
            covariance=covariance,
            each_alone=self.each_alone,
            most=most,
        )
        return view.then(stage)

    def plan(self, scope: Scope, view: View, rows: Selection, name: str) -> Planning[View]:
        view = yield from super().plan(scope, view, rows, name)
        design = harmonizer_design(scope.study, name)
        most = self._most_components(scope.study, name, view.width)
        scores = yield from plan_pca(scope, planned_residual(view, rows, design), rows, most)
        yield from self.plan_pooled_covariance(scope.study, scores, rows)
        model = CovariateModel.planned(design)
        return view.planned(Rescore, rows=rows, model=model, each_alone=self.each_alone, most=most)

    def rounds(self, settings: Harmonizer, pca_rounds: int) -> int:
        """Those of ComBat and of the PCA, and one for the pooled covariance."""
        return super().rounds(settings, pca_rounds) + pca_rounds + 1

    def _most_components(self, study: Study, name: str, width: int) -> int:
        return study.harmonizers[name].components or self.default_components(study, width)


class Rescore(Adjustment):
    """Replace the leading scores s by (s − the site's mean) · the site's matrix, and leave the rest as it is."""

    stored_as: ClassVar[str] = "rescore"
    to_scores: Matrix
    from_scores: Matrix
    covariance: Matrix
    """The scores' pooled covariance within sites."""
    each_alone: bool
    """Adjust variances and not covariances."""
    most: int | None = None
    """How many components were asked for."""

    def learn(self, fitted: FittedRows) -> SiteEstimates:
        self._require_shapes()
        scores = self.residuals(fitted).times(self.to_scores)
        mean = scores.mean - self.model.alpha @ self.to_scores
        site_covariance = scores.products(scores) / (scores.n - 1)
        return {"mean": mean, "matrix": self._method().matrix(site_covariance, self.covariance, scores.n)}

    def enrol(self, fitted: FittedRows) -> SiteEstimates:
        """A site that joins later may be constant in a feature that the scores weigh. That feature is left out there.

        Otherwise its value, often a 0 for "not measured", would pass through the scores into all other features.
        """
        self._require_shapes()
        is_left_out = (fitted.features.squares() == 0) & self.to_scores.any(axis=1)
        if not is_left_out.any():
            return self.learn(fitted)
        return {**self._without(is_left_out).learn(fitted), "left_out": is_left_out}

    def _without(self, is_left_out: NDArray[Any]) -> "Rescore":
        """This stage, but some features neither enter the scores nor are changed."""
        to_scores = np.where(is_left_out[:, None], 0, self.to_scores)
        from_scores = np.where(is_left_out, 0, self.from_scores)
        return self.model_copy(update={"to_scores": to_scores, "from_scores": from_scores})

    def adjustment(self, estimates: SiteEstimates) -> Affine:
        if "left_out" in estimates:
            return self._without(estimates["left_out"])._rescoring(estimates)
        return self._rescoring(estimates)

    def _rescoring(self, estimates: SiteEstimates) -> Affine:
        # The scores are s = (x − α − zβ) · to_scores, and the features change by s · change − shift.
        change = (estimates["matrix"] - np.eye(len(self.covariance))) @ self.from_scores
        shift = estimates["mean"] @ estimates["matrix"] @ self.from_scores
        offset = -self.model.alpha @ self.to_scores @ change - shift
        slopes = -self.model.beta @ self.to_scores @ change
        return Affine(update=(self.to_scores, change), slopes=slopes, offset=offset)

    def keeps_weight(self, fitted: FittedRows, estimates: SiteEstimates) -> bool:
        """An honest fit brings every site's scores to about the pooled variance, and its columns then hold that much.

        The scores alone do not tell. With a crafted ``from_scores``, a site's change cancels the columns themselves.
        """
        # Honest scores come back as they went. A way back that stretches or turns them can cancel any direction.
        if not np.allclose(self.from_scores @ self.to_scores, np.eye(len(self.covariance)), rtol=0, atol=1e-3):
            return False
        degrees = fitted.features.n - 1
        scores = fitted.features.times(self.to_scores)
        score_weights = scores.times(estimates["matrix"]).squares() / degrees / variances_of(self.covariance)

        taken_out = (np.eye(len(self.covariance)) - estimates["matrix"]) @ self.from_scores
        columns = (fitted.features - scores.times(taken_out)).squares() / degrees
        put_back = self._variances_put_back()
        is_changed = put_back > 0
        return are_heavy_enough(score_weights) and are_heavy_enough(columns[is_changed] / put_back[is_changed])

    def _variances_put_back(self) -> Array:
        """What scores with the pooled covariance add to each column's variance, with or without their correlations."""
        uncorrelated = variances_of(self.covariance) @ self.from_scores**2
        correlated = np.sum(self.from_scores * (self.covariance @ self.from_scores), axis=0)
        return np.maximum(uncorrelated, correlated)

    def _require_shapes(self) -> None:
        count = len(self.covariance)
        width = len(self.model.alpha)
        if count > min(self.most or width, width):
            raise Malformed("a harmonizer has more scores than were asked for")
        require_shape(self.to_scores, width, count)
        require_shape(self.from_scores, count, width)
        require_shape(self.covariance, count, count)

    def _method(self) -> CovarianceMethod:
        methods = [method for method in HARMONIZERS.values() if isinstance(method, CovarianceMethod)]
        (method,) = [method for method in methods if method.each_alone == self.each_alone]
        return method
