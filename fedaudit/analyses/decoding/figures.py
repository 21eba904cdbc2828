"""The figures of decoding, by network."""

from collections.abc import Iterator

from fedaudit.analyses.decoding.compute import NetworkDecoding
from fedaudit.plots.canvas import SKY, Charts
from fedaudit.plots.charts import Chart
from fedaudit.plots.rows import SITE_ONLY, Mark, Panel, Row, row_chart
from fedaudit.results.schema import Results
from fedaudit.results.words import decimal, state


def network_charts(results: Results) -> Charts:
    for target in results.study.decoded:
        if not (rows := results.rows(NetworkDecoding, target=target)):
            continue
        marks: dict[str, dict[Row, Mark]] = {row.harmonization: {} for row in rows}
        for row in rows:
            mark = Mark(row.r2_mean, decimal(row.r2_mean, 3), baseline=row.site_only_r2_mean, colour=SKY)
            marks[row.harmonization][f"from {row.features}", row.network] = mark
        values = [value for row in rows for value in (row.r2_mean, row.site_only_r2_mean)]
        limits = min(0, *values), 1.05 * max(0.01, *values)
        panels = [Panel(state(name), own, "bars", limits) for name, own in marks.items()]
        yield target, row_chart(f"Decoding {target}: mean R² in each network", panels, [SITE_ONLY])


def charts(results: Results) -> Iterator[Chart]:
    for subject, figure in network_charts(results):
        yield Chart("networks", subject, figure)
