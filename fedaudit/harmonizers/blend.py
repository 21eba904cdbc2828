"""``blend``: harmonized rows that may be shared, because they hide their site.

Each site takes the covariates' share out of its features, and then

1. subtracts a weighted mean of its people, in which a reserve that is never shared weighs more than the others;
2. brings each column's variance to about 1;
3. brings its covariance of the leading components to the pooled one, and the rest of its rows to the pooled size;
4. gives every row the same length,

and puts the covariates' share back, in pooled standard deviations. ``blending.py`` has the arithmetic.

Step 4 is not affine, and a sum of normalized rows beside a plain one could single people out. So all moments are those
of steps 1 to 3. Step 4 is taken only where classifiers are scored, and in the site's own files.
"""

from dataclasses import replace
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedaudit.config.harmonizers import BLEND, Harmonizer
from fedaudit.config.study import Study
from fedaudit.disclosure.releases import Planning, Scope
from fedaudit.errors import InputError, listing
from fedaudit.federation.federation import Federation
from fedaudit.harmonizers.adjustment import Adjustment, SiteEstimates, are_heavy_enough
from fedaudit.harmonizers.blending import Running, SiteMap, Target, normalized, shrunken_slopes, site_map
from fedaudit.harmonizers.location_scale import (
    PooledPart,
    fit_pooled_part,
    plan_pooled_part,
    pooled_part_details,
    pooled_part_rounds,
    set_aside,
)
from fedaudit.harmonizers.matrices import variances_of
from fedaudit.harmonizers.method import Method
from fedaudit.harmonizers.registry import built_in
from fedaudit.inputs.reserve import SHARE
from fedaudit.protocol.affine import Affine, require_shape
from fedaudit.protocol.selection import ALL_ROWS, Selection
from fedaudit.protocol.views import FittedRows, View
from fedaudit.protocol.wire import Array, Malformed, Matrix, Vector
from fedaudit.stats.covariates import CovariateModel
from fedaudit.stats.pca import Components, pca, plan_pca

_MOST_BY_DEFAULT = 20
"""More components than this are estimated so badly at a site that adjusting them tells the site again."""


@built_in(BLEND)
class BlendMethod(Method):
    """One round for the regression, and then a PCA."""

    title = "blend"
    description = (
        "blend (each site standardizes its features by weighted moments of all its participants, whatever the "
        "protocol, and keeps a reserve of them unshared)"
    )
    options: ClassVar[tuple[str, ...]] = ("knots", "components")
    fewest_components: ClassVar[int] = 0
    refits_harmonized: ClassVar[bool] = True
    list_version: ClassVar[int] = 2

    def check(self, study: Study, name: str) -> None:
        if study.any_target in study.covariates:
            raise InputError(
                f"The harmonizer {name} cannot keep the target {study.any_target} as a covariate: that would write "
                "each person's label into the rows to share, and divide the reserve by level. Take it out of "
                "covariates."
            )

    async def fit(self, federation: Federation, view: View, rows: Selection, name: str) -> View:
        _note_what_is_audited(federation, name)
        pooled = await fit_pooled_part(federation, view, rows, name, self.title, fate="at 0")
        stage = Blend(
            rows=rows,
            model=_shrunken_model(pooled),
            mean=pooled.mean,
            sd=pooled.sd,
            directions=np.zeros((view.width, 0)),
            covariance=np.zeros((0, 0)),
            most=0,
            keeps_covariates=True,
        )
        most = _most_components(federation.study.harmonizers[name])
        if not most:
            return view.then(stage)
        residuals = view.then(stage.model_copy(update={"keeps_covariates": False}))
        directions, covariance = _orthonormal(
            await pca(federation, residuals, rows, most, without=set_aside(pooled.sd))
        )
        return view.then(stage.model_copy(update={"directions": directions, "covariance": covariance, "most": most}))

    def plan(self, scope: Scope, view: View, rows: Selection, name: str) -> Planning[View]:
        model = yield from plan_pooled_part(scope, view, rows, name)
        most = _most_components(scope.study.harmonizers[name])
        if most:
            residuals = view.planned(Blend, rows=rows, model=model, most=0, keeps_covariates=False)
            yield from plan_pca(scope, residuals, rows, most)
        return view.planned(Blend, rows=rows, model=model, most=most, keeps_covariates=True)

    def rounds(self, settings: Harmonizer, pca_rounds: int) -> int:
        if _most_components(settings):
            return pooled_part_rounds(settings) + pca_rounds
        return pooled_part_rounds(settings)

    def details(self, settings: Harmonizer) -> list[str]:
        most = _most_components(settings)
        aligned = f"up to {most} components aligned" if most else "no components aligned"
        return [f"a reserve of {SHARE:.0%} or min_cell people", aligned, *pooled_part_details(settings)]


