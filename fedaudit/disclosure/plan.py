"""The plan of a run: who takes part, and in which cells.

Every node and the coordinator derive the same plan from the study, the sites' policies and their signed head counts.
It holds nothing else about anyone. The rules of release judge each request against it.
"""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping
from functools import cached_property
from typing import Literal

import numpy as np

from fedaudit.config.policy import HolderPolicy, Policy
from fedaudit.config.study import Study
from fedaudit.disclosure.cells import Cells, People, plan_raw_and_harmonized_cells
from fedaudit.disclosure.limits import Limit, plan_limits
from fedaudit.disclosure.refusals import Rule, Withheld
from fedaudit.disclosure.releases import Allowed, Scope, list_of_releases
from fedaudit.inputs.participants import TEST, TRAIN
from fedaudit.inputs.parts import PROBE, parts_of
from fedaudit.inputs.reserve import has_reserve, is_sure_to_have_reserve
from fedaudit.protocol.registry import Release, Scoring
from fedaudit.protocol.replies import HeadCount
from fedaudit.protocol.selection import ALL_ROWS, HALVES, TRAINING_ROWS, Selection

MIN_NODES = 3
"""The fewest nodes whose sum hides each of them. Of two, one could subtract its own share and have the other's."""
FEWEST_TO_FIT = 2
"""A site's variance takes two people, also where no policy asks for more."""


