"""How much noise an answer gets in ``dp`` mode. It follows from the budget and the request, and not from the data."""

import functools
import math

from fedaudit.config.policy import Budget
from fedaudit.disclosure.dp.noise import strength
from fedaudit.protocol.registry import PrivateQuery, Request

_MARGIN = 0.99
"""Opacus's accountant rounds ε up by 0.2 % of the budget. A study must still fit a budget of its own size."""


@functools.cache
def run_strength(budget: Budget) -> float:
    """The μ of Gaussian differential privacy that a whole run may spend. The μ² of its answers add up to its square."""
    return strength(_MARGIN * budget.epsilon, budget.delta)


def noise_sd(budget: Budget, request: Request) -> float:
    """The standard deviation of the noise on each value of one site's answer.

    For example, a run has μ = 0.5, and a statistic of sensitivity 1 gets a quarter of its budget. The answer then has
    μ = 0.5 × √0.25 = 0.25, and its noise has a standard deviation of 1 / 0.25 = 4.
    """
    assert isinstance(request.query, PrivateQuery)
    answer_strength = run_strength(budget) * math.sqrt(request.query.share)
    return request.statistic.sensitivity / answer_strength
