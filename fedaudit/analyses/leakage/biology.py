"""How well the target, age and sex can be told from all columns, within sites and across them.

The probes are ridge regressions, fitted to pooled moments of the training rows. Each is judged by the correlation of
its predictions with the truth in the test rows, which follows from pooled moments too.
"""

from asyncio import gather
from collections.abc import Awaitable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from fedaudit.analyses.leakage.attributes import is_covariate
from fedaudit.analyses.leakage.space import probed_components
from fedaudit.config.study import Study
from fedaudit.disclosure.releases import Entries, Scope
from fedaudit.federation.federation import Federation, once
from fedaudit.federation.jobs import Degenerate, if_possible, side_by_side
from fedaudit.protocol.affine import Affine, require_shape
from fedaudit.protocol.design import Design, design_columns
from fedaudit.protocol.selection import TEST_ROWS, TRAINING_ROWS, Selection
from fedaudit.protocol.views import FittedRows, Step, View
from fedaudit.protocol.wire import Array, CoarseMatrix
from fedaudit.results.rows import TableRow
from fedaudit.stats.classifiers.scoring import strongest_of
from fedaudit.stats.covariates import (
    Products,
    Regression,
    allow_plain_products,
    allow_within_site_products,
    around_the_mean,
    plain_products,
    within_site_products,
)
from fedaudit.stats.krylov import shortened
from fedaudit.stats.moments import OfView
from fedaudit.stats.pca import Components

_PENALTIES = {"wide_ridge_light": 0.1, "wide_ridge": 1.0, "wide_ridge_heavy": 10.0}
"""As multiples of the features' total variance over the number of training rows."""
PROBES = ("components", *_PENALTIES)
_LARGEST_CORRELATION = 1 - 1e-12
_CONSTANT = 1e-12
"""A sum of squares around the mean that is so small a share of the one around zero is rounding error."""


class Biology(TableRow):
    """The strongest probe of one variable, on test rows. Its approximate 95 % interval allows for having picked it."""

    table = "biology"
    features: str
    harmonization: str
    variable: str
    level: str | None
    """The level of a categorical variable that is best told from the others."""
    within_sites: bool
    """People were compared only with others at their site, so that knowing the site is no help."""
    metric: Literal["r2", "auc"]
    """The squared correlation of prediction and truth, or the AUC that Gaussian predictions with it would have."""
    value: float
    low: float
    high: float
    chance: float
    probe: str
    probes: int
    n_test: int
    is_covariate: bool
    """The harmonizer was given each person's own value, and wrote some of it into the features."""


class Predicted(Step):
    """x · weights: each probe's prediction of each column of a variable."""

    variable: str
    within_sites: bool
    weights: CoarseMatrix

    def width(self, before: int) -> int:
        return self.weights.shape[1]

    def affine(self, width: int, fitted: FittedRows | None) -> Affine:
        require_shape(self.weights, width, self.width(width))
        return Affine(matrix=self.weights)


def biological_variables(study: Study) -> tuple[str, ...]:
    """The target, age and sex, as far as the study has them."""
    names = dict.fromkeys([study.any_target, "age", "sex"])
    return tuple(name for name in names if name and name in study.variables)


def _variables_across_sites(study: Study) -> tuple[str, ...]:
    """Products across sites are equations for the sites' means. One request has them all, so the rules count all."""
    return tuple(dict.fromkeys([*biological_variables(study), *study.covariates]))


def planned_predictions(study: Study, columns: View, variable: str, *, within_sites: bool) -> View:
    """What ``predictions`` gives, for the list of releases."""
    width = len(PROBES) * len(design_columns(study.variables, (variable,)))
    return columns.planned(Predicted, width=width, variable=variable, within_sites=within_sites)


def plan_biology(scope: Scope, scores: View) -> Entries:
    study = scope.study
    columns = scores.parent
    assert columns
    for variable in biological_variables(study):
        within = planned_predictions(study, columns, variable, within_sites=True)
        yield allow_within_site_products(study, columns, TRAINING_ROWS, Design((variable,)))
        yield allow_within_site_products(study, within, TEST_ROWS, Design((variable,)))
        across = planned_predictions(study, columns, variable, within_sites=False)
        yield allow_plain_products(study, columns, TRAINING_ROWS, _variables_across_sites(study))
        yield allow_plain_products(study, across, TEST_ROWS, (variable,))


async def biology(federation: Federation, features: str, harmonization: str) -> list[TableRow]:
    """For the target, age and sex, a row within sites, and one across sites where enough sites hide each other."""
    federation.require_approval(2)
    await probed_components(federation, features, harmonization)  # without them, one note says so for all variables
    within: dict[str, Awaitable[Sequence[TableRow]]] = {}
    across = []
    for variable in biological_variables(federation.study):
        name = f"inferring {variable} within sites from all columns of {features} (harmonization {harmonization})"
        within[name] = _infer(federation, features, harmonization, variable, within_sites=True)
        across.append(if_possible(_infer(federation, features, harmonization, variable, within_sites=False)))
    rows, optional_rows = await gather(side_by_side(federation, within), gather(*across))
    for found in optional_rows:
        rows += found or []
    return rows


async def _products(
    federation: Federation,
    view: View,
    rows: Selection,
    variables: tuple[str, ...],
    within_sites: bool,
    bound: float | None = None,
) -> Products:
    """The products around each site's means, or around the consortium's."""
    if within_sites:
        query = Regression(view=view, rows=rows, covariates=variables)
        return await federation.sum(within_site_products, query, bound=bound)
    plain_query = OfView(view=view, rows=rows, covariates=variables)
    return around_the_mean(await federation.sum(plain_products, plain_query, bound=bound))


