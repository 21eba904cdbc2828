"""The closed registry of statistics: all that a node will compute from its participants."""

import inspect
from collections.abc import Callable, Collection
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Generic, TypeVar, get_type_hints

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from fedaudit.core.selection import Selection
from fedaudit.core.views import Recipe, SiteData, View, block_key
from fedaudit.core.wire import Array, Model


class Release(StrEnum):
    POOLED = "pooled"
    """Leaves masked, and is seen only as a sum over the whole consortium."""
    SITE = "site"
    """Can be attributed to a site."""
    COUNTS = "counts"
    """Numbers of people, such as right and wrong predictions."""
    PRIVATE = "private"
    """A site's own, with noise, and charged to its budget. Only ``dp`` mode has it, and has nothing else."""


class Query(Model):
    """The arguments of a statistic. The gate judges a query by its rows, its covariates and its views."""

    rows: Selection
    covariates: tuple[str, ...] = ()

    def views(self) -> list[View]:
        return [value for value in vars(self).values() if type(value) is Recipe]


class PrivateQuery(Query):
    share: float = Field(ge=1e-6, le=1)
    """How much of the run's budget, as μ², the answer costs each person in it."""


class Rows:
    """The selected participants of one site. A statistic sees nothing else, and no ids."""

    def __init__(self, data: SiteData, query: Query, release: Release) -> None:
        self._data, self._query, self._release = data, query, release
        self._chosen = data.mask(query.rows)
        self.site = data.cohort.site
        self.n = int(self._chosen.sum())

    def features(self, view: View) -> Array:
        everyone = self._everyone(view)
        return everyone if self.n == len(everyone) else everyone[self._chosen]

    def along(self, view: View, directions: Array) -> Array:
        """The features times ``directions``. The site notes how much of each person those capture."""
        scores = self._everyone(view) @ directions
        self._data.captured[block_key(view, directions)] = scores**2 @ (1 / np.square(directions).sum(axis=0))
        return scores[self._chosen]

    def _everyone(self, view: View) -> Array:
        if view not in self._query.views():
            raise TypeError("The gate has not judged this view. Make it a field of the query.")
        return self._data.evaluate(view)

    def frames(self) -> Array:
        """The length of each person's runs."""
        return self._data.cohort.frames[self._chosen]

    def design(self) -> Array:
        """The query's covariates, with a column for each level but the first of a categorical one."""
        return self._data.design(self._query.covariates)[self._chosen]

    def labels(self, variable: str) -> NDArray[np.str_]:
        """Each person's level. Sums by label would get past the planned cells, so only counts may use it."""
        if self._release is not Release.COUNTS:
            raise TypeError("Select a level in the query instead.")
        return self._data.cohort.variables[variable][self._chosen]

    def levels(self) -> Array:
        """A row of indicators for each level of the target. Only noise makes sums by level safe outside the cells."""
        if self._release is not Release.PRIVATE:
            raise TypeError("Select a level in the query instead.")
        if not (target := self._data.study.target):
            return np.ones((1, self.n))
        own = self._data.cohort.variables[target][self._chosen]
        return np.equal.outer(self._data.study.levels(target), own).astype(float)

    def sites(self, among: Collection[str]) -> Array:
        """A row of indicators for each of the study's sites that is ``among`` these."""
        return np.outer([site == self.site for site in self._data.study.sites if site in among], np.ones(self.n))


Q = TypeVar("Q", bound=Query)
R = TypeVar("R", bound=Model)


@dataclass(frozen=True)
class Statistic(Generic[Q, R]):
    name: str
    release: Release
    compute: Callable[[Rows, Q], R]
    query: type[Q]
    result: type[R]
    description: str
    """Its formula, and what it discloses."""
    rows_per_dimension: int
    weighs_sites: bool
    sensitivity: float
    serves: tuple[str, ...]


STATISTICS: dict[str, Statistic[Any, Any]] = {}


def statistic(
    release: Release,
    *,
    rows_per_dimension: int = 0,
    weighs_sites: bool = False,
    sensitivity: float = 0,
    serves: tuple[str, ...] = (),
) -> Callable[[Callable[[Rows, Q], R]], Statistic[Q, R]]:
    """Register a pure function of one site's rows. The shape of its result must not depend on those rows.

    Parameters
    ----------
    release
        The most revealing way in which it may leave. A ``POOLED`` statistic cannot be had from chosen sites.
    rows_per_dimension
        How many people a site needs for each dimension of the view before it releases this by itself.
    weighs_sites
        It multiplies features by covariates that are not centred within sites. Each covariate then gives one more
        equation for the sites' means, so hiding those takes one more site.
    sensitivity
        For a ``PRIVATE`` one, the furthest that one participant moves it, in Euclidean length, whatever the query.
    serves
        The only analyses that need it, if it is particular to some. A site that allows none of them refuses it.
    """
    if bool(sensitivity) != (release is Release.PRIVATE):
        raise TypeError("Every private statistic has a sensitivity, and no other has one.")

    def register(compute: Callable[[Rows, Q], R]) -> Statistic[Q, R]:
        hints, name, description = get_type_hints(compute), compute.__name__, inspect.getdoc(compute)
        if name in STATISTICS or not description:
            raise TypeError(
                f"The statistic {name} needs a name of its own, and a docstring that says what it discloses."
            )
        STATISTICS[name] = Statistic(
            name,
            release,
            compute,
            hints["query"],
            hints["return"],
            description,
            rows_per_dimension,
            weighs_sites,
            sensitivity,
            serves,
        )
        return STATISTICS[name]

    return register


@dataclass(frozen=True)
class Request:
    """A statistic, asked of some sites."""

    statistic: Statistic[Any, Any]
    query: Query
    sites: tuple[str, ...]
    separately: bool = False
    """Each site's own result, unmasked, instead of their sum."""
    bound: float | None = None
    """No value at any site is larger than this. Knowing so shrinks a masked value from 32 bytes to 8."""
