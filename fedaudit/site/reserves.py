"""Whose rows an export must hold back, so that no two files together hand out the reserve of ``blend``.

Rows after ``blend`` hide their site only while nobody has the reserve's rows, in whatever form. A later run can draw
another reserve, and overwrites the fits that name the earlier one. So each export is remembered in the state folder.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import product
from typing import Literal

from pydantic import BaseModel, Field

from fedaudit.config.site import Site
from fedaudit.config.study import SITE, Study
from fedaudit.disclosure.state import State
from fedaudit.harmonizers.fits import person_key, read_fit
from fedaudit.inputs.batches import whole_site
from fedaudit.inputs.participants import Participant
from fedaudit.inputs.sessions import person_of

EXPORTS = "exports.json"


def keys_of_groups(study: Study, people: Sequence[Participant]) -> dict[str, set[str]]:
    """For each row's id, every key under which a fit or an export may have that person, or anyone of their group.

    Another session of a reserved person, or a relative's, stands in for the reserved row well enough. And a study with
    other batches or groups knows ``sub-01_ses-2`` of "North / Prisma" as ``sub-01`` of "North".
    """
    keys: dict[tuple[str, str], set[str]] = defaultdict(set)
    for person in people:
        site = str(person.values[SITE])
        sites = {site, whole_site(site)} if study.batch else {site}
        ids = {person.id, person_of(person.id)} if study.groups else {person.id}
        keys[site, person.unit].update(person_key(*name) for name in product(sites, ids))
    return {person.id: keys[str(person.values[SITE]), person.unit] for person in people}


def whole_groups(reserve: Collection[str], keys_of: Mapping[str, set[str]]) -> set[frozenset[str]]:
    """The keys of each group in a reserve. Someone who is no longer listed is a group alone."""
    groups = {frozenset(keys) for keys in keys_of.values() if not keys.isdisjoint(reserve)}
    unlisted = set(reserve).difference(*groups)
    return groups | {frozenset([key]) for key in unlisted}


class _ExportsFile(BaseModel):
    """People are named by `person_key`, so this file is personal data."""

    format_version: Literal[1] = 1
    exported: list[str] = Field(default_factory=list)
    """Those who were in any export."""
    reserved: list[str] = Field(default_factory=list)
    """The reserves of the rows that were exported."""


class Reserves:
    """The reserves that a node knows of: those of the fits in its output folder, and those of its earlier exports."""

    def __init__(self, site: Site) -> None:
        self._state = State(_ExportsFile, site.state / EXPORTS)
        self._by_fit: dict[str, set[str]] = {}
        for path in (site.out / "fits").glob("*.npz"):
            rolls = read_fit(path).rolls
            if rolls:
                self._by_fit[path.stem] = set().union(*(roll.reserved for roll in rolls.values()))

    def of(self, table: str) -> set[str] | None:
        """The reserve of the harmonized table with this stem, or None if its harmonizer keeps none."""
        return self._by_fit.get(table)

    @property
    def everyone(self) -> set[str]:
        """All who are in any of the reserves."""
        return set(self._state.content.reserved).union(*self._by_fit.values())

    def exported_among(self, people: Collection[str]) -> int:
        """How many of these people an earlier export has handed out."""
        return len(set(self._state.content.exported).intersection(people))

    def record(self, exported: Collection[str], reserve: Collection[str]) -> None:
        """Remember an export, before its file appears."""
        content = self._state.content
        content.exported = sorted({*content.exported, *exported})
        content.reserved = sorted({*content.reserved, *reserve})
        self._state.save()
