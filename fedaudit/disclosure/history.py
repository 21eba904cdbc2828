"""Who was behind a node's earlier runs. Two runs can be subtracted, so a change needs the operator's consent."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, Field

from fedaudit.config.study import SITE, Study
from fedaudit.disclosure.ledger import Ledger
from fedaudit.disclosure.plan import Plan
from fedaudit.disclosure.state import State, file_in
from fedaudit.errors import InputError, PolicyError, listing
from fedaudit.files import read_state, write_state
from fedaudit.inputs.cohort import Cohort
from fedaudit.inputs.ids import canonical
from fedaudit.inputs.parts import has_halves

HISTORY = "history.json"


class ConsentNeeded(PolicyError):
    pass


class _Person(BaseModel):
    part: str
    is_probe: bool | None
    """None in a run without halves."""
    cell: str
    """The site and the level of the target."""
    values: dict[str, str]
    """A hash of the site, each variable and each feature set."""


class _Run(BaseModel):
    time: datetime
    target: str | None
    people: dict[str, _Person]
    members: tuple[str, ...] | None = None
    """The consortium's sites that took part. None if nothing but head counts left."""
    cells: dict[str, tuple[int, ...]] | None = None
    """How finely, and in how many dimensions, the plan told each of this node's sites apart."""

    def digest(self, with_plan: bool) -> str:
        return _hash(self.model_dump_json(exclude={"time"} if with_plan else {"time", "members", "cells"}))


class _Past(BaseModel):
    format_version: Literal[1] = 1
    runs: list[_Run] = Field(default_factory=list)
    consented: list[str] = Field(default_factory=list)
    pending: dict[str, str] = Field(default_factory=dict)
    """The objections that last stopped the node, by their hashes."""


def _hash(value: object) -> str:
    return hashlib.sha256(value if isinstance(value, bytes) else repr(value).encode()).hexdigest()[:16]


class History:
    def __init__(self, state: Path | None, study: Study, cohorts: Sequence[Cohort], min_cell: int) -> None:
        self._min_cell, self._sites = min_cell, [cohort.site for cohort in cohorts]
        self._state = State(_Past, file_in(state, HISTORY))
        self._past = self._state.content
        self._now = _run_of(study, cohorts)

    def objections(self, plan: Plan | None = None) -> dict[str, str]:
        """What this run's difference from each earlier one would show, unless the operator has consented to it."""
        now, found = self._under(plan, self._now), {}
        for old in (old for old in self._past.runs if old.people.keys() & now.people.keys()):
            for with_plan, compare in ((False, _of_people), (True, _of_plans)):
                pair = sorted(run.digest(with_plan) for run in (old, now))
                if (reasons := list(compare(old, now, self._min_cell))) and _hash(pair) not in self._past.consented:
                    found[_hash(pair)] = f"Since the run of {old.time:%Y-%m-%d %H:%M} UTC, {'; and '.join(reasons)}."
        return found

    def check(self, plan: Plan | None = None) -> None:
        if objections := self.objections(plan):
            self._past.pending = objections
            self._state.save()
            raise ConsentNeeded(
                "\n  ".join(["Sums of this run could be subtracted from earlier ones:", *objections.values()])
                + f"\nTo accept that, run `fedaudit consent SITE {_code(objections)}`, and start the node again."
            )

    def record(self, plan: Plan | None = None) -> None:
        """Before head counts leave, and with the ``plan`` before statistics do."""
        self._record(self._now, plan)

    def record_embedded(self, plan: Plan, cohorts: Sequence[Cohort]) -> None:
        """Embeddings that were made during the run. A later run may bring them, and not the series behind them."""
        self._record(_run_of(plan.study, cohorts), plan)

    def _record(self, run: _Run, plan: Plan | None) -> None:
        now, runs = self._under(plan, run), self._past.runs
        if now.digest(bool(plan)) not in (run.digest(bool(plan)) for run in runs):
            self._past.runs = [*(run for run in runs if run.members or run.digest(False) != now.digest(False)), now]
            self._state.save()

    def _under(self, plan: Plan | None, run: _Run) -> _Run:
        if plan is None:
            return run
        cells = {
            site: (*(int(own.sites[site]) for own in plan.cells.values()), plan.limits[site].width)
            for site in self._sites
            if site in plan.members
        }
        return run.model_copy(update={"members": plan.members, "cells": cells})


