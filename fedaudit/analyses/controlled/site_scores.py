"""Scoring a different classifier at each site, in one request.

Every node reads and judges every request. So with a request for each site, a run would grow with the square of the
number of sites.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from fedaudit.protocol.affine import require_shape
from fedaudit.protocol.registry import Release, Rows, Scoring, statistic
from fedaudit.protocol.views import Numbers, View
from fedaudit.protocol.wire import Array, Malformed, Matrices, Matrix
from fedaudit.stats.classifiers.auc import exact_auc
from fedaudit.stats.classifiers.models import LinearScores
from fedaudit.stats.classifiers.predictions import cross_table
from fedaudit.stats.moments import Sums, Values

_NEVER = -1e30
"""The score of a level that a classifier was not trained on."""
_DECIMALS = 3


class SiteOffsets(Numbers):
    """A row of offsets for each of some sites."""

    sites: tuple[str, ...]
    offsets: Matrix

    def place_of(self, site: str) -> int:
        if site not in self.sites or len(self.offsets) != len(self.sites):
            raise Malformed("a site is asked to score, and is given no classifier")
        return self.sites.index(site)


class SiteModels(SiteOffsets):
    """A linear classifier of the target's levels for each of some sites."""

    weights: Matrices

    @classmethod
    def of(cls, models: Mapping[str, LinearScores], levels: Sequence[str]) -> "SiteModels":
        (components,) = {model.components for model in models.values()}
        weights = np.zeros((len(models), components, len(levels)))
        offsets = np.full((len(models), len(levels)), _NEVER)
        for place, model in enumerate(models.values()):
            columns = [levels.index(name) for name in model.classes]
            weights[place][:, columns] = model.weights
            offsets[place, columns] = model.offset
        return cls(sites=tuple(models), weights=weights, offsets=offsets)


class Unseen(Scoring):
    view: View
    models: SiteModels

    def model_of(self, rows: Rows) -> LinearScores:
        levels = rows.study.levels(self.by)
        place = self.models.place_of(rows.site)
        require_shape(self.models.weights, len(self.models.sites), self.view.width, len(levels))
        weights = self.models.weights[place]
        return LinearScores(classes=levels, components=len(weights), weights=weights, offset=self.models.offsets[place])


@statistic(Release.COUNTS)
def site_confusion(rows: Rows, query: Unseen) -> Values:
    """For one classifier, how many of the site's people at each level are predicted as each. Discloses those counts."""
    model = query.model_of(rows)
    x = rows.features(query.view)
    return Values(values=cross_table(model.classes, rows.values(str(query.by)), model.predict(x, np.zeros_like(x))))


@statistic(Release.SITE)
def site_auc(rows: Rows, query: Unseen) -> Values:
    """One classifier's AUC among the site's people, with three decimals. It is 0 where only one level occurs."""
    area = exact_auc(query.model_of(rows), rows.features(query.view), rows.values(str(query.by)))
    return Values(values=np.array(round(area or 0.0, _DECIMALS)))


class ShiftedMargins(Scoring):
    """A column of ``weights`` for each classifier of two classes, whose offset differs from site to site."""

    view: View
    weights: Matrix
    shifts: SiteOffsets


@statistic(Release.COUNTS)
def site_positives(rows: Rows, query: ShiftedMargins) -> Sums:
    """How many people there are, and how many each classifier gives to its second class. Discloses those counts."""
    offset: Array = query.shifts.offsets[query.shifts.place_of(rows.site)]
    require_shape(query.weights, query.view.width, len(offset))
    return Sums(n=rows.n, total=(rows.features(query.view) @ query.weights + offset > 0).sum(axis=0))