class Plan:
    """What all parties agree on once the handshake is over.

    In ``dp`` mode no head counts leave. Such a plan tells who takes part and under which policies, and has nothing
    that rests on head counts: no sizes, limits or cells.

    Parameters
    ----------
    study
        The study that every node has approved.
    policies
        The policy of each node that is present.
    counts
        The head counts of each of those nodes' sites. There are none in ``dp`` mode.
    widths
        The number of columns of each feature set.
    columns
        The names of the columns of each feature set that the study decodes.
    approved
        The version of the list of releases that each node has approved.
    """

    def __init__(
        self,
        study: Study,
        policies: Mapping[str, Policy],
        counts: Mapping[str, HeadCount],
        widths: Mapping[str, int],
        columns: Mapping[str, tuple[str, ...]],
        approved: Mapping[str, int],
    ) -> None:
        self.study = study
        self.counts = counts
        self.columns = columns
        self.approved = approved
        self.full_widths = widths
        self.parts = parts_of(study)
        self.rulings: dict[Hashable, Release | Withheld] = {}
        """The class of each kind of request that has been judged, or why it is withheld."""
        self.keeping_products: dict[tuple[Selection, tuple[str, ...]], frozenset[str]] = {}
        """For some rows and covariates, the sites that have been found to release no such products of their own."""
        self._sizes: dict[Selection, dict[str, int]] = {}

        self.node_of: dict[str, str] = {}
        for node, member in study.nodes.items():
            self.node_of |= dict.fromkeys(member.sites, node)
        self.policy = {site: policies[node] for site, node in self.node_of.items() if node in policies}
        """For each site that is present, the policy of its node."""
        self.min_cell = {site: max(study.min_cell, policy.min_cell) for site, policy in self.policy.items()}
        """For each such site, the fewest people that a sum with any of its people may describe."""
        self.is_held = all(isinstance(policy, HolderPolicy) for policy in policies.values())
        """Whether one party holds every site's rows. The handshake admits no mix of such nodes and others."""

        reasons = {site: self._reason_to_sit_out(site) for site in study.sites}
        self.excluded = {site: reason for site, reason in reasons.items() if reason}
        """Why each site that sits out does so."""
        self.sitting_out = {site: str(reason) for site, reason in self.excluded.items()}
        """The same reasons, as text."""
        self.members = tuple(site for site in study.sites if site not in self.excluded)
        """The sites that take part."""
        self.strict = tuple(site for site in self.members if self.policy[site].allow_dominant is False)
        """Those of them that accept no sum which a few of their people could be made to dominate."""

        self.widths = dict(widths)
        """Those at which the feature sets are audited. A narrower one than the full width is that of a projection."""
        self.held_constant: tuple[str, ...] = ()
        """The covariates that harmonized sums treat as the same for everyone at a site."""
        if not study.dp:
            self.widths |= self._capped_widths()
            modelled = (*study.covariates, *study.nuisance)
            self.held_constant = tuple(name for name in modelled if self.lopsided_sites(name))

    # Who takes part

    def _reason_to_sit_out(self, site: str) -> Withheld | None:
        """A site sits out if its node is absent, or if it has under ``min_cell`` people in a part that it trains on.

        It is then in no sum at all. Were it in the sums over all rows, and not in those over the training and the test
        rows, the difference would be its own. A small test part alone is left to the cells.
        """
        if site not in self.policy:
            return Withheld("its node was absent", Rule.NODE_ABSENT, [site])
        if self.study.dp:
            return None
        sizes = {TRAIN: self.floor(site, TRAINING_ROWS)}
        for part, n in self.counts[site].sizes.items():
            # An empty fold counts. Under the disjoint protocol, a site that is too small to divide has an empty part.
            if part != TEST and (n or self.study.folds):
                sizes[part] = n
        part = min(sizes, key=lambda part: sizes[part])
        min_cell = self.min_cell[site]
        if sizes[part] >= max(min_cell, FEWEST_TO_FIT):
            return None
        limit = f"its min_cell is {min_cell}" if min_cell >= FEWEST_TO_FIT else "a variance takes two"
        text = f"the part '{part}' of its split has {sizes[part]} participants, and {limit}"
        return Withheld(text, Rule.SMALL_PART, [site])

    @cached_property
    def at_coordinator(self) -> set[str]:
        """The sites whose sums the coordinator knows, because its institution runs their node."""
        return {site for site, node in self.node_of.items() if self.study.nodes[node].at_coordinator}

    @cached_property
    def reference_sites(self) -> set[str]:
        """The sites to which a harmonizer of the study adjusts all the others."""
        return {harmonizer.reference for harmonizer in self.study.harmonizers.values() if harmonizer.reference}

    # What the policies allow together

    def forbidding(self, key: Literal["analyses", "features"], names: Collection[str]) -> list[str]:
        """The sites whose policies list the analyses or the feature sets that they allow, and list none of these."""
        sites = []
        for site in self._restricting:
            allowed = getattr(self.policy[site], key)
            if allowed is not None and set(allowed).isdisjoint(names):
                sites.append(site)
        return sites

    @cached_property
    def _restricting(self) -> list[str]:
        """The sites whose policies have either of those lists."""
        policies = {site: self.policy[site] for site in self.members}
        return [site for site, policy in policies.items() if policy.analyses is not None or policy.features is not None]

    @cached_property
    def allow_wide(self) -> bool:
        """Whether every site's policy sets it."""
        return all(self.policy[site].allow_wide for site in self.members)

    @cached_property
    def column_cap(self) -> float | None:
        """The strictest ``max_columns_per_person``. It holds for all sites, since all share in each sum."""
        caps = [self.policy[site].column_cap for site in self.members]
        return min((cap for cap in caps if cap), default=None)

    def _capped_widths(self) -> dict[str, int]:
        """The widths under the cap on columns. For example, 0.05 allows 11 columns for 231 test participants."""
        if not self.column_cap:
            return {}
        most = max(1, int(self.column_cap * self.smallest_part))
        return {name: min(self.full_widths[name], most) for name in self.study.features}

    @cached_property
    def limits(self) -> dict[str, Limit]:
        """The most columns in which each site may be described by itself."""

        def turn(site: str) -> tuple[bool, int, str]:
            # Small sites take on another's limit first. A reference site comes last, since it needs its full width.
            return site in self.reference_sites, self.floor(site, ALL_ROWS), site

        return plan_limits(sorted(self.members, key=turn), self.policy, self._hides_in_every_group)

    @property
    def version(self) -> int:
        """The latest version of the list of releases that every node has approved."""
        return min(self.approved.values())

    @cached_property
    def releases(self) -> dict[Hashable, Allowed]:
        """This run's list of releases, for the analyses that every site allows."""
        lists = [self.policy[site].analyses for site in self.members]
        restrictions = [set(analyses) for analyses in lists if analyses is not None]
        allowed = set.intersection(*restrictions) if restrictions else None
        scope = Scope(self.study, self.widths, self.allow_wide, self.is_held, is_strict=bool(self.strict))
        return list_of_releases([scope], allowed, self.version)

    # Head counts

    def floor(self, site: str, rows: Selection) -> int:
        """How many of a site's people are selected: exactly this many without a level, and at least so with one."""
        count = self.counts[site]
        if rows.half == PROBE:
            return count.probes
        if rows.half:
            return count.sizes[self.parts[0]] - count.probes
        if rows.level is None:
            return sum(count.sizes[part] for part in rows.within(self.study))
        level = self.study.levels(self.study.target).index(rows.level)
        return sum(count.levels[part][level] for part in rows.within(self.study))

    def sizes(self, rows: Selection) -> dict[str, int]:
        """The ``floor`` of each site that takes part and has such rows."""
        if rows not in self._sizes:
            floors = {site: self.floor(site, rows) for site in self.members}
            self._sizes[rows] = {site: n for site, n in floors.items() if n}
        return self._sizes[rows].copy()

    def sites_with(self, rows: Selection) -> tuple[str, ...]:
        """The sites that take part and have such rows."""
        return tuple(self.sizes(rows))

    def total(self, rows: Selection) -> int:
        """The ``floor`` of all sites that take part, added up."""
        return sum(self.sizes(rows).values())

    @cached_property
    def smallest_part(self) -> int:
        """The consortium's people in its smallest part that has any.

        It is this part that limits columns, since sums over all rows and over the other parts give those over it.
        """
        totals = [self.total(Selection(parts=(part,))) for part in self.parts]
        return min((n for n in totals if n), default=0)

    def is_too_few(self, people: Mapping[str, int]) -> bool:
        """Whether a group with these people at each site is smaller than the ``min_cell`` of any site in it.

        The coordinator can subtract the people at its own node, so the group must also be large enough without them.
        """
        unknown = {site: n for site, n in people.items() if site not in self.at_coordinator}
        for group in (people, unknown):
            size = sum(group.values())
            if any(size < self.min_cell[site] for site, n in group.items() if n):
                return True
        return False

    # Whether a sum hides its sites

    def hides(self, sites: Iterable[str], equations: int = 0) -> bool:
        """Whether a sum over these sites is nobody's own.

        That takes three nodes. A node at the coordinator does not count, since the coordinator knows its share. A sum
        over no site at all shows nothing, and so passes.

        Parameters
        ----------
        sites
            Those with people in the sum.
        equations
            How many more sums of the same sites are known, each with other weights. Each can eliminate one site, so
            with 2 of them it takes five sites, on at least three nodes.
        """
        sites = list(sites)
        if not sites:
            return True
        unknown_sites = [site for site in sites if site not in self.at_coordinator]
        unknown_nodes = {self.node_of[site] for site in unknown_sites}
        return len(unknown_nodes) >= MIN_NODES and len(unknown_sites) - equations >= MIN_NODES

    def _hides_in_every_group(self, sites: Collection[str]) -> bool:
        """Whether these sites hide each other in every part, in every level of a part, and in each half."""
        groups = list(HALVES)
        for part in self.parts:
            whole_part = Selection(parts=(part,))
            groups.append(whole_part)
            groups += [whole_part.where(level) for level in self.study.levels(self.study.target)]
        return all(self.hides(self.sizes(rows).keys() & sites) for rows in groups)

    # Cells

    def people(self, site: str, part: str) -> People:
        """One row of the table from which a part's cells are planned."""
        count = self.counts[site]
        allow_dominant = bool(self.policy[site].allow_dominant)
        at_coordinator = site in self.at_coordinator
        return People(count.sizes[part], count.levels[part], self.min_cell[site], allow_dominant, at_coordinator)

    @cached_property
    def cells(self) -> dict[str, Cells]:
        """For each part, the grains at which sums of raw features may leave."""
        return {part: raw for part, (raw, _) in self._raw_and_harmonized_cells.items()}

    @cached_property
    def harmonized_cells(self) -> dict[str, Cells]:
        """For each part, the grains at which sums may leave after a harmonizer. They are never finer than ``cells``."""
        return {part: harmonized for part, (_, harmonized) in self._raw_and_harmonized_cells.items()}

    @cached_property
    def _raw_and_harmonized_cells(self) -> dict[str, tuple[Cells, Cells]]:
        planned = {}
        for part in self.parts:
            table = {site: self.people(site, part) for site in self.members}
            planned[part] = plan_raw_and_harmonized_cells(table, self._harmonized_versions(part), self.strict)
        return planned

    # What harmonizers add

    def _harmonized_versions(self, part: str) -> int:
        """The most harmonized versions in which the list has the finest sums of any one set of rows in this part.

        For example, if the list has the training patients' sum after ComBat and after CovBat, there are two.
        """
        versions: dict[Hashable, set[Hashable]] = defaultdict(set)
        for entry in self.releases.values():
            rows = entry.query.rows
            is_finest = rows.level is not None or not self.study.target
            if isinstance(entry.query, Scoring) or not is_finest or part not in rows.within(self.study):
                continue
            for view in entry.query.views():
                if view.is_harmonized:
                    last_harmonizer = view.reweighed_stages()[-1]
                    versions[view.features, rows].add(last_harmonizer.outline)
        return max(map(len, versions.values()), default=0)

    @cached_property
    def harmonized_by_site(self) -> set[str]:
        """The covariates that a harmonizer mixes into features whose moments the list has for each site."""
        covariates: set[str] = set()
        for entry in self.releases.values():
            for step in entry.query.steps():
                if entry.separately and step.fitted_on():
                    covariates.update(step.design().covariates)
        return covariates

    @cached_property
    def sites_with_reserve(self) -> tuple[str, ...]:
        """The sites whose head counts show that they can keep a reserve. A smaller site may or may not have one."""
        sizes = self.sizes(ALL_ROWS)
        return tuple(site for site, n in sizes.items() if is_sure_to_have_reserve(self.study, n, self.min_cell[site]))

    def lopsided_sites(self, covariate: str) -> list[str]:
        """The strict sites with a small group at some level of a covariate, if the study has a harmonizer.

        A harmonizer's scale at a site depends on each covariate's products with the features there. With one woman at
        the site those are her row, and a coordinator can choose numbers that bring it out. The other sites' products,
        taken from the pooled ones, would do the same. So if any site is lopsided, every site holds that covariate
        constant: see ``held_constant``.
        """
        if not (self.study.harmonizers and self.study.levels(covariate)):
            return []
        if has_reserve(self.study):
            # A reserve is small, and its head counts do not leave. So each one is taken to have a small group.
            return list(self.strict)
        lopsided = []
        for site in self.strict:
            count = self.counts[site]
            by_part = count.levels if covariate == self.study.target else count.crossed[covariate]
            group_sizes = np.ravel(list(by_part.values()))
            if any(0 < n < self.min_cell[site] for n in group_sizes):
                lopsided.append(site)
        return lopsided
