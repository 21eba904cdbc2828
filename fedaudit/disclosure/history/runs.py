"""What a node's history records of a run: hashes of its own people, and the public plan."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime
from itertools import chain, product

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel, Field

from fedaudit.config.base import added
from fedaudit.config.study import SITE, Study
from fedaudit.disclosure.cells import Grain
from fedaudit.disclosure.limits import plan_limits
from fedaudit.disclosure.plan import Plan
from fedaudit.inputs.batches import whole_site
from fedaudit.inputs.cohort import Cohort
from fedaudit.inputs.ids import canonical
from fedaudit.inputs.parts import PROBE, has_halves, parts_of
from fedaudit.inputs.repeats import repeated
from fedaudit.inputs.reserve import has_reserve, reserved
from fedaudit.inputs.sessions import person_of
from fedaudit.protocol.replies import HeadCount

Cell = tuple[str, str]
"""A part of the split, and the hash of a site with a level of the target."""


class Person(BaseModel):
    """One participant in one run."""

    part: str
    is_probe: bool | None
    """None in a run without halves."""
    cell: str
    """A hash of the site and the level of the target."""
    values: dict[str, str]
    """A hash of the site, of each variable and of each feature set."""
    is_reserved: bool | None = added(None)
    """None in a run without a reserve."""
    aliases: tuple[str, ...] = added(())
    """With groups or batches, hashes of the names by which another run may know this person: see `_names_of_rows`."""


class Member(BaseModel):
    """What the plan of a run said of one site that took part. Every node was told this."""

    sizes: dict[str, int]
    """Its people in each part of the split."""
    grains: dict[str, Grain]
    """How finely it could release its own sums over each part."""
    small_parts: tuple[str, ...]
    """The parts in which it had a group under its ``min_cell``, which other sites may have covered."""
    width: int
    """The most columns in its own sums."""
    width_of_policy: int
    """The same by its own policy alone. If ``width`` is less, it kept another site's limit."""
    groups: dict[str, int] = Field(default_factory=dict)
    """Each entry of its head counts that has anyone, under a name such as "test by level 1"."""


class RecordedPlan(BaseModel):
    """What a later run needs to know of this one's plan."""

    roster: tuple[str, ...]
    """All sites of the study, whether or not they came."""
    optional: dict[str, bool]
    """For each site that came, whether it had approved a study in which its node is optional."""
    members: dict[str, Member]


class RecordedRun(BaseModel):
    """One run, as one node saw it."""

    time: datetime
    target: str | None
    people: dict[str, Person]
    """By a hash of their id."""
    members: tuple[str, ...] | None = None
    """The consortium's sites that took part. None if nothing but head counts left."""
    cells: dict[str, tuple[int, ...]] | None = None
    """How finely, and in how many dimensions, the plan told each of this node's sites apart."""
    logs: tuple[str, ...] = ()
    """The feature sets whose logarithms were taken."""
    split: str | None = None
    """A hash of the terms that decide the split. Version 1 lacks it."""
    plan: RecordedPlan | None = None
    """Version 1 lacks it, and so does a run without members."""

    def hash_of_people(self) -> str:
        return short_hash(self.model_dump_json(include={"target", "people"}))

    def people_by_cell(self) -> dict[Cell, set[str]]:
        cells: dict[Cell, set[str]] = {}
        for key, person in self.people.items():
            cells.setdefault((person.part, person.cell), set()).add(key)
        return cells


def short_hash(value: object) -> str:
    data = value if isinstance(value, bytes) else repr(value).encode()
    return hashlib.sha256(data).hexdigest()[:16]


def people_keys(cohorts: Sequence[Cohort]) -> list[list[str]]:
    """For each cohort, the key of each row: a hash of the id, and of the site too if another site has that id."""
    everyone = chain.from_iterable(cohort.ids for cohort in cohorts)
    shared = set(map(canonical, repeated(everyone)))
    keys = []
    for cohort in cohorts:
        names = map(canonical, cohort.ids)
        keys.append([short_hash((cohort.site, name) if name in shared else name) for name in names])
    return keys


def describe_run(study: Study, cohorts: Sequence[Cohort]) -> RecordedRun:
    """The record of a run on these cohorts, before it has a plan."""
    people: dict[str, Person] = {}
    for cohort, keys in zip(cohorts, people_keys(cohorts), strict=True):
        people |= zip(keys, _describe_people(study, cohort), strict=True)
    split = short_hash((study.seed, study.test_fraction, study.target, parts_of(study)))
    return RecordedRun(time=datetime.now(UTC), target=study.target, people=people, logs=study.logs, split=split)


def _describe_people(study: Study, cohort: Cohort) -> list[Person]:
    hashes = _hashes_of_values(cohort)
    in_reserve = reserved(cohort, study)
    names = _names_of_rows(cohort)
    has_aliases = bool(study.groups or study.batch)
    people = []
    for row in range(len(cohort.ids)):
        values = {SITE: short_hash(cohort.site)} | {name: column[row] for name, column in hashes.items()}
        level = values.get(study.target) if study.target else None
        person = Person(
            part=cohort.parts[row],
            is_probe=bool(cohort.probes[row]) if has_halves(study) else None,
            cell=short_hash((cohort.site, level)),
            values=values,
            is_reserved=bool(in_reserve[row]) if has_reserve(study) else None,
            aliases=tuple(_alias(cohort, name) for name in names[row]) if has_aliases else (),
        )
        people.append(person)
    return people


