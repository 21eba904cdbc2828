"""The consortium's figures, as SVG. No participant is a point in them."""

from dataclasses import dataclass
from functools import lru_cache

from fedaudit.analyses.base import Analysis
from fedaudit.analyses.registry import analyses_in, has_rows
from fedaudit.plots.charts import style, to_svg
from fedaudit.results.labels import stamp
from fedaudit.results.schema import CONCLUSIONS, Results


@dataclass(frozen=True)
class Figure:
    """A chart that has been drawn."""

    section: str
    """The group of the chart."""
    subject: str
    """Empty if the group has one figure."""
    svg: str
    analysis: str | None = None
    """The analysis that drew it. None for those of a site's own report."""

    @property
    def name(self) -> str:
        return f"{self.section}_{self.subject}" if self.subject else self.section


def figures(results: Results) -> list[Figure]:
    """Draw the figures of every analysis that has results."""
    tables = {name: rows for name, rows in results.tables.items() if name not in CONCLUSIONS}
    evidence = results.model_copy(update={"tables": tables}).model_dump_json()
    return list(_drawn(evidence, tuple(analyses_in(results).items())))


@lru_cache(maxsize=1)
def _drawn(results_json: str, analyses: tuple[tuple[str, Analysis], ...]) -> tuple[Figure, ...]:
    """The coordinator and the nodes of a simulation in one process want the same figures, so the last are kept."""
    results = Results.model_validate_json(results_json)
    drawn = []
    with style():
        for name, analysis in analyses:
            if not has_rows(analysis, results):
                continue
            for chart in analysis.charts(results):
                svg = to_svg(chart.figure, stamp(results))
                drawn.append(Figure(chart.group, chart.subject, svg, name))
    return tuple(drawn)