class Trial(NamedTuple):
    """One probe of one column of a variable, on the test rows."""

    probe: str
    level: str | None
    correlation: float
    variance: float
    """That of the column. For a level that a share p of people have, it is p(1 − p)."""
    column: int
    """Its place among the variable's columns."""
    prediction: int
    """The place of the probe's prediction in the view."""
    sign: int
    """−1 if the probe is inverted."""

    def value(self, correlation: float) -> float:
        """R² for a continuous variable, and the AUC for a level."""
        from scipy.special import ndtr  # here, so that nodes start without SciPy

        if self.level is None:
            return max(correlation, 0) ** 2
        gap_in_sds = correlation / np.sqrt((1 - correlation**2) * self.variance)
        return float(ndtr(gap_in_sds / np.sqrt(2)))


@once
async def predictions(
    federation: Federation, features: str, harmonization: str, variable: str, *, within_sites: bool
) -> View:
    """Train the probes of a variable, and give the view of what they predict."""
    study = federation.study
    components = await probed_components(federation, features, harmonization)
    asked = (variable,) if within_sites else _variables_across_sites(study)
    # No sum of products of standardized columns and indicators exceeds the number of people.
    is_bounded = study.standardize and all(study.levels(name) for name in asked)
    bound = components.n if is_bounded else None
    training = await _products(federation, components.columns, TRAINING_ROWS, asked, within_sites, bound)
    is_wanted = [name == variable for name, _ in design_columns(study.variables, asked)]
    weights = _weights(components, training.zx[is_wanted].T, federation.allow_wide)
    return components.columns.then(Predicted(variable=variable, within_sites=within_sites, weights=weights))


class Tested(NamedTuple):
    """How the probes of one variable did on the test rows."""

    products: Products
    trials: list[Trial]
    df: float
    """Fisher's z of a trial's correlation has the variance 1 / df."""


@once
async def tested(federation: Federation, predicted: View, variable: str, *, within_sites: bool) -> Tested:
    """Score the view that ``predictions`` gave."""
    test = await _products(federation, predicted, TEST_ROWS, (variable,), within_sites)
    means_taken_out = len(federation.sizes(TEST_ROWS)) if within_sites else 1
    df = test.n - means_taken_out - 2
    trials = _trials(test, [level for _, level in design_columns(federation.study.variables, (variable,))])
    if not trials or df < 1:
        raise Degenerate(f"{variable} does not vary enough in the test rows")
    return Tested(test, trials, df)


async def _infer(
    federation: Federation, features: str, harmonization: str, variable: str, *, within_sites: bool
) -> list[Biology]:
    predicted = await predictions(federation, features, harmonization, variable, within_sites=within_sites)
    test, trials, df = await tested(federation, predicted, variable, within_sites=within_sites)

    def interval_at(trial: Trial, z: float) -> tuple[float, float]:
        ends = np.tanh(np.arctanh(trial.correlation) + np.array([-z, z]) / np.sqrt(df))  # Fisher's
        low, high = ends.clip(-_LARGEST_CORRELATION, _LARGEST_CORRELATION)
        return trial.value(low), trial.value(high)

    best, low, high = strongest_of(trials, lambda trial: trial.value(trial.correlation), interval_at)
    row = Biology(
        features=features,
        harmonization=harmonization,
        variable=variable,
        level=best.level,
        within_sites=within_sites,
        metric="r2" if best.level is None else "auc",
        value=best.value(best.correlation),
        low=low,
        high=high,
        chance=0 if best.level is None else 0.5,
        probe=best.probe,
        probes=len(trials),
        n_test=round(test.n),
        is_covariate=is_covariate(federation.study, harmonization, variable),
    )
    return [row]


def _weights(components: Components, products: Array, allow_wide: bool) -> Array:
    """For each of ``PROBES`` in turn, a column of unit length for each column of ``products``, which is Σxzᵀ.

    Weights from the whole covariance would show a site the training rows' values, so they take ``allow_wide``.
    """
    leading = components.covariance.leading(components.scores.width)
    covariance = components.covariance if allow_wide else leading
    of_probes = [leading.directions @ (leading.directions.T @ products / leading.variances[:, None])]
    for penalty in _PENALTIES.values():
        of_probes.append(covariance.solve(products, ridge=penalty * covariance.total_variance / covariance.n))
    weights = np.hstack(of_probes)
    lengths = np.linalg.norm(weights, axis=0)
    return shortened(weights / np.where(lengths > 0, lengths, np.inf))


def _trials(test: Products, levels: Sequence[str | None]) -> list[Trial]:
    """Every probe of every column that varies, as it is and inverted."""
    trials = []
    for column, level in enumerate(levels):
        squares = test.zz[column, column]
        if squares <= _CONSTANT * test.z[column] ** 2 / test.n:
            continue
        for number, probe in enumerate(PROBES):
            prediction = number * len(levels) + column
            correlation = 0.0
            if test.xx[prediction] > _CONSTANT * test.n:
                correlation = test.zx[column, prediction] / np.sqrt(squares * test.xx[prediction])
            correlation = float(np.clip(correlation, -_LARGEST_CORRELATION, _LARGEST_CORRELATION))
            for name, sign in ((probe, 1), (f"{probe}_inverted", -1)):
                trials.append(Trial(name, level, sign * correlation, squares / test.n, column, prediction, sign))
    return trials
