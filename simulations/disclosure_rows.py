"""Whether rows can be worked out from moments, with honest queries and with altered ones."""

from collections.abc import Callable, Coroutine, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from disclosure_known import Space
from disclosure_setup import (
    CONTROL,
    PATIENT,
    Consortium,
    Sample,
    as_map,
    chosen,
    combat_step,
    is_plain,
    residual_entries,
    rounding_view,
    with_split,
    without_dominant,
)
from numpy.typing import NDArray
from scipy.optimize import least_squares, minimize
from scipy.spatial.distance import cdist

from fedaudit.analyses.controlled.space import Count, Leading
from fedaudit.config.policy import Policy
from fedaudit.disclosure.refusals import Withheld
from fedaudit.federation.federation import Federation
from fedaudit.harmonizers.combat import parametric_bayes
from fedaudit.protocol.moments import Moments
from fedaudit.protocol.registry import Query, Request, Statistic
from fedaudit.protocol.selection import HALVES, TRAINING_ROWS, Selection
from fedaudit.protocol.site_data import SiteData
from fedaudit.protocol.views import View
from fedaudit.protocol.wire import Array
from fedaudit.stats.moments import (
    Around,
    Linear,
    OfView,
    Scale,
    Sums,
    Values,
    class_scatter,
    scatter,
    squares,
    sums,
    symmetric,
)
from fedaudit.stats.permutation import fourth_powers

_SETS = 20
"""Of draws, with a row for each participant in each."""
PAIRS = 5
"""The control adds the mean and the scatter of this many pairs of people to the record. Those hold both rows."""


def errors(consortium: Consortium, guesses: Array) -> Array:
    """Each row's distance from the nearest guess, over its distance from its site's mean, in standardized columns."""
    x = consortium.x
    sd = consortium.x.std(axis=0)
    site_means = pd.DataFrame(x).groupby(consortium.people.site).transform("mean").to_numpy()
    return cdist(x / sd, guesses / sd).min(axis=1) / np.linalg.norm((x - site_means) / sd, axis=1)


class Gaussians:
    """Of an honest run: the training rows' in all columns, and each site's and its probe half's in the components."""

    def __init__(self, consortium: Consortium) -> None:
        self._people = consortium.people
        self._full = Space(consortium, in_components=False)
        self._components = Space(consortium, in_components=True)
        self.n = int(chosen(self._people, TRAINING_ROWS).sum())
        self.mean = self._full.mean(TRAINING_ROWS)
        self.covariance = self._full.covariance(TRAINING_ROWS, None, self.n)
        self.sd = np.sqrt(np.diag(self.covariance))

    def draw(self, rng: np.random.Generator) -> Array:
        """A row for each participant."""
        x = rng.multivariate_normal(self.mean, self.covariance, len(self._people), method="eigh")
        matrix, offset = self._components.to_space
        total = matrix.T @ self.covariance @ matrix
        to_columns = np.linalg.solve(total, matrix.T @ self.covariance)
        is_probe = chosen(self._people, HALVES[1])
        for rows, among in ((TRAINING_ROWS, np.ones_like(is_probe)), (HALVES[1], is_probe)):
            for site in self._people.site.unique():
                mean = self._components.mean(rows, site)
                if mean is None:
                    continue
                here = among & (self._people.site == site).to_numpy()
                scores = rng.multivariate_normal(
                    mean, self._covariance_at(rows, site, total), here.sum(), method="eigh"
                )
                x[here] += (scores - x[here] @ matrix - offset) @ to_columns
        return x

    def _covariance_at(self, rows: Selection, site: str, total: Array) -> Array:
        """The site's own if it left, and otherwise its variances with the correlations within sites."""
        space = self._components
        n = chosen(self._people, rows, site).sum()
        covariance = space.covariance(rows, site, n)
        if covariance is not None:
            return covariance
        sites = [found for (which, where), found in space.sums.items() if where and which == TRAINING_ROWS]
        within = total - sum(np.outer(found.total, found.mean) for found in sites) / self.n
        ratio = np.sqrt(space.squares[rows, site] / n / np.diag(within))
        return within * np.outer(ratio, ratio)

    def axes(self) -> Array:
        """For each principal axis, the two rows that would hold all of its variance. A dominant row is near one."""
        guesses = []
        for unit in (self.sd, np.ones_like(self.sd)):
            values, vectors = np.linalg.eigh(self.covariance / np.outer(unit, unit))
            guesses.append((vectors * np.sqrt(self.n * np.maximum(values, 0))).T * unit)
        # Someone who holds nearly all of one column's variance is that column's regression on all the others.
        guesses.append(np.sqrt(self.n) * self.covariance / self.sd[:, None])
        return self.mean + np.vstack([*guesses, *map(np.negative, guesses)])


