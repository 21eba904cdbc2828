"""The list of releases: all that a study may ask of a node in exact mode, with shapes and counts.

It follows from the approved study and the widths of the feature sets, so every party derives the same one. Each
analysis declares its entries beside its code. The rules of release can withhold an entry, and nothing can add one.

This module only puts the list together. To read it for one study and one site, run ``fedaudit check SITE --each``.
"""

import math
from collections.abc import Callable, Collection, Generator, Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

from fedaudit.config.study import Study
from fedaudit.protocol.registry import Query, Statistic, key_of
from fedaudit.protocol.views import Recipe, View
from fedaudit.protocol.wire import Layout, size_of

FIRST_ANALYSES = ("classifiers", "cohort", "controlled", "decoding", "leakage", "permanova", "projections")
"""Those of the list's first version, which is what an approval without a version means."""


@dataclass(frozen=True)
class Scope:
    """All that the list of releases depends on."""

    study: Study
    widths: Mapping[str, int]
    allow_wide: bool
    """Every site's policy sets it."""
    is_held: bool = False
    """One party holds every site's rows already, as in a simulation. No site file can say so."""
    is_strict: bool = False
    """Some site's policy sets ``allow_dominant = false``, as a new site file does."""

    def view(self, features: str) -> View:
        """A feature set as the sites hold it, before any scaling or harmonizing."""
        return Recipe.of(features, self.widths[features])


@dataclass(frozen=True)
class Allowed:
    """One entry of the list."""

    statistic: Statistic[Any, Any]
    query: Query
    """Without its numbers, which are the coordinator's."""
    shapes: Layout
    """The largest that the answer's fields may have."""
    separately: bool = False
    """Each site answers for itself. Otherwise the answer is a share of a masked sum."""
    times: int = 1
    """How many different queries a site answers in one run."""
    sites: tuple[str, ...] = ()
    """The only sites that are asked, if not all are."""

    @cached_property
    def key(self) -> Hashable:
        return key_of(self.statistic, self.query, self.separately)

    @cached_property
    def key_as_text(self) -> str:
        return repr(self.key)

    @property
    def numbers(self) -> int:
        return self.times * size_of(self.shapes)

    def holds(self, shapes: Layout) -> bool:
        """Whether an answer of these shapes is within the entry."""
        if shapes.keys() != self.shapes.keys():
            return False
        for name, largest in self.shapes.items():
            if len(shapes[name]) != len(largest):
                return False
            if any(size > most for size, most in zip(shapes[name], largest, strict=True)):
                return False
        return True


def allow(
    statistic: Statistic[Any, Any], shapes: Layout, *, separately: bool = False, times: int = 1, **query: Any
) -> Allowed:
    """Make an entry of the list of releases.

    Parameters
    ----------
    statistic
        What the site computes.
    shapes
        For each field of the answer, its largest shape. ``()`` is one number.
    separately
        Whether each site's own answer is seen. Otherwise only the sum over sites is.
    times
        How many different queries a site answers under this entry in one run.
    **query
        The fields that a query must have. Leave out those that hold arrays: the coordinator chooses their numbers.
    """
    return Allowed(statistic, statistic.query.model_construct(**query), shapes, separately, times)


Entries = Iterable[Allowed]
T = TypeVar("T")
Planning = Generator[Allowed, None, T]
"""Yields the entries that a computation needs, and returns the view that it leads to."""


@dataclass(frozen=True)
class _Declaration:
    entries: Callable[[Scope], Entries]
    analysis: str | None
    version: int
    is_plugin: bool = False


_DECLARATIONS: list[_Declaration] = []
_METHOD_VERSIONS: dict[str, int] = {}


def releases_of(
    analysis: str | None, *, version: int = 1
) -> Callable[[Callable[[Scope], Entries]], Callable[[Scope], Entries]]:
    """Declare entries of the list: those that an analysis needs, or with None those of every study.

    What is added after a release needs a higher ``version``. Sites then leave it out until they approve again.
    """
    if version == 1 and analysis not in (None, *FIRST_ANALYSES):
        raise TypeError(f"Sites that approved version 1 of the list have not seen {analysis}. Give it a later version.")

    def declare(entries: Callable[[Scope], Entries]) -> Callable[[Scope], Entries]:
        _DECLARATIONS.append(_Declaration(entries, analysis, version))
        return entries

    return declare


def declare_plugin(analysis: str, entries: Callable[[Scope], Entries]) -> None:
    """Declare the entries of an analysis from another package. They are on the list only if the study names it.

    They have no version of their own. A site approves them by naming the plug-in in its site file, without which its
    node does not load the plug-in and never gets here.
    """
    _DECLARATIONS.append(_Declaration(entries, analysis, version=1, is_plugin=True))


def declare_method(method: str, version: int) -> None:
    """Declare the version of the list from which on it has the entries of a built-in method of harmonizing."""
    _METHOD_VERSIONS[method] = version


def latest_version() -> int:
    return max((declaration.version for declaration in _DECLARATIONS), default=1)


def first_version(analysis: str) -> float:
    """The version of the list from which on it has this analysis."""
    versions = [declaration.version for declaration in _DECLARATIONS if declaration.analysis == analysis]
    return min(versions, default=math.inf)


def list_of_releases(scopes: Iterable[Scope], allowed: Collection[str] | None, version: int) -> dict[Hashable, Allowed]:
    """The entries that any of the scopes leads to, each under its key.

    Parameters
    ----------
    scopes
        One for a run. ``fedaudit check`` gives several, to cover what other sites' policies could make of the study.
    allowed
        The only analyses that the sites' policies allow, or None if they allow all.
    version
        The version of the list that the sites approved.
    """
    listed: dict[Hashable, Allowed] = {}
    for scope in scopes:
        for declaration in _DECLARATIONS:
            if declaration.version > version or not _is_wanted(declaration, scope.study, allowed):
                continue
            for entry in declaration.entries(_as_of(version, scope)):
                listed[entry.key] = _covering(entry, listed.get(entry.key, entry))
    return listed


def _as_of(version: int, scope: Scope) -> Scope:
    """The scope without the harmonizers whose methods came after this version of the list."""
    harmonizers = scope.study.harmonizers
    known = {name: each for name, each in harmonizers.items() if _METHOD_VERSIONS.get(each.method, 1) <= version}
    return replace(scope, study=scope.study.model_copy(update={"harmonizers": known}))


def _is_wanted(declaration: _Declaration, study: Study, allowed: Collection[str] | None) -> bool:
    if declaration.analysis is None:
        return True
    if allowed is not None and declaration.analysis not in allowed:
        return False
    if study.analyses:
        return declaration.analysis in study.analyses
    return not declaration.is_plugin


def _covering(one: Allowed, other: Allowed) -> Allowed:
    """The smallest entry that allows all that either of two entries for the same query allows."""
    shapes = {name: tuple(map(max, shape, other.shapes[name])) for name, shape in one.shapes.items()}
    sites: tuple[str, ...] = ()  # all sites
    if one.sites and other.sites:
        sites = tuple(sorted({*one.sites, *other.sites}))
    return replace(one, shapes=shapes, times=max(one.times, other.times), sites=sites)
