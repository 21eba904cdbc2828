"""Who was behind a node's earlier runs. Two runs can be subtracted, so a change needs the operator's consent.

If one run sums over 60 people and the next over 59 of them, the difference is the last person's own values. No rule
within a single run can see that. So the node keeps hashes of each participant's id and values, compares every new run
with the earlier ones, and stops at a difference until the operator accepts it with ``fedaudit consent``.

The history never leaves the node. It is kept in exact mode only.
"""

import hashlib
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum
from itertools import chain
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, Field

from fedaudit.config.study import SITE, Study
from fedaudit.disclosure.ledger import Ledger
from fedaudit.disclosure.plan import Plan
from fedaudit.disclosure.state import State, file_in
from fedaudit.errors import InputError, PolicyError, listing
from fedaudit.inputs.cohort import Cohort
from fedaudit.inputs.ids import canonical
from fedaudit.inputs.parts import has_halves
from fedaudit.inputs.repeats import repeated

HISTORY = "history.json"


class Change(StrEnum):
    """The ways in which a run can differ from an earlier one."""

    TARGET = "target"
    """The study has another target, and so other groups."""
    SPLIT = "split"
    """Participants have moved between the parts of the split, or between the halves of the training rows."""
    PEOPLE = "people"
    """Participants were added or removed."""
    VALUES = "values"
    """A variable or a feature set has changed for some participants, and not for all."""
    SITES = "sites"
    """A site of the consortium has joined or left."""
    CELLS = "cells"
    """The plan divides this node's sites into other cells, or releases them at another width."""


@dataclass(frozen=True)
class Difference:
    """What subtracting one earlier run from this one would show."""

    key: str
    """A hash of the two runs, in either order. Consent is given to this."""
    changes: tuple[Change, ...]
    text: str
    """A sentence for the operator."""


class ConsentNeeded(PolicyError):
    """The run differs from earlier ones in ways that the operator has not accepted."""

    def __init__(self, text: str, differences: Sequence[Difference] = ()) -> None:
        super().__init__(text)
        self.differences = tuple(differences)


class _Person(BaseModel):
    part: str
    is_probe: bool | None
    """None in a run without halves."""
    cell: str
    """A hash of the site and the level of the target."""
    values: dict[str, str]
    """A hash of the site, of each variable and of each feature set."""


class _RecordedRun(BaseModel):
    time: datetime
    target: str | None
    people: dict[str, _Person]
    """By a hash of their id."""
    members: tuple[str, ...] | None = None
    """The consortium's sites that took part. None if nothing but head counts left."""
    cells: dict[str, tuple[int, ...]] | None = None
    """How finely, and in how many dimensions, the plan told each of this node's sites apart."""

    def hash_of_people(self) -> str:
        return _hash(self.model_dump_json(exclude={"time", "members", "cells"}))

    def hash_with_plan(self) -> str:
        return _hash(self.model_dump_json(exclude={"time"}))


class _HistoryFile(BaseModel):
    format_version: Literal[1] = 1
    runs: list[_RecordedRun] = Field(default_factory=list)
    consented: list[str] = Field(default_factory=list)
    """The keys of the differences that the operator has accepted."""
    pending: dict[str, str] = Field(default_factory=dict)
    """The differences that last stopped the node: the text of each, by its key."""


