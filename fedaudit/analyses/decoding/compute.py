"""The ``decoding`` analysis: what a feature set's components still know of ALFF, FNC and age."""

from asyncio import gather
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np

from fedaudit.config.study import Study
from fedaudit.disclosure.refusals import Rule, Withheld
from fedaudit.disclosure.releases import Entries, Scope, allow
from fedaudit.federation.federation import Federation, once
from fedaudit.federation.jobs import Degenerate, side_by_side
from fedaudit.harmonizers.study import harmonizations, harmonized, plan_harmonized, plan_reduced, reduced
from fedaudit.inputs.regions import atlas_labels, networks_of
from fedaudit.protocol.affine import Affine, require_shape
from fedaudit.protocol.design import Design
from fedaudit.protocol.registry import Group, Release, statistic
from fedaudit.protocol.selection import TEST_ROWS, TRAINING_ROWS
from fedaudit.protocol.views import FittedRows, Step, View
from fedaudit.protocol.wire import Array, Matrix
from fedaudit.results.rows import TableRow
from fedaudit.stats.covariates import WithinSite
from fedaudit.stats.moments import (
    Around,
    Centred,
    OfView,
    Scale,
    Values,
    allow_squares,
    allow_sums,
    plan_scaling,
    squares,
    standardized,
    sums,
)
from fedaudit.stats.pca import Components
from fedaudit.stats.ridge import PENALTIES, best_penalty
from fedaudit.stats.terms import AGE, has_continuous_age


class Decoded(TableRow):
    """The columns of a decoded feature set, in the order of every list of R²."""

    table = "decoded"
    target: str
    columns: list[str]
    labels: list[int]
    """Each column's label in the study's atlas, if the columns are its regions."""


class Decoding(TableRow):
    table = "decoding"
    features: str
    harmonization: str
    target: str
    r2_mean: float
    r2_sd: float
    site_only_r2_mean: float
    """From predicting each site's own training mean."""
    penalty: float
    n_targets: int
    r2: list[float | None]
    """None for a column that is constant in the training or the test rows."""
    site_only_r2: list[float | None]


class NetworkDecoding(TableRow):
    table = "decoding_networks"
    features: str
    harmonization: str
    target: str
    network: str
    """A connection counts towards the network of each of its ends."""
    r2_mean: float
    site_only_r2_mean: float
    n_targets: int


class Towards(OfView):
    target: View


class Predicted(Towards):
    is_last: ClassVar[bool] = True
    weights: Matrix


@statistic(Release.POOLED, multiplies=True)
def cross_products(group: Group, query: Towards) -> Values:
    """Σzyᵀ of one feature set's components z and another's features y. Discloses how the two covary."""
    return Values(values=group.features(query.view).products_around_zero(group.features(query.target)))


@statistic(Release.POOLED, multiplies=True)
def squared_errors(group: Group, query: Predicted) -> Values:
    """Σ(y − zW)² for each feature y. Discloses how well the consortium's features are predicted."""
    require_shape(query.weights, query.view.width, query.target.width)
    errors = group.features(query.target) - group.features(query.view).times(query.weights)
    return Values(values=errors.squares(0))


class Age(Step):
    """The participant's age in place of the features."""

    def width(self, before: int) -> int:
        return 1

    def design(self) -> Design:
        return Design((AGE,))

    def shows(self) -> tuple[str, ...]:
        return (AGE,)

    def affine(self, width: int, fitted: FittedRows | None) -> Affine:
        return Affine(matrix=np.zeros((width, 1)), slopes=np.ones((1, 1)))


@dataclass(frozen=True)
class _Task:
    """Predict ``target`` from the components of ``features``."""

    features: str
    harmonization: str
    target: str


def _tasks(study: Study) -> list[_Task]:
    targets = list(study.decoded)
    if has_continuous_age(study) and AGE not in study.features:
        targets.append(AGE)
    tasks = []
    for features in study.features:
        for target in targets:
            if target != features:
                tasks += [_Task(features, harmonization, target) for harmonization in harmonizations(study)]
    return tasks


def releases(scope: Scope) -> Entries:
    for task in _tasks(scope.study):
        scores = yield from plan_reduced(scope, task.features, task.harmonization)
        if task.target in scope.study.features:
            view = yield from plan_harmonized(scope, task.target, task.harmonization)
        else:
            view = scope.view(task.features).planned(Age, width=1)
        y = yield from plan_scaling(view, TRAINING_ROWS, each_column=True)
        yield allow(cross_products, {"values": (scores.width, y.width)}, view=scores, target=y, rows=TRAINING_ROWS)
        yield allow(squared_errors, {"values": (y.width,)}, view=scores, target=y, rows=TEST_ROWS)
        yield allow_sums(y, TEST_ROWS)
        yield allow_squares(y, TEST_ROWS)
        yield allow_squares(y.planned(WithinSite, rows=TRAINING_ROWS), TEST_ROWS)


