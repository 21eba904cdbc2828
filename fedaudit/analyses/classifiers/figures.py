"""The figures of the classifiers: their accuracies and their confusion matrices."""

from collections.abc import Iterator, Sequence

from fedaudit.analyses.classifiers.compute import Classification
from fedaudit.config.study import SITE
from fedaudit.plots.charts import Chart
from fedaudit.plots.matrices import Cell, Cells, matrix_figure
from fedaudit.plots.rows import CHANCE, INTERVAL, SITE_ONLY, Mark, Panel, Row, row_figure
from fedaudit.plots.theme import BLUE, ORANGE
from fedaudit.plots.ticks import in_percent
from fedaudit.results.schema import Results
from fedaudit.results.words import percent, state
from fedaudit.stats.terms import site_and_target


def charts(results: Results) -> Iterator[Chart]:
    """One figure of all accuracies, and one of confusion matrices for each feature set and target."""
    targets = site_and_target(results.study)
    yield from _accuracy_chart(results, targets)
    for features in results.study.features:
        for target in targets:
            yield from _confusion_chart(results, features, target)


def _accuracy_chart(results: Results, targets: Sequence[str]) -> Iterator[Chart]:
    panels = []
    for target in targets:
        rows = results.rows(Classification, target=target)
        if rows:
            panels.append(_accuracy_panel(target, rows))
    keys = [INTERVAL, CHANCE]
    if results.study.target:
        keys.append(SITE_ONLY)
    if panels:
        yield Chart("classifiers", "", row_figure("Balanced accuracy on test rows", panels, keys))


def _accuracy_panel(target: str, rows: Sequence[Classification]) -> Panel:
    marks = {}
    for row in rows:
        heading = f"{row.features}, {state(row.harmonization)}"
        marks[Row(row.classifier, heading)] = Mark(
            row.balanced_accuracy,
            percent(row.balanced_accuracy),
            low=row.balanced_accuracy_low,
            high=row.balanced_accuracy_high,
            baseline=row.site_only_balanced,
            colour=ORANGE if target == SITE else BLUE,
        )
    return Panel(target, marks, limits=(0, 1), reference=rows[0].chance, tick_label=in_percent)


def _confusion_chart(results: Results, features: str, target: str) -> Iterator[Chart]:
    rows = results.rows(Classification, features=features, target=target)
    matrices = {}
    for row in rows:
        if row.confusion:
            matrices[f"{row.classifier}, {state(row.harmonization)}"] = _cells(row.confusion)
    if matrices:
        title = f"{target} from {features}: true classes down, predicted ones across"
        yield Chart("confusion", f"{target}_from_{features}", matrix_figure(title, rows[0].labels, matrices))


def _cells(confusion: Sequence[Sequence[int]]) -> Cells:
    """Each count is shaded by its share of its true class."""
    cells = {}
    for true_class, counts in enumerate(confusion):
        for predicted_class, count in enumerate(counts):
            if count:
                cells[true_class, predicted_class] = Cell(count / sum(counts), str(count))
    return cells
