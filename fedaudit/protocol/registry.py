"""The closed registry of statistics: all that a node will compute from its participants.

In exact mode a statistic is handed a ``Group``, which has means and covariances and no rows. The only ones that get
``Rows`` are named in ``EXCEPTIONS``.
"""

import hashlib
import inspect
from collections.abc import Callable, Collection
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Any, ClassVar, Generic, TypeVar, get_type_hints

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from fedaudit.protocol.design import Design
from fedaudit.protocol.moments import Moments
from fedaudit.protocol.selection import Selection
from fedaudit.protocol.site_data import SiteData
from fedaudit.protocol.views import Recipe, Step, View
from fedaudit.protocol.wire import Array, Model, Result, encode

EXCEPTIONS = {
    "confusion": "For each classifier, a count for each pair of levels.",
    "site_predictions": "For each classifier, a count for each site.",
    "site_hits": "For each classifier, one count.",
    "positives": "For each pair of cells that is compared, one count.",
    "within_site_separation": "Two numbers, and one for each level of the target.",
    "site_majority": "A count for each pair of levels. It involves no features.",
    "demographic_predictions": "A count for each site. It involves no features.",
    "cross_counts": "A count for each pair of levels. It involves no features.",
    "region_histograms": "83 counts for each region, and then 768, in bins that are the same in every study.",
    "fourth_powers": "One number.",
    "distances_to_own_mean": "Three numbers.",
    "tail_weight": "One number, with two digits.",
    "leverage_squares": "One number. It involves no features.",
    "mean_frames": "One whole number. It involves no features.",
}
"""The statistics of exact mode that are no function of means and covariances, and how much one answer holds."""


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

    is_last: ClassVar[bool] = False
    """No analysis asks anything after it, so it can wait for the round in which classifiers are scored."""
    rows: Selection
    covariates: tuple[str, ...] = ()

    def views(self) -> list[View]:
        return [value for value in vars(self).values() if type(value) is Recipe]

    def steps(self) -> list[Step]:
        """The steps of all its views."""
        steps = []
        for view in self.views():
            steps += view.steps()
        return steps

    def fitted_rows(self) -> list[Selection]:
        """The rows on which its steps are fitted at each site."""
        selections = [step.fitted_on() for step in self.steps()]
        return [rows for rows in selections if rows is not None]

    def selections(self) -> list[Selection]:
        """The query's own rows, and then those on which its steps are fitted."""
        return [self.rows, *self.fitted_rows()]

    def design(self) -> Design:
        return Design(self.covariates)


class Scoring(Query):
    """Asks how the coordinator's classifiers do on the rows. All such queries of a run must come in one round."""

    is_last: ClassVar[bool] = True
    purpose: str
    """Tells apart the entries of the list of releases that score the same rows."""
    by: str | None = None
    """The variable by whose levels people are counted, if any."""


class PrivateQuery(Query):
    share: float = Field(ge=1e-6, le=1)
    """How much of the run's budget, as μ², the answer costs each person in it."""


class _Selected:
    def __init__(self, data: SiteData, query: Query) -> None:
        self._data, self._query = data, query
        self._chosen = data.mask(query.rows)
        self.study, self.site = data.study, data.cohort.site
        self.n = int(self._chosen.sum())

    def _judged(self, view: View) -> View:
        if view not in self._query.views():
            raise TypeError("The gate has not judged this view. Make it a field of the query.")
        return view


class Group(_Selected):
    """The selected participants of one site, as moments."""

    def features(self, view: View) -> Moments:
        return self._data.moments(self._judged(view), self._query.rows)

    def design(self) -> Moments:
        """Of the query's covariates, with a column for each level but the first of a categorical one."""
        return self._data.design_moments(self._query.design(), self._query.rows)


