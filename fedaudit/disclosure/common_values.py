"""Variables in which the people at a site are alike, as they are in their scanner's TR or vendor.

Products of such a variable with the features can be taken apart. Suppose that the TR is 2 s at every site but one,
where it is 2.5 s. The pooled Σ TR · x, less twice the pooled Σx, is then half of that site's own sum. Or suppose that
all but two people at a site have 176 frames. Its products with the number of frames are then those two people's.

Head counts do not show either, so each site looks at its own values. It does so for a continuous target, which as a
symptom score can be 0 for most people, and for the variables that are neither covariates nor the target. The rules on
contrasts and on hiding, and the check of leverage, see to the rest.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from fedaudit.disclosure.plan import Plan
from fedaudit.disclosure.refusals import Withheld
from fedaudit.disclosure.rules import judge_listed
from fedaudit.disclosure.rules.reach import multiplied_covariates, pieces_of
from fedaudit.protocol.registry import STATISTICS, Query, Request
from fedaudit.protocol.site_data import SiteData


def gives_away_a_sum(plan: Plan, data: SiteData, request: Request) -> bool:
    """Whether the answer's products could be taken apart into a sum that this site does not release."""
    study = plan.study
    query = request.query
    if not (request.statistic.multiplies and query.views()):
        return False
    in_steps = {name for step in query.steps() for name in step.design().covariates}
    for name in multiplied_covariates(plan, request):
        if name in (*study.covariates, study.target) and name != study.continuous_target:
            continue
        is_continuous = not study.levels(name)
        values, counts = np.unique(data.cohort.variables[name], return_counts=True)
        # The head counts show a site where most people share a level, but not how two such variables combine.
        are_alike = 2 * counts.max() > counts.sum() if is_continuous else len(values) == 1
        if not are_alike:
            continue
        weighs_site = request.statistic.weighs_sites or (is_continuous and name in in_steps)
        if weighs_site and not _releases_its_mean(plan, data.cohort.site, request):
            return True
        if is_continuous and _sets_a_few_apart(plan, data, request, name, values[counts.argmax()]):
            return True
    return False


def _releases_its_mean(plan: Plan, site: str, request: Request) -> bool:
    """Whether the rules would let the site's own sum over the same rows and columns leave."""
    sums = STATISTICS["sums"]
    try:
        for view in request.query.views():
            judge_listed(plan, Request(sums, sums.query(view=view, rows=request.query.rows), (site,), separately=True))
    except Withheld:
        return False
    return True


def _sets_a_few_apart(plan: Plan, data: SiteData, request: Request, name: str, usual: float) -> bool:
    """Whether some, but fewer than ``min_cell``, have another value than the usual one in a group that is asked."""
    site = data.cohort.site
    if plan.policy[site].allow_dominant:
        return False
    is_unusual = data.cohort.variables[name] != usual
    counts = [np.count_nonzero(is_unusual & people) for people in _groups_asked(plan, data, request.query)]
    return any(0 < count < plan.min_cell[site] for count in counts)


def _groups_asked(plan: Plan, data: SiteData, query: Query) -> Iterator[NDArray[np.bool_]]:
    """The smallest groups whose products can follow from the answer. With one level, the others do too."""
    for rows in query.selections():
        levels = plan.study.levels(plan.study.target) if rows.level else (None,)
        for piece in pieces_of(plan, rows):
            for level in levels:
                yield data.mask(piece.where(level))
    if any(step.weighs_reserve for step in query.steps()):
        yield data.reserved
