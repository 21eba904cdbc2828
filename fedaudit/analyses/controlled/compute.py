"""The ``controlled`` analysis: LDA on chosen cells of sites and diagnoses, to see what its accuracy is made of.

Every setting works in the consortium's components, with the consortium's covariance within cells, from one release
of cell means. A PCA of each pair would expose the whole span of that pair's rows.
"""

from asyncio import gather
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np
from pydantic import PositiveInt

from fedaudit.disclosure.refusals import Withheld
from fedaudit.disclosure.releases import Entries, Scope, allow
from fedaudit.errors import listing
from fedaudit.federation.federation import Federation
from fedaudit.federation.jobs import Degenerate, side_by_side
from fedaudit.harmonizers.study import plan_reduced, reduced, spaces
from fedaudit.protocol.affine import Affine, require_shape
from fedaudit.protocol.registry import Release, Rows, Scoring, statistic
from fedaudit.protocol.selection import TEST_ROWS, TRAINING_ROWS
from fedaudit.protocol.views import FittedRows, Numbers, Step, View
from fedaudit.protocol.wire import Array, Matrix, Vector
from fedaudit.results.rows import TableRow
from fedaudit.stats.classifiers.classes import Classes, Problem, class_moments, plan_classes, require_means
from fedaudit.stats.classifiers.discriminants import linear_discriminant
from fedaudit.stats.classifiers.models import LinearScores
from fedaudit.stats.classifiers.predictions import Predicting, allow_confusions, confusion
from fedaudit.stats.classifiers.scoring import Metrics
from fedaudit.stats.moments import OfView, Sums, allow_sums, sums

_PAIRS, _LEFT_OUT = "pairs of cells", "leaving the site out"
_FEWEST_COMPONENTS = 2

Cell = tuple[str, str]
"""A site and a level of the target."""
_ELSEWHERE = ""
"""Stands for all the sites whose cells are not released."""


class _Scored(TableRow):
    features: str
    harmonization: str
    accuracy: float
    balanced_accuracy: float
    accuracy_low: float
    accuracy_high: float
    n_test: int


class Controlled(_Scored):
    table = "controlled"
    site_a: str
    site_b: str
    setting: str
    """``within-site``, ``multi-site``, ``confounded`` or ``site-only``."""
    first: str
    second: str
    """The two classes, in words."""


class LeftOut(_Scored):
    """Trained on the other sites' training rows, and scored on this site's test rows."""

    table = "leave_one_site_out"
    site: str | None
    """None for all of them together."""


@dataclass(frozen=True)
class _Setting:
    name: str
    first: tuple[Cell, ...]
    second: tuple[Cell, ...]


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
    return Sums(n=rows.n, total=(rows.features(query.view) @ query.weights + query.offset > 0).sum(axis=0))


def releases(scope: Scope) -> Entries:
    study = scope.study
    if not study.target:
        return
    levels = study.levels(study.target)
    partners = min(len(study.sites) - 1, len(study.pairs) or len(study.sites))
    # A cell meets each other level within its site, and then each partner site in three ways.
    settings = (len(levels) - 1) + partners * (2 * (len(levels) - 1) + 1)
    if study.pairs:
        settings *= 2  # a pair may be named in both orders
    for features, name in spaces(study):
        scores = yield from plan_reduced(scope, features, name)
        yield from plan_classes(scope, Problem(scores, TRAINING_ROWS, study.target))
        leading = scores.planned(Leading)
        yield replace(allow_confusions(study, leading, TEST_ROWS, study.target, _LEFT_OUT, 1), separately=True)
        for level in levels:
            yield allow_sums(leading, TRAINING_ROWS.where(level), separately=True)
            query = {"view": leading, "rows": TEST_ROWS.where(level), "purpose": _PAIRS}
            yield allow(positives, {"n": (), "total": (settings,)}, separately=True, times=1, **query)


