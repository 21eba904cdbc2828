"""What age, sex and diagnosis alone tell of the site: the part of its identifiability that no harmonizer removes."""

from collections.abc import Sequence

import numpy as np
from pydantic import Field

from fedaudit.analyses.cohort.compute import allow_variable_moments, variable_moments
from fedaudit.config.study import SITE, Study
from fedaudit.disclosure.refusals import Rule, Withheld
from fedaudit.disclosure.releases import Entries, Scope, allow
from fedaudit.federation.federation import Federation
from fedaudit.protocol.affine import require_shape
from fedaudit.protocol.registry import Query, Release, Rows, Scoring, statistic
from fedaudit.protocol.selection import ALL_ROWS, TEST_ROWS, disjoint_split
from fedaudit.protocol.views import Numbers
from fedaudit.protocol.wire import Array, Malformed, Matrix
from fedaudit.results.rows import TableRow
from fedaudit.stats.classifiers.predictions import balanced, scored_sites, site_matrices
from fedaudit.stats.gathering import gather_by_key
from fedaudit.stats.moments import Values

_PURPOSE = "demographics"


class Demographics(TableRow):
    """How well naive Bayes tells the site from the study's variables, without any features."""

    table = "leakage_demographics"
    variables: str
    balanced_accuracy: float
    chance: float
    balanced_accuracy_low: float
    balanced_accuracy_high: float


class NaiveBayes(Numbers):
    """Each site's log likelihood of a person's variables, from the cohort table with that person taken out of it."""

    sites: tuple[str, ...] = Field(min_length=1)
    counts: dict[str, Matrix]
    """For a categorical variable, sites by levels."""
    moments: dict[str, Matrix]
    """For a continuous one, each site's n, Σz and Σz²."""

    def scores(self, rows: Rows) -> Array:
        """People by sites."""
        if not {*self.counts, *self.moments} <= rows.study.variables.keys():
            raise Malformed("the study has no such variable")
        scores = np.zeros((rows.n, len(self.sites)))
        for name in self.counts:
            scores += self._categorical(rows, name)
        for name in self.moments:
            scores += self._continuous(rows, name)
        return scores

    def _categorical(self, rows: Rows, name: str) -> Array:
        """The log of each site's share of people at the person's level, with one more person at every level."""
        levels = rows.study.levels(name)
        counts = self.counts[name]
        require_shape(counts, len(self.sites), len(levels))
        is_home_site = np.equal(self.sites, rows.site)
        at_same_level = np.equal.outer(rows.values(name), levels) @ counts.T - is_home_site
        at_any_level = counts.sum(axis=1) - is_home_site
        return np.log((at_same_level + 1) / (at_any_level + len(levels)))

    def _continuous(self, rows: Rows, name: str) -> Array:
        """The log of each site's Gaussian density at the person's value, up to a constant."""
        require_shape(self.moments[name], len(self.sites), 3)
        n, total, squares = self.moments[name].T
        least_variance = 1e-9 * squares.sum() / n.sum() + 1e-30
        is_home_site = np.equal(self.sites, rows.site)
        z = rows.values(name)[:, None]
        others = n - is_home_site
        mean = (total - is_home_site * z) / others
        mean_square = (squares - is_home_site * z**2) / others
        variance = np.maximum(mean_square - mean**2, least_variance)
        return -(np.log(variance) + (z - mean) ** 2 / variance) / 2


class FromVariables(Scoring):
    model: NaiveBayes


@statistic(Release.COUNTS)
def demographic_predictions(rows: Rows, query: FromVariables) -> Values:
    """How many of the site's people are taken for each site's, by age, sex and the like alone. Discloses that."""
    predicted = np.array(query.model.sites)[query.model.scores(rows).argmax(axis=1)]
    return Values(values=np.equal.outer(rows.study.sites, predicted).sum(axis=1))


def _of_people(study: Study) -> tuple[str, ...]:
    """The variables that describe who was scanned, and not how. The TR alone can tell the site."""
    return tuple(name for name in study.variables if name not in (*study.nuisance, *study.scan_measures))


def plan_demographics(scope: Scope) -> Entries:
    study = scope.study
    variables = _of_people(study)
    for name in variables:
        if not study.levels(name):
            yield allow_variable_moments(name, ALL_ROWS, separately=True)
    if variables:
        query = {"rows": TEST_ROWS, "covariates": variables, "purpose": _PURPOSE}
        yield allow(demographic_predictions, {"values": (len(study.sites),)}, separately=True, times=1, **query)


async def demographics(federation: Federation) -> list[Demographics]:
    """Tell the site from the study's variables by naive Bayes, and score that on the test rows.

    It needs nothing that the cohort table does not hold. A variable that some site withholds is not used.
    """
    study = federation.study
    variables = _of_people(study)
    if not variables:
        return []
    sites = tuple(federation.sizes(disjoint_split(study).train))
    model = NaiveBayes(sites=sites, counts=_counts(federation, sites), moments=await _moments(federation, sites))
    used = [name for name in variables if name in model.counts or name in model.moments]
    if not used:
        raise Withheld("some site withholds each variable", Rule.MIN_COUNT)

    query = FromVariables(rows=TEST_ROWS, covariates=variables, purpose=_PURPOSE, model=model)
    answers = await federation.each(demographic_predictions, query, sites=scored_sites(federation, TEST_ROWS, sites))
    metrics = balanced(site_matrices(study, sites, answers), SITE)
    low, high = metrics.balanced_interval
    row = Demographics(
        variables="+".join(used),
        balanced_accuracy=metrics.balanced_accuracy,
        chance=1 / len(sites),
        balanced_accuracy_low=low,
        balanced_accuracy_high=high,
    )
    return [row]


def _counts(federation: Federation, sites: Sequence[str]) -> dict[str, Array]:
    """The head counts of each categorical variable that all these sites announce."""
    counts = {}
    for name in _of_people(federation.study):
        if federation.study.levels(name):
            by_site = federation.head_counts(name)
            table = [by_site[site] for site in sites]
            if None not in table:
                counts[name] = np.array(table, float)
    return counts


async def _moments(federation: Federation, sites: Sequence[str]) -> dict[str, Array]:
    """The moments of each continuous variable that all these sites release."""
    asked = {}
    for name in _of_people(federation.study):
        if not federation.study.levels(name):
            asked[name] = federation.each(variable_moments, Query(rows=ALL_ROWS, covariates=(name,)), sites=sites)
    answers = await gather_by_key(asked)
    moments = {}
    for name, by_site in answers.items():
        if len(by_site) == len(sites):
            moments[name] = np.array([[site.n, site.total, site.squares] for site in by_site.values()])
    return moments
