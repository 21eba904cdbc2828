"""How much of its list of releases a run has spent. It is on disk before a reply leaves, so a restart lifts nothing."""

import hashlib
from collections.abc import Collection, Hashable, Sequence
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from fedaudit.config.study import Study
from fedaudit.disclosure.plan import Plan
from fedaudit.disclosure.releases import key_of
from fedaudit.disclosure.state import State, file_in
from fedaudit.errors import PolicyError
from fedaudit.protocol.registry import Request, Scoring

QUOTA_FILE = "releases.json"


class AnotherRun(PolicyError):
    pass


class _Run(BaseModel):
    identity: str
    """A hash of the run's name, and of every node's study, policy and token."""
    views: dict[str, str] = Field(default_factory=dict)
    """The key of the one view that each outline stands for in this run."""
    queries: dict[str, list[str]] = Field(default_factory=dict)
    """For each site and entry of the list, the digests of the queries that were answered."""
    scored: list[str] | None = None
    """The digests of the one round in which classifiers were scored."""


class _Spent(BaseModel):
    format_version: Literal[1] = 1
    runs: dict[str, int] = Field(default_factory=dict)
    """For the digest of each study, how many of its runs have released statistics."""
    unfinished: _Run | None = None


class Quota:
    """One process of a node serves one run, so a coordinator gains nothing by giving the run another name."""

    def __init__(self, state: Path | None, study: Study, max_runs: int | None) -> None:
        self._study, self._max_runs = study, max_runs
        self._state = State(_Spent, file_in(state, QUOTA_FILE))
        self._spent = self._state.content
        self._run: _Run | None = None

    @property
    def runs(self) -> int:
        return self._spent.runs.get(self._study.digest, 0)

    def spend(self, plan: Plan, identity: str, requests: Sequence[Request], sites: Collection[str]) -> None:
        """Count what a round asks of ``sites`` against the list, or refuse all of it."""
        before = self._run or self._resumed(identity)
        run = before.model_copy(deep=True) if before else self._begun(identity)
        try:
            _pin_views(run, requests)
            _score_once(run, requests)
            _count(run, plan, requests, sites)
        except PolicyError as refusal:
            if run.identity == identity:
                raise
            raise AnotherRun(
                f"The coordinator has begun another run, which asks for more than the first left: {refusal}. "
                "Start the node again to serve it as a new run."
            ) from None
        if before is None:
            self._spent.runs[self._study.digest] = self.runs + 1
        self._run = self._spent.unfinished = run
        self._state.save()

    def close(self) -> None:
        """The run will not be resumed."""
        if self._run:
            self._spent.unfinished = None
            self._state.save()

    def _resumed(self, identity: str) -> _Run | None:
        run = self._spent.unfinished
        return run if run and run.identity == identity else None

    def _begun(self, identity: str) -> _Run:
        if self._max_runs and self.runs >= self._max_runs:
            raise PolicyError(f"this study has been run {self.runs} times, and max_runs is {self._max_runs}")
        return _Run(identity=identity)


def _pin_views(run: _Run, requests: Sequence[Request]) -> None:
    """A new projection with each query would add up to the full width, so each view keeps its first numbers."""
    for view in (view for request in requests for view in request.query.views()):
        for stage in view.lineage():
            if run.views.setdefault(_name(stage.outline), stage.key) != stage.key:
                raise PolicyError(f"{stage.describe()} was used with other numbers earlier in this run")


def _score_once(run: _Run, requests: Sequence[Request]) -> None:
    """A classifier that is chosen in the light of earlier counts can close in on one person."""
    digests = [request.digest for request in requests if isinstance(request.query, Scoring)]
    if run.scored is None:
        run.scored = digests or None
    elif not set(digests) <= set(run.scored):
        raise PolicyError("classifiers are scored in one round, and that round is over")


def _count(run: _Run, plan: Plan, requests: Sequence[Request], sites: Collection[str]) -> None:
    for request in requests:
        entry = plan.releases[key_of(request.statistic, request.query, request.separately)]
        for site in set(request.sites).intersection(sites):
            digests = run.queries.setdefault(_name((site, entry.key)), [])
            if request.digest not in digests:
                digests.append(request.digest)
            if len(digests) > entry.times:
                raise PolicyError(
                    f"the list of releases has such a query of {request.statistic.name} {entry.times} times, "
                    "and they are spent"
                )


def _name(terms: Hashable) -> str:
    return hashlib.sha256(repr(terms).encode()).hexdigest()[:24]