async def decoding(federation: Federation) -> list[TableRow]:
    """Predict each decoded feature set, and age, from the components of each other feature set.

    Ridge regression is fitted on the training rows, with the penalty of least generalized cross-validation error.
    For each column of the target, on the test rows::

        R² = 1 − Σ(y − ŷ)² / Σ(y − ȳ)²

    The same is given for a ŷ that is the training mean of the person's site. After a harmonizer, both sides are
    harmonized, so that neither can be predicted through the site.
    """
    study = federation.study
    atlas = study.regions.atlas
    network_table = study.regions.networks
    columns = {target: federation.columns(target) for target in study.decoded}
    labels = {}
    if atlas:
        labels = {target: atlas_labels(names, atlas) for target, names in columns.items()}
        _note_if_unmatched(federation, "atlas", atlas, labels)
    networks = {}
    if network_table:
        networks = {target: networks_of(names, network_table) for target, names in columns.items()}
        _note_if_unmatched(federation, "networks", network_table, networks)

    jobs = {}
    for task in _tasks(study):
        name = f"decoding {task.target} from {task.features} (harmonization {task.harmonization})"
        jobs[name] = _decode(federation, task, networks.get(task.target, {}))
    rows = await side_by_side(federation, jobs)
    for target, names in columns.items():
        rows.append(Decoded(target=target, columns=list(names), labels=labels.get(target, [])))
    return rows


def _note_if_unmatched(federation: Federation, what: str, path: Path, matches: Mapping[str, object]) -> None:
    if matches and not any(matches.values()):
        federation.note(
            "regions_unmatched", f"The study's {what} ({path.name}) matches the columns of no decoded feature set."
        )


@dataclass(frozen=True)
class _Target:
    """What is predicted, and the test rows' sums of squares that a prediction is compared with."""

    data: Centred
    """Standardized on the training rows, and without the columns that are constant there."""
    total_squares: Array
    """Around the test rows' mean. NaN for a column that is constant in them."""
    site_only_errors: Array
    """Around each site's training mean."""

    def r2(self, errors: Array) -> Array:
        """From the squared errors of the standardized columns, R² of all the original ones. NaN where it has none."""
        scale = self.data.view.step
        assert isinstance(scale, Scale)
        r2 = np.full(len(scale.factor), np.nan)
        r2[scale.factor > 0] = 1 - errors / self.total_squares
        return r2


@once
async def _target(federation: Federation, view: View) -> _Target:
    y = await standardized(federation, view, TRAINING_ROWS)
    less_site_mean = y.view.then(WithinSite(rows=TRAINING_ROWS))
    zero = np.zeros(y.view.width)
    totals, around_zero, around_site_mean = await gather(
        federation.sum(sums, OfView(view=y.view, rows=TEST_ROWS)),
        federation.sum(squares, Around(view=y.view, rows=TEST_ROWS, centre=zero)),
        federation.sum(squares, Around(view=less_site_mean, rows=TEST_ROWS, centre=zero)),
    )
    around_mean = around_zero.values - totals.total * totals.mean
    varies = around_mean > 1e-12 * around_zero.values
    return _Target(y, np.where(varies, around_mean, np.nan), around_site_mean.values)


async def _target_view(federation: Federation, task: _Task) -> View:
    if task.target not in federation.study.features:
        return federation.view(task.features).then(Age())
    if federation.is_projected(task.target):
        raise Withheld(
            f"{task.target} is audited in a projection, whose columns are no regions or connections", Rule.PROJECTED
        )
    return await harmonized(federation, task.target, task.harmonization)


async def _ridge(federation: Federation, z: Components, y: Centred) -> tuple[Array, float]:
    """The weights (ZᵀZ + αI)⁻¹ZᵀY, and the penalty α. For principal components, ZᵀZ is diagonal."""
    query = Towards(view=z.scores, target=y.view, rows=TRAINING_ROWS)
    largest_product = np.sqrt(z.scatter[0] * y.n)  # by the Cauchy–Schwarz inequality
    products = (await federation.sum(cross_products, query, bound=2 * largest_product)).values
    penalty = best_penalty(PENALTIES * y.n, z.scatter, np.square(products).sum(axis=1), y.trace, y.n)
    return products / (z.scatter + penalty)[:, None], penalty


async def _decode(federation: Federation, task: _Task, networks: Mapping[str, list[int]]) -> list[TableRow]:
    """A row for the task, and one for each network. ``networks`` has the places of each one's columns."""
    if not federation.sizes(TEST_ROWS):
        raise Degenerate("there are no test rows")
    view = await _target_view(federation, task)
    components, target = await gather(reduced(federation, task.features, task.harmonization), _target(federation, view))
    weights, penalty = await _ridge(federation, components, target.data)
    query = Predicted(view=components.scores, target=target.data.view, rows=TEST_ROWS, weights=weights)
    errors = await federation.sum(squared_errors, query)

    r2 = target.r2(errors.values)
    site_only_r2 = target.r2(target.site_only_errors)
    is_known = np.isfinite(r2)
    if not is_known.any():
        raise Degenerate(f"{task.target} does not vary in the test rows")
    rows: list[TableRow] = [
        Decoding(
            **vars(task),
            r2_mean=r2[is_known].mean(),
            r2_sd=r2[is_known].std(),
            site_only_r2_mean=site_only_r2[is_known].mean(),
            penalty=penalty,
            n_targets=int(is_known.sum()),
            r2=_as_list(r2),
            site_only_r2=_as_list(site_only_r2),
        )
    ]
    for network, places in networks.items():
        known = [place for place in places if is_known[place]]
        if known:
            rows.append(
                NetworkDecoding(
                    **vars(task),
                    network=network,
                    r2_mean=r2[known].mean(),
                    site_only_r2_mean=site_only_r2[known].mean(),
                    n_targets=len(known),
                )
            )
    return rows


def _as_list(r2: Array) -> list[float | None]:
    return [None if np.isnan(value) else round(value, 7) for value in r2.tolist()]
