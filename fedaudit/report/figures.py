"""The figures of a run. They follow from its results, and have points only if the rows' holder adds the people."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

from fedaudit.analyses.base import Analysis
from fedaudit.analyses.projections.points import Scores
from fedaudit.analyses.registry import analyses_in, has_rows
from fedaudit.plots.charts import Chart, style, to_svg
from fedaudit.results.labels import stamp
from fedaudit.results.schema import CONCLUSIONS, Results

PROJECTIONS = "projections"


@dataclass(frozen=True)
class Figure:
    """A chart that has been drawn."""

    group: str
    subject: str
    """Empty if the group has one figure."""
    svg: str
    analysis: str | None = None
    """The analysis that drew it. None for those of a site's own report."""
    has_points: bool = False
    """Whether it was drawn with everyone's rows at hand."""

    @property
    def name(self) -> str:
        return name_of(self)


def name_of(chart: Chart | Figure) -> str:
    """That of its files, without an ending."""
    return f"{chart.group}_{chart.subject}" if chart.subject else chart.group


def charts_of(name: str, results: Results, people: Scores | None = None) -> Iterable[Chart]:
    """The charts of one analysis, which are drawn as they are asked for. Do that inside `style`."""
    analysis = analyses_in(results)[name]
    if not has_rows(analysis, results):
        return ()
    if people is not None and name == PROJECTIONS:
        from fedaudit.analyses.projections.point_figures import charts

        return charts(results, people)
    return analysis.charts(results)


def figures(results: Results, people: Scores | None = None) -> list[Figure]:
    """Draw the figures of every analysis that has results. With ``people``, the projections show them as points."""
    tables = {name: rows for name, rows in results.tables.items() if name not in CONCLUSIONS}
    evidence = results.model_copy(update={"tables": tables}).model_dump_json()
    drawn: list[Figure] = []
    for name, analysis in analyses_in(results).items():
        if people is not None and name == PROJECTIONS:
            drawn += _drawn(name, results, people)
        else:
            drawn += _drawn_from_json(name, analysis, evidence)
    return drawn


@lru_cache(maxsize=16)
def _drawn_from_json(name: str, _analysis: Analysis, results_json: str) -> tuple[Figure, ...]:
    """The coordinator and the nodes of a simulation in one process want the same figures, so the last are kept."""
    return _drawn(name, _parsed(results_json), None)


@lru_cache(maxsize=1)
def _parsed(results_json: str) -> Results:
    return Results.model_validate_json(results_json)


def _drawn(name: str, results: Results, people: Scores | None) -> tuple[Figure, ...]:
    drawn = []
    with style():
        for chart in charts_of(name, results, people):
            svg = to_svg(chart.figure, stamp(results))
            drawn.append(Figure(chart.group, chart.subject, svg, name, has_points=people is not None))
    return tuple(drawn)
