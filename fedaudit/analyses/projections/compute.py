"""The ``projections`` analysis: pictures of the training rows, as one ellipse for each site or diagnosis."""

from asyncio import gather
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedaudit.analyses.projections.profiles import site_distances, site_profiles
from fedaudit.config.harmonizers import NONE
from fedaudit.config.study import SITE, Study
from fedaudit.disclosure.releases import Entries, Scope
from fedaudit.federation.federation import Federation
from fedaudit.federation.jobs import side_by_side
from fedaudit.harmonizers.study import harmonizations, plan_reduced, reduced
from fedaudit.protocol.design import Design
from fedaudit.protocol.selection import TRAINING_ROWS
from fedaudit.protocol.views import View
from fedaudit.protocol.wire import Array
from fedaudit.results.rows import TableRow
from fedaudit.stats import covariates
from fedaudit.stats.classifiers.classes import (
    ClassCovariance,
    Classes,
    Problem,
    class_moments,
    plan_classes,
    regular,
    released_covariances,
)
from fedaudit.stats.krylov import leading_eigenpairs
from fedaudit.stats.moments import OfView
from fedaudit.stats.site_pairs import compared_pairs
from fedaudit.stats.terms import site_and_target


class Ellipse(TableRow):
    """A group's mean and covariance in a plane."""

    table = "projections"
    features: str
    harmonization: str
    regressed: str
    """The covariates that were regressed out of the components."""
    method: str
    by: str
    group: str
    n: int
    x: float
    y: float
    variance_x: float
    variance_y: float
    covariance: float
    spread: str
    """``own``; ``variances``, the group's own with pooled correlations; or ``pooled``."""


class Plane(TableRow):
    """Where the sites' ellipses lie, so that a node can draw its own participants over them."""

    table = "planes"
    features: str
    harmonization: str
    regressed: str
    method: str
    view: str
    """The key of a view that every node of the run holds."""
    axes: list[tuple[float, float]]
    """From that view to the plane."""


class ComponentShare(TableRow):
    """The share of one component's variance that lies between sites, or between the levels of the target."""

    table = "component_r2"
    features: str
    harmonization: str
    term: str
    component: int
    r2: float


@dataclass(frozen=True)
class _Space:
    """The components of one feature set after one harmonization."""

    features: str
    harmonization: str
    removed: tuple[str, ...] = ()
    """The covariates that are regressed out of the components."""

    @property
    def regressed(self) -> str:
        return "+".join(self.removed) or NONE


def _spaces(study: Study) -> list[_Space]:
    spaces = []
    for features in study.features:
        for harmonization in harmonizations(study):
            spaces.append(_Space(features, harmonization))
            if harmonization == NONE and study.covariates:
                spaces.append(_Space(features, NONE, removed=study.covariates))
    return spaces


def releases(scope: Scope) -> Entries:
    study = scope.study
    for space in _spaces(study):
        scores = yield from plan_reduced(scope, space.features, space.harmonization)
        if space.removed:
            yield covariates.allow_plain_products(study, scores, TRAINING_ROWS, space.removed)
            scores = covariates.planned_residual(scores, TRAINING_ROWS, Design(space.removed))
        for by in site_and_target(study):
            yield from plan_classes(scope, Problem(scores, TRAINING_ROWS, by), spreads=not space.removed)


async def projections(federation: Federation) -> list[TableRow]:
    """Place each site, and each level of the target, in the planes of PCA and of LDA.

    No person's point leaves a site. A group is described by its mean and covariance, which are drawn as an ellipse.
    """
    jobs = {}
    for space in _spaces(federation.study):
        for by in site_and_target(federation.study):
            what = f"the picture of {space.features} by {by}"
            if space.removed:
                name = f"{what} (harmonization {space.harmonization}, covariates removed)"
                jobs[name] = _of_residuals(federation, space, by)
            else:
                name = f"{what} (harmonization {space.harmonization})"
                jobs[name] = _of_components(federation, space, by)
    return await side_by_side(federation, jobs)


