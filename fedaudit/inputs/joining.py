"""Which features are whose. An id names one person within a site, and another site may use it for someone else."""

import glob
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fedaudit.config.site import Data
from fedaudit.config.study import SITE
from fedaudit.errors import InputError, listing
from fedaudit.inputs.batches import whole_site
from fedaudit.inputs.feature_tables import FeatureSet, all_rows, all_rows_in, usable
from fedaudit.inputs.headers import ID, find_column
from fedaudit.inputs.ids import canonical
from fedaudit.inputs.in_memory import FeaturesInMemory
from fedaudit.inputs.kinds import PatternError
from fedaudit.inputs.levels import decoded, level_key, levels_in
from fedaudit.inputs.participants import Participant
from fedaudit.inputs.repeats import first_repeat, listed_twice, repeated
from fedaudit.inputs.sessions import as_listed, person_of

SITE_PLACE = "{site}"
"""Stands for a site's name in a path or a pattern."""
BySite = dict[str, FeatureSet]
"""One feature set: for each site, rows among which its people are found by their ids."""
_BY_SITE_AND_ID = "Rows were joined to participants by site and id."


def ids_by_site(people: Sequence[Participant]) -> dict[str, list[str]]:
    """The ids at each site that has anyone."""
    ids = defaultdict(list)
    for person in people:
        if person.values[SITE] is not None:
            ids[str(person.values[SITE])].append(person.id)
    return dict(ids)


def shared_ids(people: Sequence[Participant]) -> list[str]:
    """The ids that more than one of the ``people`` have."""
    return repeated(person.id for person in people)


def pattern_at(pattern: str, site: str) -> str:
    """The glob for one site's files. The batches of a site share them."""
    return pattern.replace(SITE_PLACE, glob.escape(whole_site(site)))


def require_site_in(pattern: str, people: Sequence[Participant]) -> None:
    """Refuse a pattern that would give one person's files to everyone who has the same id at another site."""
    shared = shared_ids(people)
    if shared and SITE_PLACE not in pattern:
        raise InputError(
            f"Several sites have the ids {listing(shared, 3)}, and {pattern} does not say whose files are whose. "
            f"Put {SITE_PLACE} where the site's name stands in it, as in {SITE_PLACE}/sub-{{id}}.tsv."
        )


def features_by_site(
    source: Path | FeaturesInMemory, people: Sequence[Participant], not_features: Collection[str], data: Data
) -> BySite:
    """Read and check a feature set, and give each site the rows among which its people are found by id.

    Where no id repeats, the id is enough, and all sites get the same set. Otherwise the features must say the site: in
    a column, or by ``{site}`` in their path.

    Parameters
    ----------
    source
        A table, an array, a glob with ``{id}`` in it, or features in memory.
    people
        Those whose rows are wanted.
    not_features
        Columns to pass over.
    data
        Has the user's headers and codes, which hold for the id and the site in a feature table too.

    Raises
    ------
    InputError
        The features cannot be used, have two rows for one person, or do not say the site where that is needed.
    """
    wanted = ids_by_site(people)
    everyone = [person.id for person in people]
    if isinstance(source, FeaturesInMemory):
        rows = all_rows_in(source.matrix, everyone, not_features, source.name)
    elif SITE_PLACE in str(source):
        return _from_each_sites_files(source, wanted, not_features, data)
    else:
        if "{id}" in str(source):
            require_site_in(str(source), people)
        rows = all_rows(source, everyone, not_features, data.columns.get(ID))

    rows = _with_sessions(rows, everyone, source)
    shared = shared_ids(people)
    if not shared and not repeated(rows.ids):
        return dict.fromkeys(wanted, usable(rows, everyone, source))
    sites = sites_of_rows(rows, data, source)
    if shared and sites is None:
        raise _without_sites(source, shared)
    _require_one_row_each(rows, sites, source)
    features = {}
    for site, places in _places_by_site(sites or (), wanted, data, source).items():
        ids = tuple(rows.ids[place] for place in places)
        here = replace(rows, ids=ids, values=rows.values[places], account=(*rows.account, _BY_SITE_AND_ID))
        features[site] = usable(here, wanted[site], f"{source} at {site}")
    return features


def _with_sessions(rows: FeatureSet, ids: Sequence[str], source: object) -> FeatureSet:
    """The rows under the ids of the participants' sessions, if the participants file lists any."""
    with_session = [row_id for row_id in ids if person_of(row_id) != row_id]
    if not with_session:
        return rows
    rows = replace(rows, ids=as_listed(rows.ids, rows.labels, ids))
    people = {canonical(person_of(row_id)) for row_id in with_session} - set(map(canonical, ids))
    if unclear := [row_id for row_id in rows.ids if canonical(row_id) in people]:
        raise InputError(
            f"{source} does not say which session of {listing(dict.fromkeys(unclear), 3)} its rows are. Give it the "
            f"participants file's column of sessions, or ids such as {with_session[0]}."
        )
    return rows


