"""The history file: adding a run to it, comparing a run with it, and noting the operator's consent."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from fedaudit.config.study import Study
from fedaudit.disclosure.history.consortium import Comparison
from fedaudit.disclosure.history.differences import ConsentNeeded, Difference, not_yet_accepted
from fedaudit.disclosure.history.groups import Traces
from fedaudit.disclosure.history.lost import difference_of_lost, lost_runs
from fedaudit.disclosure.history.people import differences_of_people
from fedaudit.disclosure.history.runs import RecordedRun, describe_run, runs_on_the_same_people, short_hash, with_plan
from fedaudit.disclosure.ledger import Entry, Ledger
from fedaudit.disclosure.plan import Plan
from fedaudit.disclosure.state import State, file_in
from fedaudit.errors import InputError
from fedaudit.inputs.cohort import Cohort

HISTORY = "history.json"

Pending = Mapping[str, str]
"""Differences that wait for consent: for each of their keys, the text."""


class _HistoryFile(BaseModel):
    format_version: Literal[1, 2] = 2
    runs: list[RecordedRun] = Field(default_factory=list)
    """The latest is last."""
    consented: list[str] = Field(default_factory=list)
    """The keys of the differences that the operator has accepted, and the codes with which that was done."""
    pending: dict[str, str] = Field(default_factory=dict)
    """The differences that last stopped the node."""
    head_counts: list[datetime] = Field(default_factory=list)
    """Each time at which head counts were about to leave. The ledger has the same occasions."""
    upgraded: datetime | None = None
    """When this file was last of version 1, which lacks those times."""


def _open(state: Path | None) -> State[_HistoryFile]:
    stored = State(_HistoryFile, file_in(state, HISTORY))
    if stored.content.format_version == 1:
        stored.content.format_version = 2
        stored.content.upgraded = datetime.now(UTC)
    return stored


def earlier_runs(state: Path, cohorts: Sequence[Cohort]) -> list[RecordedRun]:
    """The recorded runs that had anyone of these cohorts, the oldest first."""
    return runs_on_the_same_people(_open(state).content.runs, cohorts)


def runs_missing_from_history(state: Path, ledger: Sequence[Entry]) -> list[Entry]:
    """For each run that the ledger has and the history lacks, the entry of its head counts."""
    history = _open(state).content
    return lost_runs(ledger, history.head_counts, history.upgraded)


class History:
    """Compares the run that is about to begin with a node's earlier runs, and adds it to them.

    Parameters
    ----------
    state
        The node's state folder, or None for a simulated node, which is in one run and no other.
    study, cohorts
        The run that is about to begin.
    min_cell
        The fewest people that a release may describe.
    lost
        What ``runs_missing_from_history`` gives.
    """

    def __init__(
        self, state: Path | None, study: Study, cohorts: Sequence[Cohort], min_cell: int, lost: Sequence[Entry] = ()
    ) -> None:
        self._state = _open(state)
        self._study = study
        self._cohorts = cohorts
        self._sites = [cohort.site for cohort in cohorts]
        self._min_cell = min_cell
        self._lost = lost

    @cached_property
    def _this_run(self) -> RecordedRun:
        return describe_run(self._study, self._cohorts)

    def differences(self, plan: Plan | None = None) -> list[Difference]:
        """Those that the operator has not accepted. Without a plan, they are all that can be known before the run."""
        if self._state.path is None:
            return []
        return not_yet_accepted(self._all_differences(plan), self._state.content.consented)

    def _all_differences(self, plan: Plan | None) -> Iterator[Difference]:
        now = self._with_plan(self._this_run, plan)
        earlier = runs_on_the_same_people(self._state.content.runs, self._cohorts)
        traces = Traces(self._study, earlier)
        accepted = set(self._state.content.consented)
        comparison = Comparison(self._study, self._sites, earlier, now, traces, self._min_cell)

        yield from difference_of_lost(self._lost, len(now.people))
        # Version 1 gave consent to a pair of runs as a whole.
        if any(_key_of_pair(old, now) not in accepted for old in earlier):
            yield from differences_of_people(earlier, now, accepted, traces, self._min_cell)
        yield from comparison.foreseen()
        if plan is not None:
            yield from comparison.in_the_plan()

    def require_consent(self, plan: Plan | None = None) -> None:
        """Raise ``ConsentNeeded`` if there are differences, and keep them for ``fedaudit consent``."""
        differences = self.differences(plan)
        if not differences:
            return
        self._state.content.pending = as_pending(differences)
        self._state.save()
        code = consent_code(self._state.content.pending)
        raise ConsentNeeded(
            "\n  ".join(["Sums of this run could be subtracted from those of others:", *(d.text for d in differences)])
            + f"\nTo accept that, run `fedaudit consent SITE {code}`, and start the node again.",
            differences,
        )

    def record(self, plan: Plan | None = None) -> None:
        """Put this run on record: without a plan before head counts leave, and with it before statistics do."""
        if self._state.path is None:
            return  # No later run would read it.
        is_new = self._add(self._with_plan(self._this_run, plan))
        if plan is None:
            self._state.content.head_counts.append(datetime.now(UTC))
        if is_new or plan is None:
            self._state.save()

    def record_embedded(self, plan: Plan, cohorts: Sequence[Cohort]) -> None:
        """Record embeddings that were made during the run. A later run may bring them, without their series."""
        if self._add(self._with_plan(describe_run(plan.study, cohorts), plan)):
            self._state.save()

    def _add(self, new: RecordedRun) -> bool:
        """Make this the latest run, in the place of those that tell nothing more. Returns whether anything changed."""
        runs = self._state.content.runs
        if runs and _tells_nothing_more(new, runs[-1]):
            return False
        self._state.content.runs = [*(run for run in runs if not _tells_nothing_more(run, new)), new]
        return True

    def _with_plan(self, run: RecordedRun, plan: Plan | None) -> RecordedRun:
        return run if plan is None else with_plan(run, plan, self._sites)


def _tells_nothing_more(run: RecordedRun, than: RecordedRun) -> bool:
    if (run.target, run.split, run.logs, run.people) != (than.target, than.split, than.logs, than.people):
        return False
    return run.members is None or (run.members, run.cells, run.plan) == (than.members, than.cells, than.plan)


def _key_of_pair(old: RecordedRun, now: RecordedRun) -> str:
    return short_hash(sorted([old.hash_of_people(), now.hash_of_people()]))


def as_pending(differences: Sequence[Difference]) -> dict[str, str]:
    return {key: difference.text for difference in differences for key in difference.keys}


def consent_code(pending: Collection[str]) -> str:
    """A code for exactly these differences, by their keys."""
    return short_hash(sorted(pending))[:8].upper()


def is_consent_code(typed: str) -> bool:
    """Whether it has the form of one. An approval code is four times as long."""
    return re.fullmatch(r"[0-9A-Fa-f]{8}", typed.strip()) is not None


def consent(state: Path, code: str, ledger: Ledger, shown: Pending | None = None) -> list[str]:
    """Accept the differences that have this code, and no others. Returns their texts.

    They are those that last stopped the node, or those that ``fedaudit check`` has ``shown``. A code that was given
    before accepts nothing more.

    Raises
    ------
    InputError
        If nothing waits for consent, or ``code`` is that of neither.
    """
    history = _open(state).content
    typed = code.strip().upper()
    if typed in history.consented:
        return []
    waiting = [pending for pending in (history.pending, shown) if pending]
    if not waiting:
        raise InputError("Nothing waits for consent. `fedaudit check` and the node say so when something does.")
    for pending in waiting:
        if typed == consent_code(pending):
            return accept(state, pending, ledger)
    texts = dict.fromkeys(waiting[0].values())
    raise InputError("\n  ".join([f"What waits for consent has the code {consent_code(waiting[0])}:", *texts]))


def accept(state: Path, pending: Pending, ledger: Ledger) -> list[str]:
    """Note in the ledger and in the history that the operator accepts these differences. Returns their texts."""
    stored = _open(state)
    texts = list(dict.fromkeys(pending.values()))
    ledger.note(" ".join(["The operator consented to a run that differs from others.", *texts]))
    stored.content.consented += [*pending, consent_code(pending)]
    stored.content.pending = {}
    stored.save()
    return texts
