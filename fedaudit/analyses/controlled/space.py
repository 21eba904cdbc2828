"""The components in which the controlled settings work, and the sites' means by level in them."""

from asyncio import gather
from collections import Counter
from dataclasses import dataclass

import numpy as np
from pydantic import PositiveInt

from fedaudit.analyses.controlled.cells import Cell, CellMoments
from fedaudit.federation.federation import Federation, once
from fedaudit.harmonizers.study import reduced
from fedaudit.protocol.affine import Affine, require_shape
from fedaudit.protocol.registry import Release, Rows, Scoring, statistic
from fedaudit.protocol.selection import TRAINING_ROWS
from fedaudit.protocol.views import FittedRows, Numbers, Step, View
from fedaudit.protocol.wire import Matrix, Vector
from fedaudit.stats.classifiers.classes import Problem, class_moments, require_means
from fedaudit.stats.moments import OfView, Sums, sums

_FEWEST_COMPONENTS = 2
"""A site that may release fewer than this is left out, and does not lower the number for the others."""


class Count(Numbers):
    value: PositiveInt


class Leading(Step):
    """The first few components."""

    count: Count

    def width(self, before: int) -> int:
        return min(before, self.count.value)

    def affine(self, width: int, fitted: FittedRows | None) -> Affine:
        return Affine(kept=np.arange(width) < self.count.value)


class Margins(Scoring):
    """A column of ``weights`` for each classifier of two classes."""

    view: View
    weights: Matrix
    offset: Vector


@statistic(Release.COUNTS)
def positives(rows: Rows, query: Margins) -> Sums:
    """How many people there are, and how many each classifier gives to its second class. Discloses those counts."""
    require_shape(query.weights, query.view.width, len(query.offset))
    margins = rows.features(query.view) @ query.weights + query.offset
    return Sums(n=rows.n, total=(margins > 0).sum(axis=0))


@dataclass(frozen=True)
class Space:
    """One feature set under one harmonization, in the leading components."""

    harmonization: str
    view: View
    moments: CellMoments


@once
async def space_of(federation: Federation, features: str, harmonization: str) -> Space:
    """Ask for the training rows' moments by level, and for the mean of each cell that may release it."""
    components = await reduced(federation, features, harmonization)
    count = _allowed_components(federation, components.scores.width)
    view = components.scores.then(Leading(count=Count(value=count)))

    problem = Problem(components.scores, TRAINING_ROWS, str(federation.study.target))
    require_means(federation, problem)
    level_names = federation.levels(TRAINING_ROWS)
    queries = [OfView(view=view, rows=TRAINING_ROWS.where(level)) for level in level_names]
    levels, answers = await gather(
        class_moments(federation, problem), gather(*(federation.each(sums, query) for query in queries))
    )
    released = {}
    for level, by_site in zip(level_names, answers, strict=True):
        for site, of_cell in by_site.items():
            released[Cell(site, level)] = of_cell
    return Space(harmonization, view, CellMoments(levels.leading(view.width), released))


def _allowed_components(federation: Federation, width: int) -> int:
    """Under a cap on columns for each person, as many as the smallest site with two levels may release by level."""
    if not federation.column_cap:
        return width
    levels_at = Counter(cell.site for cell in training_cells(federation))
    allowed = width
    for site, n in federation.sizes(TRAINING_ROWS).items():
        columns = int(federation.column_cap * n)
        if levels_at[site] > 1 and columns >= _FEWEST_COMPONENTS:
            allowed = min(allowed, columns)
    if allowed < width:
        federation.note(
            "controlled_fewer_components",
            f"The controlled settings use the first {allowed} components only. With more, a site's means by "
            f"{federation.study.target} would go beyond max_columns_per_person.",
        )
    return allowed


def training_cells(federation: Federation) -> list[Cell]:
    """All cells that hold training rows, whether or not they may release anything."""
    cells = []
    for level in federation.levels(TRAINING_ROWS):
        cells += [Cell(site, level) for site in federation.sizes(TRAINING_ROWS.where(level))]
    return cells
