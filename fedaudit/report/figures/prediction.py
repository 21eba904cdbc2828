"""The figures of classifiers and of decoding."""

from collections.abc import Sequence

import numpy as np

from fedaudit.analyses.classifiers.evaluation import Classification
from fedaudit.analyses.controlled import Controlled, LeftOut
from fedaudit.analyses.decoding import NetworkDecoding
from fedaudit.config.study import SITE
from fedaudit.report.drawing.canvas import BLUE, ORANGE, SKY, Charts, Key
from fedaudit.report.drawing.matrices import Cells, matrix_chart
from fedaudit.report.drawing.rows import CHANCE, INTERVAL, SITE_ONLY, Mark, Panel, Row, in_percent, row_chart
from fedaudit.report.results import Results
from fedaudit.report.words import decimal, percent, state

_SETTINGS = ("within-site", "multi-site", "confounded", "site-only")


def accuracy_chart(results: Results) -> Charts:
    panels = []
    for target in filter(None, [SITE, results.study.target]):
        if rows := results.rows(Classification, target=target):
            marks = {
                (f"{row.features}, {state(row.harmonization)}", row.classifier): Mark(
                    row.balanced_accuracy,
                    percent(row.balanced_accuracy),
                    row.balanced_accuracy_low,
                    row.balanced_accuracy_high,
                    row.site_only_balanced,
                    ORANGE if target == SITE else BLUE,
                )
                for row in rows
            }
            panels.append(Panel(target, marks, limits=(0, 1), line=rows[0].chance, tick=in_percent))
    if panels:
        key = [INTERVAL, CHANCE, *[SITE_ONLY] * bool(results.study.target)]
        yield "", row_chart("Balanced accuracy on test rows", panels, key)


def confusion_charts(results: Results) -> Charts:
    for features in results.study.features:
        for target in filter(None, [SITE, results.study.target]):
            rows = results.rows(Classification, features=features, target=target)
            if matrices := {
                f"{r.classifier}, {state(r.harmonization)}": _shaded(r.confusion) for r in rows if r.confusion
            }:
                title = f"{target} from {features}: true classes down, predicted ones across"
                yield f"{target}_from_{features}", matrix_chart(title, rows[0].labels, matrices)


def _shaded(confusion: Sequence[Sequence[int]]) -> Cells:
    return {
        (row, column): (count / sum(counts), str(count))
        for row, counts in enumerate(confusion)
        for column, count in enumerate(counts)
        if count
    }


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