class History:
    """Compares the run that is about to begin with a node's earlier runs, and adds it to them.

    Parameters
    ----------
    state
        The node's state folder, or None for a simulated node, which has no earlier runs.
    study, cohorts
        The run that is about to begin.
    min_cell
        The fewest people that a release may describe.
    """

    def __init__(self, state: Path | None, study: Study, cohorts: Sequence[Cohort], min_cell: int) -> None:
        self._state = State(_HistoryFile, file_in(state, HISTORY))
        self._min_cell = min_cell
        self._sites = [cohort.site for cohort in cohorts]
        self._this_run = _describe_run(study, cohorts)
        self._other_keys = _other_keys(cohorts)

    def differences(self, plan: Plan | None = None) -> list[Difference]:
        """Those from earlier runs that the operator has not accepted. Without a plan, only people are compared."""
        now = self._with_plan(self._this_run, plan)
        found: dict[str, Difference] = {}
        for old in self._state.content.runs:
            alike = self._keyed_like(old, now)
            if old.people.keys().isdisjoint(alike.people):
                continue
            comparisons = [
                ([old.hash_of_people(), now.hash_of_people()], list(_changes_of_people(old, alike, self._min_cell))),
                ([old.hash_with_plan(), now.hash_with_plan()], list(_changes_of_plan(old, alike))),
            ]
            for hashes, changes in comparisons:
                key = _hash(sorted(hashes))
                if changes and key not in self._state.content.consented:
                    found[key] = _difference(key, old, changes)
        return list(found.values())

    def require_consent(self, plan: Plan | None = None) -> None:
        """Raise ``ConsentNeeded`` if there are differences, and keep them for ``fedaudit consent``."""
        differences = self.differences(plan)
        if not differences:
            return
        pending = {difference.key: difference.text for difference in differences}
        self._state.content.pending = pending
        self._state.save()
        raise ConsentNeeded(
            "\n  ".join(["Sums of this run could be subtracted from earlier ones:", *pending.values()])
            + f"\nTo accept that, run `fedaudit consent SITE {_consent_code(pending)}`, and start the node again.",
            differences,
        )

    def record(self, plan: Plan | None = None) -> None:
        """Put this run on record: without a plan before head counts leave, and with it before statistics do."""
        self._add(self._with_plan(self._this_run, plan))

    def record_embedded(self, plan: Plan, cohorts: Sequence[Cohort]) -> None:
        """Record embeddings that were made during the run. A later run may bring them, without their series."""
        self._add(self._with_plan(_describe_run(plan.study, cohorts), plan))

    def _keyed_like(self, old: _RecordedRun, now: _RecordedRun) -> _RecordedRun:
        """This run, with each person under the key that an earlier run has for them.

        A key holds the site only while another of the node's sites has the same id, and that can change between runs.
        """
        people = {}
        for key, person in now.people.items():
            other_key = self._other_keys[key]
            earlier = old.people.get(other_key)
            is_the_same_person = earlier is not None and earlier.values[SITE] == person.values[SITE]
            people[other_key if is_the_same_person else key] = person
        return now.model_copy(update={"people": people})

    def _add(self, new: _RecordedRun) -> None:
        runs = self._state.content.runs
        if _is_on_record(new, runs):
            return
        # A record of the same people without a plan tells nothing that the new one does not.
        same_people = new.hash_of_people()
        kept = [run for run in runs if run.members or run.hash_of_people() != same_people]
        self._state.content.runs = [*kept, new]
        self._state.save()

    def _with_plan(self, run: _RecordedRun, plan: Plan | None) -> _RecordedRun:
        if plan is None:
            return run
        cells = {}
        for site in self._sites:
            if site in plan.members:
                grains = [int(cells_of_part.sites[site]) for cells_of_part in plan.cells.values()]
                cells[site] = (*grains, plan.limits[site].width)
        return run.model_copy(update={"members": plan.members, "cells": cells})


def consent(state: Path, code: str, ledger: Ledger) -> list[str]:
    """Accept the differences that last stopped the node, and no others. Returns their texts.

    Raises
    ------
    InputError
        If nothing waits for consent, or ``code`` is not the one that the node gave when it stopped.
    """
    stored = State(_HistoryFile, state / HISTORY)
    pending = stored.content.pending
    if not pending:
        raise InputError("Nothing waits for consent. The node says so when something does.")
    accepted = list(pending.values())
    if code.strip().upper() != _consent_code(pending):
        raise InputError("\n  ".join([f"What waits for consent has the code {_consent_code(pending)}:", *accepted]))
    ledger.note(" ".join(["The operator consented to a run that differs from an earlier one.", *accepted]))
    stored.content.consented += pending.keys()
    stored.content.pending = {}
    stored.save()
    return accepted


def _consent_code(pending: dict[str, str]) -> str:
    return _hash(sorted(pending))[:8].upper()


def _is_on_record(new: _RecordedRun, runs: Sequence[_RecordedRun]) -> bool:
    if new.members is None:
        return new.hash_of_people() in {run.hash_of_people() for run in runs}
    return new.hash_with_plan() in {run.hash_with_plan() for run in runs}


# What is recorded of a run


def _describe_run(study: Study, cohorts: Sequence[Cohort]) -> _RecordedRun:
    people: dict[str, _Person] = {}
    everyone = chain.from_iterable(cohort.ids for cohort in cohorts)
    shared = set(map(canonical, repeated(everyone)))
    for cohort in cohorts:
        people |= _describe_people(study, cohort, shared)
    return _RecordedRun(time=datetime.now(UTC), target=study.target, people=people)


def _other_keys(cohorts: Sequence[Cohort]) -> dict[str, str]:
    """For each person's key with the site, the one without it, and the other way round."""
    other = {}
    for cohort in cohorts:
        for name in map(canonical, cohort.ids):
            with_site = _hash((cohort.site, name))
            other[with_site] = _hash(name)
            other[_hash(name)] = with_site
    return other


