"""A node's data as its earlier runs let it serve them. The node and ``fedaudit check`` both come through here."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from fedaudit.config.site import Site
from fedaudit.config.study import SITE, Study
from fedaudit.disclosure.history import History
from fedaudit.disclosure.history.consortium import may_be_shown_alone
from fedaudit.disclosure.history.cover import Cover, Place
from fedaudit.disclosure.history.differences import participants
from fedaudit.disclosure.history.record import earlier_runs, runs_missing_from_history
from fedaudit.disclosure.history.runs import describe_run, people_keys
from fedaudit.disclosure.ledger import LEDGER, Entry, read_ledger
from fedaudit.errors import Problems, listing
from fedaudit.inputs.account import LeftOut
from fedaudit.inputs.cohort import Cohort
from fedaudit.site.loading import NodeData, as_served
from fedaudit.site.people import gather_people

_LACK = "enough others who change with them"


def after_earlier_runs(site: Site, study: Study, data: NodeData) -> NodeData:
    """The data for a node that is about to serve them.

    Raises
    ------
    ConsentNeeded
        If the ledger has a run that the history lacks. The message has every other difference too.
    """
    data = with_cover(site, study, data)
    if not study.dp and _lost_runs(site):
        history_of(site, study, data.cohorts).require_consent()
    return data


def history_of(site: Site, study: Study, cohorts: Sequence[Cohort]) -> History:
    """The site's history, with what its ledger adds, beside a run on these cohorts."""
    served = as_served(cohorts, study, site.policy)
    return History(site.state, study, served, _min_cell(site, study), _lost_runs(site))


def with_cover(site: Site, study: Study, data: NodeData) -> NodeData:
    """The data with the people and the split that ``cover_changes`` chooses, and notes on what it did."""
    if study.dp or not site.cover_changes:
        return data
    cohorts = as_served(data.cohorts, study, site.policy)
    earlier = earlier_runs(site.state, cohorts)
    is_shown_alone = may_be_shown_alone(study, study.nodes[site.name].sites)
    if not (earlier or is_shown_alone):
        return data

    keys = people_keys(cohorts)
    given = _sites_with_a_split_column(site, study)
    given_tests = {key for cohort, own in zip(cohorts, keys, strict=True) if cohort.site in given for key in own}
    drawn = describe_run(study, cohorts)
    cover = Cover(study, earlier, drawn, _min_cell(site, study), given_tests, is_shown_alone)
    places = cover.places()

    covered = []
    notes = list(data.notes)
    for cohort, own in zip(cohorts, keys, strict=True):
        by_row = {row: places[key] for row, key in enumerate(own) if key in places}
        placed = _placed(cohort, by_row)
        if cover.earlier_reserve is not None:
            is_reserved = np.array([own[row] in cover.earlier_reserve for row in by_row], dtype=bool)
            placed = replace(placed, earlier_reserve=is_reserved)
        covered.append(placed)
        notes += _notes(cohort, by_row)
    return replace(data, cohorts=covered, notes=notes)


def _min_cell(site: Site, study: Study) -> int:
    return max(study.min_cell, site.policy.min_cell)


def _lost_runs(site: Site) -> list[Entry]:
    ledger = site.out / LEDGER
    return runs_missing_from_history(site.state, read_ledger(ledger)) if ledger.is_file() else []


def _sites_with_a_split_column(site: Site, study: Study) -> set[str]:
    """Those whose participants file says who the test participants are. A study with folds ignores that."""
    if study.folds:
        return set()
    sites = study.nodes[site.name].sites
    everyone = gather_people(study, site.data, sites, Problems()).everyone
    without = {person.values[SITE] for person in everyone if "split" not in person.values}
    return set(sites) - without


def _placed(cohort: Cohort, places: Mapping[int, Place]) -> Cohort:
    """The cohort with these rows alone, each in its place.

    ``left_out`` leaves the node, and stays as it is. If it rose by four while five went, that would tell of the fifth.
    """
    rows = list(places)
    ids = tuple(cohort.ids[row] for row in rows)
    features = {}
    for name, feature_set in cohort.features.items():
        features[name] = feature_set.of(ids) if len(ids) < len(cohort.ids) else feature_set
    groups = tuple(cohort.groups[row] for row in rows) if cohort.groups else ()
    staying = set(groups)
    others = cohort.others.where([group in staying for group in cohort.others.groups])
    absent = [LeftOut(name, cohort.site, (_LACK,)) for row, name in enumerate(cohort.ids) if row not in places]
    account = {"n_taking_part": len(ids) + len(others.ids), "left_out": (*cohort.account.left_out, *absent)}
    return replace(
        cohort,
        ids=ids,
        parts=np.array([place.part for place in places.values()], dtype=str),
        probes=np.array([bool(place.is_probe) for place in places.values()], dtype=bool),
        variables={name: values[rows] for name, values in cohort.variables.items()},
        features=features,
        groups=groups,
        others=others,
        account=cohort.account.model_copy(update=account),
    )


def _notes(cohort: Cohort, places: Mapping[int, Place]) -> list[str]:
    notes = []
    absent = [name for row, name in enumerate(cohort.ids) if row not in places]
    if absent:
        notes.append(
            f"By cover_changes, {cohort.site} leaves out {participants(len(absent))}, so that no two runs differ by a "
            f"few people: {listing(absent, 200)}. Keep them in your files."
        )
    moved = 0
    for row, place in places.items():
        if place.part != cohort.parts[row] or bool(place.is_probe) != cohort.probes[row]:
            moved += 1
    if moved:
        notes.append(
            f"By cover_changes, the split at {cohort.site} differs from a newly drawn one for {participants(moved)}."
        )
    return notes
