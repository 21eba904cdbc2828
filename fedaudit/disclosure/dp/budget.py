"""What a node has spent of its privacy budget. A charge is on disk before its reply leaves.

Costs are counted in μ², the square of the Gaussian mechanism's strength (see ``noise.py``), because these add up
exactly. The total is turned into ε only to compare it with the site's limit, and to tell the operator.
"""

import functools
import hashlib
import math
import secrets
import warnings
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, Field, NonNegativeFloat

from fedaudit.config.policy import Budget, Policy
from fedaudit.config.study import Study
from fedaudit.disclosure.dp.calibration import run_strength
from fedaudit.disclosure.dp.noise import Noise, epsilon_of, noised
from fedaudit.disclosure.refusals import Rule, Withheld
from fedaudit.disclosure.state import State
from fedaudit.errors import InputError, PolicyError
from fedaudit.protocol.registry import PrivateQuery, Request
from fedaudit.protocol.wire import Array, encode
from fedaudit.results.labels import rounded_up

BUDGET_FILE = "budget.json"

_ROUNDING = 1e-9
"""Shares that add up to 1 may come out this much above it in floating point."""
_MOST_FOR_OPACUS = 1000
"""Opacus's accountant overflows at a larger μ² than about this. Shared noise without its trust can cost that much."""


class BudgetTooSmall(PolicyError):
    """What is left of the site's privacy budget does not cover the whole study."""


class _ChargedRun(BaseModel):
    study: str
    """The study's digest."""
    data: str
    """A hash of the node's data."""
    started: datetime
    spent: dict[str, dict[str, NonNegativeFloat]] = Field(default_factory=dict)
    """μ², for each site and each part of the split."""
    answers: dict[str, list[float]] | None = Field(default_factory=dict)
    """The noised values that have left, until the run has finished. After a restart they leave again at no cost."""
    honest_nodes: int = 1
    """The most nodes whose noise the run has relied on, the site's own included."""
    noise_token: str = Field(default_factory=lambda: secrets.token_hex(16))
    """Names this record of answers, so that other nodes can tell when it has been replaced by a new one."""

    @property
    def cost(self) -> float:
        """The most that any one person has paid, if the nodes that the run relied on were honest.

        A person is in one part at one site. If a site's training rows have paid 0.6 and its test rows 0.4, the run
        costs 0.6, and not 1.
        """
        return max((max(parts.values(), default=0) for parts in self.spent.values()), default=0)

    def surcharge(self, trusted: int) -> int:
        """The factor on its cost for a site that trusts this many nodes.

        If the run relied on more, only the site's own share of the noise is counted on.
        """
        return 1 if trusted >= self.honest_nodes else self.honest_nodes


class Spending(BaseModel):
    """The content of the budget file. Version 1 has no shared noise."""

    format_version: Literal[1, 2] = 2
    runs: list[_ChargedRun] = Field(default_factory=list)

    def epsilon(self, limit: Budget, trusted: int = 1) -> float:
        """What all runs together have spent, at the limit's δ, for a site that trusts this many nodes."""
        return _epsilon(_total_cost(self.runs, trusted), limit)


def _total_cost(runs: list[_ChargedRun], trusted: int) -> float:
    return sum(run.cost * run.surcharge(trusted) for run in runs)


