"""The figures of a node's own report, in which its participants are points."""

from collections.abc import Iterator

import numpy as np

from fedaudit.analyses.projections.compute import Ellipse, Plane
from fedaudit.analyses.projections.figures import Participants, projection_figure, projection_of
from fedaudit.config.study import SITE
from fedaudit.plots.charts import Chart, style, to_svg
from fedaudit.plots.planes import add_histogram
from fedaudit.plots.sheet import Sheet
from fedaudit.plots.theme import WIDTH
from fedaudit.protocol.selection import TRAINING_ROWS
from fedaudit.protocol.wire import Malformed
from fedaudit.report.figures import Figure
from fedaudit.report.site import Parameters, SiteDetails
from fedaudit.results.labels import stamp
from fedaudit.results.schema import Results

_HISTOGRAM_HEIGHT = 144


def site_figures(results: Results, details: SiteDetails) -> list[Figure]:
    """Draw the node's participants among the sites, and what each harmonizer learnt at its sites."""
    with style():
        charts = list(_participant_charts(results, details))
        charts += [_parameter_chart(parameters) for parameters in details.parameters]
        return [Figure(chart.group, chart.subject, to_svg(chart.figure, stamp(results))) for chart in charts]


def _participant_charts(results: Results, details: SiteDetails) -> Iterator[Chart]:
    if not details.members:
        return
    for features in results.study.features:
        planes = results.rows(Plane, features=features)
        participants = {projection_of(plane): _projected(plane, details) for plane in planes}
        ellipses = results.rows(Ellipse, features=features, by=SITE)
        if participants and ellipses:
            title = f"Your participants among the sites, in {features}"
            yield Chart("participants", features, projection_figure(title, ellipses, participants))


def _projected(plane: Plane, details: SiteDetails) -> list[Participants]:
    """The participants of each of the node's sites, in a plane that the coordinator computed."""
    view = details.views.get(plane.view)
    if view is None or view.width != len(plane.axes):
        raise Malformed("a plane of a view that the run does not have")
    projected = []
    for data in details.members:
        coordinates = data.evaluate(view) @ np.array(plane.axes)
        is_training = data.mask(TRAINING_ROWS).tolist()
        projected.append(Participants(data.cohort.site, data.cohort.ids, is_training, coordinates))
    return projected


def _parameter_chart(parameters: Parameters) -> Chart:
    sheet = Sheet(f"{parameters.harmonizer} of {parameters.features} at {parameters.site}", _HISTOGRAM_HEIGHT)
    size = (WIDTH / 2, _HISTOGRAM_HEIGHT)
    shift_unit = "in the consortium's standard deviations; 0 is no shift"
    scale_unit = "as a multiple of the consortium's; 1 is no scaling"
    add_histogram(sheet, (0, 0), size, parameters.gamma, title="Shift γ", unit=shift_unit, reference=0)
    add_histogram(sheet, (WIDTH / 2, 0), size, parameters.delta, title="Scale δ", unit=scale_unit, reference=1)
    return Chart("parameters", f"{parameters.features}_{parameters.harmonizer}_{parameters.site}", sheet.figure)
