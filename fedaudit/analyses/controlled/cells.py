"""Cells of sites and levels, the ways to set them against each other, and the LDA for each way."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fedaudit.protocol.wire import Array
from fedaudit.stats.classifiers.classes import Classes
from fedaudit.stats.classifiers.discriminants import linear_discriminant, precision_of
from fedaudit.stats.classifiers.models import LinearScores
from fedaudit.stats.moments import Sums

ELSEWHERE = ""
"""Stands for all the sites whose cells are not released."""


class Cell(NamedTuple):
    """The people of one site at one level of the target."""

    site: str
    level: str


@dataclass(frozen=True)
class Setting:
    """Two classes to tell apart, each made of cells at one level."""

    name: str
    first: tuple[Cell, ...]
    second: tuple[Cell, ...]

    @property
    def cells(self) -> tuple[Cell, ...]:
        return self.first + self.second


def settings_of_pair(a: str, b: str, levels: Sequence[str]) -> Iterator[Setting]:
    """The seven settings of two sites and two levels. With more levels, the first is set against each other one.

    within-site
        Controls against cases, at one site. Only the target differs.
    multi-site
        Controls against cases, with both sites on each side.
    confounded
        One site's controls against the other's cases. Both the site and the target differ.
    site-only
        One site against the other, at the same level. Only the site differs.
    """
    control, *cases = levels
    for case in cases:
        yield Setting("within-site", (Cell(a, control),), (Cell(a, case),))
        yield Setting("within-site", (Cell(b, control),), (Cell(b, case),))
        yield Setting("multi-site", (Cell(a, control), Cell(b, control)), (Cell(a, case), Cell(b, case)))
        yield Setting("confounded", (Cell(a, control),), (Cell(b, case),))
        yield Setting("confounded", (Cell(b, control),), (Cell(a, case),))
    for level in levels:
        yield Setting("site-only", (Cell(a, level),), (Cell(b, level),))


class CellMoments:
    """The training rows' cell means in one space, and the consortium's covariance within cells.

    Parameters
    ----------
    levels
        The consortium's moments by level.
    released
        The sums of the cells that may release them. What they leave of a level's sum becomes one more cell.
    """

    def __init__(self, levels: Classes, released: Mapping[Cell, Sums]) -> None:
        self.released = list(released)
        self.levels = levels
        self.sums = dict(released)
        """Those of all cells, also of the ones that are ``ELSEWHERE``."""
        for level, n, mean in zip(levels.names, levels.n, levels.means, strict=True):
            at_level = [sums for cell, sums in released.items() if cell.level == level]
            n_elsewhere = n - sum(sums.n for sums in at_level)
            if n_elsewhere:
                total_elsewhere = n * mean - sum(sums.total for sums in at_level)
                self.sums[Cell(ELSEWHERE, level)] = Sums(n=n_elsewhere, total=total_elsewhere)
        self.within = (levels.scatter - self.scatter_of_means(list(self.sums))) / levels.n.sum()

    def at_other_sites(self, site: str, level: str) -> list[Cell]:
        """All cells at this level but that of ``site``."""
        return [cell for cell in self.sums if cell.level == level and cell.site != site]

    def lda(self, classes: Sequence[Sequence[Cell]]) -> LinearScores:
        """LDA of classes that are each made of cells. A class is named by the level of its first cell."""
        sizes = []
        totals = []
        all_cells: list[Cell] = []
        for cells in classes:
            sizes.append(sum(self.sums[cell].n for cell in cells))
            totals.append(sum(self.sums[cell].total for cell in cells))
            all_cells += cells
        n = np.array(sizes)
        names = tuple(cells[0].level for cells in classes)
        scatter = n.sum() * self.within + self.scatter_of_means(all_cells)
        return linear_discriminant(Classes(names, n, np.array(totals) / n[:, None], scatter))

    def margins(self, settings: Sequence[Setting]) -> tuple[Array, Array]:
        """``lda`` for many settings at once, as the second class's score less the first's.

        Returns
        -------
        weights, offsets
            A row of weights and an offset for each setting.
        """
        cells = list(dict.fromkeys(cell for setting in settings for cell in setting.cells))
        places = {cell: place for place, cell in enumerate(cells)}
        cell_means = np.array([self.sums[cell].mean for cell in cells])
        people = np.zeros((len(settings), 2, len(cells)))  # settings by classes by cells
        for number, setting in enumerate(settings):
            for side, of_class in enumerate((setting.first, setting.second)):
                for cell in of_class:
                    people[number, side, places[cell]] = self.sums[cell].n
        n = people.sum(axis=2)
        means = people @ cell_means / n[..., None]

        # A class of several cells adds their spread to the covariance. All other settings share one inverse.
        class_weights = means @ precision_of(self.within)
        mixed = np.array([len(setting.cells) > 2 for setting in settings])
        if mixed.any():
            of_cells = cell_means.T * people[mixed].sum(axis=1)[:, None] @ cell_means
            of_classes = means[mixed].transpose(0, 2, 1) * n[mixed][:, None] @ means[mixed]
            spread = (of_cells - of_classes) / n[mixed].sum(axis=1)[:, None, None]
            class_weights[mixed] = means[mixed] @ precision_of(self.within + spread)
        class_offsets = np.log(n) - (means * class_weights).sum(axis=2) / 2
        return class_weights[:, 1] - class_weights[:, 0], class_offsets[:, 1] - class_offsets[:, 0]

    def scatter_of_means(self, cells: Sequence[Cell]) -> Array:
        """Σ n·mmᵀ over the cells' means m."""
        totals = np.array([self.sums[cell].total for cell in cells])
        means = np.array([self.sums[cell].mean for cell in cells])
        return totals.T @ means
