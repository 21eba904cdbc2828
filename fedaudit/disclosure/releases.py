"""The list of releases: all that a study may ask of a node in exact mode, with shapes and counts.

It follows from the approved study and the widths of the feature sets, so every party derives the same one. Each
analysis declares its entries beside its code. The rules of release can withhold an entry, and nothing can add one.
"""

import math
from collections.abc import Callable, Collection, Generator, Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from fedaudit.config.study import Study
from fedaudit.protocol.registry import Query, Statistic
from fedaudit.protocol.views import Recipe, View, terms
from fedaudit.protocol.wire import Layout, size_of

FIRST_ANALYSES = ("classifiers", "cohort", "controlled", "decoding", "leakage", "permanova", "projections")
"""Those of the list's first version, which is what an approval without a version means."""


@dataclass(frozen=True)
class Scope:
    """All that the list depends on."""

    study: Study
    widths: Mapping[str, int]
    allow_wide: bool
    """Every site's policy sets it."""

    def view(self, features: str) -> View:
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

    @property
    def key(self) -> Hashable:
        return key_of(self.statistic, self.query, self.separately)

    @property
    def numbers(self) -> int:
        return self.times * size_of(self.shapes)

    def holds(self, shapes: Layout) -> bool:
        """Whether an answer of these shapes is within the entry."""
        if {name: len(shape) for name, shape in shapes.items()} != {n: len(s) for n, s in self.shapes.items()}:
            return False
        return all(size <= most for name in shapes for size, most in zip(shapes[name], self.shapes[name], strict=True))


def allow(
    statistic: Statistic[Any, Any], shapes: Layout, *, separately: bool = False, times: int = 1, **query: Any
) -> Allowed:
    """An entry for the queries that have these fields, and any numbers."""
    return Allowed(statistic, statistic.query.model_construct(**query), shapes, separately, times)


def key_of(statistic: Statistic[Any, Any], query: Query, separately: bool) -> Hashable:
    return statistic.name, terms(query), separately


Entries = Iterable[Allowed]
T = TypeVar("T")
Planning = Generator[Allowed, None, T]
"""Yields the entries that a computation needs, and returns the view that it leads to."""


@dataclass(frozen=True)
class _Declaration:
    entries: Callable[[Scope], Entries]
    analysis: str | None
    version: int


_DECLARATIONS: list[_Declaration] = []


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


def latest_version() -> int:
    return max((declaration.version for declaration in _DECLARATIONS), default=1)


def first_version(analysis: str) -> float:
    """The version of the list from which on it has this analysis."""
    return min((own.version for own in _DECLARATIONS if own.analysis == analysis), default=math.inf)


def list_of_releases(scopes: Iterable[Scope], allowed: Collection[str] | None, version: int) -> dict[Hashable, Allowed]:
    """All that any of the scopes leads to, for those of the study's analyses that are ``allowed``."""
    listed: dict[Hashable, Allowed] = {}
    for scope in scopes:
        for declaration in _DECLARATIONS:
            if declaration.version <= version and _is_wanted(declaration.analysis, scope.study, allowed):
                for entry in declaration.entries(scope):
                    listed[entry.key] = _larger(entry, listed.get(entry.key, entry))
    return listed


def _is_wanted(analysis: str | None, study: Study, allowed: Collection[str] | None) -> bool:
    if analysis is None:
        return True
    is_chosen = not study.analyses or analysis in study.analyses
    return is_chosen and (allowed is None or analysis in allowed)


def _larger(one: Allowed, other: Allowed) -> Allowed:
    shapes = {name: tuple(map(max, one.shapes[name], other.shapes[name])) for name in one.shapes}
    sites = tuple(sorted({*one.sites, *other.sites})) if one.sites and other.sites else ()
    return replace(one, shapes=shapes, times=max(one.times, other.times), sites=sites)
