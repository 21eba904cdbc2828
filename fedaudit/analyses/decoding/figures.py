"""The figures of decoding, by network."""

from collections.abc import Iterator, Sequence

from fedaudit.analyses.decoding.compute import NetworkDecoding
from fedaudit.plots.charts import Chart
from fedaudit.plots.rows import SITE_ONLY, Mark, Panel, Row, row_figure
from fedaudit.plots.theme import SKY
from fedaudit.results.schema import Results
from fedaudit.results.words import decimal, state


def charts(results: Results) -> Iterator[Chart]:
    """For each decoded feature set, one figure of the mean R² in each network."""
    for target in results.study.decoded:
        rows = results.rows(NetworkDecoding, target=target)
        if rows:
            title = f"Decoding {target}: mean R² in each network"
            yield Chart("networks", target, row_figure(title, _panels(rows), [SITE_ONLY]))


def _panels(rows: Sequence[NetworkDecoding]) -> list[Panel]:
    """A panel for each harmonization, all on one scale."""
    marks_by_harmonization: dict[str, dict[Row, Mark]] = {}
    values = []
    for row in rows:
        marks = marks_by_harmonization.setdefault(row.harmonization, {})
        marks[Row(row.network, heading=f"from {row.features}")] = Mark(
            row.r2_mean, decimal(row.r2_mean, 3), baseline=row.site_only_r2_mean, colour=SKY
        )
        values += [row.r2_mean, row.site_only_r2_mean]
    limits = (min(0, *values), 1.05 * max(0.01, *values))
    return [Panel(state(name), marks, "bars", limits) for name, marks in marks_by_harmonization.items()]
