"""The registry of statistics: all that a node will compute from its participants.

Only code that is installed at the node can add to it. A message can name a statistic, and cannot bring one.

In exact mode a statistic is handed a ``Group``, which has means and covariances and no rows. The only ones that get
``Rows`` are named in ``EXCEPTIONS``.
"""

import hashlib
import inspect
from collections.abc import Callable, Collection, Hashable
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
from fedaudit.protocol.views import Recipe, Step, View, terms
from fedaudit.protocol.wire import Array, Model, Result, encode

EXCEPTIONS = {
    "confusion": "For each classifier, a count for each pair of levels.",
    "score_bins": "For each classifier and level, ten counts of its people and ten of the others. Two levels take one.",
    "site_confusion": "For one classifier, a count for each pair of levels.",
    "site_positives": "The number of people, and one count for each of nine classifiers.",
    "site_auc": "One number between 0 and 1, with three decimals.",
    "site_predictions": "For each classifier, a count for each site.",
    "site_hits": "For each classifier, one count.",
    "wide_hits": "For each of four probes on all columns, two counts.",
    "disagreements": "One yes or no, and for each of 8 × 8 pairs of probes one count, times a fixed weight.",
    "remainder_lengths": "Two numbers between −10 and 10, with two decimals.",
    "positives": "The number of people, and one count for each classifier.",
    "within_site_separation": "Two numbers, and one for each level of the target.",
    "site_majority": "A count for each pair of levels. It involves no features.",
    "demographic_predictions": "A count for each site. It involves no features.",
    "cross_counts": "A count for each pair of levels. It involves no features.",
    "region_histograms": "For each region, 83 counts in fixed bins, then 768 in three that the coordinator picks.",
    "fourth_powers": "One number.",
    "distances_to_own_mean": "Three numbers.",
    "site_influence": "Seven numbers, with six digits.",
    "level_influence": "Six numbers, with six digits.",
    "trend_influence": "Six numbers, with six digits.",
    "clipped_sites": "Eleven numbers, with six digits.",
    "clipped_levels": "Nine numbers, with six digits.",
    "tail_weight": "One number, with two digits.",
    "leverage_squares": "One number. It involves no features.",
    "gaps": "The positions of up to 32 columns or regions, one count of columns, and one yes or no.",
    "mean_frames": "One whole number. It involves no features.",
}
"""The statistics of exact mode that are no function of means and covariances, and how much one answer holds."""
WEIGHTED_COUNTS = ("disagreements",)
"""The exceptions whose every number follows from one count of a site's people, although it is no whole number."""
OF_ONE_LENGTH = ("remainder_lengths",)
"""The exceptions that reduce each row to one length before they add anything up. They count as one column."""


class Release(StrEnum):
    """The ways in which an answer can be seen.

    A statistic declares the most revealing one that it is meant for. The rules of release decide which one a request
    gets, and the ledger records that. For example, ``sums`` is declared ``SITE``, and is ``POOLED`` when it is added up
    over enough nodes. A masked sum of features over too few nodes is ``SITE``, whatever its statistic declares.

    Counts and the scores of classifiers keep their declared class, however few nodes share in them. So
    ``within_site_separation`` is ``POOLED`` even with two nodes. The ledger's ``masked_with`` says how many others did.
    """

    POOLED = "pooled"
    """Leaves masked, and is seen only as a sum over the whole consortium."""
    SITE = "site"
    """Can be attributed to a site."""
    COUNTS = "counts"
    """Numbers of people, such as right and wrong predictions."""
    PRIVATE = "private"
    """With noise, and charged to each site's budget. Only ``dp`` mode has it, and has nothing else."""


class Query(Model):
    """The arguments of a statistic. The gate judges a query by its rows, its covariates and its views.

    A statistic that needs more arguments has a subclass with more fields. A field's type decides who chooses its value:

    - A ``View`` gives the statistic features. It must be a field of the query itself, and not inside another field.
    - Arrays (``Vector``, ``Matrix``, ``Matrices``) and ``Numbers`` are the coordinator's to choose.
    - Every other field must have exactly the value that the study's list of releases gives it.

    Parameters
    ----------
    rows : Selection
        The people that the statistic is about.
    covariates : tuple of str
        The study's variables that the statistic can read with ``design()``.

    Examples
    --------
    >>> from fedaudit.protocol.selection import TRAINING_ROWS
    >>> class OfFeatures(Query):
    ...     view: View
    >>> query = OfFeatures(rows=TRAINING_ROWS, view=Recipe.of("alff", 116))
    >>> [view.describe() for view in query.views()]
    ['alff']
    """

    is_last: ClassVar[bool] = False
    """No analysis asks anything after it, so it can wait for the round in which classifiers are scored."""
    rows: Selection
    covariates: tuple[str, ...] = ()

    def views(self) -> list[View]:
        """Those of its fields that are views."""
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
        """The covariates as a design. A subclass may add splines."""
        return Design(self.covariates)


