"""Scoring classifiers on the sites' real rows. These counts are the main exception to "only moments leave"."""

from collections.abc import Iterator, Mapping, Sequence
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
from fedaudit.stats.site_pairs import MOST_SITES


class Predicting(Scoring):
    view: View
    models: tuple[Classifier, ...]

    def predictions(self, rows: Rows) -> Iterator[NDArray[np.str_]]:
        """For each model, the class that it gives each person. These stay at the site."""
        x = rows.features(self.view)
        draws = rows.noise(self.view.width)
        return (model.predict(x, draws) for model in self.models)


def cross_table(levels: Sequence[str], truth: NDArray[Any], predicted: NDArray[Any]) -> Array:
    """The confusion matrix, with a row for each true level and a column for each predicted one."""
    is_at_level = np.equal.outer(levels, truth).astype(float)
    is_predicted_as = np.equal.outer(predicted, levels)
    return is_at_level @ is_predicted_as


@statistic(Release.COUNTS)
def confusion(rows: Rows, query: Predicting) -> Values:
    """For each classifier, how many people at each level are predicted as each level. Discloses those counts."""
    levels = rows.study.levels(query.by)
    truth = rows.values(str(query.by))
    tables = [cross_table(levels, truth, predicted) for predicted in query.predictions(rows)]
    return Values(values=np.array(tables))


@statistic(Release.COUNTS)
def site_predictions(rows: Rows, query: Predicting) -> Values:
    """For each classifier, how many of the site's people are taken for each site's. Discloses those counts."""
    sites = np.array(rows.study.sites)
    counts = [np.equal.outer(sites, predicted).sum(axis=1) for predicted in query.predictions(rows)]
    return Values(values=np.array(counts))


@statistic(Release.COUNTS)
def site_hits(rows: Rows, query: Predicting) -> Values:
    """For each classifier, how many of the site's people are assigned to it. Discloses those counts."""
    hits = [np.sum(predicted == rows.site) for predicted in query.predictions(rows)]
    return Values(values=np.array(hits))


def allow_confusions(study: Study, view: View, rows: Selection, target: str, purpose: str, models: int) -> Allowed:
    """What ``confusions`` asks for, with so many ``models``."""
    query = {"view": view, "rows": rows, "purpose": purpose}
    if target == SITE:
        return allow(site_predictions, {"values": (models, len(study.sites))}, separately=True, times=1, **query)
    levels = len(study.levels(target))
    return allow(confusion, {"values": (models, levels, levels)}, separately=False, times=1, by=target, **query)


async def confusions(
    federation: Federation, view: View, rows: Selection, target: str, purpose: str, models: Sequence[Classifier]
) -> Array:
    """Have the sites apply classifiers to their rows, and return the consortium's confusion matrices.

    Parameters
    ----------
    federation
        The consortium to ask.
    view, rows
        The features that the classifiers see, and the people to score them on.
    target
        ``SITE``, or the variable whose levels are the classes.
    purpose
        The one under which ``allow_confusions`` put this request on the list of releases.
    models
        Classifiers of the same classes.

    Returns
    -------
    Array
        Models by true classes by predicted classes. The classes are in the order of ``labels``.
    """
    if target == SITE:
        query = Predicting(view=view, rows=rows, purpose=purpose, by=None, models=models)
        sites = labels(federation.study, target, models[0].classes)
        answers = await federation.each(site_predictions, query, sites=scored_sites(federation, rows, sites))
        return site_matrices(federation.study, sites, answers)
    query = Predicting(view=view, rows=rows, purpose=purpose, by=target, models=models)
    people = sum(federation.sizes(rows).values())
    return (await federation.sum(confusion, query, bound=people)).values


def labels(study: Study, target: str, classes: Sequence[str]) -> tuple[str, ...]:
    """The labels of a confusion matrix: the sites among the classes, or all of a variable's levels."""
    if target == SITE:
        known = set(classes)
        return tuple(site for site in study.sites if site in known)
    return study.levels(target)


def scored_sites(federation: Federation, rows: Selection, classes: Sequence[str]) -> list[str]:
    """The sites among the classes that may release their counts of predictions, which takes ``min_cell`` people."""
    holders = [site for site in federation.sizes(rows) if site in classes]
    small = [site for site in holders if not federation.is_large(site, rows)]
    if small:
        federation.note(
            "site_not_scored",
            f"{listing(small)} has too few test participants to be scored when the site is predicted.",
            sites=small,
        )
    if len(holders) - len(small) < 2:
        raise Degenerate("fewer than two sites have enough test participants to be scored")
    return [site for site in holders if site not in small]


def site_matrices(study: Study, sites: Sequence[str], answers: Mapping[str, Values]) -> Array:
    """Stack the sites' counts of predictions as the rows of confusion matrices over ``sites``.

    The last axis of each answer runs over all of the study's sites. A site that did not answer gets a row of zeros.
    """
    places = {site: place for place, site in enumerate(study.sites)}
    columns = np.array([places[site] for site in sites])
    nobody = np.zeros_like(next(iter(answers.values())).values)
    matrix_rows = []
    for site in sites:
        counts = answers[site].values if site in answers else nobody
        matrix_rows.append(counts[..., columns])
    return np.stack(matrix_rows, axis=-2)


def kept_confusion(target: str, counts: Array) -> list[list[int]]:
    """A confusion matrix as the results hold it. One of more than ``MOST_SITES`` sites is left empty."""
    if target == SITE and len(counts) > MOST_SITES:
        return []
    return counts.astype(int).tolist()


def balanced(counts: Array, target: str) -> Metrics:
    """The metrics of a confusion matrix. Raises ``Degenerate`` if it has too few classes for a balanced accuracy."""
    metrics = Metrics(counts)
    if len(metrics.recalls) < 2:
        raise Degenerate(f"the test rows have only one {target}")
    return metrics
