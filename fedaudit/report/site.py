"""A node's own report: its participants among the consortium, its quality, its fits and its ledger."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fedaudit.analyses.projections.compute import Ellipse, Plane
from fedaudit.analyses.projections.figures import Points, place_of, projection_chart
from fedaudit.config.study import SITE
from fedaudit.disclosure.ledger import NOTE, Entry
from fedaudit.disclosure.summary import summarize
from fedaudit.plots.canvas import Canvas, Charts
from fedaudit.plots.planes import histogram
from fedaudit.protocol.selection import TRAINING_ROWS
from fedaudit.protocol.site_data import SiteData
from fedaudit.protocol.views import View
from fedaudit.protocol.wire import Array, Malformed
from fedaudit.report.figures import Figure
from fedaudit.report.pages import render
from fedaudit.report.quality import Runs, extremes, lengths
from fedaudit.results.labels import stamp
from fedaudit.results.schema import Results


@dataclass(frozen=True)
class Parameters:
    """What ComBat learnt at one site, for each of ``columns``."""

    features: str
    harmonizer: str
    site: str
    n: int
    columns: Sequence[str]
    gamma: Array
    delta: Array

    def most_moved(self) -> list[tuple[str, float, float]]:
        places = np.argsort(-np.abs(self.gamma), kind="stable")[:5]
        return [(self.columns[place], self.gamma[place], self.delta[place]) for place in places]

    def quantiles(self) -> list[list[float]]:
        """The 5th, 50th and 95th percentile of γ, and of δ."""
        return np.quantile([self.gamma, self.delta], [0.05, 0.5, 0.95], axis=1).T.tolist()


@dataclass(frozen=True)
class Local:
    """All that a node's report shows and the consortium's cannot."""

    node: str
    members: Sequence[SiteData]
    views: Mapping[str, View]
    notes: Sequence[str]
    runs: Runs | None
    parameters: Sequence[Parameters]
    ledger: Sequence[Entry]
    """All of it, earlier runs included."""
    budget: str | None
    """What the node has spent, in ``dp`` mode."""


def site_figures(results: Results, local: Local) -> list[Figure]:
    sections = {"participants": _participants(results, local), "parameters": _parameters(local.parameters)}
    return [
        Figure(section, subject, canvas.svg(stamp(results.study)))
        for section, charts in sections.items()
        for subject, canvas in charts
    ]


def site_page(results: Results, local: Local, figures: Sequence[Figure]) -> str:
    cohorts = [data.cohort for data in local.members]
    run = next(entry.run for entry in reversed(local.ledger) if entry.run)
    sent = [entry for entry in local.ledger if entry.run == run and entry.message != NOTE]
    return render(
        "site.html",
        results,
        figures,
        local=local,
        sites=results.study.nodes[local.node].sites,
        extremes=extremes(cohorts),
        lengths=lengths(cohorts),
        sent=sent,
        summary=summarize(sent),
        noted=[entry for entry in local.ledger if entry.note],
    )


def _participants(results: Results, local: Local) -> Charts:
    for features in results.study.features if local.members else ():
        points = {place_of(plane): _points(plane, local) for plane in results.rows(Plane, features=features)}
        if points and (rows := results.rows(Ellipse, features=features, by=SITE)):
            yield features, projection_chart(f"Your participants among the sites, in {features}", rows, points)


def _points(plane: Plane, local: Local) -> list[Points]:
    view = local.views.get(plane.view)
    if view is None or view.width != len(plane.axes):
        raise Malformed("a plane of a view that the run does not have")
    return [
        Points(
            data.cohort.site,
            data.cohort.ids,
            data.mask(TRAINING_ROWS).tolist(),
            data.evaluate(view) @ np.array(plane.axes),
        )
        for data in local.members
    ]


def _parameters(parameters: Sequence[Parameters]) -> Charts:
    for own in parameters:
        canvas = Canvas(f"{own.harmonizer} of {own.features} at {own.site}")
        left, right = canvas.grid(2, 2, 190)
        histogram(canvas, left, "Shift γ", own.gamma, "in the consortium's standard deviations; 0 is no shift", 0)
        histogram(canvas, right, "Scale δ", own.delta, "as a multiple of the consortium's; 1 is no scaling", 1)
        yield f"{own.features}_{own.harmonizer}_{own.site}", canvas
