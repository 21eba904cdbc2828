"""The ``decoding`` analysis: what a feature set's components still know of ALFF, FNC and age.

Ridge regression is fitted on the training rows, and R² is taken for each region or connection on the test rows.
After a harmonizer, both sides are harmonized, so that neither can be predicted through the site.
"""

from asyncio import gather
from typing import Any, ClassVar

import numpy as np

from fedaudit.config.study import Study
from fedaudit.disclosure.refusals import Rule, Withheld
from fedaudit.disclosure.releases import Entries, Scope, allow
from fedaudit.federation.federation import Federation, once
from fedaudit.federation.jobs import Degenerate, side_by_side
from fedaudit.harmonizers.study import harmonized, plan_harmonized, plan_reduced, reduced, spaces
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
from fedaudit.stats.ridge import best_penalty

AGE = "age"
_PENALTIES = np.logspace(-2, 4, 25)
"""Per training participant."""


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


def _tasks(study: Study) -> list[tuple[str, str, str]]:
    """Each feature set and harmonization, with each target."""
    has_age = AGE in study.variables and not study.levels(AGE) and AGE not in study.features
    targets = [*study.decoded, AGE] if has_age else study.decoded
    tasks = [(features, name, target) for features, name in spaces(study) for target in targets if target != features]
    return sorted(tasks, key=lambda task: (study.features.index(task[0]), targets.index(task[2])))


def releases(scope: Scope) -> Entries:
    for features, name, target in _tasks(scope.study):
        scores = yield from plan_reduced(scope, features, name)
        if target in scope.study.features:
            view = yield from plan_harmonized(scope, target, name)
        else:
            view = scope.view(features).planned(Age, width=1)
        y = yield from plan_scaling(view, TRAINING_ROWS, each_column=True)
        yield allow(cross_products, {"values": (scores.width, y.width)}, view=scores, target=y, rows=TRAINING_ROWS)
        yield allow(squared_errors, {"values": (y.width,)}, view=scores, target=y, rows=TEST_ROWS)
        yield allow_sums(y, TEST_ROWS)
        yield allow_squares(y, TEST_ROWS)
        yield allow_squares(y.planned(WithinSite, rows=TRAINING_ROWS), TEST_ROWS)


async def decoding(federation: Federation) -> list[TableRow]:
    study = federation.study
    columns = {target: federation.columns(target) for target in study.decoded}
    labels = {
        name: atlas_labels(own, study.regions.atlas) if study.regions.atlas else [] for name, own in columns.items()
    }
    networks = {
        name: networks_of(own, study.regions.networks) if study.regions.networks else {}
        for name, own in columns.items()
    }
    for what, path, found in (("atlas", study.regions.atlas, labels), ("networks", study.regions.networks, networks)):
        if path and columns and not any(found.values()):
            federation.note(
                "regions_unmatched", f"The study's {what} ({path.name}) matches the columns of no decoded feature set."
            )
    jobs = {
        f"decoding {target} from {features} (harmonization {name})": _decode(
            federation, features, name, target, networks.get(target, {})
        )
        for features, name, target in _tasks(study)
    }
    described = [Decoded(target=name, columns=list(own), labels=labels[name]) for name, own in columns.items()]
    return [*await side_by_side(federation, jobs), *described]


@once
async def _target(federation: Federation, view: View) -> tuple[Centred, Array, Array]:
    """Standardized; and on the test rows, its sum of squares around their mean and around each site's training mean."""
    y = await standardized(federation, view, TRAINING_ROWS)
    zero = np.zeros(y.view.width)
    first, second, by_site = await gather(
        federation.sum(sums, OfView(view=y.view, rows=TEST_ROWS)),
        federation.sum(squares, Around(view=y.view, rows=TEST_ROWS, centre=zero)),
        federation.sum(squares, Around(view=y.view.then(WithinSite(rows=y.rows)), rows=TEST_ROWS, centre=zero)),
    )
    total = second.values - first.total * first.mean
    return y, np.where(total > 1e-12 * second.values, total, np.nan), by_site.values


async def _decode(
    federation: Federation, features: str, name: str, target: str, networks: dict[str, list[int]]
) -> list[TableRow]:
    if not federation.sizes(TEST_ROWS):
        raise Degenerate("there are no test rows")
    is_features = target in federation.study.features
    if is_features and federation.is_projected(target):
        raise Withheld(
            f"{target} is audited in a projection, whose columns are no regions or connections", Rule.PROJECTED
        )
    view = await harmonized(federation, target, name) if is_features else federation.view(features).then(Age())
    z, (y, total, by_site) = await gather(reduced(federation, features, name), _target(federation, view))
    query = Towards(view=z.scores, target=y.view, rows=TRAINING_ROWS)
    products = (await federation.sum(cross_products, query, bound=2 * np.sqrt(z.scatter[0] * y.n))).values
    penalty = best_penalty(_PENALTIES * y.n, z.scatter, np.square(products).sum(axis=1), y.trace, y.n)
    weights = products / (z.scatter + penalty)[:, None]
    predicted = Predicted(view=z.scores, target=y.view, rows=TEST_ROWS, weights=weights)
    errors = await federation.sum(squared_errors, predicted)
    assert isinstance(y.view.step, Scale)
    r2, site_only = np.full((2, view.width), np.nan)
    r2[y.view.step.factor > 0], site_only[y.view.step.factor > 0] = 1 - errors.values / total, 1 - by_site / total
    if not (known := np.isfinite(r2)).any():
        raise Degenerate(f"{target} does not vary in the test rows")

    def summary(chosen: Any) -> dict[str, Any]:
        means = {"r2_mean": r2[chosen].mean(), "site_only_r2_mean": site_only[chosen].mean(), "n_targets": len(chosen)}
        return {"features": features, "harmonization": name, "target": target, **means}

    each, each_by_site = ([None if np.isnan(v) else round(v, 7) for v in values.tolist()] for values in (r2, site_only))
    members = {network: np.array(places)[known[places]] for network, places in networks.items()}
    return [
        Decoding(
            **summary(np.flatnonzero(known)), r2_sd=r2[known].std(), penalty=penalty, r2=each, site_only_r2=each_by_site
        ),
        *(NetworkDecoding(**summary(places), network=network) for network, places in members.items() if len(places)),
    ]
