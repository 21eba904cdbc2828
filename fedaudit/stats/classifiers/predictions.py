"""Scoring classifiers on the sites' real rows. These counts are the main exception to "only moments leave"."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedaudit.config.study import SITE, Study
from fedaudit.disclosure.releases import Allowed, allow
from fedaudit.errors import listing
from fedaudit.federation.federation import Federation
from fedaudit.federation.jobs import Degenerate
from fedaudit.protocol.registry import Release, Rows, Scoring, statistic
from fedaudit.protocol.selection import Selection
from fedaudit.protocol.views import View
from fedaudit.protocol.wire import Array
from fedaudit.stats.classifiers.models import Classifier
from fedaudit.stats.classifiers.scoring import Metrics
from fedaudit.stats.moments import Values


class Predicting(Scoring):
    view: View
    models: tuple[Classifier, ...]

    def predictions(self, rows: Rows) -> Iterator[NDArray[np.str_]]:
        x, draws = rows.features(self.view), rows.noise(self.view.width)
        return (model.predict(x, draws) for model in self.models)


def cross_table(levels: Sequence[str], truth: NDArray[Any], predicted: NDArray[Any]) -> Array:
    return 1.0 * np.equal.outer(levels, truth) @ np.equal.outer(predicted, levels)


@statistic(Release.COUNTS)
def confusion(rows: Rows, query: Predicting) -> Values:
    """For each classifier, how many people at each level are predicted as each level. Discloses those counts."""
    levels, truth = rows.study.levels(query.by), rows.values(str(query.by))
    return Values(values=np.array([cross_table(levels, truth, own) for own in query.predictions(rows)]))


@statistic(Release.COUNTS)
def site_predictions(rows: Rows, query: Predicting) -> Values:
    """For each classifier, how many of the site's people are taken for each site's. Discloses those counts."""
    counts = [np.equal.outer(rows.study.sites, own).sum(axis=1) for own in query.predictions(rows)]
    return Values(values=np.array(counts))


@statistic(Release.COUNTS)
def site_hits(rows: Rows, query: Predicting) -> Values:
    """For each classifier, how many of the site's people are assigned to it. Discloses those counts."""
    return Values(values=np.array([np.sum(own == rows.site) for own in query.predictions(rows)]))


def allow_confusions(study: Study, view: View, rows: Selection, target: str, purpose: str, models: int) -> Allowed:
    query = {"view": view, "rows": rows, "purpose": purpose}
    if target == SITE:
        return allow(site_predictions, {"values": (models, len(study.sites))}, separately=True, times=1, **query)
    levels = len(study.levels(target))
    return allow(confusion, {"values": (models, levels, levels)}, separately=False, times=1, by=target, **query)


async def confusions(
    federation: Federation, view: View, rows: Selection, target: str, purpose: str, models: Sequence[Classifier]
) -> Array:
    """A matrix for each model, with a row for each true class: in the order of ``labels``."""
    query = Predicting(view=view, rows=rows, purpose=purpose, by=None if target == SITE else target, models=models)
    if target != SITE:
        return (await federation.sum(confusion, query, bound=sum(federation.sizes(rows).values()))).values
    sites = labels(federation.study, target, models[0].classes)
    found = await federation.each(site_predictions, query, sites=scored_sites(federation, rows, sites))
    return site_matrices(federation.study, sites, {site: own.values for site, own in found.items()})


def labels(study: Study, target: str, classes: Sequence[str]) -> tuple[str, ...]:
    """Those of a confusion matrix: the sites among the classes, or all of a variable's levels."""
    return tuple(site for site in study.sites if site in classes) if target == SITE else study.levels(target)


def scored_sites(federation: Federation, rows: Selection, classes: Sequence[str]) -> list[str]:
    """A site's own counts need ``min_cell`` people."""
    holders = [site for site in federation.sizes(rows) if site in classes]
    if small := [site for site in holders if not federation.is_large(site, rows)]:
        federation.note(
            "site_not_scored",
            f"{listing(small)} has too few test participants to be scored when the site is predicted.",
            sites=small,
        )
    if len(holders) - len(small) < 2:
        raise Degenerate("fewer than two sites have enough test participants to be scored")
    return [site for site in holders if site not in small]


def site_matrices(study: Study, sites: Sequence[str], counts: dict[str, Array]) -> Array:
    """From each scored site's counts by model and by the study's sites."""
    columns = [study.sites.index(site) for site in sites]
    nobody = np.zeros_like(next(iter(counts.values())))
    return np.stack([counts.get(site, nobody)[..., columns] for site in sites], axis=-2)


def balanced(counts: Array, target: str) -> Metrics:
    """For a balanced accuracy, which needs two classes."""
    metrics = Metrics(counts)
    if len(metrics.recalls) < 2:
        raise Degenerate(f"the test rows have only one {target}")
    return metrics
