"""How much noise an answer gets in ``dp`` mode. It follows from the plan and the request, and not from the data."""

import functools
import math
from collections import Counter

from fedaudit.config.policy import Budget
from fedaudit.disclosure.dp.noise import Noise, strength
from fedaudit.disclosure.plan import Plan
from fedaudit.protocol.registry import PrivateQuery, Request

_MARGIN = 0.99
"""Opacus's accountant rounds ε up by 0.2 % of the budget. A study must still fit a budget of its own size."""


@functools.cache
def run_strength(budget: Budget) -> float:
    """The μ of Gaussian differential privacy that a whole run may spend. The μ² of its answers add up to its square."""
    return strength(_MARGIN * budget.epsilon, budget.delta)


def noise_sd(budget: Budget, request: Request) -> float:
    """The standard deviation of the noise that each value of an answer needs.

    For example, a run has μ = 0.5, and a statistic of sensitivity 1 gets a quarter of its budget. The answer then has
    μ = 0.5 × √0.25 = 0.25, and its noise has a standard deviation of 1 / 0.25 = 4.
    """
    assert isinstance(request.query, PrivateQuery)
    answer_strength = run_strength(budget) * math.sqrt(request.query.share)
    return request.statistic.sensitivity / answer_strength


def trusted_nodes(plan: Plan) -> int:
    """The number of nodes whose shares must make up the whole noise of a masked sum.

    The least trusting site sets it. Any absent node may have been one of the honest ones, so each lowers it by one.
    For example, if all sites trust five nodes of nine and two are absent, any three shares must be enough.
    """
    assumed = min(policy.honest_nodes or 1 for policy in plan.policy.values())
    absent = len(plan.study.nodes) - len(_sites_at_each_node(plan))
    return max(min(assumed, len(plan.study.nodes)) - absent, 1)


def noise_of_site(plan: Plan, request: Request, site: str) -> Noise:
    """What one site adds: the whole noise to an answer of its own, and its share of the noise to a masked sum."""
    assert plan.study.dp
    needed = noise_sd(plan.study.dp, request)
    if request.separately:
        return Noise.of(needed)
    of_node = needed / math.sqrt(trusted_nodes(plan))
    # A node sends only the sum over its sites, so these divide the node's share among them.
    hosted = _sites_at_each_node(plan)
    return Noise.of(of_node / math.sqrt(hosted[plan.node_of[site]]), of_node / math.sqrt(max(hosted.values())))


def noise_saving(plan: Plan) -> float:
    """The factor by which sharing lowers the variance of the noise on a total. It is 1 with local noise."""
    assert plan.study.dp
    if plan.study.dp.noise == "local":
        return 1
    return trusted_nodes(plan) * len(plan.members) / len(_sites_at_each_node(plan))


def _sites_at_each_node(plan: Plan) -> Counter[str]:
    return Counter(plan.node_of[site] for site in plan.members)
