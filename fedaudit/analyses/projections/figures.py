"""The pictures of the projections. A node may add its own participants to them; the consortium's have none."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle, product

import numpy as np

from fedaudit.analyses.projections.compute import Ellipse, Plane
from fedaudit.analyses.projections.profile_figures import profile_charts
from fedaudit.config.harmonizers import NONE
from fedaudit.config.study import SITE
from fedaudit.plots.canvas import COLOURS, INK, PALE, WIDTH, Canvas, Charts, Key
from fedaudit.plots.charts import Chart
from fedaudit.plots.planes import Frame, Oval
from fedaudit.protocol.wire import Array
from fedaudit.results.schema import Results
from fedaudit.results.words import state

_LOOKS = [(colour, dashes) for dashes, colour in product(("none", "7 3", "2 2"), COLOURS)]
_AXES = {"pca": ("component 1", "component 2"), "lda": ("discriminant 1", "discriminant 2")}

Place = tuple[str, str]
"""A method, and what was done to the features before it."""


@dataclass(frozen=True)
class Points:
    """One site's participants in one plane."""

    site: str
    ids: Sequence[str]
    is_training: Sequence[bool]
    places: Array


def place_of(row: Ellipse | Plane) -> Place:
    return row.method, state(row.harmonization) if row.regressed == NONE else f"without {row.regressed}"


def projection_charts(results: Results) -> Charts:
    for features in results.study.features:
        for by in filter(None, [SITE, results.study.target]):
            if rows := results.rows(Ellipse, features=features, by=by):
                yield f"{features}_by_{by}", projection_chart(f"{features} by {by}", rows, {})


def projection_chart(title: str, rows: Sequence[Ellipse], points: Mapping[Place, Sequence[Points]]) -> Canvas:
    """Panels of one method share their axes. Groups are numbered, and those without points step back."""
    canvas, groups = Canvas(title), list(dict.fromkeys(row.group for row in rows))
    own = {cloud.site: None for clouds in points.values() for cloud in clouds}
    coloured = dict(zip(own or groups * (len(groups) <= len(_LOOKS)), cycle(_LOOKS), strict=False))
    looks = {group: coloured.get(group, (PALE, "none")) for group in groups} | coloured
    panels: dict[Place, list[Oval]] = {}
    for row in rows:
        covariance = np.array([[row.variance_x, row.covariance], [row.covariance, row.variance_y]])
        oval = Oval(row.group, str(groups.index(row.group) + 1), (row.x, row.y), covariance, *looks[row.group])
        panels.setdefault(place_of(row), []).append(oval)
    across, height = (3, 270) if len(groups) <= len(_LOOKS) else (2, 400)
    for method, names in _AXES.items():
        if not (places := [place for place in panels if place[0] == method]):
            continue
        extent = np.vstack(
            [oval.corners() for place in places for oval in panels[place]]
            + [cloud.places for place in places for cloud in points.get(place, ())]
        )
        if method == "lda" and len(groups) == 2:
            names = names[0], "most variance beside it"
        for place, corner in zip(places, canvas.grid(len(places), across, height), strict=True):
            frame = Frame(canvas, corner, f"{method.upper()}, {place[1]}", extent, names, size=(WIDTH / across, height))
            for cloud in points.get(place, ()):
                for name, is_training, (x, y) in zip(cloud.ids, cloud.is_training, cloud.places.tolist(), strict=True):
                    colour = looks[cloud.site][0]
                    look = {"fill": colour if is_training else "white", "stroke": colour, "opacity": "0.45"}
                    canvas.add("circle", name, cx=frame.x(x), cy=frame.y(y), r=1.8, **look)
            frame.ovals(panels[place])
            frame.tags(panels[place])
    key = [
        Key(f"{number}: {group}", "line" if group in coloured else "none", *looks[group])
        for number, group in enumerate(groups, 1)
    ]
    canvas.key(key + [Key("training participant", "dot", INK), Key("test participant", "ring", INK)] * bool(own))
    return canvas


def charts(results: Results) -> Iterator[Chart]:
    for subject, figure in projection_charts(results):
        yield Chart("projections", subject, figure)
    for subject, figure in profile_charts(results):
        yield Chart("sites", subject, figure)
