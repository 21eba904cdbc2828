"""The ``cohort`` analysis: who is at each site, and whether sites and diagnostic groups are matched."""

from collections.abc import Awaitable, Mapping, Sequence

import numpy as np

from fedaudit.analyses.cohort.comparisons import Moments, Outcome, anova, chi_squared, welch_p_value
from fedaudit.analyses.cohort.lengths import mean_frames, scan_lengths, sees_whole_runs
from fedaudit.config.study import SITE
from fedaudit.disclosure.releases import Allowed, Entries, Scope, allow
from fedaudit.errors import listing
from fedaudit.federation.federation import Federation
from fedaudit.federation.jobs import side_by_side
from fedaudit.protocol.registry import Group, Query, Release, Rows, statistic
from fedaudit.protocol.selection import ALL_ROWS, Selection
from fedaudit.results.rows import TableRow
from fedaudit.stats.gathering import gather_by_key
from fedaudit.stats.moments import Values, single_numbers
from fedaudit.stats.site_pairs import compared_pairs
from fedaudit.stats.terms import site_and_target

_Counts = Mapping[str, Sequence[int] | None]
"""For each group, its people at each level of a variable, or None where that is withheld."""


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
    """Of Welch's t or of χ² (with Yates's correction for 2 × 2), times the number of pairs that were compared."""


@statistic(Release.SITE)
def variable_moments(group: Group, query: Query) -> Moments:
    """n, Σz and Σz² of one continuous variable, such as age. Discloses the group's mean and SD."""
    z = group.design()
    return Moments(n=group.n, total=z.total.item(), squares=z.squares(0).item())


def allow_variable_moments(variable: str, rows: Selection, *, separately: bool = False) -> Allowed:
    shapes = single_numbers(Moments)
    return allow(variable_moments, shapes, rows=rows, covariates=(variable,), separately=separately)


@statistic(Release.COUNTS)
def cross_counts(rows: Rows, query: Query) -> Values:
    """People by the levels of two variables, such as diagnosis and sex. Discloses those counts."""
    first, second = (np.equal.outer(rows.study.levels(name), rows.values(name)) for name in query.covariates)
    return Values(values=first.astype(float) @ second.T)


def releases(scope: Scope) -> Entries:
    study = scope.study
    levels = study.levels(study.target)
    for variable in study.variables:
        if not study.levels(variable):
            yield allow_variable_moments(variable, ALL_ROWS, separately=True)
            for level in levels:
                yield allow_variable_moments(variable, ALL_ROWS.where(level))
        elif study.target and study.target != variable:
            shape = (len(levels), len(study.levels(variable)))
            yield allow(cross_counts, {"values": shape}, rows=ALL_ROWS, covariates=(study.target, variable))
    if sees_whole_runs(study):
        yield allow(mean_frames, {"mean": ()}, rows=ALL_ROWS, separately=True)


async def cohort(federation: Federation) -> list[TableRow]:
    """Describe each of the study's variables by site and by the target, and test whether those groups differ in it."""
    study = federation.study
    jobs: dict[str, Awaitable[Sequence[TableRow]]] = {}
    for variable in study.variables:
        describe = _categorical if study.levels(variable) else _continuous
        for by in site_and_target(study):
            if by != variable:
                jobs[f"the cohort's {variable} by {by}"] = describe(federation, variable, by)
    jobs["scan length by site"] = scan_lengths(federation)
    return await side_by_side(federation, jobs)


async def _continuous(federation: Federation, variable: str, by: str) -> list[TableRow]:
    """Each group's mean and SD, their ANOVA, and Welch's test of each pair of sites."""
    if by == SITE:
        groups = await _moments_by_site(federation, variable)
        shows_sizes = True
    else:
        groups = await _moments_by_level(federation, variable)
        # Less the other sites' counts, a group's size would be the one that a site withholds.
        shows_sizes = all(federation.head_counts(by).values())

    rows: list[TableRow] = []
    for name, group in groups.items():
        n = round(group.n) if shows_sizes else None
        rows.append(CohortEntry(by=by, group=name, variable=variable, n=n, mean=group.mean, sd=group.sd))
    if shows_sizes:
        rows += _test_rows(variable, by, anova(list(groups.values())))
    if by == SITE:
        p_values = {(a, b): welch_p_value(groups[a], groups[b]) for a, b in compared_pairs(federation, groups)}
        rows += _pair_rows(variable, p_values)
    return rows


