"""The figures of the leakage analysis."""

from collections.abc import Callable, Iterator, Sequence
from itertools import cycle

import numpy as np

from fedaudit.analyses.leakage.compute import Identifiability, Leakage
from fedaudit.analyses.leakage.demographics import Demographics
from fedaudit.analyses.leakage.tradeoff import TradeOff
from fedaudit.harmonizers.study import harmonizations
from fedaudit.plots.canvas import COLOURS, INK, MUTED, ORANGE, Canvas, Charts, Key, Shape
from fedaudit.plots.charts import Chart
from fedaudit.plots.planes import Frame
from fedaudit.plots.rows import CHANCE, INTERVAL, Mark, Panel, in_percent, row_chart
from fedaudit.results.schema import Results
from fedaudit.results.words import percent, state

_SHAPES: tuple[Shape, ...] = ("dot", "ring", "diamond")
_SIZE = (480, 320)


def probe_chart(results: Results) -> Charts:
    def mark(row: Leakage | Demographics, colour: str) -> Mark:
        interval = row.balanced_accuracy_low, row.balanced_accuracy_high
        return Mark(row.balanced_accuracy, percent(row.balanced_accuracy), *interval, colour=colour)

    if rows := results.rows(Leakage):
        is_mixed = len({row.protocol for row in rows}) > 1
        marks = {
            (f"{r.features}, {state(r.harmonization)}", r.probe + f" ({r.protocol})" * is_mixed): mark(r, ORANGE)
            for r in rows
        }
        marks |= {("no features", row.variables): mark(row, MUTED) for row in results.rows(Demographics)}
        panel = Panel("balanced accuracy", marks, limits=(0, 1), line=rows[0].chance, tick=in_percent)
        yield "", row_chart("How well each probe tells the site", [panel], [INTERVAL, CHANCE])


def recall_charts(results: Results) -> Charts:
    for features in results.study.features:
        panels = []
        for row in results.rows(Identifiability, features=features):
            recalls = zip(row.labels, row.recalls, strict=False)
            marks = {("", site): Mark(own, percent(own), colour=ORANGE) for site, own in recalls if own is not None}
            title = f"{row.probe}, {state(row.harmonization)}"
            panels.append(Panel(title, marks, "bars", (0, 1), row.chance, in_percent))
        if any(panel.marks for panel in panels):
            yield (
                features,
                row_chart(f"Each site's participants that are traced to it, in {features}", panels, [CHANCE]),
            )


def tradeoff_charts(results: Results) -> Charts:
    utilities: dict[tuple[str, str], Callable[[TradeOff], float | None]] = {
        (str(results.study.target), "balanced accuracy"): lambda point: point.target_accuracy,
        ("age", "R²"): lambda point: point.age_r2,
    }
    for features in results.study.features:
        points = results.rows(TradeOff, features=features)
        places = {
            names: {point: (point.site_accuracy, value) for point in points if (value := utility(point)) is not None}
            for names, utility in utilities.items()
        }
        if not (places := {names: own for names, own in places.items() if own}):
            continue
        canvas = Canvas(f"Privacy against utility in {features}: up and to the left is better")
        looks = dict(zip(harmonizations(results.study), zip(cycle(_SHAPES), cycle(COLOURS)), strict=False))
        for ((title, measure), own), corner in zip(places.items(), canvas.grid(len(places), 2, _SIZE[1]), strict=True):
            xy, chance = np.array([*own.values()]), points[0].site_chance
            # Room for the labels, and a span that does not make sampling error look like a trend.
            room = 0.06 * np.ptp(xy[:, 1])
            extent = np.vstack([xy, [chance, xy[:, 1].min() - room], [chance + 0.3, xy[:, 1].max() + room]])
            names = "balanced accuracy for site", measure
            _curves(Frame(canvas, corner, title, extent, names, size=_SIZE, tick=in_percent), own, looks)
        key = [Key(state(name), *look) for name, look in looks.items()]
        key += [Key("fewer components (k)", "line"), Key("more noise (σ)", "line", dashes="6 3")]
        canvas.key(
            [*key, Key("chance", "line", MUTED, "2 3"), *[Key("circled: the best")] * any(p.best for p in points)]
        )
        yield features, canvas


def _curves(frame: Frame, places: dict[TradeOff, tuple[float, float]], looks: dict[str, tuple[Shape, str]]) -> None:
    canvas, chance = frame.canvas, frame.x(next(iter(places)).site_chance)
    canvas.line(chance, frame.y.start, chance, frame.y.end, MUTED, stroke_dasharray="2 3")
    pixels = {point: (frame.x(x), frame.y(y)) for point, (x, y) in places.items()}
    most = max(point.components for point in places)

    def path(points: Sequence[TradeOff], colour: str, dashes: str) -> None:
        corners = " ".join(f"{pixels[point][0]:.1f},{pixels[point][1]:.1f}" for point in points)
        canvas.add("polyline", points=corners, fill="none", stroke=colour, stroke_dasharray=dashes, stroke_width=1.3)

    for name, (shape, colour) in looks.items():
        own = [point for point in places if point.harmonization == name]
        path([point for point in own if not point.noise], colour, "none")
        path([point for point in own if point.noise or point is own[0]], colour, "6 3")
        for point in own:
            frame.reserve(*places[point])
            canvas.symbol(
                *pixels[point], shape, colour, tip=f"{state(name)}, k = {point.components}, σ = {point.noise:g}"
            )
    for point in sorted(places, key=lambda point: (not point.best, bool(point.noise), point.components < most)):
        if point.best:
            canvas.add("circle", cx=pixels[point][0], cy=pixels[point][1], r=8.5, fill="none", stroke=INK)
        text = f"σ={point.noise:g}" if point.noise else f"k={point.components}"
        any(frame.label(*places[point], text, shift, looks[point.harmonization][1]) for shift in (15, -15))


def charts(results: Results) -> Iterator[Chart]:
    for subject, figure in probe_chart(results):
        yield Chart("leakage", subject, figure)
    for subject, figure in recall_charts(results):
        yield Chart("recall", subject, figure)
    for subject, figure in tradeoff_charts(results):
        yield Chart("tradeoff", subject, figure)
