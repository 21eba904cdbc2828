"""The HTML reports. Each is one file that loads nothing and runs no script."""

import base64
from collections.abc import Sequence
from functools import partial
from typing import Any

from fedaudit.analyses.base import BuiltInAnalysis
from fedaudit.analyses.decoding.maps import BrainMap
from fedaudit.analyses.leakage.identification import identification
from fedaudit.analyses.permanova.significance import with_interval
from fedaudit.analyses.registry import analyses_in
from fedaudit.report.figures import Figure
from fedaudit.report.manuscript import methods
from fedaudit.report.sections import sections, unloaded_plugins
from fedaudit.report.templating import TEMPLATES, common_values
from fedaudit.results.design import design_statements, design_warnings
from fedaudit.results.labels import privacy_label
from fedaudit.results.schema import Results
from fedaudit.verdicts.choices import choices, sharing_warning
from fedaudit.verdicts.comparison import Evidence, candidates
from fedaudit.verdicts.differences import NEGLIGIBLE
from fedaudit.verdicts.findings import findings_in
from fedaudit.verdicts.order import RULE, Order
from fedaudit.verdicts.ranking import best_in_words, ranking
from fedaudit.verdicts.scorecard import comparisons
from fedaudit.verdicts.verdict import verdicts

_SCORECARD = (
    *("site_adjusted_r2", "site_strongest", "target_adjusted_r2", "target_lda", "target_within_sites"),
    *("target_r2", "target_r_within_sites", "age_r2"),
)


def render(template: str, results: Results, figures: Sequence[Figure], **more: Any) -> str:
    """A whole page, with the verdicts and findings that every page opens with."""
    return TEMPLATES.get_template(template).render(
        **common_values(results, figures),
        privacy=privacy_label(results),
        design=design_statements(results.study),
        design_warnings=list(design_warnings(results)),
        verdicts=verdicts(results),
        choices=choices(results),
        sharing_warning=sharing_warning(results.study),
        concerns=findings_in(results),
        rules=_evidence_of_rules(results),
        **more,
    )


def consortium_page(results: Results, figures: Sequence[Figure], maps: Sequence[BrainMap] = ()) -> str:
    """The report that the coordinator and every site get."""
    scorecard = comparisons(results)
    measured = []
    for column in _SCORECARD:
        if any(getattr(row, column) is not None for row in scorecard):
            measured.append(column)
    order = Order(Evidence(results))
    evidence = sections(results, figures, maps={brain_map.title: _data_url(brain_map.svg) for brain_map in maps})
    absent = []
    for name, analysis in analyses_in(results).items():
        is_beside_the_point = isinstance(analysis, BuiltInAnalysis) and not analysis.suits(results.study)
        if name not in evidence and not is_beside_the_point:
            absent.append(analysis.title.lower())
    return render(
        "consortium.html",
        results,
        figures,
        evidence=evidence,
        absent=absent,
        unloaded_plugins=unloaded_plugins(results),
        comparisons=scorecard,
        columns=measured,
        order=order,
        ranking=ranking(results, order),
        ranking_rule=RULE,
        best_in_words=best_in_words,
        negligible=NEGLIGIBLE,
        candidates=partial(candidates, results, evidence=order.evidence),
        identification=partial(identification, results),
        with_interval=partial(with_interval, results),
        methods=methods(results),
    )


def notebook_display(results: Results, notes: Sequence[str]) -> str:
    """The ranking and the verdicts as a piece of HTML, with their details, the findings and these notes folded."""
    order = Order(Evidence(results))
    places = ranking(results, order)[: len(order.ranks)]
    best = best_in_words(order) if len(places) > 1 else None
    return render("notebook.html", results, (), notes=notes, order=order, ranking=places, best=best)


def _evidence_of_rules(results: Results) -> dict[str, str]:
    """For each rule, the section that shows what it found."""
    evidence = {}
    for name, analysis in analyses_in(results).items():
        for rule in analysis.rules:
            evidence[rule.name] = rule.evidence or name
    return evidence


def _data_url(svg: bytes) -> str:
    return f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"
