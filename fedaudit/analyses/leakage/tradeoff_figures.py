"""The figure of privacy against utility: what each way of sharing a feature set tells of site and of biology."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fedaudit.analyses.leakage.tradeoff import TradeOff
from fedaudit.harmonizers.study import harmonizations
from fedaudit.plots.charts import Chart
from fedaudit.plots.legend import Key
from fedaudit.plots.planes import Labeller, Point, add_plane
from fedaudit.plots.rows import CHANCE
from fedaudit.plots.sheet import Sheet
from fedaudit.plots.svg import tooltip
from fedaudit.plots.theme import COLOURS, INK, WIDTH
from fedaudit.plots.ticks import in_percent
from fedaudit.results.schema import Results
from fedaudit.results.words import state

_PANEL_WIDTH = WIDTH / 2
_PANEL_HEIGHT = 240
_MARKERS = ("o", "s", "D", "^", "v")
_FEWER_COMPONENTS = Key("fewer components (k)", linestyle="solid")
_MORE_NOISE = Key("more noise (σ)", linestyle="dashed")


@dataclass(frozen=True)
class _Utility:
    """What one panel shows: for each way of sharing, its accuracy for site and how well it predicts something else."""

    predicted: str
    measure: str
    points: Mapping[TradeOff, Point]


def tradeoff_charts(results: Results) -> Iterator[Chart]:
    """For each feature set, one figure with a panel for the study's target and a panel for age."""
    looks = {}
    for number, name in enumerate(harmonizations(results.study)):
        colour = COLOURS[number % len(COLOURS)]
        looks[name] = Key(state(name), colour, marker=_MARKERS[number % len(_MARKERS)], is_hollow=number % 2 == 1)
    for features in results.study.features:
        rows = results.rows(TradeOff, features=features)
        utilities = _utilities(rows, str(results.study.target))
        if utilities:
            title = f"Privacy against utility in {features}: up and to the left is better"
            yield Chart("tradeoff", features, _figure(title, rows, utilities, looks))


def _utilities(rows: Sequence[TradeOff], target: str) -> list[_Utility]:
    of_target = {row: (row.site_accuracy, row.target_accuracy) for row in rows if row.target_accuracy is not None}
    of_age = {row: (row.site_accuracy, row.age_r2) for row in rows if row.age_r2 is not None}
    utilities = [_Utility(target, "balanced accuracy", of_target), _Utility("age", "R²", of_age)]
    return [utility for utility in utilities if utility.points]


def _figure(title: str, rows: Sequence[TradeOff], utilities: Sequence[_Utility], looks: Mapping[str, Key]) -> Figure:
    keys = [*looks.values(), _FEWER_COMPONENTS, _MORE_NOISE, CHANCE]
    if any(row.best for row in rows):
        keys.append(Key("circled: the best", marker="o", is_hollow=True))
    sheet = Sheet(title, _PANEL_HEIGHT, keys)
    chance = rows[0].site_chance
    for number, utility in enumerate(utilities):
        axes = add_plane(
            sheet,
            (number * _PANEL_WIDTH, 0),
            (_PANEL_WIDTH, _PANEL_HEIGHT),
            title=utility.predicted,
            axis_names=("balanced accuracy for site", utility.measure),
            extent=np.array(_extent(list(utility.points.values()), chance)),
            tick_label=in_percent,
        )
        axes.axvline(chance, color=CHANCE.colour, linestyle=CHANCE.linestyle)
        for name, look in looks.items():
            points = {row: point for row, point in utility.points.items() if row.harmonization == name}
            if points:
                _draw_curves(axes, points, look)
        _label_points(axes, utility.points, looks)
    return sheet.figure


def _extent(points: Sequence[Point], chance: float) -> list[Point]:
    """Leave room for the labels, and span 30 points of accuracy so that sampling error does not look like a trend."""
    heights = [y for _, y in points]
    room = 0.06 * (max(heights) - min(heights))
    return [*points, (chance, min(heights) - room), (chance + 0.3, max(heights) + room)]


def _draw_curves(axes: Axes, points: Mapping[TradeOff, Point], look: Key) -> None:
    """Two curves start at the first point, which has all components and no noise."""
    first = next(iter(points))
    without_noise = [point for row, point in points.items() if not row.noise]
    with_noise = [point for row, point in points.items() if row.noise or row is first]
    for curve, key in ((without_noise, _FEWER_COMPONENTS), (with_noise, _MORE_NOISE)):
        axes.plot([x for x, _ in curve], [y for _, y in curve], color=look.colour, linestyle=key.linestyle, linewidth=1)
    x, y = np.transpose(list(points.values()))
    markers = axes.scatter(x, y, s=30, c=look.face_colour, edgecolors=look.colour, marker=look.marker, zorder=3)
    markers.set_urls([tooltip(f"{look.text}, k = {row.components}, σ = {row.noise:g}") for row in points])
    for row, point in points.items():
        if row.best:
            axes.plot(*point, marker="o", markersize=13, markerfacecolor="none", color=INK, zorder=4)


def _label_points(axes: Axes, points: Mapping[TradeOff, Point], looks: Mapping[str, Key]) -> None:
    """Where labels compete for room, the best point comes first, then those without noise, with all components."""
    labeller = Labeller(axes)
    for point in points.values():
        labeller.keep_clear(point)
    all_components = max(row.components for row in points)
    for row in sorted(points, key=lambda row: (not row.best, row.noise > 0, row.components < all_components)):
        text = f"σ={row.noise:g}" if row.noise else f"k={row.components}"
        labeller.write(points[row], text, shifts=(-12, 12), colour=looks[row.harmonization].colour)
