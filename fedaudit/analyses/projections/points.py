"""Each person's place in the projections. Only whoever holds all the rows has these: no statistic gives them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fedaudit.analyses.projections.compute import Plane, planes_of
from fedaudit.config.study import SITE, Study
from fedaudit.protocol.selection import TRAINING_ROWS
from fedaudit.protocol.site_data import SiteData
from fedaudit.protocol.views import View
from fedaudit.protocol.wire import Array
from fedaudit.results.schema import Results
from fedaudit.stats.classifiers.classes import Classes


@dataclass(frozen=True)
class Scores:
    """People's principal components, with what a figure colours them by. It has no ids."""

    sites: NDArray[np.str_]
    targets: NDArray[np.generic]
    """Each person's level or value of the target. Zeros in a study without one."""
    is_training: NDArray[np.bool_]
    in_view: Mapping[str, Array]
    """People by components, under the key of each view that a `Plane` names."""

    @classmethod
    def at_site(cls, data: SiteData, results: Results, views: Mapping[str, View]) -> Self:
        """Put one site's rows through the scaling, the harmonizers and the components that a run has found."""
        cohort = data.cohort
        target = results.study.any_target
        keys = dict.fromkeys(plane.view for plane in results.rows(Plane))
        return cls(
            sites=np.full(len(cohort.ids), cohort.site),
            targets=np.asarray(cohort.variables[target]) if target else np.zeros(len(cohort.ids)),
            is_training=data.mask(TRAINING_ROWS),
            in_view={key: data.evaluate(views[key]) for key in keys},
        )

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """The people of all parts, one part after the other."""
        return cls(
            sites=np.concatenate([part.sites for part in parts]),
            targets=np.concatenate([part.targets for part in parts]),
            is_training=np.concatenate([part.is_training for part in parts]),
            in_view={key: np.vstack([part.in_view[key] for part in parts]) for key in parts[0].in_view},
        )

    def write(self, path: Path) -> None:
        np.savez(path, self.sites, self.targets, self.is_training, list(self.in_view), *self.in_view.values())

    @classmethod
    def read(cls, path: Path) -> Self:
        with np.load(path) as file:
            sites, targets, is_training, keys, *arrays = file.values()
        return cls(sites, targets, is_training, dict(zip(keys.tolist(), arrays, strict=True)))

    def coordinates(self, plane: Plane, by: str, study: Study) -> Array | None:
        """Everyone's two coordinates in the panel of this plane, in the figure by site or by the target.

        Results hold the discriminants of the sites alone, so those of the target are found here, from the training
        rows. None if it has no discriminant: a continuous target has none.
        """
        scores = self.in_view[plane.view]
        if by == SITE or plane.method == "pca":
            return scores @ np.array(plane.axes)
        levels = [level for level in study.levels(study.target) if level in self.targets[self.is_training]]
        if len(levels) < 2:
            return None
        training = scores[self.is_training]
        at_levels = [training[self.targets[self.is_training] == level] for level in levels]
        classes = Classes(
            names=tuple(levels),
            n=np.array([len(rows) for rows in at_levels], float),
            means=np.array([rows.mean(axis=0) for rows in at_levels]),
            scatter=training.T @ training,
        )
        return scores @ planes_of(classes)[plane.method]
