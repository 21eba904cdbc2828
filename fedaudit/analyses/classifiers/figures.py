"""The figures of classifiers and of decoding."""

from collections.abc import Iterator, Sequence

from fedaudit.analyses.classifiers.compute import Classification
from fedaudit.config.study import SITE
from fedaudit.plots.canvas import BLUE, ORANGE, Charts
from fedaudit.plots.charts import Chart
from fedaudit.plots.matrices import Cells, matrix_chart
from fedaudit.plots.rows import CHANCE, INTERVAL, SITE_ONLY, Mark, Panel, in_percent, row_chart
from fedaudit.results.schema import Results
from fedaudit.results.words import percent, state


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


def charts(results: Results) -> Iterator[Chart]:
    for subject, figure in accuracy_chart(results):
        yield Chart("classifiers", subject, figure)
    for subject, figure in confusion_charts(results):
        yield Chart("confusion", subject, figure)