def rows_of(people: Sequence[Participant], by_site: BySite) -> FeatureSet:
    """The rows of those of the ``people`` who have one, in their order, with the site of each as a label."""
    columns = next(iter(by_site.values())).columns
    row_of = {}
    for site, ids in ids_by_site(people).items():
        rows = by_site[site].of(ids)
        for participant, row in zip(rows.ids, in_order_of(columns, rows), strict=True):
            row_of[site, participant] = row
    everyone = [(str(person.values[SITE]), person.id) for person in people]
    held = [key for key in everyone if key in row_of]
    sites = tuple(site for site, _ in held)
    ids_held = tuple(participant for _, participant in held)
    return FeatureSet(ids_held, columns, np.array([row_of[key] for key in held]), labels={SITE: sites})


def in_order_of(columns: Sequence[str], rows: FeatureSet) -> NDArray[np.float64]:
    """The values of ``rows``, with their columns in the order of ``columns``."""
    if rows.columns == columns:
        return rows.values
    place_of = {name: place for place, name in enumerate(rows.columns)}
    return rows.values[:, [place_of[name] for name in columns]]


def sites_of_rows(rows: FeatureSet, data: Data, source: object) -> tuple[str, ...] | None:
    """The cells of the column site, under the participants file's header or a usual one. None if there is none."""
    headers = list(rows.labels)
    for chosen in (data.columns, {}):
        place = find_column(headers, SITE, chosen, source)
        if place is not None:
            return rows.labels[headers[place]]
    return None


def _require_one_row_each(rows: FeatureSet, sites: Sequence[str] | None, source: object) -> None:
    site_keys = [level_key(site) for site in sites] if sites else [""] * len(rows.ids)
    repeat = first_repeat(rows.ids, site_keys)
    if repeat is None:
        return
    first, second = repeat
    cells = {header: (column[first], column[second]) for header, column in rows.labels.items() if header}
    for name, one, other in zip(rows.columns, rows.values[first], rows.values[second], strict=True):
        cells[name] = (f"{one:g}", f"{other:g}")
    unread = [rows.columns[place] for place in np.flatnonzero(np.isposinf(rows.values).all(axis=0))]
    raise listed_twice(source, rows.ids[first], rows.ids[second], cells, may_be_two_people=False, unread=unread)


def _from_each_sites_files(
    source: Path, wanted: Mapping[str, Sequence[str]], not_features: Collection[str], data: Data
) -> BySite:
    features = {}
    for site, ids in wanted.items():
        name = whole_site(site)
        path = pattern_at(str(source), name) if "{id}" in str(source) else str(source).replace(SITE_PLACE, name)
        try:
            rows = all_rows(Path(path), ids, not_features, data.columns.get(ID))
        except PatternError as error:
            raise InputError(f"{error} In the new pattern, write {SITE_PLACE} for {name} again.") from None
        rows = _with_sessions(rows, ids, path)
        _require_one_row_each(rows, None, path)
        features[site] = usable(rows, ids, Path(path))
    require_same_columns(features, source)
    return features


def require_same_columns(features: Mapping[str, FeatureSet], source: object) -> None:
    """Refuse sites whose files, which were read one site at a time, hold different features."""
    first = next(iter(features), "")
    for site, feature_set in features.items():
        if unmatched := sorted(set(feature_set.columns) ^ set(features[first].columns)):
            raise InputError(
                f"{source} gives {first} and {site} different features. Only one of them has {listing(unmatched)}."
            )


def _places_by_site(cells: Sequence[str], sites: Collection[str], data: Data, source: object) -> dict[str, list[int]]:
    """The rows of each of the ``sites``, by the ``cells`` of a site column. They may be codes."""
    codes = data.codes.get(SITE, {})
    places_of = defaultdict(list)
    for place, cell in enumerate(cells):
        places_of[level_key(decoded(cell, codes))].append(place)
    places = {}
    for site in sites:
        key = level_key(site) if level_key(site) in places_of else level_key(whole_site(site))
        places[site] = places_of.get(key, [])
        if not places[site]:
            raise InputError(
                f"{source} has no row for the site {site}; its sites are {listing(levels_in(cells), 20)}. Ids repeat, "
                "so rows are joined by site and id. Spell the sites as the participants file does."
            )
    return places


def _without_sites(source: Path | FeaturesInMemory, shared: Sequence[str]) -> InputError:
    remedy = "Add a column site to it"
    if isinstance(source, Path):
        remedy += f", or give each site a file, and write {SITE_PLACE} for the site's name in the path"
    return InputError(
        f"Several sites have the ids {listing(shared, 3)}, and {source} does not say the site of its rows. {remedy}."
    )