class Account:
    """A site's privacy budget, opened for one run. Nothing is written until ``save``.

    Parameters
    ----------
    path
        The budget file, or None for a simulated node.
    study
        A study with ``[dp]``.
    policy
        Its ``dp`` is what the site allows for all its runs together. Without it the site can afford the study once.
    data
        A hash of the node's data. An unfinished run of the same study goes on only if this is the same too.

    Raises
    ------
    BudgetTooSmall
        Unless the whole run fits into what is left.
    """

    def __init__(self, path: Path | None, study: Study, policy: Policy, data: str) -> None:
        assert study.dp
        self._study = study
        self._limit = policy.dp or study.dp
        self._trusted = policy.honest_nodes or 1
        self._most_cost = run_strength(study.dp) ** 2
        self._state = State(Spending, path)
        self._state.content.format_version = 2
        self._run = self._resume_or_begin(data)
        earlier_cost = _total_cost(self._state.content.runs[:-1], self._trusted)
        after_this_run = _epsilon(earlier_cost + self._most_cost * self._run.surcharge(self._trusted), self._limit)
        if after_this_run > self._limit.epsilon:
            raise BudgetTooSmall(
                f"The privacy budget does not cover this study. {self.statement()} The study would bring that to "
                f"{after_this_run:.3g}. The budget is set under [policy.dp] in the site file, and kept in {path}."
            )

    @property
    def noise_token(self) -> str:
        return self._run.noise_token

    def statement(self) -> str:
        """How much is spent, in words."""
        spending = self._state.content
        spent = spending.epsilon(self._limit, self._trusted)
        sentence = f"ε = {spent:.3g} of {self._limit.epsilon:g} is spent, at δ = {self._limit.delta:g}"
        without_trust = spending.epsilon(self._limit)
        if without_trust == spent:
            return f"{sentence}."
        return (
            f"{sentence}, if {self._trusted} nodes are honest. If only this one is, it is at most "
            f"ε = {rounded_up(without_trust)}."
        )

    def release(self, request: Request, site: str, exact: Array, noise: Noise, sharers: str) -> Array:
        """Charge for one site's answer, and return it with noise. It may leave only after ``save``.

        A question that this run has answered before gets the same values, and costs nothing more. For a share of a
        masked sum that holds only while the ``sharers`` are the same, and so all repeat their own shares too. The same
        noise in two different sums would cancel in their difference.
        """
        answers = self._run.answers
        assert isinstance(request.query, PrivateQuery) and answers is not None
        asked = (site, request.statistic.name) if request.separately else (site, request.statistic.name, sharers)
        question = hashlib.sha256(repr(asked).encode() + encode(request.query)).hexdigest()
        if question not in answers:
            self._charge(site, request.query)
            if not request.separately:
                self._run.honest_nodes = max(self._run.honest_nodes, self._trusted)
            answers[question] = noised(exact, noise).tolist()
        return np.array(answers[question])

    def save(self) -> None:
        self._state.save()

    def close(self) -> None:
        """Record that the run will not be resumed. Its cost stays on record, and its answers are forgotten."""
        self._run.answers = None
        self.save()

    def _resume_or_begin(self, data: str) -> _ChargedRun:
        """The last run if it is this one, interrupted. Otherwise a new run, after which no earlier one can go on."""
        runs = self._state.content.runs
        if runs:
            last = runs[-1]
            is_unfinished = last.answers is not None
            if is_unfinished and last.study == self._study.digest and last.data == data:
                return last
        for run in runs:
            run.answers = None
        runs.append(_ChargedRun(study=self._study.digest, data=data, started=datetime.now(UTC)))
        return runs[-1]

    def _charge(self, site: str, query: PrivateQuery) -> None:
        """Charge the query's share of the run's budget to each part of the split that it selects, once."""
        spent = dict(self._run.spent.get(site, {}))
        for part in dict.fromkeys(query.rows.within(self._study)):
            spent[part] = spent.get(part, 0) + query.share * self._most_cost
        if max(spent.values(), default=0) > self._most_cost * (1 + _ROUNDING):
            raise Withheld(
                "it would spend more than the study's ε. If an interrupted run cannot go on because another "
                "site's answers have changed, give the study a new name, which starts a new run at full cost",
                Rule.EPSILON_SPENT,
            )
        self._run.spent[site] = spent


@functools.lru_cache(64)
def _epsilon(mu_squared: float, limit: Budget) -> float:
    """The ε of a total cost, at the limit's δ. Opacus's accountant works it out, and gives an upper bound.

    Beyond its range, the exact formula for the Gaussian mechanism does.
    """
    try:
        from opacus.accountants import PRVAccountant
    except ModuleNotFoundError:
        raise InputError(
            "A study with [dp] needs Opacus. In fedaudit's source folder, run: pip install '.[dp]'"
        ) from None
    if not mu_squared:
        return 0.0
    if mu_squared > _MOST_FOR_OPACUS:
        return epsilon_of(math.sqrt(mu_squared), limit.delta)
    # The accountant's grid is as fine as this error. One in proportion to a tiny charge would take gigabytes.
    error = max(limit.epsilon / 500, mu_squared / 1000)
    mu = max(math.sqrt(mu_squared), error)
    accountant = PRVAccountant()
    accountant.step(noise_multiplier=1 / mu, sample_rate=1)
    # It takes the logarithm of the share of people who are not sampled, which is 0 here, and warns of that.
    with warnings.catch_warnings(action="ignore"):
        epsilon = accountant.get_epsilon(limit.delta, eps_error=error, delta_error=limit.delta / 1e4)
    return max(float(epsilon), 0.0)
