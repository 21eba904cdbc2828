"""Whether an accuracy holds at a new site: LDA is trained without each site in turn, and scored on all its people."""

from asyncio import gather
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from fedaudit.analyses.controlled import refitting
from fedaudit.analyses.controlled.refitting import Trained
from fedaudit.analyses.controlled.site_scores import SiteModels, Unseen, site_auc, site_confusion
from fedaudit.analyses.controlled.space import Leading, space_of
from fedaudit.analyses.controlled.subtracting import Subtraction
from fedaudit.config.harmonizers import NONE
from fedaudit.config.study import Study
from fedaudit.disclosure.releases import Entries, Scope, allow, releases_of
from fedaudit.errors import listing
from fedaudit.federation.federation import Federation
from fedaudit.federation.jobs import Degenerate
from fedaudit.harmonizers.study import plan_reduced, reduced, spaces
from fedaudit.protocol.selection import ALL_ROWS, TEST_ROWS, TRAINING_ROWS, Selection
from fedaudit.protocol.views import View
from fedaudit.protocol.wire import Array
from fedaudit.results.rows import TableRow
from fedaudit.results.schema import Results
from fedaudit.stats.classifiers.auc import Auc, auc_columns
from fedaudit.stats.classifiers.classes import Problem, require_means
from fedaudit.stats.classifiers.scoring import Metrics, Z, score_interval
from fedaudit.stats.moments import OfView, allow_triangle, class_scatter, symmetric

_PURPOSE = "an unseen site"
_Z_TOGETHER = Z * np.sqrt(2)
"""Each site trains the others' classifiers and is tested by theirs. That can double the variance of their mean."""


class UnseenSite(TableRow):
    """LDA that was trained without a site, and scored on all its people, or under a strict policy on its test rows.

    Intervals are at 95 %.
    """

    table = "unseen_sites"
    features: str
    harmonization: str
    site: str | None
    """None for all of them together. Its AUC is the mean of the sites' own, and so compares nobody across sites."""
    form: Literal["exact", "approximate"]
    still_in: str
    """What the site's rows had a share in although it was left out. It is empty for the exact form."""
    accuracy: float
    accuracy_low: float
    accuracy_high: float
    balanced_accuracy: float
    balanced_accuracy_low: float
    balanced_accuracy_high: float
    auc: float | None
    """None where the site's people are all at one level."""
    auc_low: float | None
    auc_high: float | None
    components: int | None = None
    """How many LDA saw. A cap on columns can leave far fewer than the study's."""
    n_train: int | None
    n_test: int


@releases_of("controlled", version=2)
def _releases(scope: Scope) -> Entries:
    study = scope.study
    if not study.target:
        return
    for features, harmonization in spaces(study):
        if _needs_labels(study, harmonization):
            continue
        scores = yield from plan_reduced(scope, features, harmonization)
        yield allow_triangle(class_scatter, scores, TRAINING_ROWS, separately=True)
        yield from _plan_scoring(scope, scores.planned(Leading))
        if refitting.is_wanted(study, scope.widths[features], harmonization, is_held=scope.is_held):
            yield from refitting.plan_moments(scope, features, harmonization)
            for site in study.sites:
                view = refitting.planned_view(scope, features, harmonization, site)
                yield from (replace(entry, sites=(site,)) for entry in _plan_scoring(scope, view))


def who_is_scored(results: Results) -> str:
    """The people of an unseen site on whom its row rests, for a sentence."""
    is_strict = any(note.code == "unseen_sites_on_test_rows" for note in results.coded_notes)
    return "its test participants" if is_strict else "all of its participants"


def _scored_rows(is_strict: bool) -> Selection:
    """A dishonest coordinator can aim a classifier at anyone who is scored. Strict sites spare their training rows."""
    return TEST_ROWS if is_strict else ALL_ROWS


def _plan_scoring(scope: Scope, view: View) -> Entries:
    study = scope.study
    query: dict[str, Any] = {
        "view": view,
        "rows": _scored_rows(scope.is_strict),
        "purpose": _PURPOSE,
        "by": study.target,
    }
    levels = len(study.levels(study.target))
    yield allow(site_confusion, {"values": (levels, levels)}, separately=True, **query)
    yield allow(site_auc, {"values": ()}, separately=True, **query)


def _needs_labels(study: Study, harmonization: str) -> bool:
    return harmonization != NONE and study.target in study.covariates


@dataclass(frozen=True)
class _Scored:
    trained: Trained
    confusion: Array
    auc: Auc | None


