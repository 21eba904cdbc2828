"""Add an analysis from another package: subclass `Analysis`, and offer it as an entry point.

An analysis has two halves. A function marked with `statistic` runs at each site, on the moments of a group of people.
`Analysis.compute` runs at the coordinator, and awaits sums of such statistics.

Examples
--------
The mean of each feature over the training rows of all sites:

>>> from fedaudit.extend.analyses import TRAINING_ROWS, Analysis, Group, OfView, TableRow, Values, allow, statistic
>>> class Mean(TableRow):
...     table = "means"
...     features: str
...     largest: float
>>> @statistic()
... def feature_totals(group: Group, query: OfView) -> Values:
...     '''The sum of each feature. Discloses the consortium's mean.'''
...     return Values(values=group.features(query.view).total)
>>> class Means(Analysis):
...     title = "Means"
...     tables = (Mean,)
...
...     def releases(self, scope):
...         for features in scope.study.features:
...             view = scope.view(features)
...             yield allow(feature_totals, {"values": (view.width,)}, view=view, rows=TRAINING_ROWS)
...
...     async def compute(self, federation):
...         n_people = sum(federation.sizes(TRAINING_ROWS).values())
...         rows = []
...         for features in federation.study.features:
...             query = OfView(view=federation.view(features), rows=TRAINING_ROWS)
...             totals = await federation.sum(feature_totals, query)
...             rows.append(Mean(features=features, largest=totals.values.max() / n_people))
...         return rows
>>> Means().title
'Means'
"""

from collections.abc import Callable
from typing import get_type_hints

from fedaudit.analyses.base import Analysis
from fedaudit.disclosure.releases import Planning, Scope, allow
from fedaudit.federation.federation import Federation
from fedaudit.federation.jobs import side_by_side
from fedaudit.harmonizers.study import harmonizations, harmonized, plan_harmonized
from fedaudit.plots.charts import Chart
from fedaudit.protocol import registry
from fedaudit.protocol.moments import Moments
from fedaudit.protocol.registry import Group, Release, Statistic
from fedaudit.protocol.selection import ALL_ROWS, TEST_ROWS, TRAINING_ROWS, Selection
from fedaudit.protocol.views import View
from fedaudit.results.findings import Observation, finding_rule
from fedaudit.results.rows import TableRow
from fedaudit.results.schema import Results
from fedaudit.stats import moments
from fedaudit.stats.moments import OfView, Values

__all__ = [
    "ALL_ROWS",
    "TEST_ROWS",
    "TRAINING_ROWS",
    "Analysis",
    "Chart",
    "Federation",
    "Group",
    "Moments",
    "Observation",
    "OfView",
    "Results",
    "Scope",
    "TableRow",
    "Values",
    "allow",
    "finding_rule",
    "harmonizations",
    "harmonized",
    "plan_harmonized",
    "plan_standardized",
    "side_by_side",
    "standardized",
    "statistic",
]


def statistic(
    *, per_site: bool = False, is_covariance: bool = False
) -> Callable[[Callable[[Group, OfView], Values]], Statistic[OfView, Values]]:
    """Mark a function as something that each site computes.

    The function is annotated as taking a `Group` and an `OfView` and returning `Values`, whose shape must be the same
    at every site. Its name is the statistic's, and must be that of no other. Its docstring says what the answer
    discloses: stewards read it in ``fedaudit check`` and in their ledger.

    The rules of release treat it as holding squares of features and their products with the query's covariates, which
    is the stricter case.

    Parameters
    ----------
    per_site
        Whether one site's own value may be seen, with `Federation.each`. Otherwise it leaves only in a masked sum.
    is_covariance
        Set it if the answer holds a covariance matrix, or rows or entries of one. Stricter limits on its width, and on
        the size of its group, then apply.
    """
    release = Release.SITE if per_site else Release.POOLED
    register = registry.statistic(
        release, multiplies=True, is_covariance=is_covariance, of_one_group=True, weighs_sites=True
    )

    def check_and_register(compute: Callable[[Group, OfView], Values]) -> Statistic[OfView, Values]:
        # Other kinds of query carry the coordinator's numbers, or are judged by other rules.
        if get_type_hints(compute).get("query") is not OfView:
            raise TypeError(f"The statistic {compute.__name__} must have the parameter `query: OfView`.")
        return register(compute)

    return check_and_register


async def standardized(federation: Federation, view: View, rows: Selection) -> View:
    """The same features at mean 0 and variance 1, as scikit-learn's ``StandardScaler`` fitted on the pooled rows.

    Parameters
    ----------
    federation
        The sites.
    view
        The features, from `Federation.view` or `harmonized`.
    rows
        The people whose mean and variance are taken, such as `TRAINING_ROWS`.
    """
    return (await moments.standardized(federation, view, rows)).view


def plan_standardized(view: View, rows: Selection) -> Planning[View]:
    """List what `standardized` asks of the sites. In `Analysis.releases`, ``yield from`` it to get the same view."""
    return moments.plan_scaling(view, rows, each_column=True)
