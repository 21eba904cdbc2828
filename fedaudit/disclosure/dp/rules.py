"""What may leave in ``dp`` mode. A request is judged without the data, so a refusal tells nothing of them."""

import functools
import math
from collections.abc import Mapping

from fedaudit.config.policy import Budget
from fedaudit.disclosure.dp.noise import strength
from fedaudit.disclosure.plan import Plan
from fedaudit.disclosure.refusals import Rule, Withheld
from fedaudit.errors import InputError, listing
from fedaudit.inputs.feature_tables import FeatureSet
from fedaudit.protocol.registry import PrivateQuery, Release, Request

_MARGIN = 0.99
"""Opacus's accountant rounds ε up by 0.2 % of the budget. A study must still fit a budget of its own size."""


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
        raise Withheld(f"{request.statistic.name} has no private form", Rule.NO_PRIVATE_FORM)
    if serves := request.statistic.serves:
        if not set(serves) & set(plan.study.analyses or serves):
            raise Withheld(f"{request.statistic.name} serves no analysis of the study", Rule.SERVES_NO_ANALYSIS)
        if sites := plan.forbidding("analyses", serves):
            raise Withheld(
                f"{request.statistic.name} serves no analysis that the policy of {listing(sites)} allows",
                Rule.ANALYSIS_NOT_ALLOWED,
                sites,
            )
    if unwilling := [site for site in plan.members if not plan.policy[site].allow_site_releases]:
        raise Withheld(
            f"in dp mode every release is a site's own, and {listing(unwilling)} lacks allow_site_releases",
            Rule.NO_SITE_RELEASES,
            unwilling,
        )
    is_whole = query.rows.within(plan.study) and query.rows.level is None and query.rows.half is None
    if not (is_whole and request.separately and request.sites == plan.members) or query.covariates:
        raise Withheld(
            "a private statistic is asked of every site, about whole parts of the split", Rule.NOT_WHOLE_PARTS
        )
    for view in query.views():
        steps = view.steps()
        if shared := [type(step).__name__ for step in steps if not step.is_public]:
            raise Withheld(f"through the step {shared[0]}, one participant could move the others", Rule.STEP_NOT_PUBLIC)
        # With wide or deep views, a query could be sized so that the node runs out of memory above some head count.
        if len(steps) != 1:
            raise Withheld("a private statistic sees features through one public step", Rule.NOT_ONE_STEP)
    return Release.PRIVATE


def require_one_pipeline(features: Mapping[str, FeatureSet]) -> None:
    """A fingerprint leaves without noise, and lists each template and denoising that any one run has."""
    for name, own in features.items():
        for fact in ("template", "denoising"):
            if ", " in own.fingerprint.get(fact, ""):
                raise InputError(
                    f"The runs behind {name} differ in their {fact} ({own.fingerprint[fact]}). The handshake would "
                    "tell of a single such run, so a study with [dp] needs them alike. Redo or remove the odd ones."
                )