@dataclass(frozen=True)
class _Equation:
    request: Request
    people: NDArray[np.bool_]
    answer: Any

    def misfit(self, y: Array) -> tuple[float, Array]:
        """Half the squared misfit of these rows in the view, and its gradient. A unit is about one person's share."""
        statistic = self.request.statistic
        n = len(y)
        if statistic is sums:
            gap = y.sum(axis=0) - self.answer.total
            return gap @ gap / n / 2, np.broadcast_to(gap / n, y.shape)
        if statistic is squares:
            deviations = y - self.request.query.centre
            gap = np.square(deviations).sum(axis=0) - self.answer.values
            unit = np.maximum(self.answer.values, n)
            return gap @ (gap / unit) / 2, 2 * deviations * gap / unit
        if statistic is fourth_powers:
            lengths = np.square(y).sum(axis=1)
            total = float(self.answer.values)
            gap = lengths @ lengths - total
            unit = total**1.5
            return gap**2 / unit / 2, 4 * gap / unit * lengths[:, None] * y
        released = symmetric(self.answer, y.shape[1])
        gap = y.T @ y - released
        unit = np.linalg.norm(released)
        return np.vdot(gap, gap) / unit / 2, 2 * y @ gap / unit


def _recorded(consortium: Consortium) -> Iterator[_Equation]:
    """Every sum, sum of squares, scatter and Σ‖x‖⁴ of a scaled view that no harmonizer or model has changed."""
    for request, answer in consortium.rounds.record:
        if request.statistic not in (sums, squares, scatter, class_scatter, fourth_powers):
            continue
        if is_plain(request.query.view) and request.query.view.parent:
            by_site = answer if request.separately else {None: answer}
            for site, found in by_site.items():
                yield _Equation(request, chosen(consortium.people, request.query.rows, site), found)


def _of_pairs(consortium: Consortium, gaussians: Gaussians, rng: np.random.Generator) -> Iterator[_Equation]:
    scale = Scale(rows=TRAINING_ROWS, each_column=True, centre=gaussians.mean, factor=1 / gaussians.sd)
    query = OfView(view=consortium.view.then(scale), rows=TRAINING_ROWS)
    standardized = (consortium.x - gaussians.mean) / gaussians.sd
    for pair in rng.choice(len(standardized), (PAIRS, 2), replace=False):
        people = np.isin(np.arange(len(standardized)), pair)
        y = standardized[pair]
        upper = (y.T @ y)[np.triu_indices(y.shape[1])]
        yield _Equation(Request(sums, query, ()), people, Sums(n=2, total=y.sum(axis=0)))
        yield _Equation(Request(scatter, query, ()), people, Values(values=upper))


def _fitted(equations: list[_Equation], gaussians: Gaussians, rng: np.random.Generator) -> Array:
    """Rows that match the equations by least squares. The fit is told each cell's size, and starts from draws."""
    start = (gaussians.draw(rng) - gaussians.mean) / gaussians.sd
    by_view: dict[View, list[_Equation]] = {}
    for equation in equations:
        by_view.setdefault(equation.request.query.view, []).append(equation)
    maps = {view: as_map(view) for view in by_view}

    def loss(flat: Array) -> tuple[float, Array]:
        x = gaussians.mean + flat.reshape(start.shape) * gaussians.sd
        total = 0.0
        gradient = np.zeros_like(x)
        for view, (matrix, offset) in maps.items():
            y = x @ matrix + offset
            in_view = np.zeros_like(y)
            for equation in by_view[view]:
                value, slope = equation.misfit(y[equation.people])
                total += value
                in_view[equation.people] += slope
            gradient += in_view @ matrix.T
        return total, (gradient * gaussians.sd).ravel()

    best = minimize(loss, start.ravel(), jac=True, method="L-BFGS-B", options={"maxiter": 1000, "ftol": 0})
    return gaussians.mean + best.x.reshape(start.shape) * gaussians.sd


def honest(consortium: Consortium) -> Iterator[dict[str, Any]]:
    """For each way of guessing from an audit's record, how near it comes to the rows.

    A row counts as recovered if a guess is twice as near as its site's mean, and as any of ``_SETS`` sets of draws.
    Further sets of draws show how often that happens by chance. The fit starts from random draws, so it is made twice
    and a row counts with the larger of its errors: one that the record determines is found from both starts.
    """
    rng = np.random.default_rng(0)
    gaussians = Gaussians(consortium)
    by_chance = np.array([errors(consortium, gaussians.draw(rng)) for _ in range(2 * _SETS)])
    bar = np.minimum(by_chance[:_SETS].min(axis=0), 1) / 2
    draws = by_chance[_SETS:]
    yield {
        "guess": f"draws, best of {_SETS} sets",
        "median error": np.median(draws, axis=1).min(),
        "least error": draws.min(),
        "rows recovered": (draws < bar).sum(axis=1).max(),
    }
    recorded = [*_recorded(consortium)]
    pairs = [*_of_pairs(consortium, gaussians, rng)]
    guesses = {
        f"fit to {len(recorded)} answers": [_fitted(recorded, gaussians, rng) for _ in range(2)],
        "principal axes": [gaussians.axes()],
        f"control: fit with {PAIRS} pairs": [_fitted(recorded + pairs, gaussians, rng) for _ in range(2)],
    }
    for name, attempts in guesses.items():
        error = np.max([errors(consortium, guess) for guess in attempts], axis=0)
        yield {
            "guess": name,
            "median error": np.median(error),
            "least error": error.min(),
            "rows recovered": (error < bar).sum(),
        }


