"""The figures of the leakage analysis."""

from collections.abc import Iterator

from fedaudit.analyses.leakage.compute import INVERTED, Identifiability, Leakage
from fedaudit.analyses.leakage.demographics import Demographics
from fedaudit.analyses.leakage.tradeoff_figures import tradeoff_charts
from fedaudit.plots.charts import Chart
from fedaudit.plots.rows import CHANCE, INTERVAL, Mark, Panel, Row, row_figure
from fedaudit.plots.theme import MUTED, ORANGE
from fedaudit.plots.ticks import in_percent
from fedaudit.results.schema import Results
from fedaudit.results.words import percent, state


def charts(results: Results) -> Iterator[Chart]:
    """One figure of all probes, and for each feature set one of the sites' recalls and one of the trade-off."""
    yield from _probe_chart(results)
    yield from _recall_charts(results)
    yield from tradeoff_charts(results)


def _probe_chart(results: Results) -> Iterator[Chart]:
    """An inverted probe is shown only where it beats chance."""
    rows = [
        row
        for row in results.rows(Leakage)
        if not row.probe.endswith(INVERTED) or row.balanced_accuracy_low > row.chance
    ]
    if not rows:
        return
    protocols_differ = len({row.protocol for row in rows}) > 1
    marks = {}
    for row in rows:
        label = f"{row.probe} ({row.protocol})" if protocols_differ else row.probe
        marks[Row(label, heading=f"{row.features}, {state(row.harmonization)}")] = _accuracy_mark(row, ORANGE)
    for baseline in results.rows(Demographics):
        marks[Row(baseline.variables, heading="no features")] = _accuracy_mark(baseline, MUTED)
    panel = Panel("balanced accuracy", marks, limits=(0, 1), reference=rows[0].chance, tick_label=in_percent)
    yield Chart("leakage", "", row_figure("How well each probe tells the site", [panel], [INTERVAL, CHANCE]))


def _accuracy_mark(row: Leakage | Demographics, colour: str) -> Mark:
    text = percent(row.balanced_accuracy)
    return Mark(row.balanced_accuracy, text, row.balanced_accuracy_low, row.balanced_accuracy_high, colour=colour)


def _recall_charts(results: Results) -> Iterator[Chart]:
    for features in results.study.features:
        panels = [_recall_panel(row) for row in results.rows(Identifiability, features=features)]
        if any(panel.marks for panel in panels):
            title = f"Each site's participants that are traced to it, in {features}"
            yield Chart("recall", features, row_figure(title, panels, [CHANCE]))


def _recall_panel(row: Identifiability) -> Panel:
    marks = {}
    for site, recall in zip(row.labels, row.recalls, strict=False):
        if recall is not None:
            marks[Row(site)] = Mark(recall, percent(recall), colour=ORANGE)
    title = f"{row.probe}, {state(row.harmonization)}"
    return Panel(title, marks, "bars", limits=(0, 1), reference=row.chance, tick_label=in_percent)
