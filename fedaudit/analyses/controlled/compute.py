"""The ``controlled`` analysis: LDA on chosen cells of sites and diagnoses, to see what its accuracy is made of.

Every setting works in the consortium's components, with the consortium's covariance within cells, from one release
of cell means. A PCA of each pair would expose the whole span of that pair's rows.
"""

from asyncio import gather
from collections import defaultdict
from collections.abc import Awaitable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fedaudit.analyses.controlled.cells import Cell, CellMoments, Setting, settings_of_pair
from fedaudit.analyses.controlled.confounding import confounding
from fedaudit.analyses.controlled.space import Leading, Margins, positives, space_of, training_cells
from fedaudit.analyses.controlled.unseen import unseen_sites
from fedaudit.config.study import Study
from fedaudit.disclosure.refusals import Withheld
from fedaudit.disclosure.releases import Entries, Scope, allow
from fedaudit.errors import listing
from fedaudit.federation.federation import Federation
from fedaudit.federation.jobs import Degenerate, side_by_side
from fedaudit.harmonizers.study import plan_reduced, spaces
from fedaudit.protocol.selection import TEST_ROWS, TRAINING_ROWS
from fedaudit.protocol.views import View
from fedaudit.protocol.wire import Array
from fedaudit.results.rows import TableRow
from fedaudit.stats.classifiers.classes import Problem, plan_classes
from fedaudit.stats.classifiers.predictions import Predicting, allow_confusions, confusion
from fedaudit.stats.classifiers.scoring import Metrics
from fedaudit.stats.gathering import gather_by_key
from fedaudit.stats.moments import allow_sums
from fedaudit.stats.site_pairs import compared_pairs, compared_sites

_PAIRS = "pairs of cells"
_LEFT_OUT = "leaving the site out"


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


def releases(scope: Scope) -> Entries:
    study = scope.study
    if not study.target:
        return
    levels = study.levels(study.target)
    settings = _most_settings_of_a_cell(study)
    for features, harmonization in spaces(study):
        scores = yield from plan_reduced(scope, features, harmonization)
        yield from plan_classes(scope, Problem(scores, TRAINING_ROWS, study.target))
        leading = scores.planned(Leading)
        yield replace(allow_confusions(study, leading, TEST_ROWS, study.target, _LEFT_OUT, 1), separately=True)
        for level in levels:
            yield allow_sums(leading, TRAINING_ROWS.where(level), separately=True)
            query = {"view": leading, "rows": TEST_ROWS.where(level), "purpose": _PAIRS}
            yield allow(positives, {"n": (), "total": (settings,)}, separately=True, times=1, **query)


def _most_settings_of_a_cell(study: Study) -> int:
    other_levels = len(study.levels(study.target)) - 1
    partners = len(study.sites) - 1
    if study.pairs:
        partners = min(partners, len(study.pairs))
    # Within its site, a cell meets each other level. With a partner site, it meets each other level in a multi-site
    # and in a confounded setting, and its own level in a site-only one.
    settings = other_levels + partners * (2 * other_levels + 1)
    if study.pairs:
        settings *= 2  # a pair may be named in both orders
    return settings


async def controlled(federation: Federation) -> list[TableRow]:
    """Score LDA in settings where only the target differs, only the site does, or both do.

    Returns
    -------
    list of TableRow
        A ``Controlled`` for each setting of each pair of sites, a ``LeftOut`` and an ``UnseenSite`` for each site
        that is held out of training in turn, and a ``Confounding`` for each point of a curve. There are none if the
        study has no target with levels.
    """
    jobs: dict[str, Awaitable[Sequence[TableRow]]] = {}
    if federation.study.target:
        for features, harmonization in spaces(federation.study):
            space = f"{features} (harmonization {harmonization})"
            jobs[f"the controlled settings of {space}"] = _in_one_space(federation, features, harmonization)
            jobs[f"the unseen sites of {space}"] = unseen_sites(federation, features, harmonization)
            jobs[f"the curve of confounding of {space}"] = confounding(federation, features, harmonization)
    return await side_by_side(federation, jobs)


async def _in_one_space(federation: Federation, features: str, harmonization: str) -> list[TableRow]:
    if not federation.sizes(TEST_ROWS):
        raise Degenerate("there are no test rows")
    space = await space_of(federation, features, harmonization)
    view = space.view
    moments = space.moments
    pairs, left_out = await gather(
        _pairs(federation, view, harmonization, moments), _leave_one_out(federation, view, harmonization, moments)
    )
    return [*pairs, *left_out]