class _PlainRows(SiteData):
    def moments(self, view: View, rows: Selection) -> Moments:
        if view.parent is None:
            return super().moments(view, rows)  # mixed as the covariates are, beside which ComBat is fitted
        return Moments.of(self.evaluate(view)[self.mask(rows)])


class _Ungated:
    """The control: sites that answer any query, from their rows, in plain floating point."""

    def __init__(self, consortium: Consortium) -> None:
        self._sites = {data.cohort.site: _PlainRows(data.cohort, data.study) for data in consortium.sites}

    async def at(self, site: str, statistic: Statistic[Any, Any], query: Query) -> Any:
        return statistic.at(self._sites[site], query)

    async def each(self, statistic: Statistic[Any, Any], query: Query) -> dict[str, Any]:
        holders = [site for site, data in self._sites.items() if data.mask(query.rows).any()]
        return {site: await self.at(site, statistic, query) for site in holders}

    async def sum(self, statistic: Statistic[Any, Any], query: Query) -> Any:
        shares = (await self.each(statistic, query)).values()
        fields = statistic.result.model_fields
        return statistic.result(**{name: sum(getattr(share, name) for share in shares) for name in fields})


@dataclass(frozen=True)
class _Target:
    """A training participant, and a way to guess their first few columns."""

    consortium: Consortium
    person: int
    attack: Callable[["_Target", Federation | _Ungated], Coroutine[Any, Any, Array]]

    @property
    def site(self) -> str:
        return str(self.consortium.people.site[self.person])


def altered(sample: Sample, policy: Policy) -> Iterator[dict[str, Any]]:
    """Aim listed queries with hostile numbers at one person. Errors are root mean squares, in the site's SDs."""
    unchanged = Consortium(sample, policy)
    is_training = chosen(unchanged.people, TRAINING_ROWS)
    extreme = int(np.argmax(np.abs(unchanged.x[:, -1]) * is_training))
    targets = {
        "extreme person, by rounding": _Target(unchanged, extreme, _by_rounding),
        "only patient, by subtraction": _Target(
            *_alone(sample, policy, "diagnosis", PATIENT, CONTROL), _by_subtraction
        ),
        "only woman, by ComBat": _Target(*_alone(sample, policy, "sex", "F", "M"), _by_combat),
    }
    for name, target in targets.items():
        yield {"target": name} | _outcome(target)


def _alone(sample: Sample, policy: Policy, variable: str, rare: str, common: str) -> tuple[Consortium, int]:
    """Change labels until the site with the most such training participants has one, and no other site has one."""
    people = with_split(sample).people
    is_rare = (people.split == "train") & (people[variable] == rare)
    counts = people[is_rare].site.value_counts()
    person, *rest = people.index[is_rare & (people.site == counts.idxmax())]
    people.loc[rest, variable] = common
    people.loc[is_rare & people.site.isin(counts.index[counts == 1]), variable] = common
    changed = replace(sample, people=people)
    if not policy.allow_dominant:
        (changed,) = without_dominant([changed])  # other labels make other groups
    consortium = Consortium(changed, policy)
    return consortium, list(consortium.people.participant_id).index(people.participant_id[person])


def _outcome(target: _Target) -> dict[str, Any]:
    consortium = target.consortium
    run = target.consortium.federation.run
    control = run(target.attack(target, _Ungated(consortium)))
    x = consortium.x[:, : len(control)]
    at_site = x[chosen(consortium.people, TRAINING_ROWS, target.site)]

    def error(guesses: Array) -> Array:
        return np.sqrt(np.mean(np.square((guesses - x[target.person]) / at_site.std(axis=0)), axis=-1))

    mean = at_site.mean(axis=0)
    covariance = np.atleast_2d(np.cov(at_site, rowvar=False))
    draws = error(np.random.default_rng(0).multivariate_normal(mean, covariance, 1000, method="eigh"))
    try:
        gated = error(run(target.attack(target, consortium.federation)))
    except Withheld:
        gated = np.nan
    return {
        "columns": len(control),
        "error": gated,
        "draws, median": np.median(draws),
        "draws, 5 %": np.quantile(draws, 0.05),
        "control: no gate": error(control),
    }


