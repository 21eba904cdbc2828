"""The ``projections`` analysis: pictures of the training rows, as one ellipse for each site or diagnosis."""

from asyncio import gather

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
from fedaudit.protocol.wire import Array
from fedaudit.results.rows import TableRow
from fedaudit.stats import covariates
from fedaudit.stats.classifiers.classes import (
    Classes,
    Problem,
    Spread,
    class_moments,
    plan_classes,
    regular,
    released_covariances,
)
from fedaudit.stats.moments import OfView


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
    table = "component_r2"
    features: str
    harmonization: str
    term: str
    component: int
    r2: float


def _spaces(study: Study) -> list[tuple[str, tuple[str, ...]]]:
    """Each harmonization, and the covariates that are regressed out of its components."""
    spaces: list[tuple[str, tuple[str, ...]]] = [(name, ()) for name in harmonizations(study)]
    spaces[1:1] = [(NONE, study.covariates)] if study.covariates else []
    return spaces


def releases(scope: Scope) -> Entries:
    study = scope.study
    for features in study.features:
        for name, removed in _spaces(study):
            scores = yield from plan_reduced(scope, features, name)
            if removed:
                yield covariates.allow_plain_products(study, scores, TRAINING_ROWS, removed)
                scores = covariates.planned_residual(scores, TRAINING_ROWS, Design(removed))
            for by in filter(None, [SITE, study.target]):
                yield from plan_classes(scope, Problem(scores, TRAINING_ROWS, by), spreads=not removed)


async def projections(federation: Federation) -> list[TableRow]:
    study = federation.study
    jobs = {
        f"the picture of {features} by {by} (harmonization {name}{', covariates removed' * bool(removed)})": _pictures(
            federation, features, name, removed, by
        )
        for features in study.features
        for name, removed in _spaces(study)
        for by in filter(None, [SITE, study.target])
    }
    return await side_by_side(federation, jobs)


async def _pictures(
    federation: Federation, features: str, name: str, removed: tuple[str, ...], by: str
) -> list[TableRow]:
    components = await reduced(federation, features, name)
    scores = components.scores
    findings: list[TableRow] = []
    if removed:
        query = OfView(view=scores, rows=TRAINING_ROWS, covariates=removed)
        products = covariates.around_the_mean(await federation.sum(covariates.plain_products, query))
        model = covariates.least_squares(products, Design(removed))
        scores = scores.then(covariates.Residual(rows=TRAINING_ROWS, model=model))
        classes = await class_moments(federation, Problem(scores, TRAINING_ROWS, by))
        # A site's covariance here, less its raw one, would be a sum over its women, who may be one woman.
        spreads: list[tuple[Array, Spread]] = [(classes.within, "pooled")] * len(classes.names)
    else:
        problem = Problem(scores, TRAINING_ROWS, by)
        classes, spreads = await gather(class_moments(federation, problem), released_covariances(federation, problem))
        shares = classes.n @ classes.means**2 / np.diag(classes.scatter)
        findings += [
            ComponentShare(features=features, harmonization=name, term=by, component=number, r2=share)
            for number, share in enumerate(shares, 1)
        ]
        if by == SITE:
            findings += site_distances(classes, features, name)
            findings += (
                site_profiles(components, classes, [covariance for covariance, _ in spreads]) if name == NONE else []
            )
    place = {"features": features, "harmonization": name, "regressed": "+".join(removed) or NONE}
    for method, axes in _planes(classes).items():
        if by == SITE:
            findings.append(Plane(**place, method=method, view=scores.key, axes=axes.tolist()))
        for group, n, mean, (covariance, spread) in zip(classes.names, classes.n, classes.means, spreads, strict=True):
            (x, y), ((xx, xy), (_, yy)) = mean @ axes, axes.T @ covariance @ axes
            findings.append(
                Ellipse(
                    **place,
                    method=method,
                    by=by,
                    group=group,
                    n=n,
                    x=x,
                    y=y,
                    variance_x=xx,
                    variance_y=yy,
                    covariance=xy,
                    spread=spread,
                )
            )
    return findings


def _planes(classes: Classes) -> dict[str, Array]:
    """The first two principal axes, and the first two discriminant axes.

    Two classes have one discriminant. The second axis is then the direction of most variance that is uncorrelated
    with it.
    """
    if len(classes.scatter) < 2:
        return {}
    principal = np.linalg.eigh(classes.scatter)[1][:, :-3:-1]
    values, vectors = np.linalg.eigh(regular(classes.within))
    whitening = vectors / np.sqrt(values)
    between = whitening.T @ (classes.means.T * classes.n @ classes.means) @ whitening
    axes = np.linalg.eigh(between)[1][:, :-3:-1]
    if len(classes.n) == 2:
        beside = np.eye(len(values)) - np.outer(axes[:, 0], axes[:, 0])
        axes[:, 1] = np.linalg.eigh(beside * values @ beside)[1][:, -1]
    planes = {"pca": principal, "lda": whitening @ axes}
    return {method: plane * np.sign(plane[np.abs(plane).argmax(axis=0), [0, 1]]) for method, plane in planes.items()}