async def _pairs(federation: Federation, view: View, harmonization: str, moments: CellMoments) -> list[Controlled]:
    """A row for each setting of each pair of sites, unless one of its cells is too small."""
    usable = _usable_cells(federation, view, moments)
    levels = federation.levels(TRAINING_ROWS)
    comparisons = []
    for site_a, site_b in federation.study.pairs or compared_pairs(federation, federation.sizes(TRAINING_ROWS)):
        for setting in settings_of_pair(site_a, site_b, levels):
            if all(cell in usable for cell in setting.cells):
                comparisons.append((site_a, site_b, setting))
    settings = list(dict.fromkeys(setting for _, _, setting in comparisons))
    counts = await _confusions(federation, view, moments, settings)
    scored = {
        setting: _scored_fields(view, harmonization, matrix) for setting, matrix in zip(settings, counts, strict=True)
    }

    rows = []
    for site_a, site_b, setting in comparisons:
        rows.append(
            Controlled(
                **scored[setting],
                site_a=site_a,
                site_b=site_b,
                setting=setting.name,
                first=_in_words(setting.first),
                second=_in_words(setting.second),
            )
        )
    return rows


def _usable_cells(federation: Federation, view: View, moments: CellMoments) -> set[Cell]:
    """The cells that released their training mean, and may also release counts of predictions."""
    usable = set()
    for cell in moments.released:
        any_classifier = _margins(view, cell, weights=np.zeros((view.width, 1)), offset=np.zeros(1))
        if not federation.refusal(positives, any_classifier, cell.site):
            usable.add(cell)
    omitted = sorted({cell.site for cell in training_cells(federation) if cell not in usable})
    if omitted:
        federation.note(
            "controlled_omits_cells",
            f"The controlled settings omit cells of {listing(omitted, 50)}: they are too small, or cover one that is.",
            sites=omitted,
        )
    return usable


def _margins(view: View, cell: Cell, weights: Array, offset: Array) -> Margins:
    return Margins(view=view, rows=TEST_ROWS.where(cell.level), purpose=_PAIRS, weights=weights, offset=offset)


async def _confusions(federation: Federation, view: View, moments: CellMoments, settings: Sequence[Setting]) -> Array:
    """A confusion matrix for each setting. Each cell is asked once, for all the settings that it is in."""
    counts = np.zeros((len(settings), 2, 2))
    if not settings:
        return counts
    weights, offsets = moments.margins(settings)
    numbers_of: dict[Cell, list[int]] = defaultdict(list)
    for number, setting in enumerate(settings):
        for cell in setting.cells:
            numbers_of[cell].append(number)

    asked = {}
    for cell, numbers in numbers_of.items():
        asked[cell] = federation.at(cell.site, positives, _margins(view, cell, weights[numbers].T, offsets[numbers]))
    for cell, answer in (await gather_by_key(asked)).items():
        numbers = numbers_of[cell]
        true_classes = [int(cell in settings[number].second) for number in numbers]
        counts[numbers, true_classes] += np.column_stack([answer.n - answer.total, answer.total])
    return counts


def _in_words(cells: Sequence[Cell]) -> str:
    """Such as "control at KKI and NYU"."""
    sites = " and ".join(cell.site for cell in cells)
    return f"{cells[0].level} at {sites}"


async def _leave_one_out(federation: Federation, view: View, harmonization: str, moments: CellMoments) -> list[LeftOut]:
    """A row for each of the ``compared_sites`` that can be left out and scored, and one for those together."""
    sites = sorted({cell.site for cell in moments.released}.intersection(compared_sites(federation)))
    answers = await gather_by_key({site: _confusion_when_left_out(federation, view, site, moments) for site in sites})
    counts = {site: matrix for site, matrix in answers.items() if matrix is not None}
    if not counts:
        return []
    rows = [LeftOut(**_scored_fields(view, harmonization, matrix), site=site) for site, matrix in counts.items()]
    together = np.sum(list(counts.values()), axis=0)
    return [*rows, LeftOut(**_scored_fields(view, harmonization, together), site=None)]


async def _confusion_when_left_out(federation: Federation, view: View, site: str, moments: CellMoments) -> Array | None:
    """None if some level occurs only at this site, or if the site may not release its counts."""
    classes = [moments.at_other_sites(site, level) for level in federation.levels(TRAINING_ROWS)]
    if not all(classes):
        return None
    model = moments.lda(classes)
    query = Predicting(view=view, rows=TEST_ROWS, purpose=_LEFT_OUT, by=federation.study.target, models=[model])
    try:
        answer = await federation.at(site, confusion, query)
    except Withheld:
        return None
    return answer.values[0]


def _scored_fields(view: View, harmonization: str, counts: Array) -> dict[str, Any]:
    """The fields that both tables have, from a confusion matrix."""
    metrics = Metrics(counts)
    low, high = metrics.accuracy_interval
    return {
        "features": view.features,
        "harmonization": harmonization,
        "accuracy": metrics.accuracy,
        "balanced_accuracy": metrics.balanced_accuracy,
        "accuracy_low": low,
        "accuracy_high": high,
        "n_test": metrics.counts.sum(),
    }
