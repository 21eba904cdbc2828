"""The figures of how the sites' features differ."""

from collections.abc import Iterator

from fedaudit.analyses.permanova.compute import Permanova
from fedaudit.analyses.permanova.significance import ends
from fedaudit.config.harmonizers import NONE
from fedaudit.config.study import SITE
from fedaudit.plots.canvas import ORANGE, SKY, Charts, Key
from fedaudit.plots.charts import Chart
from fedaudit.plots.rows import Mark, Panel, Row, in_percent, row_chart
from fedaudit.results.schema import Results
from fedaudit.results.words import percent, state


def variance_chart(results: Results) -> Charts:
    if not (rows := results.rows(Permanova)):
        return
    marks: dict[str, dict[Row, Mark]] = {row.term: {} for row in rows}
    for row in rows:
        label = f"{state(row.harmonization)}, {row.rows} rows{', given the rest' * (row.adjusted_for != NONE)}"
        colour = ORANGE if row.term == SITE else SKY
        marks[row.term][row.features, label] = Mark(
            row.adjusted_r2, percent(row.adjusted_r2), row.adjusted_r2_low, row.adjusted_r2_high, colour=colour
        )
    shares = [end for row in rows for end in ends(row)]
    limits = min(0, *shares), max(0.01, *shares)
    panels = [Panel(term, own, "bars", limits, tick=in_percent) for term, own in marks.items()]
    yield (
        "",
        row_chart(
            "Variance explained (adjusted R²)",
            panels,
            [Key("95 % interval of the noise", "line")] * bool(results.study.dp),
        ),
    )


def charts(results: Results) -> Iterator[Chart]:
    for subject, figure in variance_chart(results):
        yield Chart("variance", subject, figure)
