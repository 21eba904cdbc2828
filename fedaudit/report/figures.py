"""The consortium's figures, as SVG. No participant is a point in them."""

from dataclasses import dataclass

from fedaudit.analyses.registry import analyses_in, has_rows
from fedaudit.plots.charts import style, to_svg
from fedaudit.results.labels import stamp
from fedaudit.results.schema import Results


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
    drawn = []
    with style():
        for name, analysis in analyses_in(results).items():
            if not has_rows(analysis, results):
                continue
            for chart in analysis.charts(results):
                svg = to_svg(chart.figure, stamp(results.study))
                drawn.append(Figure(chart.group, chart.subject, svg, name))
    return drawn