async def unseen_sites(federation: Federation, features: str, harmonization: str) -> list[UnseenSite]:
    """A row for each site that can be left out and scored, and one for all of those together."""
    federation.require_approval(2)
    if _needs_labels(federation.study, harmonization):
        raise Degenerate("a harmonizer with the target among its covariates would write it into an unseen site's rows")
    trained = await _trained_without_each(federation, features, harmonization)
    by_view: dict[View, dict[str, Trained]] = defaultdict(dict)
    for site, each in trained.items():
        by_view[each.view][site] = each
    scored: dict[str, _Scored] = {}
    for answers in await gather(*(_score(federation, view, of_sites) for view, of_sites in by_view.items())):
        scored |= answers
    _note_limits(federation, harmonization, [site for site in trained if site not in scored])
    if not scored:
        return []
    rows = [_row(features, harmonization, site, [answer]) for site, answer in scored.items()]
    return [*rows, _row(features, harmonization, None, list(scored.values()))]


async def _trained_without_each(federation: Federation, features: str, harmonization: str) -> dict[str, Trained]:
    """By the exact form if every site's own moments may leave, and otherwise by the approximate one."""
    held = await refitting.held_sites(federation, features, harmonization)
    subtraction = None if held else await _subtraction(federation, features, harmonization)
    trained = {}
    for site in federation.sites:
        try:
            if subtraction:
                trained[site] = subtraction.without(site, str(federation.study.target))
            elif held:
                trained[site] = await refitting.refitted(federation, features, harmonization, held, site)
        except Degenerate as reason:
            federation.omit(f"{features} (harmonization {harmonization}) without {site}", reason)
    return trained


async def _subtraction(federation: Federation, features: str, harmonization: str) -> Subtraction:
    scores = (await reduced(federation, features, harmonization)).scores
    require_means(federation, Problem(scores, TRAINING_ROWS, str(federation.study.target)))
    space, released = await gather(
        space_of(federation, features, harmonization),
        federation.each(class_scatter, OfView(view=scores, rows=TRAINING_ROWS)),
    )
    leading = slice(space.view.width)
    scatters = {site: symmetric(upper, scores.width)[leading, leading] for site, upper in released.items()}
    return Subtraction(space, scatters)


async def _score(federation: Federation, view: View, trained: Mapping[str, Trained]) -> dict[str, _Scored]:
    """Each site scores its own classifier in this view. Those that may not release their counts are absent."""
    target = federation.study.target
    levels = federation.study.levels(target)
    models = SiteModels.of({site: each.model for site, each in trained.items()}, levels)
    query = Unseen(view=view, rows=_scored_rows(federation.is_strict), purpose=_PURPOSE, by=target, models=models)
    sites = [site for site in trained if not federation.refusal(site_auc, query, site)]
    counts, areas = await gather(
        federation.each(site_confusion, query, sites=sites), federation.each(site_auc, query, sites=sites)
    )
    scored = {}
    for site in sites:
        matrix = counts[site].values
        sizes = dict(zip(levels, matrix.sum(axis=1), strict=True))
        scored[site] = _Scored(trained[site], matrix, Auc.of_site(float(areas[site].values), sizes))
    return scored


def _note_limits(federation: Federation, harmonization: str, unscored: Sequence[str]) -> None:
    study = federation.study
    if federation.is_strict:
        federation.note(
            "unseen_sites_on_test_rows",
            "Each unseen site is scored on its test rows, and not on all its people. A site's policy sets "
            "allow_dominant = false, which keeps counts of predictions away from training participants.",
        )
    if unscored:
        federation.note(
            "unseen_site_not_scored",
            f"{listing(unscored, 50)} is not scored as an unseen site: its own counts of predictions by "
            f"{study.target} may not leave.",
            sites=unscored,
        )
    if harmonization != NONE and (level := study.harmonizers[harmonization].fit_on):
        federation.note(
            "unseen_site_uses_labels",
            f"{harmonization} is fitted on the level {level}, so an unseen site must know who is at that level to "
            "enrol. Its accuracy there is no estimate for a site without labels.",
        )


def _row(features: str, harmonization: str, site: str | None, scored: Sequence[_Scored]) -> UnseenSite:
    z = Z if site else _Z_TOGETHER
    metrics = Metrics(np.sum([each.confusion for each in scored], axis=0))
    accuracy_low, accuracy_high = score_interval(metrics.hits.sum(), metrics.counts.sum(), z)
    balanced_low, balanced_high = metrics.balanced_interval_at(z)
    still_in = max((each.trained.still_in for each in scored), key=len)
    return UnseenSite(
        features=features,
        harmonization=harmonization,
        site=site,
        form="approximate" if still_in else "exact",
        still_in=", ".join(still_in),
        accuracy=metrics.accuracy,
        accuracy_low=accuracy_low,
        accuracy_high=accuracy_high,
        balanced_accuracy=metrics.balanced_accuracy,
        balanced_accuracy_low=balanced_low,
        balanced_accuracy_high=balanced_high,
        **auc_columns([each.auc for each in scored], z),
        components=min(each.trained.model.components for each in scored),
        n_train=scored[0].trained.n if site else None,
        n_test=metrics.counts.sum(),
    )