def _run_of(study: Study, cohorts: Sequence[Cohort]) -> _Run:
    people = dict(pair for cohort in cohorts for pair in _people(study, cohort))
    return _Run(time=datetime.now(UTC), target=study.target, people=people)


def _people(study: Study, cohort: Cohort) -> Iterator[tuple[str, _Person]]:
    # Single precision, so that another machine's rounding is no change.
    rows = {
        name: [_hash(row[own.order].astype(np.float32).tobytes()) for row in own.values]
        for name, own in cohort.features.items()
        if own.ids == cohort.ids
    }
    rows |= {name: [*map(_hash, values.tolist())] for name, values in cohort.variables.items()}
    for row, participant in enumerate(cohort.ids):
        values = {SITE: _hash(cohort.site)} | {name: own[row] for name, own in rows.items()}
        yield (
            _hash(canonical(participant)),
            _Person(
                part=cohort.parts[row],
                is_probe=bool(cohort.probes[row]) if has_halves(study) else None,
                cell=_hash((cohort.site, values.get(study.target or ""))),
                values=values,
            ),
        )


def _of_people(old: _Run, now: _Run, min_cell: int) -> Iterator[str]:
    if old.target != now.target:
        yield f"the target is {now.target} and not {old.target}, which gives other groups"
    both = {key: (old.people[key], now.people[key]) for key in old.people.keys() & now.people.keys()}
    first, second = next(iter(both.values()))
    halved = None not in (first.is_probe, second.is_probe)
    if moved := sum(a.part != b.part or (halved and a.is_probe != b.is_probe) for a, b in both.values()):
        yield f"{moved} participants have moved within the split, as with another seed, protocol or cohort"

    def exposure(keys: set[str]) -> str:
        """Many people are no cover: if no other node has changed, nothing masks their sums or limits their width."""
        people = ((key, run.people[key]) for key in keys for run in (old, now) if key in run.people)
        groups = {(key, (own.cell, own.part, halved and own.is_probe)) for key, own in people}
        if any(n < min_cell for n in Counter(group for _, group in groups).values()):
            return f"and a group has fewer than {min_cell} of them"
        return "so sums over them alone may follow as this node's own, at full width and by each covariate"

    if others := old.people.keys() ^ now.people.keys():
        yield f"{len(others)} participants were added or removed, {exposure(others)}"
    for name in sorted(first.values.keys() & second.values.keys()):
        changed = {key for key, (a, b) in both.items() if a.values[name] != b.values[name]}
        if 0 < len(changed) < len(both):
            yield f"{len(changed)} participants' {name} has changed, {exposure(changed | others)}"


def _of_plans(old: _Run, now: _Run, min_cell: int) -> Iterator[str]:
    if old.members is None or now.members is None:
        return
    if others := sorted(set(old.members) ^ set(now.members)):
        yield f"{listing(others)} has joined or left, so the pooled sums differ by its own, whatever its policy"
    elif old.cells != now.cells:
        yield "this node's cells have changed, and they may have covered another site's"


def _code(objections: dict[str, str]) -> str:
    return _hash(sorted(objections))[:8].upper()


def consent(state: Path, code: str, ledger: Ledger) -> list[str]:
    """Accept the objections that last stopped the node, and no others. Returns them."""
    past = read_state(_Past, state / HISTORY)
    if not past.pending:
        raise InputError("Nothing waits for consent. The node says so when something does.")
    if code.strip().upper() != _code(past.pending):
        raise InputError(
            "\n  ".join([f"What waits for consent has the code {_code(past.pending)}:", *past.pending.values()])
        )
    accepted, past.consented, past.pending = [*past.pending.values()], [*past.consented, *past.pending], {}
    ledger.note(" ".join(["The operator consented to a run that differs from an earlier one.", *accepted]))
    write_state(past, state / HISTORY)
    return accepted