async def controlled(federation: Federation) -> list[TableRow]:
    jobs = {
        f"the controlled settings of {features} (harmonization {name})": _in_one_space(federation, features, name)
        for features, name in spaces(federation.study)
        if federation.study.target
    }
    return await side_by_side(federation, jobs)


class _Cells:
    """The cell means of one space, and the LDA for any grouping of them."""

    def __init__(self, levels: Classes, released: Mapping[Cell, Sums]) -> None:
        self.released, self.all = released, dict(released)
        for level, n, mean in zip(levels.names, levels.n, levels.means, strict=True):
            own = [cell for (_, at), cell in released.items() if at == level]
            if rest := n - sum(cell.n for cell in own):
                self.all[_ELSEWHERE, level] = Sums(n=rest, total=n * mean - sum(cell.total for cell in own))
        self._within = (levels.scatter - _between(list(self.all.values()))) / levels.n.sum()

    def lda(self, classes: Sequence[Sequence[Cell]]) -> LinearScores:
        """Each class is named by the level of its first cell."""
        groups = [[self.all[cell] for cell in cells] for cells in classes]
        n = np.array([sum(cell.n for cell in group) for group in groups])
        means = np.array([sum(cell.total for cell in group) for group in groups]) / n[:, None]
        scatter = n.sum() * self._within + _between([cell for group in groups for cell in group])
        return linear_discriminant(Classes(tuple(cells[0][1] for cells in classes), n, means, scatter))


def _between(cells: Sequence[Sums]) -> Array:
    return np.array([cell.total for cell in cells]).T @ np.array([cell.mean for cell in cells])


async def _in_one_space(federation: Federation, features: str, name: str) -> list[TableRow]:
    if not federation.sizes(TEST_ROWS):
        raise Degenerate("there are no test rows")
    components = (await reduced(federation, features, name)).scores
    scores = components.then(Leading(count=Count(value=_allowed_components(federation, components.width))))
    problem = Problem(components, TRAINING_ROWS, str(federation.study.target))
    require_means(federation, problem)
    names = federation.levels(TRAINING_ROWS)
    levels, by_level = await gather(
        class_moments(federation, problem),
        gather(*(federation.each(sums, OfView(view=scores, rows=TRAINING_ROWS.where(at))) for at in names)),
    )
    cells = _Cells(
        levels.leading(scores.width),
        {(site, at): own for at, sites in zip(names, by_level, strict=True) for site, own in sites.items()},
    )
    pairs, left_out = await gather(
        _pairs(federation, scores, name, cells), _leave_one_out(federation, scores, name, cells)
    )
    return [*pairs, *left_out]


def _allowed_components(federation: Federation, width: int) -> int:
    """Under a cap on columns for each person, as many as the smallest site with two levels may release by level."""
    if not (cap := federation.column_cap):
        return width
    by_level = [federation.sizes(TRAINING_ROWS.where(level)) for level in federation.levels(TRAINING_ROWS)]
    sizes = [n for site, n in federation.sizes(TRAINING_ROWS).items() if sum(site in own for own in by_level) > 1]
    allowed = min([width, *(int(cap * n) for n in sizes if cap * n >= _FEWEST_COMPONENTS)])
    if allowed < width:
        federation.note(
            "controlled_fewer_components",
            f"The controlled settings use the first {allowed} components only. With more, a site's means by "
            f"{federation.study.target} would go beyond max_columns_per_person.",
        )
    return allowed


def _settings(a: str, b: str, levels: Sequence[str]) -> Iterator[_Setting]:
    """The seven settings. With more than two levels, the first is set against each of the others."""
    control = levels[0]
    for case in levels[1:]:
        for site in (a, b):
            yield _Setting("within-site", ((site, control),), ((site, case),))
        yield _Setting("multi-site", ((a, control), (b, control)), ((a, case), (b, case)))
        for one, other in ((a, b), (b, a)):
            yield _Setting("confounded", ((one, control),), ((other, case),))
    for level in levels:
        yield _Setting("site-only", ((a, level),), ((b, level),))


