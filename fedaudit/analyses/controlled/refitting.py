"""The exact way to leave a site out: fit the harmonizer, the scaling, the components and LDA on the others alone.

The sums of all sites but one differ from the pooled sums by that site's own. So this takes each site's own moments in
all columns. They leave once, and the coordinator does all the fitting.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fedaudit.analyses.controlled.held import HeldFederation, HeldSite, allow_own_moments, own_moments
from fedaudit.config.harmonizers import BLEND, NONE
from fedaudit.config.study import Study
from fedaudit.disclosure.refusals import Withheld
from fedaudit.disclosure.releases import Entries, Scope
from fedaudit.errors import InputError
from fedaudit.federation.federation import Federation
from fedaudit.federation.jobs import Degenerate
from fedaudit.harmonizers.study import harmonized, plan_harmonized
from fedaudit.protocol.affine import Affine
from fedaudit.protocol.design import Design, harmonizer_design
from fedaudit.protocol.selection import ALL_ROWS
from fedaudit.protocol.views import FittedRows, Step, View
from fedaudit.protocol.wire import Array
from fedaudit.stats.classifiers.classes import Classes
from fedaudit.stats.classifiers.discriminants import linear_discriminant
from fedaudit.stats.classifiers.models import LinearScores
from fedaudit.stats.covariates import Regression
from fedaudit.stats.gathering import gather_by_key
from fedaudit.stats.moments import Linear, Scale, centred, standardized

MOST_SITES = 25
MOST_COLUMNS = 512
"""Whoever holds all the rows gets the exact form unasked up to these sizes. Its cost grows with the square of each."""
_ROUNDING = 1e-10
"""An eigenvalue that is this small beside the largest is rounding error."""


class Without(Step):
    """Changes nothing. It says that the steps after it were fitted without one site, which alone is asked for them."""

    needs_site_means: ClassVar[bool] = True
    site: str

    def affine(self, width: int, fitted: FittedRows | None) -> Affine:
        return Affine()


@dataclass(frozen=True)
class Trained:
    """LDA that was trained without one site, and the view in which that site is to apply it."""

    view: View
    model: LinearScores
    n: int
    still_in: tuple[str, ...] = ()
    """What the site's own rows had a share in all the same."""


def is_wanted(study: Study, width: int, harmonization: str, *, is_held: bool) -> bool:
    """Whether the exact form is tried. No query can select a reserve, so ``blend`` cannot be fitted this way."""
    if harmonization != NONE and study.harmonizers[harmonization].method == BLEND:
        return False
    is_cheap = len(study.sites) <= MOST_SITES and width <= MOST_COLUMNS
    return study.refit_without_site or (is_held and is_cheap)


def plan_moments(scope: Scope, features: str, harmonization: str) -> Entries:
    """What ``held_sites`` asks for."""
    study = scope.study
    for level in study.levels(study.target):
        yield allow_own_moments(study, scope.view(features), ALL_ROWS.where(level), _design(study, harmonization))


def planned_view(scope: Scope, features: str, harmonization: str, site: str) -> View:
    """The view of ``refitted``, without its numbers."""
    study = scope.study
    view = scope.view(features).planned(Without, site=site)
    for step in _returned(plan_harmonized(scope, features, harmonization, ALL_ROWS)).steps():
        view = view.planned(type(step), **vars(step))
    scaled = view.planned(Scale, rows=ALL_ROWS, each_column=study.standardize)
    return scaled.planned(Linear, width=min(study.components, view.width), most=study.components)


def _returned(planning: Iterator[object]) -> View:
    """The view that a plan leads to. Its entries are dropped, since the coordinator works those sums out itself."""
    while True:
        try:
            next(planning)
        except StopIteration as end:
            view: View = end.value
            return view


def _design(study: Study, harmonization: str) -> Design:
    return Design() if harmonization == NONE else harmonizer_design(study, harmonization)


async def held_sites(federation: Federation, features: str, harmonization: str) -> dict[str, HeldSite] | None:
    """Every site's moments by level, or None unless the exact form is wanted and all of them may leave."""
    view = federation.view(features)
    if not is_wanted(federation.study, view.width, harmonization, is_held=federation.is_held):
        return None
    design = _design(federation.study, harmonization)
    queries: dict[tuple[str, str], Regression] = {}
    for level in federation.levels(ALL_ROWS):
        query = Regression(view=view, rows=ALL_ROWS.where(level), **design._asdict())
        queries |= {(site, level): query for site in federation.sizes(query.rows)}
    try:
        for (site, _), query in queries.items():  # first, so that no site's moments leave in vain
            if refusal := federation.refusal(own_moments, query, site):
                raise refusal
        # The answers differ in shape, so each takes a request of its own.
        answers = await gather_by_key({key: federation.at(key[0], own_moments, queries[key]) for key in queries})
    except Withheld as reason:
        federation.omit(f"the exact form of leaving a site out of {features}", reason)
        return None
    held = {}
    for site in federation.sites:
        by_level = {level: moments for (holder, level), moments in answers.items() if holder == site}
        held[site] = HeldSite.of(by_level, view.width)
    return held


async def refitted(
    federation: Federation, features: str, harmonization: str, held: dict[str, HeldSite], site: str
) -> Trained:
    """Fit everything on all people of the sites other than ``site``. That one enrols itself when it is scored.

    Raises
    ------
    Degenerate
        If the other sites cannot be fitted by themselves.
    """
    study = federation.study
    if harmonization != NONE and study.harmonizers[harmonization].reference == site:
        raise Degenerate("a harmonizer cannot be fitted without its reference site")
    the_rest = {name: rows for name, rows in held.items() if name != site}
    others = HeldFederation(federation, features, _design(study, harmonization), the_rest)
    try:
        view = await harmonized(others, features, harmonization, ALL_ROWS)
    except InputError as error:
        raise Degenerate("the other sites cannot tell a covariate's effect from the site's") from error
    scaled = await (standardized if study.standardize else centred)(others, view, ALL_ROWS)

    x, levels = others.everyone(scaled.view)
    directions = _leading_directions(x, study.components)
    scores = x @ directions
    names = others.levels(ALL_ROWS)
    if len(names) < 2:
        raise Degenerate(f"the other sites have only one {study.target}")
    members = np.equal.outer(names, levels)
    sizes = members.sum(axis=1)
    classes = Classes(tuple(names), sizes, members @ scores / sizes[:, None], scores.T @ scores)
    at_the_site = federation.view(features).then(Without(site=site))
    for step in (*scaled.view.steps(), Linear(most=study.components, weights=directions)):
        at_the_site = at_the_site.then(step)
    return Trained(at_the_site, linear_discriminant(classes), len(x))


def _leading_directions(x: Array, count: int) -> Array:
    """The principal directions of centred rows, from the smaller of xᵀx and xxᵀ."""
    from scipy.linalg import eigh  # here, so that nodes start without SciPy

    is_wide = x.shape[1] > len(x)
    products = x @ x.T if is_wide else x.T @ x
    values, vectors = eigh(products, subset_by_index=(max(len(products) - count, 0), len(products) - 1))
    values = values[::-1]
    vectors = vectors[:, ::-1]
    kept = values > _ROUNDING * values[0]
    if is_wide:
        return x.T @ vectors[:, kept] / np.sqrt(values[kept])
    return np.ascontiguousarray(vectors[:, kept])
