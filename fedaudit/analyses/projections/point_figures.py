"""The projections with a point for each person, for whoever holds all the rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle, islice, pairwise

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.markers import MarkerStyle
from numpy.typing import NDArray

from fedaudit.analyses.projections.compute import Plane
from fedaudit.analyses.projections.figures import Projection, axis_names_of, bands_of, projection_of
from fedaudit.analyses.projections.points import Scores
from fedaudit.analyses.projections.profile_figures import profile_charts
from fedaudit.config.study import SITE
from fedaudit.plots.charts import CROWD, Chart
from fedaudit.plots.legend import Key
from fedaudit.plots.planes import Labeller, add_plane
from fedaudit.plots.sheet import Sheet
from fedaudit.plots.theme import BLUE, COLOURS, MANY_COLOURS, ORANGE, RED, SKY, WIDTH
from fedaudit.protocol.wire import Array
from fedaudit.results.schema import Results

MOST_POINTS = 4000
"""In one panel. More would only cover each other, and make a PDF slow to open."""
_MARKERS = "o^sDvPX"
_LOW_TO_HIGH = list(zip("vos^", (BLUE, SKY, ORANGE, RED), strict=True))
_FAR_OUT = 2
"""How far beyond the middle 90 % of the points, as a multiple of their range, a point may widen its panel."""
_MOST_GROUPS_IN_SMALL_PANELS = 9


@dataclass(frozen=True)
class _Group:
    """The people who share a colour and a marker."""

    key: Key
    members: NDArray[np.intp]
    number: str = ""
    """It is written at their median."""


def charts(results: Results, people: Scores) -> Iterator[Chart]:
    """For each feature set, its people by site and by the study's target, and how each site stands out."""
    study = results.study
    groupings = {SITE: _by_site(people)}
    if study.target:
        groupings[study.target] = _by_level(people, study.levels(study.target))
    elif study.any_target:
        groupings[study.any_target] = _by_quarter(people)
    for features in study.features:
        for by, groups in groupings.items():
            panels = {}
            for plane in results.rows(Plane, features=features):
                coordinates = people.coordinates(plane, by, study)
                if coordinates is not None:
                    panels[projection_of(plane)] = coordinates
            if panels:
                figure = _figure(f"{features} by {by}", panels, groups, people.is_training, study.seed)
                yield Chart("projections", f"{features}_by_{by}", figure)
    yield from profile_charts(results)


def _symbols(count: int) -> list[tuple[str, str]]:
    """A colour and a marker for each of so many groups. The markers tell them apart where colours cannot."""
    colours = COLOURS if count <= len(COLOURS) else MANY_COLOURS
    return list(islice(zip(cycle(colours), cycle(_MARKERS)), count))


def _by_site(people: Scores) -> list[_Group]:
    sites = np.unique(people.sites)
    groups = []
    for number, (site, symbol) in enumerate(zip(sites, _symbols(len(sites)), strict=True), 1):
        members = np.flatnonzero(people.sites == site)
        groups.append(_Group(Key(f"{number}: {site}", *symbol), members, str(number)))
    return groups


def _by_level(people: Scores, levels: Sequence[str]) -> list[_Group]:
    groups = []
    for level, symbol in zip(levels, _symbols(len(levels)), strict=True):
        groups.append(_Group(Key(level, *symbol), np.flatnonzero(people.targets == level)))
    return [group for group in groups if len(group.members)]


def _by_quarter(people: Scores) -> list[_Group]:
    """For a continuous target. Quarters that have the same bounds, as with few distinct values, are one."""
    values = people.targets.astype(float)
    bounds = np.unique(np.quantile(values, np.linspace(0, 1, len(_LOW_TO_HIGH) + 1)))
    quarters = np.searchsorted(bounds[1:-1], values)
    groups = []
    for quarter, ((low, high), (marker, colour)) in enumerate(zip(pairwise(bounds), _LOW_TO_HIGH, strict=False)):
        groups.append(_Group(Key(f"{low:.3g} to {high:.3g}", colour, marker), np.flatnonzero(quarters == quarter)))
    return groups


