"""The figure of the controlled settings."""

from collections.abc import Iterator

import numpy as np

from fedaudit.analyses.controlled.compute import Controlled, LeftOut
from fedaudit.plots.canvas import BLUE, ORANGE, Charts, Key
from fedaudit.plots.charts import Chart
from fedaudit.plots.rows import CHANCE, Mark, Panel, Row, in_percent, row_chart
from fedaudit.results.schema import Results
from fedaudit.results.words import percent, state

_SETTINGS = ("within-site", "multi-site", "confounded", "site-only")


def controlled_chart(results: Results) -> Charts:
    values: dict[Row, dict[tuple[str, str], float]] = {}
    for row in results.rows(Controlled):
        # A site's own setting comes once for each pair that the site is in, and counts once.
        place = f"{row.features}, {state(row.harmonization)}", row.setting
        values.setdefault(place, {})[row.first, row.second] = row.balanced_accuracy
    marks = {}
    for place in sorted(values, key=lambda place: _SETTINGS.index(place[1])):
        low, middle, high = np.quantile([*values[place].values()], [0.25, 0.5, 0.75]).tolist()
        colour = BLUE if place[1] in _SETTINGS[:2] else ORANGE
        marks[place] = Mark(middle, f"{percent(middle)} (of {len(values[place])})", low, high, colour=colour)
    for left in results.rows(LeftOut, site=None):
        place = f"{left.features}, {state(left.harmonization)}", "site left out"
        marks[place] = Mark(left.balanced_accuracy, percent(left.balanced_accuracy))
    if marks:
        panel = Panel("balanced accuracy", marks, limits=(0, 1), line=0.5, tick=in_percent)
        key = [Key("median of the settings", "dot"), Key("their middle half", "line"), CHANCE]
        yield "", row_chart("LDA in controlled settings", [panel], key)


def charts(results: Results) -> Iterator[Chart]:
    for subject, figure in controlled_chart(results):
        yield Chart("controlled", subject, figure)