def _most_components(settings: Harmonizer) -> int:
    return _MOST_BY_DEFAULT if settings.components is None else settings.components


def _shrunken_model(pooled: PooledPart) -> CovariateModel:
    within = pooled.within
    beta = shrunken_slopes(pooled.model.beta, pooled.sd, within.zz)
    return pooled.model.model_copy(update={"alpha": pooled.mean - within.z @ beta / within.n, "beta": beta})


def _orthonormal(components: Components) -> tuple[Array, Array]:
    """Orthonormal directions that span the components, and the covariance of the scores on them."""
    _, to_scores, _ = components.maps()
    directions, triangle = np.linalg.qr(to_scores)
    back = np.linalg.inv(triangle)
    return directions, back.T * (components.scatter / components.n) @ back


def _note_what_is_audited(federation: Federation, name: str) -> None:
    federation.note(
        "blend_audited",
        f"Under every protocol, {name} standardizes each site by all its participants' features, and uses no labels. "
        "Classifiers and probes are scored on its finished rows. Sums, variances and estimates that rest on them are "
        "those before its last step, which gives every row the same length. Its files leave out each site's reserve.",
    )
    small = [site for site in federation.sites if site not in federation.sites_with_reserve]
    if small:
        federation.note(
            "blend_without_reserve",
            f"{listing(small)} may be too small to keep a reserve. If so, {name} does not hide that site, and writes "
            "none of its rows.",
            sites=small,
        )


class _Share(NamedTuple):
    """The covariates' share of the result, z · slopes + offset."""

    slopes: Array
    offset: Array