async def _moments_by_site(federation: Federation, variable: str) -> dict[str, Moments]:
    groups = await federation.each(variable_moments, Query(rows=ALL_ROWS, covariates=(variable,)))
    absent = [site for site in federation.sizes(ALL_ROWS) if site not in groups]
    if absent:
        federation.note(
            "mean_withheld",
            f"The mean {variable} at {listing(absent)} is withheld: a part of the split is too small.",
            sites=absent,
        )
    return groups


async def _moments_by_level(federation: Federation, variable: str) -> dict[str, Moments]:
    asked = {}
    for level in federation.levels(ALL_ROWS):
        asked[level] = federation.sum(variable_moments, Query(rows=ALL_ROWS.where(level), covariates=(variable,)))
    return await gather_by_key(asked)


async def _categorical(federation: Federation, variable: str, by: str) -> list[TableRow]:
    """Each group's people at each level, their χ² test, and that of each pair of sites."""
    levels = federation.study.levels(variable)
    if by == SITE:
        counts = _counts_by_site(federation, variable)
    else:
        counts = await _counts_by_level(federation, variable, by)

    rows: list[TableRow] = []
    for name, of_group in counts.items():
        for place, level in enumerate(levels):
            n = of_group[place] if of_group else None
            rows.append(CohortEntry(by=by, group=name, variable=variable, level=level, n=n))

    # A test that took in a withheld count would give it back.
    known = {name: of_group for name, of_group in counts.items() if of_group}
    table = np.array(list(known.values())).reshape(-1, len(levels))
    rows += _test_rows(variable, by, chi_squared(table))
    if by == SITE:
        p_values = {}
        for a, b in compared_pairs(federation, known):
            outcome = chi_squared(np.array([known[a], known[b]]))
            p_values[a, b] = outcome.p_value if outcome else 1.0
        rows += _pair_rows(variable, p_values)
    return rows


def _counts_by_site(federation: Federation, variable: str) -> _Counts:
    """The head counts that the sites announced, with notes on those that are withheld or all at one level."""
    counts = federation.head_counts(variable)
    known = {site: of_site for site, of_site in counts.items() if of_site}
    withheld = [site for site in counts if site not in known]
    if withheld:
        federation.note(
            "counts_withheld",
            f"{listing(withheld)} withheld the counts of {variable}, and the tests of it leave them out.",
            sites=withheld,
        )
    for place, level in enumerate(federation.study.levels(variable)):
        uniform = [site for site, of_site in known.items() if of_site[place] == sum(of_site)]
        if 0 < len(uniform) < len(known):
            federation.note(
                "one_level_at_site",
                f"At {listing(uniform)}, everyone's {variable} is {level}, so it is confounded with site.",
                sites=uniform,
            )
    return counts


async def _counts_by_level(federation: Federation, variable: str, by: str) -> _Counts:
    """Pooled over the sites that announce their counts of both variables. A total would give a withheld count back."""
    of_variable = federation.head_counts(variable)
    of_target = federation.head_counts(by)
    sites = [site for site in of_variable if of_variable[site] and of_target[site]]
    answer = await federation.sum(cross_counts, Query(rows=ALL_ROWS, covariates=(by, variable)), sites=sites)
    table = answer.values.astype(int).tolist()
    return dict(zip(federation.study.levels(by), table, strict=True))


def _test_rows(variable: str, by: str, outcome: Outcome | None) -> list[CohortTest]:
    if outcome is None:
        return []
    return [CohortTest(variable=variable, across=by, **vars(outcome))]


def _pair_rows(variable: str, p_values: Mapping[tuple[str, str], float]) -> list[CohortPair]:
    return [
        CohortPair(variable=variable, site_a=a, site_b=b, p_bonferroni=min(1, p * len(p_values)))
        for (a, b), p in p_values.items()
    ]
