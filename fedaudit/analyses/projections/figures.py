"""The projections as ellipses. A node may add its own participants to them; a consortium's figures have none."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle, product
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fedaudit.analyses.projections.compute import Ellipse, Plane
from fedaudit.analyses.projections.profile_figures import profile_charts
from fedaudit.config.harmonizers import NONE
from fedaudit.plots.charts import Chart
from fedaudit.plots.legend import Key, LineStyle
from fedaudit.plots.planes import Labeller, add_ellipse, add_plane
from fedaudit.plots.sheet import Sheet
from fedaudit.plots.svg import tooltip
from fedaudit.plots.theme import COLOURS, PALE, WIDTH
from fedaudit.protocol.wire import Array
from fedaudit.results.schema import Results
from fedaudit.results.words import state
from fedaudit.stats.terms import site_and_target

_LINE_STYLES: tuple[LineStyle, ...] = ("solid", "dashed", "dotted")
_LINES = list(product(_LINE_STYLES, COLOURS))
"""The 18 kinds of line that tell groups apart. If there are more groups, all are grey and only their numbers do."""
_PARTICIPANT_KEYS = (Key("training participant", marker="o"), Key("test participant", marker="o", is_hollow=True))


class Projection(NamedTuple):
    """What one panel shows: a method, and what was done to the features before it."""

    method: str
    preparation: str


@dataclass(frozen=True)
class Participants:
    """One site's participants in one projection."""

    site: str
    ids: Sequence[str]
    is_training: Sequence[bool]
    coordinates: Array


def charts(results: Results) -> Iterator[Chart]:
    """For each feature set, its projections by site and by the study's target, and how each site stands out."""
    for features in results.study.features:
        for by in site_and_target(results.study):
            ellipses = results.rows(Ellipse, features=features, by=by)
            if ellipses:
                figure = projection_figure(f"{features} by {by}", ellipses, participants={})
                yield Chart("projections", f"{features}_by_{by}", figure)
    yield from profile_charts(results)


def projection_of(row: Ellipse | Plane) -> Projection:
    """The panel that a row of results belongs in."""
    if row.regressed == NONE:
        return Projection(row.method, state(row.harmonization))
    return Projection(row.method, f"without {row.regressed}")


def projection_figure(
    title: str, ellipses: Sequence[Ellipse], participants: Mapping[Projection, Sequence[Participants]]
) -> Figure:
    """Draw each group as a numbered ellipse, in a panel for each projection. Panels of one method share their limits.

    Parameters
    ----------
    title
        The figure's title.
    ellipses
        The rows of one feature set and one grouping.
    participants
        People to draw as points, which only a site's own report does. The ellipses of other sites are then grey.
    """
    groups = list(dict.fromkeys(ellipse.group for ellipse in ellipses))
    keys = _group_keys(groups, participants)
    panels: dict[Projection, list[Ellipse]] = {}
    for ellipse in ellipses:
        panels.setdefault(projection_of(ellipse), []).append(ellipse)

    has_many_groups = len(groups) > len(_LINES)
    across = 2 if has_many_groups else 3
    width = WIDTH / across
    height = 300 if has_many_groups else 204
    bands = bands_of(list(panels), across)
    legend = list(keys.values())
    if any(participants.values()):
        legend += _PARTICIPANT_KEYS

    sheet = Sheet(title, len(bands) * height, legend)
    for band_number, band in enumerate(bands):
        for column, projection in enumerate(band):
            axes = add_plane(
                sheet,
                (column * width, band_number * height),
                (width, height),
                title=f"{projection.method.upper()}, {projection.preparation}",
                axis_names=axis_names_of(projection.method, len(groups)),
                extent=_extent(projection.method, ellipses, participants),
            )
            for people in participants.get(projection, ()):
                _draw_participants(axes, people, keys[people.site].colour)
            _draw_ellipses(axes, panels[projection], keys)
            _number_ellipses(axes, panels[projection], keys)
    return sheet.figure


