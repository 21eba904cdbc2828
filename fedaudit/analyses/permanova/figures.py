"""The figures of how much of the features' variance each term explains."""

from collections.abc import Iterator, Sequence

from matplotlib.figure import Figure

from fedaudit.analyses.permanova.compute import Permanova
from fedaudit.analyses.permanova.health.tables import PermanovaOfForm
from fedaudit.analyses.permanova.significance import ends
from fedaudit.config.harmonizers import NONE
from fedaudit.config.study import SITE
from fedaudit.plots.charts import Chart
from fedaudit.plots.legend import Key
from fedaudit.plots.rows import Mark, Panel, Row, row_figure
from fedaudit.plots.theme import ORANGE, SKY
from fedaudit.plots.ticks import in_percent
from fedaudit.results.schema import Results
from fedaudit.results.words import percent, state


def charts(results: Results) -> Iterator[Chart]:
    """A figure of all tests, and one of the raw features' forms."""
    if tests := results.rows(Permanova):
        labelled = [(row, _label(row)) for row in tests]
        yield Chart("variance", "", _figure("Variance explained (adjusted R²)", labelled, "95 % interval of the noise"))
    if forms := results.rows(PermanovaOfForm):
        labelled_forms = [(row, row.form.replace("_", " ")) for row in forms]
        yield Chart("forms", "", _figure("Adjusted R² in each form of the features", labelled_forms, "95 % interval"))


def _figure(title: str, rows: Sequence[tuple[Permanova | PermanovaOfForm, str]], interval: str) -> Figure:
    """A panel for each term. The panels share their scale."""
    marks_by_term: dict[str, dict[Row, Mark]] = {}
    shares: list[float] = []
    for row, label in rows:
        marks = marks_by_term.setdefault(row.term, {})
        marks[Row(label, heading=row.features)] = Mark(
            row.adjusted_r2,
            percent(row.adjusted_r2),
            low=row.adjusted_r2_low,
            high=row.adjusted_r2_high,
            colour=ORANGE if row.term == SITE else SKY,
        )
        shares += ends(row)
    limits = (min(0, *shares), max(0.01, *shares))
    panels = [Panel(term, marks, "bars", limits, tick_label=in_percent) for term, marks in marks_by_term.items()]
    keys = []
    if any(row.adjusted_r2_low is not None for row, _ in rows):
        keys.append(Key(interval, linestyle="solid"))
    return row_figure(title, panels, keys)


def _label(row: Permanova) -> str:
    label = f"{state(row.harmonization)}, {row.rows} rows"
    if row.adjusted_for != NONE:
        label += ", given the rest"
    return label
