"""What every template can use."""

from collections.abc import Sequence
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from fedaudit.analyses.registry import analyses_in
from fedaudit.harmonizers.study import harmonizations
from fedaudit.report.figures import Figure
from fedaudit.results import words
from fedaudit.results.labels import guarantee, guarantee_of_run
from fedaudit.results.rows import TableRow
from fedaudit.results.schema import Results

TEMPLATES = Environment(
    loader=PackageLoader("fedaudit.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters |= {
    "percent": words.percent,
    "decimal": words.decimal,
    "p_text": words.p_text,
    "size": words.size,
    "state": words.state,
    "cell": words.cell,
}
TEMPLATES.globals |= {"between": words.between, "guarantee": guarantee, "guarantee_of_run": guarantee_of_run}


def common_values(results: Results, figures: Sequence[Figure]) -> dict[str, Any]:
    """The names that all pages and sections get."""
    kinds: dict[str, type[TableRow]] = {}
    for analysis in analyses_in(results).values():
        kinds |= {kind.table: kind for kind in analysis.tables}

    def rows(table: str, **wanted: object) -> list[TableRow]:
        """Each row is checked against its class, because a node cannot trust the results that it is sent."""
        return results.rows(kinds[table], **wanted)

    def figures_of(group: str) -> list[Figure]:
        return [figure for figure in figures if figure.group == group]

    return {
        "results": results,
        "study": results.study,
        "rows": rows,
        "figures": figures_of,
        "has_points": any(figure.has_points for figure in figures),
        "is_harmonized": len(harmonizations(results.study)) > 1,
    }
