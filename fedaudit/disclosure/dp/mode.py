"""``dp`` mode: every answer gets noise and is charged to the site's privacy budget.

Nothing else that leaves may depend on the participants. So in this mode there are no head counts, and a site never
declines a request because of its data.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path

from fedaudit.config.policy import Policy
from fedaudit.config.study import Study
from fedaudit.disclosure.dp.budget import BUDGET_FILE, Account
from fedaudit.disclosure.dp.calibration import noise_of_site
from fedaudit.disclosure.dp.promise import require_trust
from fedaudit.disclosure.mode import Mode, Sites
from fedaudit.disclosure.plan import Plan
from fedaudit.disclosure.rules.private import require_one_pipeline
from fedaudit.disclosure.state import file_in
from fedaudit.errors import FederationError
from fedaudit.protocol.registry import Release, Request
from fedaudit.protocol.replies import HeadCount, Hello
from fedaudit.protocol.rings import Floats
from fedaudit.protocol.site_data import SiteData
from fedaudit.protocol.wire import Layout


class PrivateMode(Mode):
    """Noised answers, within a privacy budget.

    Parameters
    ----------
    study, policy, sites
        What the node serves, on which terms, and from which data.
    state
        The folder that keeps the budget between runs. None is for a simulated node.
    data_hash
        A hash of the data. An interrupted run goes on, at no new cost, only if it is the same.

    Raises
    ------
    BudgetTooSmall
        If what is left of the budget does not cover the whole study.
    SharedNoiseNotAllowed
        If the study shares its noise, and the policy does not accept that.
    """

    # Even a full disk can depend on the data, since a site with more participants has larger files to store.
    may_report_disk_errors = False

    def __init__(self, study: Study, policy: Policy, sites: Sites, state: Path | None, data_hash: str) -> None:
        any_site = next(iter(sites.values()))
        require_one_pipeline(any_site.cohort.features)
        require_trust(study, policy)
        self._account = Account(file_in(state, BUDGET_FILE), study, policy, data_hash)
        self._shares_noise = study.dp is not None and study.dp.noise == "shared"
        self._honest_nodes = policy.honest_nodes
        self._sharers = ""
        self.notes = []

    def token_for_hello(self, token: str) -> str:
        """With shared noise, the token also changes whenever the node no longer has its earlier shares to repeat."""
        if not self._shares_noise:
            return token
        self._account.save()
        return f"{token}-{self._account.noise_token}"

    def adopt_hellos(self, node: str, hellos: Mapping[str, Hello]) -> None:
        """Note who shares in the noise: the nodes, the record from which each repeats its shares, and their size."""
        # A node that takes up an earlier process's handshake must still have the record and the trust that it signed.
        signed = hellos[node]
        has_same_record = signed.token.endswith(self._account.noise_token)
        has_same_trust = signed.policy.honest_nodes == self._honest_nodes
        if self._shares_noise and not (has_same_record and has_same_trust):
            raise FederationError("This node's budget or its honest_nodes have changed since the run's handshake.")
        self._sharers = repr(sorted((name, hello.token, hello.policy.honest_nodes) for name, hello in hellos.items()))

    def release_head_counts(self, sites: Sites, largest_min_cell: int) -> dict[str, HeadCount]:
        """None leave. The coordinator asks for noised counts as it does for any other statistic."""
        return {}

    def adopt_plan(self, plan: Plan, sites: Sites) -> None:
        """The budget bounds what leaves, so there is no list of releases, and no history to compare with."""

    def adopt_embeddings(self, plan: Plan, sites: Sites) -> None:
        """A study with ``[dp]`` cannot ask for the consortium's scaling, so no embedding waits for the run."""
        raise TypeError("A private run has no embeddings that are made during the run.")

    def protect(
        self, plan: Plan, data: SiteData, request: Request, release: Release, layout: Layout, exact: Floats
    ) -> Floats:
        """The values with noise. A query that was answered before gets the same values again."""
        site = data.cohort.site
        return self._account.release(request, site, exact, noise_of_site(plan, request, site), self._sharers)

    def objection(self, plan: Plan, data: SiteData, request: Request, release: Release) -> None:
        """A site never declines, since that would tell something about its data without noise."""

    def spend(self, plan: Plan, run_identity: str, requests: Sequence[Request]) -> None:
        """Save the charges that ``protect`` has made for this round."""
        self._account.save()

    def people_for_ledger(self, data: SiteData, request: Request) -> None:
        """The true number of people is a secret in this mode, and a ledger may be shown to others."""

    def query_for_ledger(self, request: Request) -> None:
        """The budget keeps track of repeated queries, so the ledger counts every answer that is sent."""

    def budget_statement(self) -> str:
        return self._account.statement()

    def close_run(self) -> None:
        self._account.close()
