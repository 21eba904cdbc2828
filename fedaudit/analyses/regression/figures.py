"""The figure of how well a continuous target is predicted."""

from collections.abc import Iterator

from fedaudit.analyses.regression.compute import TargetRegression
from fedaudit.plots.charts import Chart
from fedaudit.plots.rows import INTERVAL, SITE_ONLY, Mark, Panel, Row, row_figure
from fedaudit.plots.theme import SKY
from fedaudit.results.schema import Results
from fedaudit.results.words import decimal, state


def charts(results: Results) -> Iterator[Chart]:
    """One figure, with a panel for each way of scoring the prediction."""
    rows = results.rows(TargetRegression)
    overall: dict[Row, Mark] = {}
    within_sites: dict[Row, Mark] = {}
    left_out: dict[Row, Mark] = {}
    for row in rows:
        line = Row(state(row.harmonization), heading=row.features)
        overall[line] = Mark(row.r2, decimal(row.r2), row.r2_low, row.r2_high, baseline=row.site_only_r2, colour=SKY)
        if row.r_within_sites is not None:
            text = decimal(row.r_within_sites)
            low, high = row.r_within_sites_low, row.r_within_sites_high
            within_sites[line] = Mark(row.r_within_sites, text, low, high, colour=SKY)
        if row.left_out_r2 is not None:
            left_out[line] = Mark(row.left_out_r2, decimal(row.left_out_r2), colour=SKY)
    panels = [
        _panel_to_one("R², test rows", overall),
        _panel_to_one("Correlation within sites", within_sites),
        _panel_to_one("R² at a left-out site", left_out),
    ]
    keys = [SITE_ONLY, INTERVAL]
    yield Chart("regression", "", row_figure(f"Predicting {results.study.continuous_target}", panels, keys))


def _panel_to_one(title: str, marks: dict[Row, Mark]) -> Panel:
    """A panel whose axis holds 0, 1 and all its marks."""
    values = [0.0]
    for mark in marks.values():
        values += [value for value in (mark.value, mark.low, mark.baseline) if value is not None]
    return Panel(title, marks, limits=(min(values) - 0.05, 1), reference=0)
