"""The ``cohort`` analysis: who is at each site, and whether sites and diagnostic groups are matched."""

from asyncio import gather
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from fedaudit.analyses.cohort.lengths import mean_frames, scan_lengths, sees_whole_runs
from fedaudit.config.study import SITE
from fedaudit.disclosure.releases import Allowed, Entries, Scope, allow
from fedaudit.errors import listing
from fedaudit.federation.federation import Federation
from fedaudit.federation.jobs import side_by_side
from fedaudit.protocol.registry import Group, Query, Release, Rows, statistic
from fedaudit.protocol.selection import ALL_ROWS, Selection
from fedaudit.protocol.wire import Array, Result
from fedaudit.results.rows import TableRow
from fedaudit.stats.moments import Values


class CohortEntry(TableRow):
    """A continuous variable's mean and SD in a group, or the group's people at one level of a categorical one."""

    table = "cohort"
    by: str
    group: str
    variable: str
    level: str | None = None
    n: int | None = None
    """None if it is withheld."""
    mean: float | None = None
    sd: float | None = None


class CohortTest(TableRow):
    table = "cohort_tests"
    variable: str
    across: str
    test: str
    statistic: float
    df: int
    p_value: float
    effect_size: float
    """η for a continuous variable and Cramér's V for a categorical one: 0 when matched, 1 when fully confounded."""


class CohortPair(TableRow):
    table = "cohort_pairs"
    variable: str
    site_a: str
    site_b: str
    p_bonferroni: float
    """Of Welch's t or of χ² (with Yates's correction for 2 × 2), times the number of pairs."""


class Moments(Result):
    n: float
    total: float
    squares: float

    @property
    def mean(self) -> float:
        return self.total / self.n

    @property
    def variance(self) -> float:
        return max(self.squares - self.total * self.mean, 0) / max(self.n - 1, 1)


@statistic(Release.SITE)
def variable_moments(group: Group, query: Query) -> Moments:
    """n, Σz and Σz² of one continuous variable, such as age. Discloses the group's mean and SD."""
    z = group.design()
    return Moments(n=group.n, total=z.total.item(), squares=z.squares(0).item())


def allow_variable_moments(variable: str, rows: Selection, *, separately: bool = False) -> Allowed:
    shapes = dict.fromkeys(Moments.model_fields, ())
    return allow(variable_moments, {**shapes}, rows=rows, covariates=(variable,), separately=separately)


@statistic(Release.COUNTS)
def cross_counts(rows: Rows, query: Query) -> Values:
    """People by the levels of two variables, such as diagnosis and sex. Discloses those counts."""
    first, second = (np.equal.outer(rows.study.levels(name), rows.values(name)) for name in query.covariates)
    return Values(values=1.0 * first @ second.T)


def releases(scope: Scope) -> Entries:
    study = scope.study
    levels = study.levels(study.target)
    for variable in study.variables:
        if not study.levels(variable):
            yield allow_variable_moments(variable, ALL_ROWS, separately=True)
            yield from (allow_variable_moments(variable, ALL_ROWS.where(level)) for level in levels)
        elif study.target not in (None, variable):
            shape = (len(levels), len(study.levels(variable)))
            yield allow(cross_counts, {"values": shape}, rows=ALL_ROWS, covariates=(study.target, variable))
    if sees_whole_runs(study):
        yield allow(mean_frames, {"mean": ()}, rows=ALL_ROWS, separately=True)


@dataclass(frozen=True)
class _Outcome:
    test: str
    statistic: float
    df: int
    p_value: float
    effect_size: float


async def cohort(federation: Federation) -> list[TableRow]:
    study, jobs = federation.study, {}
    for variable in study.variables:
        describe = _categorical if study.levels(variable) else _continuous
        for by in filter(None, [SITE, study.target]):
            if by != variable:
                jobs[f"the cohort's {variable} by {by}"] = describe(federation, variable, by)
    return await side_by_side(federation, {**jobs, "scan length by site": scan_lengths(federation)})


