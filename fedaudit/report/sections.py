"""The sections of the report that show each analysis's evidence."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from jinja2 import Template
from markupsafe import Markup

from fedaudit.analyses.base import Analysis, BuiltInAnalysis
from fedaudit.analyses.registry import ANALYSES, analyses_in
from fedaudit.report.figures import Figure
from fedaudit.report.tables import cells_of
from fedaudit.report.templating import TEMPLATES, common_values
from fedaudit.results.schema import CONCLUSIONS, Results

_MACROS = '{% from "parts.html" import membership_table, plain_table, show, table with context %}'
_PLAIN_SECTION = "{{ show(its_figures) }}{% for name in its_tables %}{{ plain_table(name) }}{% endfor %}"


@dataclass(frozen=True)
class Section:
    title: str
    html: Markup


def sections(results: Results, figures: Sequence[Figure], maps: Mapping[str, str]) -> dict[str, Section]:
    """A section for each analysis that has results, under its anchor in the page.

    Tables that belong to no loaded analysis share a last section, so that no result is silently missing.
    """
    values = common_values(results, figures)
    values["maps"] = maps
    values["cells_of"] = lambda table: cells_of(results.tables.get(table, []))

    found = {}
    unclaimed = [table for table, rows in results.tables.items() if rows and table not in CONCLUSIONS]
    for name, analysis in analyses_in(results).items():
        tables = [kind.table for kind in analysis.tables]
        unclaimed = [table for table in unclaimed if table not in tables]
        opening = analysis.section_tables() if isinstance(analysis, BuiltInAnalysis) else tables[:1]
        if any(results.tables.get(table) for table in opening):
            its_figures = [figure for figure in figures if figure.analysis == name]
            its_values = {"its_figures": its_figures, "its_tables": tables, **_extra_values(analysis, results)}
            html = _render(analysis.section or _PLAIN_SECTION, values | its_values)
            found[name] = Section(analysis.title, html)
    if unclaimed:
        html = _render(_PLAIN_SECTION, values | {"its_figures": [], "its_tables": unclaimed})
        found["other-tables"] = Section("Other tables", html)
    return found


def unloaded_plugins(results: Results) -> list[str]:
    """The study's analyses whose findings, figures and sentences cannot be made here."""
    return [name for name in results.study.analyses if name not in ANALYSES]


def _extra_values(analysis: Analysis, results: Results) -> Mapping[str, Any]:
    return analysis.section_values(results) if isinstance(analysis, BuiltInAnalysis) else {}


def _render(section: str, values: Mapping[str, Any]) -> Markup:
    return Markup(_compiled(section).render(values))


@cache
def _compiled(section: str) -> Template:
    return TEMPLATES.from_string(_MACROS + section)