def _group_keys(groups: Sequence[str], participants: Mapping[Projection, Sequence[Participants]]) -> dict[str, Key]:
    """Each group's number and line. Groups with points are the coloured ones, or else all if they are few."""
    coloured = []
    for sites in participants.values():
        coloured += [people.site for people in sites]
    if not coloured and len(groups) <= len(_LINES):
        coloured = list(groups)
    lines = dict(zip(dict.fromkeys(coloured), cycle(_LINES), strict=False))
    keys = {}
    # A site that was too small for an ellipse can still have points.
    for number, group in enumerate(dict.fromkeys([*groups, *coloured]), 1):
        linestyle, colour = lines.get(group, ("none", PALE))
        keys[group] = Key(f"{number}: {group}", colour, linestyle=linestyle)
    return keys


def bands_of(projections: Sequence[Projection], across: int) -> list[list[Projection]]:
    """Arrange the panels in lines of at most ``across``. Each method starts a new line."""
    bands = []
    for method in ("pca", "lda"):
        of_method = [projection for projection in projections if projection.method == method]
        for first in range(0, len(of_method), across):
            bands.append(of_method[first : first + across])
    return bands


def axis_names_of(method: str, n_groups: int) -> tuple[str, str]:
    if method == "pca":
        return "component 1", "component 2"
    if n_groups == 2:
        # Two groups have only one discriminant.
        return "discriminant 1", "most variance beside it"
    return "discriminant 1", "discriminant 2"


def _extent(
    method: str, ellipses: Sequence[Ellipse], participants: Mapping[Projection, Sequence[Participants]]
) -> Array:
    """The corners of all ellipses, and all participants, in the panels of one method."""
    points = []
    for ellipse in ellipses:
        if ellipse.method == method:
            centre = np.array([ellipse.x, ellipse.y])
            deviations = np.sqrt(np.maximum([ellipse.variance_x, ellipse.variance_y], 0))
            points += [centre - deviations, centre + deviations]
    for projection, sites in participants.items():
        if projection.method == method:
            points += [people.coordinates for people in sites]
    return np.vstack(points)


def _draw_participants(axes: Axes, people: Participants, colour: str) -> None:
    x, y = people.coordinates.T
    faces = [colour if is_training else "white" for is_training in people.is_training]
    dots = axes.scatter(x, y, s=8, c=faces, edgecolors=colour, linewidths=0.7, alpha=0.45, clip_on=False)
    dots.set_urls([tooltip(participant) for participant in people.ids])


def _draw_ellipses(axes: Axes, ellipses: Sequence[Ellipse], keys: Mapping[str, Key]) -> None:
    for ellipse in ellipses:
        key = keys[ellipse.group]
        line: dict[str, float | str]
        if key.colour == PALE:
            # The more grey lines there are, the thinner they get, so that they do not merge.
            line = {"linewidth": min(0.7, 15 / len(ellipses))}
        else:
            line = {"linewidth": 1.3, "linestyle": key.linestyle, "zorder": 2}
        covariance = np.array([[ellipse.variance_x, ellipse.covariance], [ellipse.covariance, ellipse.variance_y]])
        add_ellipse(axes, (ellipse.x, ellipse.y), covariance, edgecolor=key.colour, url=tooltip(ellipse.group), **line)


def _number_ellipses(axes: Axes, ellipses: Sequence[Ellipse], keys: Mapping[str, Key]) -> None:
    """Where numbers compete for room, coloured groups and those far from the middle win: a reader looks those up."""

    def precedence(ellipse: Ellipse) -> tuple[bool, float]:
        return keys[ellipse.group].colour != PALE, math.hypot(ellipse.x, ellipse.y)

    numbers = {group: str(number) for number, group in enumerate(keys, 1)}
    labeller = Labeller(axes)
    for ellipse in sorted(ellipses, key=precedence, reverse=True):
        labeller.write((ellipse.x, ellipse.y), numbers[ellipse.group])
