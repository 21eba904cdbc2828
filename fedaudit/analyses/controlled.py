"""The ``controlled`` analysis: LDA on chosen cells of sites and diagnoses, to see what its accuracy is made of.

Every setting works in the consortium's components, with the consortium's covariance within cells, from one release
of cell means. A PCA of each pair would expose the whole span of that pair's rows.
"""

from asyncio import gather
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from fedaudit.analyses.base import Degenerate, Finding, analysis, side_by_side
from fedaudit.analyses.classifiers.classes import Classes, Problem, class_moments
from fedaudit.analyses.classifiers.discriminants import linear_discriminant
from fedaudit.analyses.classifiers.scoring import Metrics, Predicting, confusion
from fedaudit.analyses.harmonization.study import harmonizations, reduced
from fedaudit.analyses.moments import Linear, OfView, Sums, sums
from fedaudit.core.registry import Release, Rows, statistic
from fedaudit.core.selection import TEST_ROWS, TRAINING_ROWS
from fedaudit.core.views import View
from fedaudit.core.wire import Array
from fedaudit.errors import listing
from fedaudit.federation.federation import Federation, Withheld

Cell = tuple[str, str]
"""A site and a level of the target."""
_ELSEWHERE = ""
"""Stands for all the sites whose cells are not released."""


class _Scored(Finding):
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


@statistic(Release.COUNTS, serves=("controlled",))
def positives(rows: Rows, query: OfView) -> Sums:
    """How many people there are, and how many score above 0 in each dimension. Discloses those counts."""
    return Sums(n=rows.n, total=(rows.features(query.view) > 0).sum(axis=0))


@analysis
async def controlled(federation: Federation) -> list[Finding]:
    jobs = {
        f"the controlled settings of {features} (harmonization {name})": _in_one_space(federation, features, name)
        for features in (federation.study.features if federation.study.target else ())
        for name in harmonizations(federation.study)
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

    def lda(self, classes: Sequence[Sequence[Cell]]) -> Linear:
        groups = [[self.all[cell] for cell in cells] for cells in classes]
        n = np.array([sum(cell.n for cell in group) for group in groups])
        means = np.array([sum(cell.total for cell in group) for group in groups]) / n[:, None]
        scatter = n.sum() * self._within + _between([cell for group in groups for cell in group])
        return linear_discriminant(Classes(("",) * len(n), n, means, scatter))


def _between(cells: Sequence[Sums]) -> Array:
    return np.array([cell.total for cell in cells]).T @ np.array([cell.mean for cell in cells])


async def _in_one_space(federation: Federation, features: str, name: str) -> list[Finding]:
    if not federation.sizes(TEST_ROWS):
        raise Degenerate("there are no test rows")
    scores = (await reduced(federation, features, name)).scores
    levels = await class_moments(federation, Problem(scores, TRAINING_ROWS, str(federation.study.target)))
    by_level = await gather(
        *(federation.each(sums, OfView(view=scores, rows=TRAINING_ROWS.where(at))) for at in levels.names)
    )
    cells = _Cells(
        levels,
        {(site, at): own for at, sites in zip(levels.names, by_level, strict=True) for site, own in sites.items()},
    )
    pairs, left_out = await gather(
        _pairs(federation, scores, name, cells), _leave_one_out(federation, scores, name, cells)
    )
    return [*pairs, *left_out]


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
    def query(level: str, view: View = scores) -> OfView:
        return OfView(view=view, rows=TEST_ROWS.where(level))

    # Many classifiers' counts would locate the people of a small test cell, so it must be large too.
    usable = [
        (site, level)
        for site, level in cells.released
        if federation.is_large(site, TEST_ROWS.where(level)) and not federation.refusal(positives, query(level), site)
    ]
    levels = federation.levels(TRAINING_ROWS)
    if small := sorted(
        {s for at in levels for s in federation.sizes(TRAINING_ROWS.where(at)) if (s, at) not in usable}
    ):
        federation.notes.add(
            f"The controlled settings omit cells of {listing(small, 50)}: they are too small, or cover one that is."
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
        margins = Linear(weights=np.diff(weights)[..., 0].T, offset=np.diff(offsets)[:, 0])
        found = await federation.sum(positives, query(cell[1], scores.then(margins)), sites=[cell[0]])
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
        view, labels = scores.then(cells.lda(list(classes.values()))), federation.study.levels(target)
        query = Predicting(view=view, rows=TEST_ROWS, target=target, classes=tuple(classes), labels=labels)
        try:
            return (await federation.sum(confusion, query, sites=[site])).values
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
