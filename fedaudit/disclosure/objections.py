"""What only a site itself can check, because it rests on its own data and not on head counts."""

import numpy as np

from fedaudit.disclosure.dominance import outweighs_consortium
from fedaudit.disclosure.plan import Plan
from fedaudit.protocol.design import Design
from fedaudit.protocol.registry import Release, Request, Scoring
from fedaudit.protocol.replies import Objection
from fedaudit.protocol.site_data import SiteData


def objection(plan: Plan, data: SiteData, request: Request, release: Release) -> Objection | None:
    """Why the site declines a request that the rules allow, if it does."""
    if plan.study.dp:
        return None
    with np.errstate(all="ignore"):
        if any(data.is_out_of_range(view) for view in request.query.views()):
            return Objection.RANGE
    if isinstance(request.query, Scoring):
        return None
    site = data.cohort.site
    if not plan.policy[site].allow_dominant and any(
        outweighs_consortium(data, design, request.query.selections(), plan.smallest_part)
        for design in _multiplied_designs(request)
    ):
        return Objection.LEVERAGE
    if release is Release.POOLED and site not in request.excused:
        stages = (stage for view in request.query.views() for stage in view.lineage() if stage.step)
        if not all(data.affine(stage).keeps_weight for stage in stages):
            return Objection.WEIGHT
    return None


def _multiplied_designs(request: Request) -> set[Design]:
    """The covariates whose products with the features the answer holds."""
    views = request.query.views()
    if not (views and request.statistic.multiplies):
        return set()
    designs = {request.query.design(), *(step.design() for view in views for step in view.steps())}
    return designs - {Design()}
