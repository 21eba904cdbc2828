"""How much of its list of releases a run has spent. It is on disk before a reply leaves, so a restart lifts nothing.

Three things are kept track of, for the whole run:

- Each entry of the list answers only as many different queries as the list says.
- Each view keeps the numbers with which it was first used.
- All classifiers are scored in one round.

A query that was answered before may always be asked again. It gets the same answer, so it releases nothing new.
"""

import hashlib
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from fedaudit.config.study import Study
from fedaudit.disclosure.plan import Plan
from fedaudit.disclosure.refusals import Rule, Withheld
from fedaudit.disclosure.state import State, file_in
from fedaudit.errors import PolicyError
from fedaudit.protocol.registry import Request, Scoring

QUOTA_FILE = "releases.json"


class AnotherRun(PolicyError):
    """The coordinator began a second run at a node that is still running, and the first has spent what it asks for."""


class _RunUsage(BaseModel):
    """What one run has used of its list of releases."""

    identity: str
    """A hash of the run's name, and of every node's study, policy and token."""
    views: dict[str, str] = Field(default_factory=dict)
    """For the outline of each view, which is its steps without their numbers, the key of the view that was used."""
    queries: dict[str, list[str]] = Field(default_factory=dict)
    """For each site and entry of the list, the digests of the queries that were answered."""
    scored: list[str] | None = None
    """The digests of the one round in which classifiers were scored."""


class _QuotaFile(BaseModel):
    format_version: Literal[1] = 1
    runs: dict[str, int] = Field(default_factory=dict)
    """For the digest of each study, how many of its runs have released statistics."""
    unfinished: _RunUsage | None = None
    held: dict[str, _RunUsage | None] = Field(default_factory=dict)
    """For each study that ``hold_list`` was called for, what has been used since the operator last renewed its list."""


def hold_list(state: Path, study: Study, *, renew: bool) -> None:
    """Let all later processes of the node share one list of releases for the study, whatever runs they serve.

    A node that cron starts would otherwise give the coordinator a new list for each new name of the run. With
    ``renew``, the next run gets a list of its own, and a run that is under way goes on with what it has left.
    """
    stored = State(_QuotaFile, state / QUOTA_FILE)
    if renew or study.digest not in stored.content.held:
        stored.content.held[study.digest] = None
        stored.save()


class Quota:
    """Counts a run's requests against the list of releases, and a study's runs against ``max_runs``.

    One process of a node has one quota, so a coordinator gains nothing by giving the run another name. After
    ``hold_list``, so have all its processes together.

    Parameters
    ----------
    state
        The node's state folder, or None for a simulated node.
    study
        The study whose runs are counted.
    max_runs
        The policy's cap on them, if it has one.
    """

    def __init__(self, state: Path | None, study: Study, max_runs: int | None) -> None:
        self._state = State(_QuotaFile, file_in(state, QUOTA_FILE))
        self._study_digest = study.digest
        self._max_runs = max_runs
        self._usage = self._state.content.held.get(self._study_digest)

    @property
    def runs(self) -> int:
        """How many runs of the study have released statistics."""
        return self._state.content.runs.get(self._study_digest, 0)

    def spend(self, plan: Plan, identity: str, requests: Sequence[Request], sites: Collection[str]) -> None:
        """Count what a round asks of ``sites`` against the list, and save that. A refused round spends nothing.

        Raises
        ------
        Withheld
            If any of the requests goes beyond the list, or a new run would go beyond ``max_runs``.
        AnotherRun
            If it goes beyond the list, and this process has spent the list on a run with another ``identity``.
        """
        so_far = self._usage or self._interrupted_run(identity)
        if so_far is None:
            self._check_max_runs()
            usage = _RunUsage(identity=identity)
        else:
            usage = _RunUsage(**so_far.model_dump())  # a copy, also of what is inside
        try:
            _pin_views(usage, requests)
            _score_once(usage, requests)
            _count_queries(usage, plan, requests, sites)
        except Withheld as refusal:
            if usage.identity == identity:
                raise
            raise AnotherRun(
                f"The coordinator has begun another run, which asks for more than the first left: {refusal}. "
                "To serve it as a new run, start the node again with --new-run."
            ) from refusal
        if so_far is None:
            self._state.content.runs[self._study_digest] = self.runs + 1
        self._usage = usage
        self._state.content.unfinished = usage
        if self._study_digest in self._state.content.held:
            self._state.content.held[self._study_digest] = usage
        self._state.save()

    def close(self) -> None:
        """Record that the run will not be resumed."""
        if self._usage is not None:
            self._state.content.unfinished = None
            self._state.save()

    def _interrupted_run(self, identity: str) -> _RunUsage | None:
        """What an earlier process of this node used in the same run, if there was one."""
        unfinished = self._state.content.unfinished
        if unfinished is not None and unfinished.identity == identity:
            return unfinished
        return None

    def _check_max_runs(self) -> None:
        if self._max_runs and self.runs >= self._max_runs:
            raise Withheld(
                f"this study has been run {self.runs} times, and max_runs is {self._max_runs}", Rule.MAX_RUNS
            )


def _pin_views(usage: _RunUsage, requests: Sequence[Request]) -> None:
    """Hold each view to the numbers of its first use.

    Otherwise each query could bring a new projection: six of 20 columns each would give a site's mean in 116.
    """
    pinned = set(usage.views.values())
    for request in requests:
        for view in request.query.views():
            for stage in view.lineage():
                if stage.key in pinned:
                    continue
                first_key = usage.views.setdefault(_hash(repr(stage.outline)), stage.key)
                if stage.key != first_key:
                    raise Withheld(
                        f"{stage.describe()} was used with other numbers earlier in this run", Rule.VIEW_CHANGED
                    )
                pinned.add(stage.key)


def _score_once(usage: _RunUsage, requests: Sequence[Request]) -> None:
    """Score classifiers in one round only. One that is chosen after seeing earlier counts can close in on a person."""
    digests = [request.digest for request in requests if isinstance(request.query, Scoring)]
    if not digests:
        return
    if usage.scored is None:
        usage.scored = digests
    elif not set(digests) <= set(usage.scored):
        raise Withheld("classifiers are scored in one round, and that round is over", Rule.SCORING_OVER)


def _count_queries(usage: _RunUsage, plan: Plan, requests: Sequence[Request], sites: Collection[str]) -> None:
    """Let each site answer each entry of the list only as often as the list says."""
    for request in requests:
        for site in request.asked_among(sites):
            entry = plan.releases[request.key]
            answered = usage.queries.setdefault(_hash(f"({site!r}, {entry.key_as_text})"), [])
            if request.digest not in answered:
                answered.append(request.digest)
            if len(answered) > entry.times:
                raise Withheld(
                    f"the list of releases has such a query of {request.statistic.name} {entry.times} times, "
                    "and they are spent",
                    Rule.ENTRY_SPENT,
                )


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]
