"""Exact mode, the default: answers carry no privacy noise, so what protects people is what may be asked.

That is the study's list of releases, less what the rules withhold for groups that are too small. This mode gives no
formal bound on what the answers tell about a person.
"""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fedaudit.config.policy import HolderPolicy, Policy
from fedaudit.config.study import Study
from fedaudit.disclosure.census import count_heads
from fedaudit.disclosure.dominance import dominance_notes, dominant_participants
from fedaudit.disclosure.history import History
from fedaudit.disclosure.ledger import Allowance, Amount
from fedaudit.disclosure.mode import Mode, Sites
from fedaudit.disclosure.objections import objection
from fedaudit.disclosure.plan import Plan
from fedaudit.disclosure.quota import Quota
from fedaudit.disclosure.refusals import Rule, Withheld
from fedaudit.errors import InputError, PolicyError, listing
from fedaudit.inputs.feature_tables import LARGEST
from fedaudit.protocol.design import study_designs
from fedaudit.protocol.registry import Release, Request
from fedaudit.protocol.replies import HeadCount, Objection
from fedaudit.protocol.rings import Floats
from fedaudit.protocol.site_data import SiteData
from fedaudit.protocol.wire import Layout


class PrivateStudiesOnly(PolicyError):
    """The site's policy has a privacy budget, and the study is an exact one."""


class ExactMode(Mode):
    """Exact answers, within the list of releases.

    Parameters
    ----------
    study, policy, sites
        What the node serves, on which terms, and from which data.
    state
        The folder that keeps the history and the quota between runs. None is for a simulated node.

    Raises
    ------
    PolicyError
        If the policy allows no exact study, if one participant dominates a sum and the policy forbids that, or if the
        run differs from an earlier one and the operator has not consented.
    """

    may_report_disk_errors = True

    def __init__(self, study: Study, policy: Policy, sites: Sites, state: Path | None) -> None:
        if policy.dp:
            raise PrivateStudiesOnly("This site's policy has [policy.dp], so it serves only studies with [dp].")
        self._study = study
        self._policy = policy
        self._site_names = tuple(sites)
        self.notes = []
        _require_summable(sites)
        self._check_dominance(sites)
        cohorts = [data.cohort for data in sites.values()]
        self._history = History(state, study, cohorts, max(study.min_cell, policy.min_cell))
        self._history.require_consent()
        self._recorded_plan: Plan | None = None
        self._quota = Quota(state, study, policy.max_runs)

    def release_head_counts(self, sites: Sites, largest_min_cell: int) -> dict[str, HeadCount]:
        counts = {}
        for site, data in sites.items():
            counts[site] = count_heads(data.cohort, self._study, self._policy.min_count, largest_min_cell)
        # The head counts of two runs can be subtracted too, so the run is on record from here on.
        self._history.record()
        return counts

    def adopt_plan(self, plan: Plan, sites: Sites) -> Allowance:
        # Only now is it known which other sites take part, and so whether that has changed since an earlier run.
        self._history.require_consent(plan)
        self._hold_to_plan(plan, sites)
        return _add_up_the_list(plan, len(sites))

    def _hold_to_plan(self, plan: Plan, sites: Sites) -> None:
        for site, data in sites.items():
            data.hold_constant(plan.held_constant)
            data.smallest_group = max(plan.min_cell[site], self._policy.min_count)

    def adopt_embeddings(self, plan: Plan, sites: Sites) -> None:
        self._hold_to_plan(plan, sites)
        self._check_dominance(sites)
        self._history.record_embedded(plan, [data.cohort for data in sites.values()])
        self._recorded_plan = None

    def protect(
        self, plan: Plan, data: SiteData, request: Request, release: Release, layout: Layout, exact: Floats
    ) -> Floats:
        """The exact values, if they are no more than the list of releases allows for this request."""
        name = request.statistic.name
        listed = plan.releases[request.key]
        if not listed.holds(layout):
            raise Withheld(
                f"the answer to {name} would not have the shape that is on the list of releases", Rule.SHAPE_NOT_LISTED
            )
        if release is Release.COUNTS:
            nearest_counts = np.rint(exact).clip(0, len(data.cohort.ids))
            if (exact != nearest_counts).any():
                raise TypeError(f"{name} is declared as counts of people, and is not.")
        # Values that are not finite become 0, because an error here would tell the coordinator about the data. The
        # site declines a view that overflows, so its values never leave.
        exact[~np.isfinite(exact)] = 0
        return exact

    def objection(self, plan: Plan, data: SiteData, request: Request, release: Release) -> Objection | None:
        return objection(plan, data, request, release)

    def spend(self, plan: Plan, run_identity: str, requests: Sequence[Request]) -> None:
        """Count the requests against the list of releases, and put the run and its plan into the history."""
        self._quota.spend(plan, run_identity, requests, self._site_names)
        if plan is not self._recorded_plan:
            self._history.record(plan)
            self._recorded_plan = plan

    def people_for_ledger(self, data: SiteData, request: Request) -> int:
        return int(data.mask(request.query.rows).sum())

    def query_for_ledger(self, request: Request) -> str:
        return request.digest

    def budget_statement(self) -> None:
        return None

    def close_run(self) -> None:
        self._quota.close()

    def _check_dominance(self, sites: Sites) -> None:
        """Look for people whose own values a sum would nearly be. The policy decides whether that stops the node."""
        if isinstance(self._policy, HolderPolicy):
            return
        found = dominant_participants(sites.values(), self._policy.min_cell)
        for note in dominance_notes(found, self._policy):
            if note not in self.notes:
                self.notes.append(note)


def _require_summable(sites: Sites) -> None:
    """Refuse covariates that would overflow a masked sum.

    This must be found before the run. Within it a sum wraps around in silence, since an error would tell the
    coordinator about a value.
    """
    for site, data in sites.items():
        for design in study_designs(data.study):
            if np.abs(data.design(design)).max(initial=0) > LARGEST:
                names = listing(design.covariates)
                raise InputError(f"At {site}, {names} has values too large to be summed. Change its unit.")


def _add_up_the_list(plan: Plan, n_sites: int) -> Allowance:
    """The most that a node with this many sites may release of each statistic."""
    amounts: dict[str, Amount] = defaultdict(Amount)
    for entry in plan.releases.values():
        # A node gives one answer for each of its sites, or one share of a sum for all of them.
        answers = n_sites if entry.separately else 1
        amounts[entry.statistic.name].times += answers * entry.times
        amounts[entry.statistic.name].numbers += answers * entry.numbers
    return Allowance(version=plan.version, statistics=amounts)
