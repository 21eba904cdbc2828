"""Variables in which the people at a site are alike, as they are in their scanner's TR or vendor.

Products of such a variable with the features can be taken apart. Suppose that the TR is 2 s at every site but one,
where it is 2.5 s. The pooled Σ TR · x, less twice the pooled Σx, is then half of that site's own sum. Or suppose that
all but two people at a site have 176 frames. Its products with the number of frames are then those two people's. The
same goes for the difference of two variables that agree for all but two people.

Head counts do not show any of this, so each site looks at its own values. It does so for a continuous target, which as
a symptom score can be 0 for most people, and for the variables that are neither covariates nor the target. The rules
on contrasts and on hiding, and the check of leverage, see to the rest.

This is a rule of thumb. It misses values that are only nearly the same, and a relation among three variables or more.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from fedaudit.config.study import Study
from fedaudit.disclosure.plan import Plan
from fedaudit.disclosure.refusals import Withheld
from fedaudit.disclosure.rules import judge_listed
from fedaudit.disclosure.rules.reach import further_variables, multiplied_covariates, pieces_of
from fedaudit.protocol.design import Design, design_columns
from fedaudit.protocol.registry import STATISTICS, Query, Request
from fedaudit.protocol.selection import Selection
from fedaudit.protocol.site_data import SiteData
from fedaudit.protocol.wire import Array

_NEARLY_ALL = 0.8
"""Two variables go together if over this share of a site's people lie on one straight line."""


def gives_away_a_sum(plan: Plan, data: SiteData, request: Request) -> bool:
    """Whether the answer's products could be taken apart into a sum that is not released."""
    query = request.query
    if not query.views():
        return False
    if request.statistic.multiplies:
        variables = multiplied_covariates(plan, request)
        if _gives_its_own_sum(plan, data, request, variables) or _uncovers_a_small_part(plan, data, query):
            return True
        return _sets_a_few_apart(plan, data, query, variables, query.selections())
    # Even a mean holds products, if it comes after a harmonizer: that divides it by the site's SD of x − zβ.
    modelled = [name for step in query.steps() if step.fitted_on() for name in step.design().covariates]
    varying = [name for name in dict.fromkeys(modelled) if name not in plan.held_constant]
    return _sets_a_few_apart(plan, data, query, varying, query.fitted_rows())


def _usual_value(data: SiteData, name: str) -> object | None:
    """The value of a continuous variable that most of the site's people have, or the level that all of them have."""
    values, counts = np.unique(data.cohort.variables[name], return_counts=True)
    # The head counts show a site where most people share a level, but not how two such variables combine.
    are_alike = len(values) == 1 if data.study.levels(name) else 2 * counts.max() > counts.sum()
    return values[counts.argmax()] if are_alike else None


def _alike_in(data: SiteData, variables: Sequence[str]) -> list[str]:
    return [name for name in further_variables(data.study, variables) if _usual_value(data, name) is not None]


def _gives_its_own_sum(plan: Plan, data: SiteData, request: Request, variables: Sequence[str]) -> bool:
    """Whether the products weigh all people here alike, in more columns than the site may release by itself."""
    alike = _alike_in(data, variables)
    if not request.statistic.weighs_sites:
        in_steps = {name for step in request.query.steps() for name in step.design().covariates}
        alike = [name for name in alike if name in in_steps and not plan.study.levels(name)]
    return bool(alike) and not _releases_its_mean(plan, data.cohort.site, request)


def _releases_its_mean(plan: Plan, site: str, request: Request) -> bool:
    """Whether the rules would let the site's own sum over the same rows and columns leave."""
    sums = STATISTICS["sums"]
    try:
        for view in request.query.views():
            judge_listed(plan, Request(sums, sums.query(view=view, rows=request.query.rows), (site,), separately=True))
    except Withheld:
        return False
    return True


def _uncovers_a_small_part(plan: Plan, data: SiteData, query: Query) -> bool:
    """Whether this site adds next to nothing to products in which another site's small part needs its cover.

    For example, the scans differ in length at one site alone, which has one test participant. The products with the
    number of frames over all rows, less those over the training rows, are then that person's.
    """
    parts = query.rows.within(plan.study)
    if len(parts) < 2 or not _alike_in(data, query.covariates):
        return False
    others = [site for site in plan.members if site != data.cohort.site and not plan.policy[site].allow_dominant]
    return any(0 < plan.counts[site].sizes[part] < plan.min_cell[site] for site in others for part in parts)


def _sets_a_few_apart(
    plan: Plan, data: SiteData, query: Query, variables: Sequence[str], asked: Sequence[Selection]
) -> bool:
    """Whether some, but fewer than ``min_cell``, are unusual in these variables in a group that is asked."""
    site = data.cohort.site
    if plan.policy[site].allow_dominant or not further_variables(plan.study, variables):
        return False
    for is_unusual in _unusual_people(data, variables):
        counts = [np.count_nonzero(is_unusual & people) for people in _groups_asked(plan, data, query, asked)]
        if any(0 < count < plan.min_cell[site] for count in counts):
            return True
    return False


def _unusual_people(data: SiteData, variables: Sequence[str]) -> Iterator[NDArray[np.bool_]]:
    """Those who depart from a variable's usual value, and those who depart from a line that ties it to another."""
    for name in _alike_in(data, variables):
        yield data.cohort.variables[name] != _usual_value(data, name)
    study = data.study
    # The sums by level of the target are known, whether or not the query names it.
    names = (*variables, study.target) if study.target else tuple(variables)
    values = data.design(Design(names))
    of_column = [name for name, _ in design_columns(study.variables, names)]
    for first, second in combinations(range(len(of_column)), 2):
        if _is_left_to_the_site(study, of_column[first], of_column[second]):
            yield _off_the_line(values[:, first], values[:, second])


def _is_left_to_the_site(study: Study, name: str, other: str) -> bool:
    """The head counts show each categorical variable by itself and beside the target, so the rules judge those."""
    categorical = {each for each in (name, other) if study.levels(each)}
    is_counted = name == other or (len(categorical) == 2 and study.target in categorical)
    return not is_counted and bool(further_variables(study, [name, other]))


def _off_the_line(x: Array, y: Array) -> NDArray[np.bool_]:
    """Who is off the sloping line on which nearly everyone lies. Nobody is, if there is no such line."""
    nobody = np.zeros(len(x), bool)
    order = np.argsort(x, kind="stable")
    run = x[order] - x[order[::-1]]
    rise = y[order] - y[order[::-1]]
    slope = np.median(rise[run > 0] / run[run > 0]) if run.any() else 0
    if slope == 0:
        return nobody
    residuals = y - slope * x
    is_on_the_line = np.abs(residuals - np.median(residuals)) <= 1e-9 * np.ptp(y)
    return ~is_on_the_line if is_on_the_line.mean() > _NEARLY_ALL else nobody


def _groups_asked(plan: Plan, data: SiteData, query: Query, asked: Sequence[Selection]) -> Iterator[NDArray[np.bool_]]:
    """The smallest groups whose products can follow from the answer. With one level, the others do too."""
    for rows in asked:
        levels = plan.study.levels(plan.study.target) if rows.level else (None,)
        for piece in pieces_of(plan, rows):
            for level in levels:
                yield data.mask(piece.where(level))
    if any(step.weighs_reserve for step in query.steps()):
        yield data.reserved
