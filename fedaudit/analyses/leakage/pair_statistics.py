"""What a site computes so that two spaces can be compared on the same people. ``pairs.py`` has the coordinator's part.

A *space* is a feature set, raw or after one harmonizer. Both statistics are about probes that are part of a view, and
so are the same in every query of a run.
"""

import numpy as np

from fedaudit.analyses.leakage.wide_statistics import Probed, ranks_site
from fedaudit.protocol.registry import Group, Release, Rows, Scoring, statistic
from fedaudit.protocol.views import View
from fedaudit.protocol.wire import Array, Result
from fedaudit.stats.moments import OfView, Values

RESOLUTION = 2.0**-16
"""Each site rounds up to this, so that a sum over sites has no digits to spare for telling their counts apart."""


class TwoProbed(Scoring):
    """The views of ``Probed``, for each of two spaces."""

    view: View
    columns: View
    around_own_mean: View
    other_view: View
    other_columns: View
    other_around_own_mean: View


def views_of(first: Probed, second: Probed) -> dict[str, View]:
    """The fields of ``TwoProbed``."""
    return first._asdict() | {f"other_{name}": view for name, view in second._asdict().items()}


class Disagreements(Result):
    sites: float
    """How many sites counted."""
    weighted: Array
    """A row for each probe of the first space, and a column for each of the second."""


@statistic(Release.POOLED)
def disagreements(rows: Rows, query: TwoProbed) -> Disagreements:
    """For each probe of the site in one space and each in another, how many people just one of them traces to it.

    Each count is divided by the squared number of people. A site with too few people gives zeros. Beside each probe's
    own count, this discloses how many people both probes trace.
    """
    first = Probed(query.view, query.columns, query.around_own_mean)
    second = Probed(query.other_view, query.other_columns, query.other_around_own_mean)
    if rows.n < rows.smallest_group or not (_knows(first, rows.site) and _knows(second, rows.site)):
        return Disagreements(sites=0, weighted=np.zeros((_count(first), _count(second))))
    hits = rows.remembered(first.view, lambda: _hits(rows, first))
    other_hits = rows.remembered(second.view, lambda: _hits(rows, second))
    counts = hits @ (1 - other_hits).T + (1 - hits) @ other_hits.T
    return Disagreements(sites=1, weighted=RESOLUTION * np.ceil(counts / rows.n**2 / RESOLUTION))


def _knows(probed: Probed, site: str) -> bool:
    """Whether the site is among the classes."""
    return any(site in probe.classes for probe in probed.probes.narrow)


def _count(probed: Probed) -> int:
    wide = probed.probes.wide
    return len(probed.probes.narrow) + (len(wide.probes) if wide else 0)


def _hits(rows: Rows, probed: Probed) -> Array:
    """1 where a probe traces a person to their site, and else 0: probes by people. This stays at the site."""
    components = rows.features(probed.view)
    draws = rows.noise(probed.view.width)
    hits = [probe.predict(components, draws) == rows.site for probe in probed.probes.narrow]
    if probed.probes.wide:
        hits += list(ranks_site(rows, probed, probed.probes.wide)[:, 0])
    return np.array(hits, float)


class OfTwoViews(OfView):
    other_view: View


@statistic(Release.POOLED, is_covariance=True, of_one_group=True)
def prediction_products(group: Group, query: OfTwoViews) -> Values:
    """Σ(x − x̄)(y − ȳ)ᵀ of the predictions x and y of one variable from two spaces, around the site's own means.

    Discloses how those predictions covary within sites.
    """
    return Values(values=group.features(query.view).products(group.features(query.other_view)))