async def _continuous(federation: Federation, variable: str, by: str) -> list[TableRow]:
    if by == SITE:
        groups = await federation.each(variable_moments, Query(rows=ALL_ROWS, covariates=(variable,)))
        if absent := [site for site in federation.sizes(ALL_ROWS) if site not in groups]:
            federation.note(
                "mean_withheld",
                f"The mean {variable} at {listing(absent)} is withheld: a part of the split is too small.",
                sites=absent,
            )
    else:
        queries = {
            level: Query(rows=ALL_ROWS.where(level), covariates=(variable,)) for level in federation.levels(ALL_ROWS)
        }
        groups = dict(
            zip(queries, await gather(*(federation.sum(variable_moments, q) for q in queries.values())), strict=True)
        )
    # Less the other sites' counts, a group's size would be the one that a site withholds.
    is_shown = by == SITE or all(federation.head_counts(by).values())
    entries = [
        CohortEntry(
            by=by,
            group=name,
            variable=variable,
            n=round(own.n) if is_shown else None,
            mean=own.mean,
            sd=own.variance**0.5,
        )
        for name, own in groups.items()
    ]
    pairs = {(a, b): _welch(groups[a], groups[b]) for a, b in combinations(groups, 2)}
    return [*entries, *_tests(variable, by, _anova(list(groups.values())) if is_shown else None, pairs)]


async def _categorical(federation: Federation, variable: str, by: str) -> list[TableRow]:
    levels, counts = federation.study.levels(variable), federation.head_counts(variable)
    # A test or a total that took in a withheld count would give it back.
    known = {site: own for site, own in counts.items() if own}
    if by == SITE:
        if withheld := [site for site in counts if site not in known]:
            federation.note(
                "counts_withheld",
                f"{listing(withheld)} withheld the counts of {variable}, and the tests of it leave them out.",
                sites=withheld,
            )
        for place, level in enumerate(levels):
            if 0 < len(alone := [site for site, own in known.items() if own[place] == sum(own)]) < len(known):
                federation.note(
                    "one_level_at_site",
                    f"At {listing(alone)}, everyone's {variable} is {level}, so it is confounded with site.",
                    sites=alone,
                )
    else:
        sites = [site for site in known if federation.head_counts(by)[site]]
        query = Query(rows=ALL_ROWS, covariates=(by, variable))
        table = (await federation.sum(cross_counts, query, sites=sites)).values.astype(int)
        counts = dict(known := dict(zip(federation.study.levels(by), map(tuple, table.tolist()), strict=True)))
    entries = [
        CohortEntry(by=by, group=name, variable=variable, level=level, n=own[place] if own else None)
        for name, own in counts.items()
        for place, level in enumerate(levels)
    ]
    outcomes = {(a, b): _chi_squared(np.array([known[a], known[b]])) for a, b in combinations(known, 2)}
    pairs = {pair: outcome.p_value if outcome else 1.0 for pair, outcome in outcomes.items()}
    return [*entries, *_tests(variable, by, _chi_squared(np.array([*known.values()]).reshape(-1, len(levels))), pairs)]


def _tests(variable: str, by: str, omnibus: _Outcome | None, pairs: Mapping[tuple[str, str], float]) -> list[TableRow]:
    return [
        *([CohortTest(variable=variable, across=by, **vars(omnibus))] if omnibus else []),
        *(
            CohortPair(variable=variable, site_a=a, site_b=b, p_bonferroni=min(1, p * len(pairs)))
            for (a, b), p in pairs.items()
            if by == SITE
        ),
    ]


def _anova(groups: list[Moments]) -> _Outcome | None:
    from scipy.special import fdtrc  # here, so that nodes start without SciPy

    n, t = sum(own.n for own in groups), len(groups) - 1
    if t < 1 or (within := sum((own.n - 1) * own.variance for own in groups)) == 0:
        return None
    mean = sum(own.total for own in groups) / n
    between = sum(own.n * (own.mean - mean) ** 2 for own in groups)
    f = between / t / (within / (n - t - 1))
    return _Outcome("ANOVA", f, t, fdtrc(t, n - t - 1, f), (between / (between + within)) ** 0.5)


def _welch(a: Moments, b: Moments) -> float:
    from scipy.special import stdtr

    first, second = a.variance / a.n, b.variance / b.n
    if first + second == 0:
        return float(a.mean == b.mean)
    freedom = (first + second) ** 2 / (first**2 / (a.n - 1) + second**2 / (b.n - 1))
    return float(2 * stdtr(freedom, -abs(a.mean - b.mean) / (first + second) ** 0.5))


def _chi_squared(table: Array) -> _Outcome | None:
    from scipy.special import chdtrc

    table = table[table.sum(axis=1) > 0][:, table.sum(axis=0) > 0]
    if min(table.shape) < 2:
        return None
    expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
    freedom, gap = (len(table) - 1) * (table.shape[1] - 1), np.abs(table - expected)
    chi2 = float((np.maximum(gap - 0.5 * (freedom == 1), 0) ** 2 / expected).sum())
    v = np.sqrt((gap**2 / expected).sum() / table.sum() / (min(table.shape) - 1))
    return _Outcome("chi-squared", chi2, freedom, chdtrc(freedom, chi2), v)
