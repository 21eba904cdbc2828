"""Whether an accuracy for the target rests on the site: the site label's own accuracy, and that within sites."""

import numpy as np

from fedaudit.disclosure.releases import Entries, Scope, allow
from fedaudit.protocol.affine import require_shape
from fedaudit.protocol.registry import Release, Rows, Scoring, statistic
from fedaudit.protocol.selection import Selection
from fedaudit.protocol.views import View
from fedaudit.protocol.wire import Array, Layout, Malformed, Result, Vector
from fedaudit.results.rows import TableRow
from fedaudit.stats.classifiers.predictions import Predicting, cross_table
from fedaudit.stats.classifiers.scoring import Estimate, Z
from fedaudit.stats.moments import Values

PURPOSE = "shortcut"


class Shortcut(TableRow):
    """How well LDA separates the target's levels among all test rows, and among those of one site. Chance is 0.5."""

    table = "shortcut"
    features: str
    harmonization: str
    overall: float
    overall_low: float
    within_sites: float | None
    """None if no site has two levels among its test rows."""
    within_sites_low: float | None
    within_sites_high: float | None


class Majority(Scoring):
    overall: Vector
    """The consortium's share at each level, which breaks ties."""


@statistic(Release.COUNTS)
def site_majority(rows: Rows, query: Majority) -> Values:
    """The confusion matrix of naming the commonest level of the site's other rows. It involves no features."""
    target = str(query.by)
    levels = rows.study.levels(target)
    require_shape(query.overall, len(levels))
    counts = np.equal.outer(levels, rows.others(target)).sum(axis=1)
    tie_breaker = np.clip(query.overall, 0, 1) / 2  # less than one person, whatever the query holds
    commonest = levels[np.argmax(counts + tie_breaker)]
    return Values(values=cross_table(levels, rows.values(target), np.full(rows.n, commonest)))


class Separation(Result):
    """Youden's J of each class against the rest, with Mantel–Haenszel weights. Those of several tables add up."""

    weight: float
    weighted_j: float
    variances: Array
    """For each class, of its share of ``weighted_j``."""

    @classmethod
    def of(cls, counts: Array) -> "Separation":
        """From one confusion matrix. J is a class's hit rate less its false-alarm rate."""
        members = counts.sum(axis=1)
        others = members.sum() - members
        hits = np.diag(counts)
        false_alarms = counts.sum(axis=0) - hits
        j = hits / np.maximum(members, 1) - false_alarms / np.maximum(others, 1)
        variances = _variance(hits, members) + _variance(false_alarms, others)
        weights = members * others / max(members.sum(), 1)
        return cls(weight=weights.sum(), weighted_j=weights @ j, variances=weights**2 * variances)

    def __add__(self, other: "Separation") -> "Separation":
        return Separation(
            weight=self.weight + other.weight,
            weighted_j=self.weighted_j + other.weighted_j,
            variances=self.variances + other.variances,
        )

    def accuracy(self) -> Estimate | None:
        """(1 + J) / 2, for which 0.5 is chance with any number of classes. None without two classes."""
        if not self.weight:
            return None
        value = (1 + self.weighted_j / self.weight) / 2
        # Sites are independent. The classes' errors are taken to move together, as those of two classes do.
        margin = float(Z * np.sqrt(self.variances).sum() / self.weight / 2)
        return Estimate(value, value - margin, value + margin)


def _variance(k: Array, n: Array) -> Array:
    """The variance of the proportion k / n, with one success and one failure added (Agresti and Caffo 2000)."""
    return (k + 1) * (n - k + 1) / (n + 2) ** 3


@statistic(Release.POOLED)
def within_site_separation(rows: Rows, query: Predicting) -> Separation:
    """Weighted rates of one classifier's hits and false alarms at the site. Discloses its accuracy within sites."""
    if len(query.models) != 1:
        raise Malformed("within_site_separation takes one classifier")
    (predicted,) = query.predictions(rows)
    return Separation.of(cross_table(rows.study.levels(query.by), rows.values(str(query.by)), predicted))


def plan_shortcut(scope: Scope, view: View, rows: Selection) -> Entries:
    target = scope.study.target
    levels = len(scope.study.levels(target))
    yield allow(site_majority, {"values": (levels, levels)}, rows=rows, purpose=PURPOSE, by=target)
    shapes: Layout = {"weight": (), "weighted_j": (), "variances": (levels,)}
    yield allow(within_site_separation, shapes, view=view, rows=rows, purpose=PURPOSE, by=target)


def shortcut(features: str, harmonization: str, counts: Array, by_site: Separation) -> list[Shortcut]:
    """Set LDA's accuracy among all test rows beside that within sites. There is no row without two levels.

    A classifier that only recognizes the site does well overall, and no better than chance within sites.

    Parameters
    ----------
    features, harmonization
        The names of the space.
    counts
        The confusion matrix of all test rows.
    by_site
        The sum of each site's ``Separation``.
    """
    overall = Separation.of(counts).accuracy()
    if overall is None:
        return []
    within = by_site.accuracy()
    row = Shortcut(
        features=features,
        harmonization=harmonization,
        overall=overall.value,
        overall_low=overall.low,
        within_sites=within.value if within else None,
        within_sites_low=within.low if within else None,
        within_sites_high=within.high if within else None,
    )
    return [row]
