"""The figure of how much of the features' variance each term explains."""

from collections.abc import Iterator

from fedaudit.analyses.permanova.compute import Permanova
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
    """One figure, with a panel for each term. The panels share their scale."""
    rows = results.rows(Permanova)
    if not rows:
        return
    marks_by_term: dict[str, dict[Row, Mark]] = {}
    shares: list[float] = []
    for row in rows:
        marks = marks_by_term.setdefault(row.term, {})
        marks[Row(_label(row), heading=row.features)] = Mark(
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
    if any(row.adjusted_r2_low is not None for row in rows):
        keys.append(Key("95 % interval of the noise", linestyle="solid"))
    yield Chart("variance", "", row_figure("Variance explained (adjusted R²)", panels, keys))


def _label(row: Permanova) -> str:
    label = f"{state(row.harmonization)}, {row.rows} rows"
    if row.adjusted_for != NONE:
        label += ", given the rest"
    return label
