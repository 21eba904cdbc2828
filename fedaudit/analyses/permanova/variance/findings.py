"""Findings about a variable that accounts for much of the site's or the target's share."""

from collections.abc import Iterator

from fedaudit.analyses.permanova.compute import Permanova
from fedaudit.analyses.permanova.significance import ALPHA, is_significant
from fedaudit.analyses.permanova.variance.tables import Confound, Evidence, Variance
from fedaudit.config.harmonizers import NONE
from fedaudit.config.study import SITE
from fedaudit.results.findings import Observation, finding_rule
from fedaudit.results.schema import Results
from fedaudit.results.words import joined, percent

MUCH = 0.25
"""The part of a term's share that a variable must account for to be named."""
_MOST = 0.75
"""With this much it is named even if it may differ with the term by chance. The share is its own all the same."""


def confounds_of(results: Results, features: str, term: str | None) -> list[Confound]:
    """The variables that are named for a term, each by its most telling row, with the largest first."""
    named = [row for row in results.rows(Confound, features=features, term=term) if _is_named(results, row)]
    by_variable: dict[str, Confound] = {}
    for row in named:
        by_variable.setdefault(row.variable, row)  # the rows come across sites first, and by effects within sites first
    return sorted(by_variable.values(), key=lambda row: -row.accounted)


def unchecked_variables(results: Results, features: str) -> list[str]:
    """The declared variables that could not be set against the target, for lack of their products within sites."""
    rows = results.rows(Variance, features=features)
    checked = {row.term for row in rows if row.adjusted_for.partition("+")[0] == SITE}
    return [name for name in results.study.variables if name not in checked and name != results.study.any_target]


def accounts_for_much(row: Confound) -> bool:
    """Whether the variable has an effect of its own, and much of the term's share goes with that."""
    is_linked = row.p_link is None or row.p_link <= ALPHA
    return row.p_value <= ALPHA and row.accounted >= (MUCH if is_linked else _MOST)


def _is_named(results: Results, row: Confound) -> bool:
    """A share that chance could have given needs nothing to account for it."""
    if not accounts_for_much(row):
        return False
    tests = results.rows(
        Permanova, features=row.features, harmonization=NONE, term=row.term, adjusted_for=row.adjusted_for
    )
    return any(is_significant(test) for test in tests if test.rows != "test")


def in_words(row: Confound) -> str:
    """As in "The share of diagnosis is 1.2 %, and given fd it is 0.1 %: fd accounts for about 90 % of it."."""
    where = " within sites" if row.adjusted_for == SITE else ""
    part = "all" if row.accounted >= 0.95 else f"about {round(100 * row.accounted, -1):.0f}\N{NO-BREAK SPACE}%"
    shares = f"The share of {row.term}{where} is {percent(row.share)}, and given {row.variable} it is "
    shares += percent(row.share_given)
    if row.evidence is Evidence.BETWEEN_SITES:
        return f"{shares}: {part} of it goes with {row.variable}, or with whatever else sets the same sites apart."
    return f"{shares}: {row.variable} accounts for {part} of it."


def larger_than_site(results: Results, features: str) -> Iterator[str]:
    """A sentence for the verdict, if variables other than the target have an effect and explain more than site does."""
    alone = {row.term: row.adjusted_r2 for row in results.rows(Variance, features=features, adjusted_for=NONE)}
    with_effect = {row.variable for row in results.rows(Confound, features=features) if row.p_value <= ALPHA}
    larger = [name for name in alone if name in with_effect and alone[name] > alone.get(SITE, 1)]
    if larger:
        shares = [f"{name} ({percent(alone[name])})" for name in sorted(larger, key=lambda name: -alone[name])]
        yield f"More of the variance goes with {joined(shares)} than with site."


def _observations(results: Results, term: str | None) -> Iterator[Observation]:
    for features in results.study.features:
        for row in confounds_of(results, features, term):
            statement = in_words(row)
            for alone in results.rows(Variance, features=features, term=row.variable, adjusted_for=NONE):
                statement += f" By itself, {row.variable} explains {percent(alone.adjusted_r2)} of the variance."
            yield Observation(statement, features, NONE)


@finding_rule(
    "serious",
    title="Another variable accounts for much of {target}'s share",
    action="A model of {target} can learn that variable instead, also within a site. Adjust for it, or match people "
    "on it. To have harmonizers remove it, list it under nuisance in the study. What it shares with {target} goes too.",
)
def target_confounded(results: Results) -> Iterator[Observation]:
    return _observations(results, results.study.any_target)


@finding_rule(
    "caution",
    title="A variable accounts for much of the site's share",
    action="If the sites differ in whom they scanned, keep that variable among the covariates, and expect harmonized "
    "sites to go on differing by it. If it is an artefact, such as head motion, list it under nuisance in the study.",
)
def site_confounded(results: Results) -> Iterator[Observation]:
    return _observations(results, SITE)


RULES = (target_confounded, site_confounded)
