"""What age, sex and diagnosis alone tell of the site: the part of its identifiability that no harmonizer removes."""

from asyncio import gather

import numpy as np
from pydantic import Field

from fedaudit.analyses.cohort.compute import allow_variable_moments, variable_moments
from fedaudit.config.study import SITE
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
from fedaudit.stats.moments import Values

_PURPOSE = "demographics"


class Demographics(TableRow):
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
        if not {*self.counts, *self.moments} <= rows.study.variables.keys():
            raise Malformed("the study has no such variable")
        own, scores = np.equal(self.sites, rows.site), np.zeros((rows.n, len(self.sites)))
        for name, counts in self.counts.items():
            require_shape(counts, len(self.sites), len(rows.study.levels(name)))
            alike = np.equal.outer(rows.values(name), rows.study.levels(name)) @ counts.T
            scores += np.log((alike - own + 1) / (counts.sum(axis=1) - own + counts.shape[1]))
        for name, moments in self.moments.items():
            require_shape(moments, len(self.sites), 3)
            z = rows.values(name)[:, None]
            n, total, squares = (moments[:, power] - own * z**power for power in range(3))
            variance = np.maximum(
                squares / n - (total / n) ** 2, 1e-9 * moments[:, 2].sum() / moments[:, 0].sum() + 1e-30
            )
            scores -= (np.log(variance) + (z - total / n) ** 2 / variance) / 2
        return scores


class FromVariables(Scoring):
    model: NaiveBayes


@statistic(Release.COUNTS)
def demographic_predictions(rows: Rows, query: FromVariables) -> Values:
    """How many of the site's people are taken for each site's, by age, sex and the like alone. Discloses that."""
    predicted = np.array(query.model.sites)[query.model.scores(rows).argmax(axis=1)]
    return Values(values=np.equal.outer(rows.study.sites, predicted).sum(axis=1))


def plan_demographics(scope: Scope) -> Entries:
    study = scope.study
    for name in study.variables:
        if not study.levels(name):
            yield allow_variable_moments(name, ALL_ROWS, separately=True)
    if study.variables:
        query = {"rows": TEST_ROWS, "covariates": tuple(study.variables), "purpose": _PURPOSE}
        yield allow(demographic_predictions, {"values": (len(study.sites),)}, separately=True, times=1, **query)


async def demographics(federation: Federation) -> list[Demographics]:
    """It needs nothing that the cohort table does not hold. A variable that some site withholds is not used."""
    study, sites = federation.study, tuple(federation.sizes(disjoint_split(federation.study).train))
    tables = {
        name: [federation.head_counts(name)[site] for site in sites] for name in filter(study.levels, study.variables)
    }
    counts = {name: np.array(table, float) for name, table in tables.items() if None not in table}
    continuous = [name for name in study.variables if name not in tables]
    answers = await gather(
        *(
            federation.each(variable_moments, Query(rows=ALL_ROWS, covariates=(name,)), sites=sites)
            for name in continuous
        )
    )
    moments = {
        name: np.array([[own.n, own.total, own.squares] for own in answer.values()])
        for name, answer in zip(continuous, answers, strict=True)
        if len(answer) == len(sites)
    }
    if not (used := [name for name in study.variables if name in counts | moments]):
        if study.variables:
            raise Withheld("some site withholds each variable", Rule.MIN_COUNT)
        return []
    model = NaiveBayes(sites=sites, counts=counts, moments=moments)
    query = FromVariables(rows=TEST_ROWS, covariates=tuple(study.variables), purpose=_PURPOSE, model=model)
    found = await federation.each(demographic_predictions, query, sites=scored_sites(federation, TEST_ROWS, sites))
    metrics = balanced(site_matrices(study, sites, found), SITE)
    low, high = metrics.balanced_interval
    return [
        Demographics(
            variables="+".join(used),
            balanced_accuracy=metrics.balanced_accuracy,
            chance=1 / len(sites),
            balanced_accuracy_low=low,
            balanced_accuracy_high=high,
        )
    ]
