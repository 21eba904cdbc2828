"""What a node has spent of its privacy budget. A charge is on disk before its reply leaves."""

import hashlib
import math
import warnings
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, Field, NonNegativeFloat

from fedaudit.config.policy import Budget
from fedaudit.config.study import Study
from fedaudit.disclosure.dp.calibration import noise_sd, run_strength
from fedaudit.disclosure.dp.noise import noised
from fedaudit.disclosure.state import State
from fedaudit.errors import InputError, PolicyError
from fedaudit.protocol.registry import PrivateQuery, Request
from fedaudit.protocol.wire import Array, encode

BUDGET_FILE = "budget.json"


class _Run(BaseModel):
    study: str
    data: str
    started: datetime
    spent: dict[str, dict[str, NonNegativeFloat]] = Field(default_factory=dict)
    """μ² by site and part. A person is in one of each, so the run costs the largest entry."""
    answers: dict[str, list[float]] | None = Field(default_factory=dict)
    """Until the run has finished, what has left. Asked again after a restart, it leaves again at no cost."""

    @property
    def cost(self) -> float:
        return max((cost for parts in self.spent.values() for cost in parts.values()), default=0)


class Spending(BaseModel):
    format_version: Literal[1] = 1
    runs: list[_Run] = Field(default_factory=list)

    def epsilon(self, limit: Budget) -> float:
        return _epsilon(sum(run.cost for run in self.runs), limit)


def _epsilon(mu_squared: float, limit: Budget) -> float:
    """At the limit's δ, by Opacus's accountant, which gives an upper bound."""
    try:
        from opacus.accountants import PRVAccountant
    except ModuleNotFoundError:
        raise InputError(
            "A study with [dp] needs Opacus. In fedaudit's source folder, run: pip install '.[dp]'"
        ) from None
    if not mu_squared:
        return 0.0
    # Its grid is as fine as this error. One in proportion to a tiny charge would take gigabytes.
    accountant, error = PRVAccountant(), max(limit.epsilon / 500, mu_squared / 1000)
    accountant.step(noise_multiplier=1 / max(math.sqrt(mu_squared), error), sample_rate=1)
    with warnings.catch_warnings(action="ignore"):  # it takes the logarithm of the share that is not sampled
        return max(float(accountant.get_epsilon(limit.delta, eps_error=error, delta_error=limit.delta / 1e4)), 0.0)


class Account:
    def __init__(self, path: Path | None, study: Study, limit: Budget | None, data: str) -> None:
        """Refuses unless the whole run fits into what is left. A site without a ``limit`` affords the study once.

        ``data`` tells these participants' data from others. An unfinished run goes on only if it is the same.
        """
        assert study.dp
        self._study, self._budget, self._limit = study, study.dp, limit or study.dp
        self._state = State(Spending, path)
        self._spending = self._state.content
        runs = self._spending.runs
        if not (runs and (runs[-1].study, runs[-1].data) == (study.digest, data) and runs[-1].answers is not None):
            for run in runs:
                run.answers = None
            runs.append(_Run(study=study.digest, data=data, started=datetime.now(UTC)))
        self._run, self._allowance = runs[-1], run_strength(study.dp) ** 2
        after = _epsilon(sum(run.cost for run in runs[:-1]) + self._allowance, self._limit)
        if after > self._limit.epsilon:
            raise PolicyError(
                f"The privacy budget does not cover this study. {self.statement()} The study would bring that to "
                f"{after:.3g}. The budget is set under [policy.dp] in the site file, and kept in {path}."
            )

    def statement(self) -> str:
        limit = self._limit
        return f"ε = {self._spending.epsilon(limit):.3g} of {limit.epsilon:g} is spent, at δ = {limit.delta:g}."

    def release(self, request: Request, site: str, exact: Array) -> Array:
        """The noised values, charged. They may leave after ``save``."""
        query, answers = request.query, self._run.answers
        assert isinstance(query, PrivateQuery) and answers is not None
        question = hashlib.sha256(repr((site, request.statistic.name)).encode() + encode(query)).hexdigest()
        if question not in answers:
            spent = Counter(self._run.spent.get(site, {}))
            spent.update(dict.fromkeys(query.rows.within(self._study), query.share * self._allowance))
            if max(spent.values(), default=0) > self._allowance * (1 + 1e-9):
                raise PolicyError(
                    "it would spend more than the study's ε. If an interrupted run cannot go on because another "
                    "site's answers have changed, give the study a new name, which starts a new run at full cost"
                )
            self._run.spent[site] = dict(spent)
            answers[question] = noised(exact, noise_sd(self._budget, request)).tolist()
        return np.array(answers[question])

    def save(self) -> None:
        self._state.save()

    def close(self) -> None:
        self._run.answers = None
        self.save()
