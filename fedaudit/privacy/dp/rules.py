"""What may leave in ``dp`` mode. None of these rules looks at the data, so a refusal tells nothing of them."""

import functools
import math

from fedaudit.config.policy import Budget
from fedaudit.core.registry import PrivateQuery, Release, Request
from fedaudit.privacy.dp.noise import strength
from fedaudit.privacy.plan import Plan, Withheld

_MARGIN = 0.99
"""Opacus's accountant rounds ε up by a quarter of a percent. A study must still fit a budget of its own size."""


@functools.cache
def run_strength(budget: Budget) -> float:
    """The μ of a whole run."""
    return strength(_MARGIN * budget.epsilon, budget.delta)


def noise_sd(budget: Budget, request: Request) -> float:
    assert isinstance(request.query, PrivateQuery)
    return request.statistic.sensitivity / (run_strength(budget) * math.sqrt(request.query.share))


def judge_private(plan: Plan, request: Request) -> Release:
    query = request.query
    if request.statistic.release is not Release.PRIVATE:
        raise Withheld(f"{request.statistic.name} has no private form")
    if (
        not request.separately
        or request.sites != plan.members
        or query.covariates
        or query.rows.level
        or query.rows.half
    ):
        raise Withheld("a private statistic is asked of every site, about whole parts of the split")
    query.rows.within(plan.study)
    for stage in (stage for view in query.views() for stage in view.lineage()):
        if stage.step and not stage.step.is_public:
            raise Withheld(f"through the step {type(stage.step).__name__}, one participant could move the others")
    return Release.PRIVATE