async def _of_components(federation: Federation, space: _Space, by: str) -> list[TableRow]:
    components = await reduced(federation, space.features, space.harmonization)
    problem = Problem(components.scores, TRAINING_ROWS, by)
    classes, covariances = await gather(class_moments(federation, problem), released_covariances(federation, problem))

    rows: list[TableRow] = []
    shares = classes.n @ classes.means**2 / np.diag(classes.scatter)
    for number, r2 in enumerate(shares, 1):
        rows.append(
            ComponentShare(features=space.features, harmonization=space.harmonization, term=by, component=number, r2=r2)
        )
    if by == SITE:
        rows += site_distances(classes, compared_pairs(federation, classes.names), space.features, space.harmonization)
    if by == SITE and space.harmonization == NONE:
        rows += site_profiles(components, classes, [of_site.covariance for of_site in covariances])
    return rows + _picture_rows(space, components.scores, by, classes, covariances)


async def _of_residuals(federation: Federation, space: _Space, by: str) -> list[TableRow]:
    components = await reduced(federation, space.features, space.harmonization)
    query = OfView(view=components.scores, rows=TRAINING_ROWS, covariates=space.removed)
    products = await federation.sum(covariates.plain_products, query)
    model = covariates.least_squares(covariates.around_the_mean(products), Design(space.removed))
    residuals = components.scores.then(covariates.Residual(rows=TRAINING_ROWS, model=model))
    classes = await class_moments(federation, Problem(residuals, TRAINING_ROWS, by))
    # All groups get the pooled covariance. A site's own here, less its raw one, would be a sum over its women, who
    # may be one woman.
    covariances = [ClassCovariance(classes.within, "pooled") for _ in classes.names]
    return _picture_rows(space, residuals, by, classes, covariances)


def _picture_rows(
    space: _Space, view: View, by: str, classes: Classes, covariances: Sequence[ClassCovariance]
) -> list[TableRow]:
    """Each group's ellipse in each plane. For sites, the plane itself too."""
    where = {"features": space.features, "harmonization": space.harmonization, "regressed": space.regressed}
    rows: list[TableRow] = []
    for method, axes in planes_of(classes).items():
        if by == SITE:
            rows.append(Plane(**where, method=method, view=view.key, axes=axes.tolist()))
        for place, group in enumerate(classes.names):
            x, y = classes.means[place] @ axes
            in_plane = axes.T @ covariances[place].covariance @ axes
            rows.append(
                Ellipse(
                    **where,
                    method=method,
                    by=by,
                    group=group,
                    n=classes.n[place],
                    x=x,
                    y=y,
                    variance_x=in_plane[0, 0],
                    variance_y=in_plane[1, 1],
                    covariance=in_plane[0, 1],
                    spread=covariances[place].spread,
                )
            )
    return rows


def planes_of(classes: Classes) -> dict[str, Array]:
    """The first two principal axes, and the first two discriminant axes. One component has no plane."""
    if len(classes.scatter) < 2:
        return {}
    _, principal_axes = leading_eigenpairs(classes.scatter, 2)
    return {"pca": _with_fixed_signs(principal_axes), "lda": _with_fixed_signs(_discriminant_axes(classes))}


def _discriminant_axes(classes: Classes) -> Array:
    """The two directions with most variance between the classes, relative to that within them.

    Two classes have one such direction. The second axis is then the direction of most variance that is uncorrelated
    with it.
    """
    variances, vectors = np.linalg.eigh(regular(classes.within))
    whitening = vectors / np.sqrt(variances)
    _, axes = leading_eigenpairs(whitening.T @ classes.scatter_of_means @ whitening, 2)
    if len(classes.n) == 2:
        without_first = np.eye(len(variances)) - np.outer(axes[:, 0], axes[:, 0])
        _, widest = leading_eigenpairs(without_first * variances @ without_first, 1)
        axes[:, 1] = widest[:, 0]
    return whitening @ axes


def _with_fixed_signs(axes: Array) -> Array:
    """Make each axis's largest entry positive, so that a picture does not depend on the linear-algebra library."""
    largest = np.abs(axes).argmax(axis=0)
    return axes * np.sign(axes[largest, [0, 1]])