def _describe_people(study: Study, cohort: Cohort, shared: Collection[str]) -> dict[str, _Person]:
    """A person is known by the id, and also by the site if that id is one of those ``shared`` between sites."""
    hashes = _hashes_of_values(cohort)
    people = {}
    for row, participant in enumerate(cohort.ids):
        values = {SITE: _hash(cohort.site)} | {name: column[row] for name, column in hashes.items()}
        level = values.get(study.target) if study.target else None
        name = canonical(participant)
        key = (cohort.site, name) if name in shared else name
        people[_hash(key)] = _Person(
            part=cohort.parts[row],
            is_probe=bool(cohort.probes[row]) if has_halves(study) else None,
            cell=_hash((cohort.site, level)),
            values=values,
        )
    return people


def _hashes_of_values(cohort: Cohort) -> dict[str, list[str]]:
    """For each feature set and each variable, one hash for each participant."""
    hashes = {}
    for name, features in cohort.features.items():
        if features.ids != cohort.ids:
            continue  # These embeddings wait for the consortium's scaling, and have no rows yet.
        # In single precision, another machine's rounding does not count as a change.
        hashes[name] = [_hash(row[features.order].astype(np.float32).tobytes()) for row in features.values]
    for name, values in cohort.variables.items():
        hashes[name] = [_hash(value) for value in values.tolist()]
    return hashes


def _hash(value: object) -> str:
    data = value if isinstance(value, bytes) else repr(value).encode()
    return hashlib.sha256(data).hexdigest()[:16]


# How two runs are compared


def _difference(key: str, old: _RecordedRun, changes: Sequence[tuple[Change, str]]) -> Difference:
    clauses = "; and ".join(clause for _, clause in changes)
    text = f"Since the run of {old.time:%Y-%m-%d %H:%M} UTC, {clauses}."
    return Difference(key, tuple(change for change, _ in changes), text)


def _changes_of_people(old: _RecordedRun, now: _RecordedRun, min_cell: int) -> Iterator[tuple[Change, str]]:
    """Each change between two runs that have participants in common, with a clause that describes it."""
    if old.target != now.target:
        yield Change.TARGET, f"the target is {now.target} and not {old.target}, which gives other groups"

    in_both = old.people.keys() & now.people.keys()
    moved = [key for key in in_both if _has_moved(old.people[key], now.people[key])]
    if moved:
        yield (
            Change.SPLIT,
            f"{len(moved)} participants have moved within the split, as with another seed, protocol or cohort",
        )

    in_one = old.people.keys() ^ now.people.keys()
    if in_one:
        consequence = _consequence(in_one, old, now, min_cell)
        yield Change.PEOPLE, f"{len(in_one)} participants were added or removed, {consequence}"

    anyone = next(iter(in_both))
    for name in sorted(old.people[anyone].values.keys() & now.people[anyone].values.keys()):
        changed = {key for key in in_both if old.people[key].values[name] != now.people[key].values[name]}
        # A change for everyone is taken for new preprocessing, and needs no consent.
        if 0 < len(changed) < len(in_both):
            consequence = _consequence(changed | in_one, old, now, min_cell)
            yield Change.VALUES, f"{len(changed)} participants' {name} has changed, {consequence}"


def _has_moved(before: _Person, after: _Person) -> bool:
    if before.part != after.part:
        return True
    both_have_halves = before.is_probe is not None and after.is_probe is not None
    return both_have_halves and before.is_probe != after.is_probe


def _consequence(keys: set[str], old: _RecordedRun, now: _RecordedRun, min_cell: int) -> str:
    """What the difference of the two runs would show of these people, as a clause.

    Even many people are not safe: if no other node has changed, nothing masks their sums or limits their width.
    """
    both_have_halves = _has_halves(old) and _has_halves(now)
    people_in_groups = set()
    for run in (old, now):
        for key in keys & run.people.keys():
            person = run.people[key]
            half = person.is_probe if both_have_halves else None
            people_in_groups.add((key, (person.cell, person.part, half)))
    sizes = Counter(group for _, group in people_in_groups)
    if any(size < min_cell for size in sizes.values()):
        return f"and a group has fewer than {min_cell} of them"
    return "so sums over them alone may follow as this node's own, at full width and by each covariate"


def _has_halves(run: _RecordedRun) -> bool:
    return any(person.is_probe is not None for person in run.people.values())


def _changes_of_plan(old: _RecordedRun, now: _RecordedRun) -> Iterator[tuple[Change, str]]:
    """Changes that can show another site's sums, even if this node's participants are the same."""
    if old.members is None or now.members is None:
        return
    in_one = sorted(set(old.members) ^ set(now.members))
    if in_one:
        yield (
            Change.SITES,
            f"{listing(in_one)} has joined or left, so the pooled sums differ by its own, whatever its policy",
        )
    elif old.cells != now.cells:
        yield Change.CELLS, "this node's cells have changed, and they may have covered another site's"