def _names_of_rows(cohort: Cohort) -> list[list[str]]:
    """For each row its id and, with groups, the ids of the group's other rows and the group's own name.

    Another seed or a new session can make another row stand for the group. It is the same person all the same.
    """
    if not cohort.groups:
        return [[canonical(row_id)] for row_id in cohort.ids]
    ids_of = {group: [row_id] for group, row_id in zip(cohort.groups, cohort.ids, strict=True)}
    for group, row_id in zip(cohort.others.groups, cohort.others.ids, strict=True):
        ids_of[group].append(row_id)
    names = []
    for group, ids in ids_of.items():
        of_rows = dict.fromkeys(map(canonical, [*ids, *map(person_of, ids)]))
        names.append([*of_rows, f"the group {group}"])
    return names


def _alias(cohort: Cohort, name: str) -> str:
    """It is the same whether or not a study divides the site into batches."""
    return short_hash((whole_site(cohort.site), name))


def _hashes_of_values(cohort: Cohort) -> dict[str, list[str]]:
    """For each feature set and each variable, one hash for each participant."""
    hashes = {}
    for name, features in cohort.features.items():
        if features.ids != cohort.ids:
            continue  # These embeddings wait for the consortium's scaling, and have no rows yet.
        # In single precision, another machine's rounding does not count as a change.
        hashes[name] = [short_hash(row[features.order].astype(np.float32).tobytes()) for row in features.values]
    for name, values in cohort.variables.items():
        hashes[name] = [short_hash(value) for value in values.tolist()]
    return hashes


def with_plan(run: RecordedRun, plan: Plan, sites: Collection[str]) -> RecordedRun:
    """The record with its plan. ``sites`` are this node's."""
    members = {site: _describe_member(plan, site) for site in plan.members}
    cells = {}
    for site in sites:
        if site in members:
            cells[site] = (*map(int, members[site].grains.values()), members[site].width)
    optional = {site: plan.study.nodes[plan.node_of[site]].optional for site in plan.policy}
    recorded = RecordedPlan(roster=plan.study.sites, optional=optional, members=members)
    return run.model_copy(update={"members": plan.members, "cells": cells, "plan": recorded})


def _describe_member(plan: Plan, site: str) -> Member:
    alone = plan_limits([site], plan.policy, hides=lambda _: True)
    return Member(
        sizes=plan.counts[site].sizes,
        grains={part: cells.sites[site] for part, cells in plan.cells.items()},
        small_parts=tuple(part for part in plan.parts if plan.people(site, part).finest() is not Grain.BY_LEVEL),
        width=plan.limits[site].width,
        width_of_policy=alone[site].width,
        groups=_groups_with_people(plan.counts[site]),
    )


def _groups_with_people(count: HeadCount) -> dict[str, int]:
    tables: dict[str, ArrayLike] = {PROBE: count.probes, **count.sizes}
    tables |= {f"{part} by level": levels for part, levels in count.levels.items()}
    for name, by_part in count.crossed.items():
        tables |= {f"{part} by {name}": table for part, table in by_part.items()}
    groups: dict[str, int] = {}
    for title, table in tables.items():
        groups |= {f"{title} {entry}": int(n) for entry, n in enumerate(np.ravel(table)) if n}
    return groups


def runs_on_the_same_people(runs: Sequence[RecordedRun], cohorts: Sequence[Cohort]) -> list[RecordedRun]:
    """Those of the runs that had anyone of these cohorts, with each such person under the key that they have now.

    A key holds the site only while another of the node's sites has the same id, and that can change between runs.
    So can the row that stands for a group.
    """
    key_now: dict[tuple[str, str], str] = {}
    by_alias: dict[str, str] = {}
    for cohort, keys in zip(cohorts, people_keys(cohorts), strict=True):
        for names, key in zip(_names_of_rows(cohort), keys, strict=True):
            for name, site in product(names, {cohort.site, whole_site(cohort.site)}):
                key_now[short_hash(site), short_hash(name)] = key
                key_now[short_hash(site), short_hash((site, name))] = key
                by_alias[_alias(cohort, name)] = key
    everyone = set(key_now.values())
    found = []
    for run in runs:
        people = _under_present_keys(run.people, key_now, by_alias)
        if not everyone.isdisjoint(people):
            found.append(run.model_copy(update={"people": people}))
    return found


def _under_present_keys(
    people: Mapping[str, Person], key_now: Mapping[tuple[str, str], str], by_alias: Mapping[str, str]
) -> dict[str, Person]:
    """The people of an earlier run. If it counted several rows of one group, one of them stands for the group.

    Each further row becomes a trace of its own. Five of them may be one person's, and must not pass for five people.
    """
    candidates = defaultdict(list)
    for key, person in people.items():
        known_as = [key_now.get((person.values[SITE], key)), *map(by_alias.get, person.aliases), key]
        candidates[next(filter(None, known_as))].append(key)
    renamed = {}
    for present_key, keys in candidates.items():
        standing = present_key if present_key in keys else keys[0]
        for key in keys:
            if key == standing:
                renamed[present_key] = people[key]
            else:
                renamed[key] = people[key].model_copy(update={"cell": key})
    return renamed
