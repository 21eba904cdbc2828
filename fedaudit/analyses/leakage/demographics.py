"""What age, sex and diagnosis alone tell of the site: the part of its identifiability that no harmonizer removes."""

from asyncio import gather

import numpy as np

from fedaudit.analyses.base import Finding
from fedaudit.analyses.cohort import variable_moments
from fedaudit.analyses.leakage.space import score_on_test_rows
from fedaudit.config.study import SITE
from fedaudit.core.registry import Query
from fedaudit.core.selection import ALL_ROWS, disjoint_split
from fedaudit.core.views import SiteData, Step
from fedaudit.core.wire import Array
from fedaudit.federation.federation import Federation, Withheld


class Demographics(Finding):
    table = "leakage_demographics"
    variables: str
    balanced_accuracy: float
    chance: float
    balanced_accuracy_low: float
    balanced_accuracy_high: float


class NaiveBayes(Step):
    """Each site's log likelihood of a person's variables, from the cohort table with that person taken out of it."""

    sites: tuple[str, ...]
    counts: dict[str, Array]
    """For a categorical variable, sites by levels."""
    moments: dict[str, Array]
    """For a continuous one, each site's n, Σz and Σz²."""

    def width(self, before: int) -> int:
        return len(self.sites)

    def shows(self) -> tuple[str, ...]:
        return (*self.counts, *self.moments)

    def apply(self, x: Array, site: SiteData) -> Array:
        own, scores = np.equal(self.sites, site.cohort.site), np.zeros((len(x), len(self.sites)))
        for name, counts in self.counts.items():
            alike = np.equal.outer(site.cohort.variables[name], site.study.levels(name)) @ counts.T
            scores += np.log((alike - own + 1) / (counts.sum(axis=1) - own + counts.shape[1]))
        for name, moments in self.moments.items():
            z = site.cohort.variables[name][:, None]
            n, total, squares = (moments[:, power] - own * z**power for power in range(3))
            variance = np.maximum(
                squares / n - (total / n) ** 2, 1e-9 * moments[:, 2].sum() / moments[:, 0].sum() + 1e-30
            )
            scores -= (np.log(variance) + (z - total / n) ** 2 / variance) / 2
        return scores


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
            raise Withheld("some site withholds each variable")
        return []
    model = federation.view(min(study.features, key=lambda name: federation.view(name).width)).then(
        NaiveBayes(sites=sites, counts=counts, moments=moments)
    )
    metrics = await score_on_test_rows(federation, model, SITE, sites)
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
