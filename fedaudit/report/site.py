"""A node's own report: its participants among the consortium, its quality, its fits and its ledger."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fedaudit.disclosure.ledger import Entry
from fedaudit.disclosure.summary import last_run, summarize
from fedaudit.protocol.site_data import SiteData
from fedaudit.protocol.views import View
from fedaudit.protocol.wire import Array
from fedaudit.report.figures import Figure
from fedaudit.report.pages import render
from fedaudit.report.quality import RunQuality, extremes, lengths
from fedaudit.results.schema import Results


@dataclass(frozen=True)
class Parameters:
    """What a harmonizer learnt at one site, for each of ``columns``."""

    features: str
    harmonizer: str
    site: str
    n: int
    """The number of participants that it learnt from."""
    columns: Sequence[str]
    gamma: Array
    """The shift of each column."""
    delta: Array
    """The scale of each column."""

    def most_moved(self) -> list[tuple[str, float, float]]:
        """The five columns with the largest shifts, each with its γ and δ."""
        places = np.argsort(-np.abs(self.gamma), kind="stable")[:5]
        return [(self.columns[place], self.gamma[place], self.delta[place]) for place in places]

    def quantiles(self) -> list[list[float]]:
        """The 5th, 50th and 95th percentile of γ, and of δ."""
        return np.quantile([self.gamma, self.delta], [0.05, 0.5, 0.95], axis=1).T.tolist()


@dataclass(frozen=True)
class SiteDetails:
    """All that a node's report shows and the consortium's cannot."""

    node: str
    members: Sequence[SiteData]
    """The node's sites that took part."""
    views: Mapping[str, View]
    """The views of the run, by the names that its results give them."""
    notes: Sequence[str]
    account: Sequence[str]
    """How the inputs were read, and who was left out."""
    runs: RunQuality | None
    parameters: Sequence[Parameters]
    ledger: Sequence[Entry]
    """All of it, earlier runs included."""
    budget: str | None
    """What the node has spent, in ``dp`` mode."""


def site_page(results: Results, details: SiteDetails, figures: Sequence[Figure]) -> str:
    """The HTML of a node's own report. It names participants, so it must stay at the site."""
    cohorts = [data.cohort for data in details.members]
    sent = last_run(details.ledger)
    return render(
        "site.html",
        results,
        figures,
        local=details,
        sites=results.study.nodes[details.node].sites,
        extremes=extremes(cohorts),
        lengths=lengths(cohorts),
        sent=sent,
        summary=summarize(sent),
        noted=[entry for entry in details.ledger if entry.note],
    )