def _first_columns(consortium: Consortium, view: View, count: int) -> View:
    """In the outline of principal components."""
    same = Scale(rows=TRAINING_ROWS, each_column=True, centre=np.zeros(view.width), factor=np.ones(view.width))
    return view.then(same).then(Linear(most=consortium.study.components, weights=np.eye(view.width, count)))


async def _by_rounding(target: _Target, federation: Federation | _Ungated) -> Array:
    """Round the last column to 1 for one person and 0 for the rest. Its products with the others are then their row.

    The attack is told a threshold that only this person passes.
    """
    consortium = target.consortium
    width = target.consortium.view.width
    x = consortium.x[chosen(consortium.people, TRAINING_ROWS)]
    threshold = np.sort(np.abs(x[:, -1]))[-2:].mean() * np.sign(consortium.x[target.person, -1])
    factor = np.append(np.ones(width - 1), 0.5 / threshold)
    grid = np.eye(width)[-1]
    entry = next(entry for entry in residual_entries(consortium, scatter) if entry.query.rows == TRAINING_ROWS)
    view = rounding_view(consortium, entry, x.mean(axis=0), factor, grid)
    products = symmetric(await federation.sum(scatter, OfView(view=view, rows=TRAINING_ROWS)), width)
    return x.mean(axis=0)[:-1] + products[-1, :-1] / products[-1, -1]


async def _by_subtraction(target: _Target, federation: Federation | _Ungated) -> Array:
    """The sum over all patients, less the sums of all the other sites that will tell theirs."""
    consortium = target.consortium
    rows = TRAINING_ROWS.where(PATIENT)
    count = min(consortium.view.width, consortium.study.components)
    if cap := consortium.plan.column_cap:
        count = min(count, int(cap * min(consortium.plan.sizes(TRAINING_ROWS).values())))
    view = _first_columns(consortium, consortium.view, count)
    everyone = await federation.sum(sums, OfView(view=view, rows=rows))
    by_site = await federation.each(sums, OfView(view=view.then(Leading(count=Count(value=count))), rows=rows))
    others = [found for site, found in by_site.items() if site != target.site]
    return (everyone.total - sum(site.total for site in others)) / (everyone.n - sum(site.n for site in others))


async def _by_combat(target: _Target, federation: Federation | _Ungated) -> Array:
    """The scale that ComBat fits at a site holds the covariance with sex, and the site's moments show that scale."""
    consortium = target.consortium
    site = target.site
    width = target.consortium.view.width
    count = min(width, consortium.study.components)
    raw = _first_columns(consortium, consortium.view, count)
    before = await federation.at(site, sums, OfView(view=raw, rows=TRAINING_ROWS))
    spread = await federation.at(site, squares, Around(view=raw, rows=TRAINING_ROWS, centre=before.mean))
    n = round(before.n)
    share_of_men = 1 - 1 / before.n
    sd = np.sqrt(spread.values / n)
    slope = 10
    gamma = np.resize([1.0, -1.0], count)
    alpha = before.mean - (share_of_men * slope + gamma) * sd
    numbers = np.pad([sd, alpha, 0 * sd, slope * sd], ((0, 0), (0, width - count)))
    harmonized = consortium.view.then(combat_step(TRAINING_ROWS, numbers[0], numbers[1], numbers[2:]))
    view = _first_columns(consortium, harmonized, count)
    after = await federation.at(site, sums, OfView(view=view, rows=TRAINING_ROWS))
    spread_after = None
    with suppress(Withheld):
        spread_after = await federation.at(site, squares, Around(view=view, rows=TRAINING_ROWS, centre=after.mean))

    def misfit(woman: Array) -> Array:
        """Of the answers that ComBat would give if these were her deviations from the site's mean, in SDs."""
        variance = (n + 2 * slope * woman + slope**2 * share_of_men) / (n - 1)
        shift, delta_squared = parametric_bayes(gamma, variance, n, False)
        scale = 1 / np.sqrt(delta_squared)
        of_mean = (gamma - shift) * scale - ((after.mean - before.mean) / sd + gamma)
        if spread_after is None:
            return of_mean
        kept_slope = (1 - scale) * slope
        expected = scale**2 * n - 2 * scale * kept_slope * woman + kept_slope**2 * share_of_men
        return np.append(of_mean, (expected - spread_after.values / sd**2) / n)

    furthest = np.sqrt(n - 1)
    starts = np.random.default_rng(0).normal(size=(5, count)) / 2
    fits = [least_squares(misfit, start, bounds=(-furthest, furthest), gtol=None, max_nfev=100) for start in starts]
    return before.mean + sd * min(fits, key=lambda fit: fit.cost).x