async def _pairs(federation: Federation, scores: View, name: str, cells: _Cells) -> list[Controlled]:
    def query(level: str, weights: Array, offset: Array) -> Margins:
        return Margins(view=scores, rows=TEST_ROWS.where(level), purpose=_PAIRS, weights=weights, offset=offset)

    def may_be_scored(site: str, level: str) -> bool:
        return not federation.refusal(positives, query(level, np.zeros((scores.width, 1)), np.zeros(1)), site)

    usable = [cell for cell in cells.released if may_be_scored(*cell)]
    levels = federation.levels(TRAINING_ROWS)
    if small := sorted(
        {s for at in levels for s in federation.sizes(TRAINING_ROWS.where(at)) if (s, at) not in usable}
    ):
        federation.note(
            "controlled_omits_cells",
            f"The controlled settings omit cells of {listing(small, 50)}: they are too small, or cover one that is.",
            sites=small,
        )
    rows = [
        (pair, setting)
        for pair in federation.study.pairs or combinations(federation.sizes(TRAINING_ROWS), 2)
        for setting in _settings(*pair, levels)
        if set(setting.first + setting.second) <= set(usable)
    ]
    models = {setting: cells.lda([setting.first, setting.second]) for _, setting in rows}

    async def count(cell: Cell) -> dict[_Setting, Array]:
        """For each setting that the cell is in, how many of its test rows go to the first and the second class."""
        own = {setting: model for setting, model in models.items() if cell in setting.first + setting.second}
        if not own:
            return {}
        weights, offsets = np.array([m.weights for m in own.values()]), np.array([m.offset for m in own.values()])
        margins = query(cell[1], np.diff(weights)[..., 0].T, np.diff(offsets)[:, 0])
        found = await federation.at(cell[0], positives, margins)
        return dict(zip(own, np.column_stack([found.n - found.total, found.total]), strict=True))

    counts = dict(zip(usable, await gather(*map(count, usable)), strict=True))
    findings = []
    for (a, b), setting in rows:
        sides = (setting.first, setting.second)
        metrics = Metrics(np.array([sum(counts[cell][setting] for cell in side) for side in sides]))
        first, second = (f"{side[0][1]} at {' and '.join(site for site, _ in side)}" for side in sides)
        findings.append(
            Controlled(
                **_scored(scores, name, metrics), site_a=a, site_b=b, setting=setting.name, first=first, second=second
            )
        )
    return findings


async def _leave_one_out(federation: Federation, scores: View, name: str, cells: _Cells) -> list[LeftOut]:
    target = str(federation.study.target)

    async def score(site: str) -> Array | None:
        classes = {
            level: [cell for cell in cells.all if cell[1] == level and cell[0] != site]
            for level in federation.levels(TRAINING_ROWS)
        }
        if not all(classes.values()):
            return None
        models = (cells.lda(list(classes.values())),)
        query = Predicting(view=scores, rows=TEST_ROWS, purpose=_LEFT_OUT, by=target, models=models)
        try:
            return (await federation.at(site, confusion, query)).values[0]
        except Withheld:
            return None

    sites = sorted({site for site, _ in cells.released})
    counts: dict[str | None, Array] = {
        site: own for site, own in zip(sites, await gather(*map(score, sites)), strict=True) if own is not None
    }
    if counts:
        counts[None] = np.sum([*counts.values()], axis=0)
    return [LeftOut(**_scored(scores, name, Metrics(own)), site=site) for site, own in counts.items()]


def _scored(scores: View, name: str, metrics: Metrics) -> dict[str, Any]:
    low, high = metrics.accuracy_interval
    return {
        "features": scores.features,
        "harmonization": name,
        "accuracy": metrics.accuracy,
        "balanced_accuracy": metrics.balanced_accuracy,
        "accuracy_low": low,
        "accuracy_high": high,
        "n_test": metrics.counts.sum(),
    }
