"""The figure of the controlled settings."""

from collections.abc import Iterator, Sequence

import numpy as np

from fedaudit.analyses.controlled.compute import Controlled, LeftOut
from fedaudit.analyses.controlled.unseen import UnseenSite
from fedaudit.plots.charts import Chart
from fedaudit.plots.legend import Key
from fedaudit.plots.rows import CHANCE, Mark, Panel, Row, row_figure
from fedaudit.plots.theme import BLUE, ORANGE
from fedaudit.plots.ticks import in_percent
from fedaudit.results.schema import Results
from fedaudit.results.words import percent, state

_SETTING_COLOURS = {"within-site": BLUE, "multi-site": BLUE, "confounded": ORANGE, "site-only": ORANGE}
"""The kinds of setting in the order of the figure. Orange ones are those in which the site helps to classify."""
_KEYS = (Key("median of the settings", marker="o"), Key("their middle half", linestyle="solid"), CHANCE)


def charts(results: Results) -> Iterator[Chart]:
    """One figure of the accuracy in each kind of setting, and with a site left out."""
    marks = {}
    for setting, colour in _SETTING_COLOURS.items():
        for heading, accuracies in _accuracies(results, setting).items():
            low, median, high = np.quantile(accuracies, [0.25, 0.5, 0.75]).tolist()
            text = f"{percent(median)} (of {len(accuracies)})"
            marks[Row(setting, heading)] = Mark(median, text, low, high, colour=colour)
    # Results of an earlier release have no unseen sites.
    left_out: Sequence[UnseenSite | LeftOut] = results.rows(UnseenSite, site=None) or results.rows(LeftOut, site=None)
    for row in left_out:
        marks[Row("site left out", _heading(row))] = Mark(row.balanced_accuracy, percent(row.balanced_accuracy))
    if marks:
        panel = Panel("balanced accuracy", marks, limits=(0, 1), reference=0.5, tick_label=in_percent)
        yield Chart("controlled", "", row_figure("LDA in controlled settings", [panel], _KEYS))


def _accuracies(results: Results, setting: str) -> dict[str, list[float]]:
    """The accuracies in one kind of setting, for each feature set and harmonization."""
    by_heading: dict[str, dict[tuple[str, str], float]] = {}
    for row in results.rows(Controlled, setting=setting):
        # A site's within-site setting is listed once for each pair that the site is in, and counts once.
        by_heading.setdefault(_heading(row), {})[row.first, row.second] = row.balanced_accuracy
    return {heading: list(accuracies.values()) for heading, accuracies in by_heading.items()}


def _heading(row: Controlled | LeftOut | UnseenSite) -> str:
    return f"{row.features}, {state(row.harmonization)}"
