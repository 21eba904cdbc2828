"""The figures of whether an accuracy holds: at each unseen site, and as site and target are confounded more."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes

from fedaudit.analyses.controlled.confounding import Confounding
from fedaudit.analyses.controlled.unseen import UnseenSite
from fedaudit.harmonizers.study import harmonizations
from fedaudit.plots.charts import Chart
from fedaudit.plots.legend import Key
from fedaudit.plots.planes import add_plane
from fedaudit.plots.rows import CHANCE, INTERVAL, Mark, Panel, Row, row_figure
from fedaudit.plots.sheet import Sheet
from fedaudit.plots.theme import BLUE, INK, ORANGE, PINK, WIDTH
from fedaudit.plots.ticks import in_percent
from fedaudit.results.schema import Results
from fedaudit.results.words import decimal, state

_MOST_SITES = 30
"""With more, the figure shows those with most people. The table has all."""
_PANEL_SIZE = (WIDTH / 2, 200)
_CURVES = {
    "apparent": Key("tested with the same confounding", ORANGE, marker="s", linestyle="dashed"),
    "unconfounded": Key("tested with none (95 % band)", BLUE, marker="o", linestyle="solid"),
    "reversed": Key("tested with the opposite", PINK, marker="v", is_hollow=True, linestyle="solid"),
}


def unseen_charts(results: Results) -> Iterator[Chart]:
    """For each feature set, the AUC at each site that was left out, in a panel for each harmonization."""
    for features in results.study.features:
        rows = [row for row in results.rows(UnseenSite, features=features) if row.auc is not None]
        sizes = {row.site: row.n_test for row in rows if row.site}
        shown = sorted(sizes, key=lambda site: -sizes[site])[:_MOST_SITES]
        panels = []
        for name in harmonizations(results.study):
            marks = {}
            for row in rows:
                if row.harmonization == name and row.auc is not None and row.site in (*shown, None):
                    label = Row(f"{row.site} ({row.n_test})", "each site") if row.site else Row("mean", "all sites")
                    colour = BLUE if row.site else INK
                    marks[label] = Mark(row.auc, decimal(row.auc), row.auc_low, row.auc_high, colour=colour)
            if marks:
                panels.append(Panel(state(name), marks, limits=(0, 1), reference=0.5))
        if panels:
            title = f"AUC for {results.study.target} from {features}, at a site that was left out"
            if len(shown) < len(sizes):
                title += f": the largest {len(shown)}"
            yield Chart("unseen_sites", features, row_figure(title, panels, [INTERVAL, CHANCE]))


def confounding_charts(results: Results) -> Iterator[Chart]:
    """For each feature set, the three curves of accuracy, in a panel for each harmonization."""
    for features in results.study.features:
        rows = results.rows(Confounding, features=features)
        if not rows:
            continue
        names = list(dict.fromkeys(row.harmonization for row in rows))
        width, height = _PANEL_SIZE
        title = f"Accuracy from {features}, when site and {results.study.target} are confounded in training"
        sheet = Sheet(title, height * math.ceil(len(names) / 2), [*_CURVES.values(), CHANCE])
        for number, name in enumerate(names):
            axes = add_plane(
                sheet,
                (number % 2 * width, number // 2 * height),
                _PANEL_SIZE,
                title=state(name),
                axis_names=(f"correlation of site and {results.study.target} in training", "accuracy"),
                extent=np.array([(0, 0), (1, 1)]),
                tick_label=in_percent,
            )
            _draw_curves(axes, [row for row in rows if row.harmonization == name])
        yield Chart("confounding", features, sheet.figure)


def _draw_curves(axes: Axes, rows: Sequence[Confounding]) -> None:
    strengths = [row.confounding for row in rows]
    axes.axhline(0.5, color=CHANCE.colour, linestyle=CHANCE.linestyle)
    lows = [row.unconfounded_low for row in rows]
    highs = [row.unconfounded_high for row in rows]
    axes.fill_between(strengths, lows, highs, color=BLUE, alpha=0.15, linewidth=0)
    for column, key in _CURVES.items():
        axes.plot(
            strengths,
            [getattr(row, column) for row in rows],
            color=key.colour,
            marker=key.marker,
            markerfacecolor=key.face_colour,
            linestyle=key.linestyle,
        )
