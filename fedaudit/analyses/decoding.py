"""The ``decoding`` analysis: what a feature set's components still know of ALFF, FNC and age.

Ridge regression is fitted on the training rows, and R² is taken for each region or connection on the test rows.
After a harmonizer, both sides are harmonized, so that neither can be predicted through the site.
"""

from asyncio import gather
from typing import Any

import numpy as np

from fedaudit.analyses.base import Degenerate, Finding, analysis, side_by_side
from fedaudit.analyses.covariates import WithinSite
from fedaudit.analyses.harmonization.study import harmonizations, harmonized, reduced
from fedaudit.analyses.leverage import guard
from fedaudit.analyses.moments import Around, Centred, OfView, Scale, Values, squares, standardized, sums
from fedaudit.analyses.ridge import best_penalty
from fedaudit.core.registry import Release, Rows, statistic
from fedaudit.core.selection import TEST_ROWS, TRAINING_ROWS
from fedaudit.core.views import SiteData, Step, View
from fedaudit.core.wire import Array
from fedaudit.data.regions import atlas_labels, networks_of
from fedaudit.federation.federation import Federation, once

AGE = "age"
_PENALTIES = np.logspace(-2, 4, 25)
"""Per training participant."""


class Decoded(Finding):
    """The columns of a decoded feature set, in the order of every list of R²."""

    table = "decoded"
    target: str
    columns: list[str]
    labels: list[int]
    """Each column's label in the study's atlas, if the columns are its regions."""


class Decoding(Finding):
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


class NetworkDecoding(Finding):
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
    weights: Array


@statistic(Release.POOLED, serves=("decoding",))
def cross_products(rows: Rows, query: Towards) -> Values:
    """Σzyᵀ of one feature set's components z and another's features y. Discloses how the two covary."""
    return Values(values=rows.features(query.view).T @ rows.features(query.target))


@statistic(Release.POOLED, serves=("decoding",))
def squared_errors(rows: Rows, query: Predicted) -> Values:
    """Σ(y − zW)² for each feature y. Discloses how well the consortium's features are predicted."""
    return Values(values=np.square(rows.features(query.target) - rows.features(query.view) @ query.weights).sum(axis=0))


class Age(Step):
    """The participant's age in place of the features."""

    def width(self, before: int) -> int:
        return 1

    def shows(self) -> tuple[str, ...]:
        return (AGE,)

    def apply(self, x: Array, site: SiteData) -> Array:
        return site.cohort.variables[AGE].astype(float)[:, None]


@analysis
async def decoding(federation: Federation) -> list[Finding]:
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
            federation.notes.add(f"The study's {what} ({path.name}) matches the columns of no decoded feature set.")
    has_age = AGE in study.variables and not study.levels(AGE) and AGE not in study.features
    jobs = {
        f"decoding {target} from {features} (harmonization {name})": _decode(
            federation, features, name, target, networks.get(target, {})
        )
        for features in study.features
        for target in (*study.decoded, *[AGE] * has_age)
        for name in harmonizations(study)
        if target != features
    }
    described = [Decoded(target=name, columns=list(own), labels=labels[name]) for name, own in columns.items()]
    return [*await side_by_side(federation, jobs), *described]


@once
async def _baselines(federation: Federation, y: Centred) -> tuple[Array, Array]:
    """On the test rows: the sum of squares around their mean, and around each site's training mean."""
    mean = (await federation.sum(sums, OfView(view=y.view, rows=TEST_ROWS))).mean
    total, by_site = await gather(
        federation.sum(squares, Around(view=y.view, rows=TEST_ROWS, centre=mean)),
        federation.sum(squares, Around(view=y.view.then(WithinSite(rows=y.rows)), rows=TEST_ROWS, centre=0 * mean)),
    )
    return np.where(total.values > 1e-20, total.values, np.nan), by_site.values


async def _decode(
    federation: Federation, features: str, name: str, target: str, networks: dict[str, list[int]]
) -> list[Finding]:
    if not federation.sizes(TEST_ROWS):
        raise Degenerate("there are no test rows")
    if not (is_features := target in federation.study.features):
        await guard(federation, TRAINING_ROWS, (AGE,), (), False)
    view = await harmonized(federation, target, name) if is_features else federation.view(features).then(Age())
    z, y = await gather(reduced(federation, features, name), standardized(federation, view, TRAINING_ROWS))
    query = Towards(view=z.scores, target=y.view, rows=TRAINING_ROWS)
    products = (await federation.sum(cross_products, query, bound=2 * np.sqrt(z.scatter[0] * y.n))).values
    penalty = best_penalty(_PENALTIES * y.n, z.scatter, np.square(products).sum(axis=1), y.trace, y.n)
    weights = products / (z.scatter + penalty)[:, None]
    errors, (total, by_site) = await gather(
        federation.sum(squared_errors, Predicted(view=z.scores, target=y.view, rows=TEST_ROWS, weights=weights)),
        _baselines(federation, y),
    )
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