class Blend(Adjustment):
    """The stage of ``blend``. Its ``rows`` fitted the pooled part, and each site learns from all its people."""

    stored_as: ClassVar[str] = "blend"
    format_version: ClassVar[int] = 2
    weighs_reserve: ClassVar[bool] = True
    has_last_change: ClassVar[bool] = True
    mean: Vector
    """The pooled mean of the features, at which the covariates' share counts as 0."""
    sd: Vector
    directions: Matrix
    covariance: Matrix
    most: int
    """How many components were asked for."""
    keeps_covariates: bool
    """Their share is put back. It is not in the view whose components are to be aligned."""

    def fitted_on(self) -> Selection:
        return ALL_ROWS

    def shows(self) -> tuple[str, ...]:
        # The residuals sum to about zero, and the covariates' share is all that is left.
        return self.model.covariates

    def aligns_reserve(self) -> bool:
        return self.most > 0

    def learn(self, fitted: FittedRows) -> SiteEstimates:
        self._require_sound_numbers()
        varies = fitted.features.squares() > 0
        reserve = self.residuals(fitted.reserve) if fitted.reserve else None
        learnt = site_map(self.residuals(fitted), reserve, self._target(varies))
        is_used = learnt.factor != 0
        return {
            "centre": learnt.centre,
            "factor": learnt.factor,
            "transport": learnt.transport,
            # The same in ComBat's terms, for the site's report.
            "gamma": (learnt.centre - self.model.alpha) * self._per_sd() * is_used,
            "delta": np.divide(self._per_sd(), learnt.factor, out=np.ones_like(self.sd), where=is_used),
        }

    def enrol(self, fitted: FittedRows) -> SiteEstimates:
        """Also keeps the running moments, for people who arrive later."""
        estimates = self.learn(fitted)
        running = Running.of(self.residuals(fitted), self._target(estimates["factor"] != 0))
        return {**estimates, **_stored(running)}

    def adjustment(self, estimates: SiteEstimates) -> Affine:
        return self._map(estimates, self._target(estimates["factor"] != 0))

    def site_map(self, fitted: FittedRows, estimates: SiteEstimates) -> Affine:
        """In a run, the scores go back along the same directions at every site, whichever columns are constant there.

        Otherwise a tiny pooled covariance would remove them at all sites but one that lacks some columns, and a masked
        sum would be that site's own. An honest fit has set such columns aside, so this changes nothing for it.
        """
        alike_everywhere = self._map(estimates, self._target(self.sd > 0))
        return replace(alike_everywhere, keeps_weight=self.keeps_weight(fitted, estimates))

    def _map(self, estimates: SiteEstimates, target: Target) -> Affine:
        learnt = SiteMap(estimates["centre"], estimates["factor"], estimates["transport"])
        share = self._covariates_share()
        return Affine(
            scale=learnt.factor,
            update=(target.directions, learnt.change(target)),
            slopes=share.slopes - learnt.linear(self.model.beta, target),
            offset=share.offset - learnt.linear(learnt.centre, target),
        )

    def kept(self, slopes: Array) -> Array:
        """The stage puts back its own, shrunken slopes, in pooled standard deviations."""
        return self._covariates_share().slopes

    def finished(self, rows: Array, design: Array) -> Array:
        slopes, offset = self._covariates_share()
        share = design @ slopes + offset
        return normalized(rows - share, Target(self.sd, self.directions, self.covariance)) + share

    def newcomers(self, estimates: SiteEstimates, x: Array, design: Array) -> tuple[Array, SiteEstimates]:
        """The finished rows of people who arrive later, one after another, and the estimates with them counted."""
        target = self._target(estimates["factor"] != 0)
        running = Running(int(estimates["n"]), estimates["mean"], estimates["squares"], estimates["scatter"])
        rows = np.empty_like(x)
        for place, residual in enumerate(x - design @ self.model.beta):
            rows[place], running = running.welcome(residual, target)
        slopes, offset = self._covariates_share()
        return self.finished(rows + design @ slopes + offset, design), {**estimates, **_stored(running)}

    def keeps_weight(self, fitted: FittedRows, estimates: SiteEstimates) -> bool:
        """An honest fit brings the variance of every site's columns to about 1, and of its scores to the pooled one."""
        degrees = fitted.features.n - 1
        factor = estimates["factor"]
        columns = fitted.features.squares() / degrees * factor**2
        scores = fitted.features.times(factor[:, None] * self.directions @ estimates["transport"])
        score_weights = scores.squares() / degrees / variances_of(self.covariance)
        return are_heavy_enough(columns[self.sd > 0]) and are_heavy_enough(score_weights)

    def _target(self, is_used: NDArray[np.bool_]) -> Target:
        """The pooled part, without the columns that a site does not use because they are constant there."""
        return Target(np.where(is_used, self.sd, 0), self.directions * is_used[:, None], self.covariance)

    def _per_sd(self) -> Array:
        return np.divide(1, self.sd, out=np.zeros_like(self.sd), where=self.sd > 0)

    def _covariates_share(self) -> _Share:
        """What is put back at the end: (α + zβ − the pooled mean) / σ."""
        factor = self._per_sd() if self.keeps_covariates else np.zeros_like(self.sd)
        return _Share(self.model.beta * factor, (self.model.alpha - self.mean) * factor)

    def _require_sound_numbers(self) -> None:
        """Directions that are not orthonormal could stretch one site's scores in a way that no site would notice."""
        width = len(self.model.alpha)
        count = len(self.covariance)
        if count > min(self.most, width):
            raise Malformed("a harmonizer has more scores than were asked for")
        require_shape(self.mean, width)
        require_shape(self.sd, width)
        require_shape(self.directions, width, count)
        require_shape(self.covariance, count, count)
        if not np.allclose(self.directions.T @ self.directions, np.eye(count), rtol=0, atol=1e-8):
            raise Malformed("a harmonizer's directions are not orthonormal")


def _stored(running: Running) -> SiteEstimates:
    return {"n": np.array(running.n), "mean": running.mean, "squares": running.squares, "scatter": running.scatter}
