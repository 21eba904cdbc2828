"""The figure of what each term explains."""

from collections.abc import Iterator

from fedaudit.analyses.permanova.variance.tables import Variance
from fedaudit.config.harmonizers import NONE
from fedaudit.config.study import SITE
from fedaudit.plots.charts import Chart
from fedaudit.plots.rows import Mark, Panel, Row, row_figure
from fedaudit.plots.theme import BLUE, ORANGE, SKY
from fedaudit.plots.ticks import in_percent
from fedaudit.results.schema import Results
from fedaudit.results.words import percent


def charts(results: Results) -> Iterator[Chart]:
    """A row for each term, the largest first, with a panel for its share alone and one given the others."""
    rows = results.rows(Variance)
    if not rows or not results.study.variables:
        return
    colours = {SITE: ORANGE, results.study.any_target: SKY}
    features = list(results.study.features)
    alone: dict[Row, Mark] = {}
    given_others: dict[Row, Mark] = {}
    for row in sorted(rows, key=lambda row: (features.index(row.features), -row.adjusted_r2)):
        text = "aliased" if row.aliased else percent(row.adjusted_r2)
        marks = alone if row.adjusted_for == NONE else given_others
        marks[Row(row.term, heading=row.features)] = Mark(row.adjusted_r2, text, colour=colours.get(row.term, BLUE))
    shares = [row.adjusted_r2 for row in rows]
    limits = (min(0, *shares), max(0.01, *shares))
    panels = [
        Panel("alone", alone, "bars", limits, tick_label=in_percent),
        Panel("given the others", given_others, "bars", limits, tick_label=in_percent),
    ]
    yield Chart("variables", "", row_figure("What explains the variance (adjusted R²)", panels))
