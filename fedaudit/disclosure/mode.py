"""The interface between the gate and a study's mode of privacy.

A node chooses its mode once, when it starts: ``ExactMode`` in ``exact.py``, or ``PrivateMode`` in ``dp/mode.py`` for a
study with ``[dp]``. The gate takes the same steps in both, and asks the mode wherever they differ.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

from fedaudit.disclosure.ledger import Allowance
from fedaudit.disclosure.plan import Plan
from fedaudit.protocol.registry import Release, Request
from fedaudit.protocol.replies import HeadCount, Hello, Objection
from fedaudit.protocol.rings import Floats
from fedaudit.protocol.site_data import SiteData
from fedaudit.protocol.wire import Layout

Sites = Mapping[str, SiteData]
"""The data of each site that a node hosts, by the site's name."""


class Mode(ABC):
    """How a node protects its participants. The methods stand in the order in which a run calls them."""

    notes: list[str]
    """What the mode's checks of the data have found. It is for the operator, and never leaves."""
    may_report_disk_errors: bool
    """Whether the coordinator may learn that a disk failed while the node stored its results."""

    def token_for_hello(self, token: str) -> str:
        """What the hello has as the node's ``token``, by which others tell that its earlier answers still hold."""
        return token

    def adopt_hellos(self, node: str, hellos: Mapping[str, Hello]) -> None:  # noqa: B027
        """Take note of the nodes in this handshake, once their signatures have been checked. ``node`` is this one."""

    @abstractmethod
    def release_head_counts(self, sites: Sites, largest_min_cell: int) -> dict[str, HeadCount]:
        """The head counts that leave in the handshake. ``largest_min_cell`` is that of the strictest node."""

    @abstractmethod
    def adopt_plan(self, plan: Plan, sites: Sites) -> Allowance | None:
        """Accept the plan of the run, or raise. Returns the most that may leave, if a list of releases says so."""

    @abstractmethod
    def adopt_embeddings(self, plan: Plan, sites: Sites) -> None:
        """Accept features that were made during the run, or raise."""

    @abstractmethod
    def protect(
        self, plan: Plan, data: SiteData, request: Request, release: Release, layout: Layout, exact: Floats
    ) -> Floats:
        """The values that may leave in place of one site's ``exact`` answer. Raises if none may."""

    @abstractmethod
    def objection(self, plan: Plan, data: SiteData, request: Request, release: Release) -> Objection | None:
        """Why the site declines a request that the rules allow, if it does. The coordinator is told this."""

    @abstractmethod
    def spend(self, plan: Plan, run_identity: str, requests: Sequence[Request]) -> None:
        """Save what a round costs, before any of its answers leaves. Raises if the node cannot afford it."""

    @abstractmethod
    def people_for_ledger(self, data: SiteData, request: Request) -> int | None:
        """How many of the site's participants are behind an answer, or None if the ledger must not say."""

    @abstractmethod
    def query_for_ledger(self, request: Request) -> str | None:
        """The hash by which the ledger recognizes a repeated query, or None if it records none."""

    @abstractmethod
    def budget_statement(self) -> str | None:
        """How much of the privacy budget is spent, as a sentence for the site's report. None without a budget."""

    @abstractmethod
    def close_run(self) -> None:
        """Record that the run will not be resumed."""
