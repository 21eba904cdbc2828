"""What only a site itself can check, because it rests on its own data and not on head counts.

A site that objects sends random bytes in place of its answer, and one fixed sentence. The run goes on without that
answer. Whether a site objects tells one bit about its data.
"""

import numpy as np

from fedaudit.config.policy import HolderPolicy
from fedaudit.disclosure.common_values import gives_away_a_sum
from fedaudit.disclosure.dominance import outweighs_consortium
from fedaudit.disclosure.plan import Plan
from fedaudit.protocol.design import Design
from fedaudit.protocol.registry import Query, Release, Request, Scoring
from fedaudit.protocol.replies import Objection
from fedaudit.protocol.site_data import SiteData


def objection(plan: Plan, data: SiteData, request: Request, release: Release) -> Objection | None:
    """Why the site declines a request that the rules allow, or None if it answers.

    Parameters
    ----------
    plan
        The plan of the run.
    data
        The data of one site that is asked.
    request
        The request, which has passed ``rules.judge``.
    release
        The class that ``rules.judge`` gave it.
    """
    if release is Release.PRIVATE:
        return None  # an objection would tell about the data without noise
    if _is_out_of_range(data, request.query):
        return Objection.RANGE
    if isinstance(request.query, Scoring):
        return None
    if isinstance(plan.policy[data.cohort.site], HolderPolicy):
        return None  # the other objections protect people from the coordinator, who here holds their rows
    if _has_too_much_leverage(plan, data, request):
        return Objection.LEVERAGE
    if gives_away_a_sum(plan, data, request):
        return Objection.ALIKE
    if release is Release.POOLED and _loses_its_weight(data, request):
        return Objection.WEIGHT
    return None


def _is_out_of_range(data: SiteData, query: Query) -> bool:
    """Whether the query's numbers make a view so large that a statistic could overflow.

    An overflow would silence all but the people, or the sites, with the smallest values.
    """
    with np.errstate(all="ignore"):
        return any(data.is_out_of_range(view) for view in query.views())


def _has_too_much_leverage(plan: Plan, data: SiteData, request: Request) -> bool:
    """Whether the answer's products with a covariate would be mostly one person's, unless the site accepts that.

    For example, if one age is typed as 999, the products of age with the features are nearly that person's row.
    """
    query = request.query
    if plan.policy[data.cohort.site].allow_dominant or not (request.statistic.multiplies and query.views()):
        return False
    designs = {query.design(), *(step.design() for step in query.steps())}
    designs.discard(Design())
    return any(outweighs_consortium(data, design, query.selections(), plan.smallest_part) for design in designs)


def _loses_its_weight(data: SiteData, request: Request) -> bool:
    """Whether a harmonizer shrinks this site's share of a pooled sum, although the rules counted on it to hide others.

    The coordinator can ask again with the site ``excused``. The rules then judge the sum as if that share were absent.
    """
    if data.cohort.site in request.excused:
        return False
    for view in request.query.views():
        for stage in view.lineage():
            if stage.step and not data.affine(stage).keeps_weight:
                return True
    return False