class Scoring(Query):
    """Asks how the coordinator's classifiers do on the rows. All such queries of a run must come in one round.

    The rules on cells and on a site's width do not apply to such a query. So it is only for the statistics in
    ``EXCEPTIONS``, whose answers are small and of a fixed size, and never for sums of features.
    """

    is_last: ClassVar[bool] = True
    purpose: str
    """Tells apart the entries of the list of releases that score the same rows."""
    by: str | None = None
    """The variable by whose levels people are counted, if any."""


class PrivateQuery(Query):
    """The arguments of a statistic in ``dp`` mode."""

    share: float = Field(ge=1e-6, le=1)
    """How much of the run's budget, as μ², the answer costs each person in it."""


class _Selected:
    """The people that a query selects at one site."""

    def __init__(self, data: SiteData, query: Query) -> None:
        self._data = data
        self._query = query
        self._chosen = data.mask(query.rows)
        self.study = data.study
        self.site = data.cohort.site
        self.n = int(self._chosen.sum())
        self.smallest_group = data.smallest_group

    def columns(self, view: View) -> list[str]:
        """The names of a view's columns, in its order. There are none after a step or in a projection."""
        names = self._data.cohort.features[self._judged(view).features].columns
        return sorted(names) if view.parent is None and view.width == len(names) else []

    def _judged(self, view: View) -> View:
        if view not in self._query.views():
            raise TypeError("The gate has not judged this view. Make it a field of the query.")
        return view


class Group(_Selected):
    """The selected participants of one site, as moments. It is the first argument of an ordinary statistic.

    Attributes
    ----------
    n : int
        The number of selected people.
    site : str
        The name of their site.
    study : Study
        The study that the site has approved.
    """

    def features(self, view: View) -> Moments:
        """Their moments in a view, which must be a field of the query."""
        return self._data.moments(self._judged(view), self._query.rows)

    def design(self) -> Moments:
        """The moments of the query's covariates. A categorical one has a column for each level but its first."""
        return self._data.design_moments(self._query.design(), self._query.rows)


class Rows(_Selected):
    """The selected participants of one site, one by one and without ids.

    Only the statistics in ``EXCEPTIONS`` get this, and those of ``dp`` mode, whose answers leave with noise.
    """

    def features(self, view: View) -> Array:
        """A row for each person in a view, which must be a field of the query.

        Classifiers are scored on the rows as the site would write them. Every other statistic gets those whose moments
        a ``Group`` has.
        """
        if isinstance(self._query, Scoring):
            everyone = self._data.finished(self._judged(view))
        else:
            everyone = self._data.evaluate(self._judged(view))
        return everyone if self.n == len(everyone) else everyone[self._chosen]

    def remembered(self, view: View, compute: Callable[[], Array]) -> Array:
        """What ``compute`` makes of these people and a view. Queries of one type share it, so it is worked out once."""
        key = f"{type(self._query).__name__} {self._query.rows.name} {self._judged(view).key}"
        return self._data.cached(key, view, lambda _: compute())

    def design(self) -> Array:
        """A row of the query's covariates for each person."""
        return self._data.design(self._query.design())[self._chosen]

    def values(self, variable: str) -> NDArray[Any]:
        """Each person's value of one of the study's variables."""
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
        target = self.study.target
        if not target:
            return np.ones((1, self.n))
        return np.equal.outer(self.study.levels(target), self.values(target)).astype(float)

    def sites(self, among: Collection[str]) -> Array:
        """A row of indicators for each of the study's sites that is ``among`` these."""
        is_this_site = [site == self.site for site in self.study.sites if site in among]
        return np.outer(is_this_site, np.ones(self.n))


Q = TypeVar("Q", bound=Query)
R = TypeVar("R", bound=Model)


@dataclass(frozen=True)
class Statistic(Generic[Q, R]):
    """A function that a node computes from one site's participants, with what the rules must know about it.

    It is made by the ``statistic`` decorator, and an analysis passes it to ``Federation.sum`` or ``Federation.each``.

    Attributes
    ----------
    name : str
        The function's name, by which messages and ledgers know it.
    compute : callable
        The function itself.
    sees : type
        ``Group`` if the function is handed moments, and ``Rows`` if it is handed people's rows.
    query, result : type
        The types of its query and of its result.
    description : str
        Its docstring: the formula, and what it discloses. Operators read it before they approve a study.
    release, multiplies, is_covariance, of_one_group, weighs_sites, points_at_columns, sensitivity, serves
        As given to the decorator.
    """

    name: str
    release: Release
    compute: Callable[[Any, Q], R]
    sees: type[Group] | type[Rows]
    query: type[Q]
    result: type[R]
    description: str
    multiplies: bool
    is_covariance: bool
    of_one_group: bool
    weighs_sites: bool
    points_at_columns: bool
    sensitivity: float
    serves: tuple[str, ...]

    def at(self, site: SiteData, query: Q) -> R:
        """The value at one site, with no rule, mask or noise applied. The gate calls this, and so may a test."""
        return self.compute(self.sees(site, query), query)


STATISTICS: dict[str, Statistic[Any, Any]] = {}
"""Every statistic that this installation will compute. A message can only name one of these."""