def _figure(
    title: str, panels: Mapping[Projection, Array], groups: Sequence[_Group], is_training: NDArray[np.bool_], seed: int
) -> Figure:
    """A panel for each projection. Each has its own limits, since a harmonizer gives other components."""
    shown = _sample(groups, seed)
    legend = [group.key for group in groups]
    if not is_training.all():
        legend += [Key("training", marker="o"), Key("test", marker="o", is_hollow=True)]
    if len(shown) < len(is_training):
        title += f" ({len(shown):,} of {len(is_training):,} people, drawn at random from each group)"

    bands = _arranged(list(panels), len(groups))
    width = WIDTH / max(2, *map(len, bands))
    height = 0.9 * width
    sheet = Sheet(title, len(bands) * height, legend)
    for band_number, band in enumerate(bands):
        for column, projection in enumerate(band):
            coordinates = panels[projection]
            is_inside = _is_near(coordinates[shown])
            x_name, y_name = axis_names_of(projection.method, len(groups))
            if not is_inside.all():
                x_name += f" ({np.sum(~is_inside)} far outside the frame)"
            axes = add_plane(
                sheet,
                (column * width, band_number * height),
                (width, height),
                title=f"{projection.method.upper()}, {projection.preparation}",
                axis_names=(x_name, y_name),
                extent=coordinates[shown[is_inside]],
            )
            _draw_points(axes, coordinates, groups, shown, is_training)
            _number_groups(axes, coordinates, groups)
    return sheet.figure


def _arranged(projections: Sequence[Projection], n_groups: int) -> list[list[Projection]]:
    """The lines of panels. Many groups need large panels, so PCA and LDA then stand side by side."""
    if n_groups <= _MOST_GROUPS_IN_SMALL_PANELS:
        return bands_of(projections, across=3)
    preparations = dict.fromkeys(projection.preparation for projection in projections)
    return [[one for one in projections if one.preparation == preparation] for preparation in preparations]


def _sample(groups: Sequence[_Group], seed: int) -> NDArray[np.intp]:
    """Everyone, or else about ``MOST_POINTS`` people, and at least 20 of each group that has so many.

    They come in random order, so that no group is drawn on top of the others.
    """
    rng = np.random.default_rng(seed)
    share = MOST_POINTS / sum(len(group.members) for group in groups)
    drawn = [rng.permutation(group.members)[: max(20, round(share * len(group.members)))] for group in groups]
    return rng.permutation(np.concatenate(drawn))


def _is_near(points: Array) -> NDArray[np.bool_]:
    """Whether each point lies near enough to the others. One extreme person would otherwise squeeze them into a dot."""
    low, high = np.quantile(points, [0.05, 0.95], axis=0)
    reach = _FAR_OUT * (high - low)
    is_near: NDArray[np.bool_] = np.all((low - reach <= points) & (points <= high + reach), axis=1)
    return is_near


def _draw_points(
    axes: Axes, coordinates: Array, groups: Sequence[_Group], shown: NDArray[np.intp], is_training: NDArray[np.bool_]
) -> None:
    """One collection holds everyone, each with the shape and the colour of their group."""
    group_of = np.zeros(len(coordinates), int)
    for place, group in enumerate(groups):
        group_of[group.members] = place
    styles = [MarkerStyle(group.key.marker) for group in groups]
    shapes = [style.get_path().transformed(style.get_transform()) for style in styles]
    colours = to_rgba_array([group.key.colour for group in groups], alpha=0.75)[group_of[shown]]
    faces = np.where(is_training[shown, None], colours, 0)
    area = np.clip(0.15 * axes.bbox.width * axes.bbox.height / len(shown), 3, 16)
    x, y = coordinates[shown].T
    points = axes.scatter(x, y, s=area, facecolors=faces, edgecolors=colours.tolist(), linewidths=0.5)
    points.set_paths([shapes[place] for place in group_of[shown]])
    points.set_gid(CROWD)


def _number_groups(axes: Axes, coordinates: Array, groups: Sequence[_Group]) -> None:
    """Where numbers compete for room, those far from the middle win: a reader looks those up."""
    medians = {group.number: np.median(coordinates[group.members], axis=0) for group in groups if group.number}
    middle = np.median(coordinates, axis=0)
    labeller = Labeller(axes, backing=1)
    for number in sorted(medians, key=lambda number: -float(np.linalg.norm(medians[number] - middle))):
        x, y = medians[number]
        labeller.write((x, y), number)