class Rows(_Selected):
    """The selected participants of one site, one by one and without ids."""

    def features(self, view: View) -> Array:
        everyone = self._data.evaluate(self._judged(view))
        return everyone if self.n == len(everyone) else everyone[self._chosen]

    def design(self) -> Array:
        return self._data.design(self._query.design())[self._chosen]

    def values(self, variable: str) -> NDArray[Any]:
        return self._data.cohort.variables[variable][self._chosen]

    def others(self, variable: str) -> NDArray[Any]:
        """The values of the site's participants who are not selected."""
        return self._data.cohort.variables[variable][~self._chosen]

    def frames(self) -> Array:
        """The length of each person's runs."""
        return self._data.cohort.frames[self._chosen]

    def noise(self, width: int) -> Array:
        """A row of Gaussian draws for each person. A coordinator that knew them could address each row."""
        return self._data.secret_generator("noise").normal(size=(self.n, width))

    def levels(self) -> Array:
        """A row of indicators for each level of the target."""
        if not (target := self.study.target):
            return np.ones((1, self.n))
        return np.equal.outer(self.study.levels(target), self.values(target)).astype(float)

    def sites(self, among: Collection[str]) -> Array:
        """A row of indicators for each of the study's sites that is ``among`` these."""
        return np.outer([site == self.site for site in self.study.sites if site in among], np.ones(self.n))


Q = TypeVar("Q", bound=Query)
R = TypeVar("R", bound=Model)


@dataclass(frozen=True)
class Statistic(Generic[Q, R]):
    name: str
    release: Release
    compute: Callable[[Any, Q], R]
    sees: type[Group] | type[Rows]
    query: type[Q]
    result: type[R]
    description: str
    """Its formula, and what it discloses."""
    multiplies: bool
    is_covariance: bool
    weighs_sites: bool
    sensitivity: float
    serves: tuple[str, ...]

    def at(self, site: SiteData, query: Q) -> R:
        return self.compute(self.sees(site, query), query)


STATISTICS: dict[str, Statistic[Any, Any]] = {}


def statistic(
    release: Release,
    *,
    multiplies: bool = False,
    is_covariance: bool = False,
    weighs_sites: bool = False,
    sensitivity: float = 0,
    serves: tuple[str, ...] = (),
) -> Callable[[Callable[[Any, Q], R]], Statistic[Q, R]]:
    """Register a pure function of one site's moments. The shape of its result must not depend on them.

    Parameters
    ----------
    release
        The most revealing way in which it may leave. A ``POOLED`` statistic cannot be had from chosen sites.
    multiplies
        It holds squares or products of features, and so of any covariates that a step has mixed into them.
    is_covariance
        It holds the products of different features with each other.
    weighs_sites
        It multiplies features by covariates that are not centred within sites. Each covariate then gives one more
        equation for the sites' means, so hiding those takes one more site.
    sensitivity
        For a ``PRIVATE`` one, the furthest that one participant moves it, in Euclidean length, whatever the query.
    serves
        For a ``PRIVATE`` one, the only analyses that need it. Exact mode has its list of releases instead.
    """
    is_private = release is Release.PRIVATE
    if bool(sensitivity) != is_private:
        raise TypeError("Every private statistic has a sensitivity, and no other has one.")

    def register(compute: Callable[[Any, Q], R]) -> Statistic[Q, R]:
        hints, name, description = get_type_hints(compute), compute.__name__, inspect.getdoc(compute)
        if name in STATISTICS or not description:
            raise TypeError(
                f"The statistic {name} needs a name of its own, and a docstring that says what it discloses."
            )
        sees = Rows if is_private or name in EXCEPTIONS else Group
        if next(iter(hints.values())) is not sees or not issubclass(hints["return"], Result):
            raise TypeError(f"The statistic {name} must take a {sees.__name__}, and return a Result.")
        STATISTICS[name] = Statistic(
            name=name,
            release=release,
            compute=compute,
            sees=sees,
            query=hints["query"],
            result=hints["return"],
            description=description,
            multiplies=multiplies or is_covariance,
            is_covariance=is_covariance,
            weighs_sites=weighs_sites,
            sensitivity=sensitivity,
            serves=serves,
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
    excused: tuple[str, ...] = ()
    """Sites that add their share although a harmonizer shrinks it. They do not count towards hiding the others'."""

    @cached_property
    def digest(self) -> str:
        """Two requests with the same digest get the same answer."""
        summed_over = () if self.separately else self.sites
        about = repr((self.statistic.name, self.separately, summed_over, self.bound and float(self.bound)))
        return hashlib.sha256(about.encode() + encode(self.query)).hexdigest()[:32]