def statistic(
    release: Release,
    *,
    multiplies: bool = False,
    is_covariance: bool = False,
    of_one_group: bool = False,
    weighs_sites: bool = False,
    points_at_columns: bool = False,
    sensitivity: float = 0,
    serves: tuple[str, ...] = (),
) -> Callable[[Callable[[Any, Q], R]], Statistic[Q, R]]:
    """Register a function of one site's moments as a statistic.

    The function takes a ``Group`` and a parameter named ``query``, returns a ``Result``, and has type annotations for
    all three. Its docstring says what it discloses. It must be pure, and the shape of its result must not depend on
    the data. Registering it allows nothing yet: a node answers only queries that are on the study's list of releases.

    The rules of release trust the declarations below, and cannot check them. If in doubt, set a flag: each one
    brings further rules to bear.

    Parameters
    ----------
    release
        The most revealing way in which it is meant to leave. A ``POOLED`` statistic is asked only as a sum over all
        sites. A ``SITE`` statistic can also be asked of each site. A ``PRIVATE`` one takes ``Rows``.
    multiplies
        It holds squares or products of features, and so of any covariates that a step has mixed into them.
    is_covariance
        It holds the products of different features with each other. This implies ``multiplies``.
    of_one_group
        It may be asked of one level of the target, or be seen as one site's. A covariance then needs a large group.
        This holds anyway for a ``SITE`` statistic.
    weighs_sites
        It multiplies features by covariates that are not centred within sites. Each covariate then gives one more
        equation for the sites' means, so hiding those takes one more site.
    points_at_columns
        It only says which columns, and holds no sum of any. Unlike the flags above, this one lifts a rule: a site's
        ``max_components`` does not apply to it.
    sensitivity
        For a ``PRIVATE`` one, the furthest that one participant moves it, in Euclidean length, whatever the query.
    serves
        For a ``PRIVATE`` one, the only analyses that need it. Exact mode has its list of releases instead.

    Returns
    -------
    callable
        A decorator that turns the function into a ``Statistic``.

    Raises
    ------
    TypeError
        If the name is taken, or the docstring, the annotations or the sensitivity do not fit.

    Examples
    --------
    With a query that has a ``view`` and a result that has ``values``::

        @statistic(Release.POOLED, multiplies=True)
        def spread(group: Group, query: OfView) -> Values:
            '''Σ(x − x̄)² in each column, around the site's own mean.'''
            return Values(values=group.features(query.view).squares())
    """
    is_private = release is Release.PRIVATE
    if bool(sensitivity) != is_private:
        raise TypeError("Every private statistic has a sensitivity, and no other has one.")

    def register(compute: Callable[[Any, Q], R]) -> Statistic[Q, R]:
        name = compute.__name__
        description = inspect.getdoc(compute)
        if name in STATISTICS or not description:
            raise TypeError(
                f"The statistic {name} needs a name of its own, and a docstring that says what it discloses."
            )
        sees = Rows if is_private or name in EXCEPTIONS else Group
        hints = get_type_hints(compute)
        first_parameter = next(iter(hints.values()))
        if first_parameter is not sees or not issubclass(hints["return"], Result):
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
            of_one_group=of_one_group or release is Release.SITE,
            weighs_sites=weighs_sites,
            points_at_columns=points_at_columns,
            sensitivity=sensitivity,
            serves=serves,
        )
        return STATISTICS[name]

    return register


def key_of(statistic: Statistic[Any, Any], query: Query, separately: bool) -> Hashable:
    """A request without its sites and without the coordinator's numbers. The list of releases knows it by this."""
    return statistic.name, terms(query), separately


@dataclass(frozen=True)
class Request:
    """A statistic, asked of some sites."""

    statistic: Statistic[Any, Any]
    query: Query
    sites: tuple[str, ...]
    separately: bool = False
    """Each site's own result, unmasked, instead of their sum."""
    bound: float | None = None
    """No value of the sum exceeds this times the number of sites. It shrinks a masked value from 32 bytes to 8."""
    excused: tuple[str, ...] = ()
    """Sites that add their share although a harmonizer shrinks it. They do not count towards hiding the others'."""
    tolerance: float = 0
    """With a bound, the SD of the error that each value of the sum may have. A large one saves more bytes."""

    @cached_property
    def key(self) -> Hashable:
        """That of its entry in the list of releases."""
        return key_of(self.statistic, self.query, self.separately)

    def asked_among(self, sites: Collection[str]) -> list[str]:
        """Those of a node's sites that are asked, in the request's order."""
        asked = [site for site in sites if site in self._places]
        return sorted(asked, key=lambda site: self._places[site])

    @cached_property
    def _places(self) -> dict[str, int]:
        return {site: place for place, site in enumerate(self.sites)}

    @cached_property
    def digest(self) -> str:
        """Two requests with the same digest get the same answer."""
        summed_over = () if self.separately else self.sites
        bound = float(self.bound) if self.bound else self.bound
        about = repr((self.statistic.name, self.separately, summed_over, bound, float(self.tolerance)))
        return hashlib.sha256(about.encode() + encode(self.query)).hexdigest()[:32]
