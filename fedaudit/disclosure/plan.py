"""The plan: who takes part, and in which cells. Everyone derives the same one from the signed head counts."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping
from functools import cached_property
from typing import Literal

import numpy as np

from fedaudit.config.policy import Policy
from fedaudit.config.study import Study
from fedaudit.disclosure.cells import Cells, People, plan_cells
from fedaudit.disclosure.limits import plan_limits
from fedaudit.disclosure.refusals import Rule, Withheld
from fedaudit.disclosure.releases import Allowed, Scope, list_of_releases
from fedaudit.inputs.participants import TEST
from fedaudit.inputs.parts import PROBE, parts_of
from fedaudit.protocol.registry import Release, Scoring
from fedaudit.protocol.replies import HeadCount
from fedaudit.protocol.selection import ALL_ROWS, HALVES, TRAINING_ROWS, Selection

MIN_NODES = 3
"""With fewer, a node that subtracts its own share from a sum is left with another's."""


class Plan:
    def __init__(
        self,
        study: Study,
        policies: Mapping[str, Policy],
        counts: Mapping[str, HeadCount],
        widths: Mapping[str, int],
        columns: Mapping[str, tuple[str, ...]],
        approved: Mapping[str, int],
    ) -> None:
        """``approved`` has the version of the list of releases that each node has approved."""
        self.study, self.counts, self.columns, self.approved = study, counts, columns, approved
        self.full_widths = widths
        self.widths = dict(widths)
        """Those at which the feature sets are audited. A narrower one than the full width is that of a projection."""
        self.parts = parts_of(study)
        self._sizes: dict[Selection, dict[str, int]] = {}
        self.rulings: dict[Hashable, Release | Withheld] = {}
        """The class of each kind of request that has been judged, or why it is withheld."""
        self.node_of = {site: node for node, member in study.nodes.items() for site in member.sites}
        self.policy = {site: policies[node] for site, node in self.node_of.items() if node in policies}
        self.min_cell = {site: max(study.min_cell, policy.min_cell) for site, policy in self.policy.items()}
        # A site is in every sum or in none. Were it in the sums over all rows and not in those over training
        # and test rows, the difference would be its own.
        self.excluded = {site: reason for site in study.sites if (reason := self._why_not(site))}
        """Why each site that sits out does so."""
        self.sitting_out = {site: str(reason) for site, reason in self.excluded.items()}
        self.members = tuple(site for site in study.sites if site not in self.sitting_out)
        self.strict = tuple(site for site in self.members if self.policy[site].allow_dominant is False)
        """The sites that accept no sum which a few of their people could be made to dominate."""
        self.held_constant: tuple[str, ...] = ()
        """The covariates that harmonized sums treat as the same for everyone at a site."""
        if study.dp:
            return  # no head counts, and so no cells
        self.n = sum(self.sizes(ALL_ROWS).values())
        references = {own.reference for own in study.harmonizers.values()}
        by_size = sorted(self.members, key=lambda site: (site in references, self.floor(site, ALL_ROWS), site))
        self.limits = plan_limits(by_size, self.policy, self.hides_everywhere)
        self.allow_wide = all(self.policy[site].allow_wide for site in self.members)
        self.column_cap = min(filter(None, (self.policy[site].column_cap for site in self.members)), default=None)
        """The strictest site's. Without that site a sum would show its share, so it holds for all."""
        if self.column_cap:
            most = max(1, int(self.column_cap * self.smallest_part))
            self.widths |= {name: min(widths[name], most) for name in study.features}
        self.held_constant = tuple(name for name in study.covariates if self.lopsided_sites(name))
        self.cells: dict[str, Cells] = {}
        self.harmonized_cells: dict[str, Cells] = {}
        """Those that hold after a harmonizer. They differ only where sums of the raw features alone can be had."""
        for part in self.parts:
            self.cells[part], self.harmonized_cells[part] = self._plan_cells(part)

    def people(self, site: str, part: str) -> People:
        count = self.counts[site]
        return People(
            count.sizes[part], count.levels[part], self.min_cell[site], bool(self.policy[site].allow_dominant)
        )

    def _plan_cells(self, part: str) -> tuple[Cells, Cells]:
        table = {site: self.people(site, part) for site in self.members}
        versions = self._harmonized_versions(part)
        both = plan_cells(table, versions)
        # A coordinator can steer a harmonizer until a pooled sum is one site's. So it must be safe as that site's own.
        pooled = min([both.pooled, *(table[site].finest() for site in self.strict)])
        if pooled == plan_cells(table).pooled:
            return both, both
        raw = plan_cells(table, versions, harmonized_grain=pooled)
        return raw, Cells({site: min(grain, pooled) for site, grain in raw.sites.items()}, pooled)

    def _harmonized_versions(self, part: str) -> int:
        """In how many harmonized versions the list has the finest sums of any one set of rows with this part."""
        versions: dict[Hashable, set[Hashable]] = defaultdict(set)
        for entry in self.releases.values():
            rows = entry.query.rows
            is_finest = rows.level is not None or not self.study.target
            if is_finest and part in rows.within(self.study) and not isinstance(entry.query, Scoring):
                for view in entry.query.views():
                    if stages := view.reweighed_stages():
                        versions[view.features, rows].add(stages[-1].outline)
        return max(map(len, versions.values()), default=0)

    def lopsided_sites(self, covariate: str) -> list[str]:
        """The strict sites with a small group at some level of a covariate, if the study has a harmonizer.

        A harmonizer's scale at a site depends on each covariate's products with the features there. With one woman at
        the site those are her row, and a coordinator can choose numbers that bring it out. The other sites' products,
        taken from the pooled ones, would do the same. So every site holds that covariate constant.
        """
        if not (self.study.harmonizers and self.study.levels(covariate)):
            return []
        lopsided = []
        for site in self.strict:
            count = self.counts[site]
            by_part = count.levels if covariate == self.study.target else count.crossed[covariate]
            people = np.array([*by_part.values()])
            if ((people > 0) & (people < self.min_cell[site])).any():
                lopsided.append(site)
        return lopsided

    @property
    def smallest_part(self) -> int:
        """The people in it. Sums over all rows and over training rows give those over test rows, so it decides."""
        sizes = (sum(self.sizes(Selection(parts=(part,))).values()) for part in self.parts)
        return min(filter(None, sizes), default=0)

    @cached_property
    def releases(self) -> dict[Hashable, Allowed]:
        """This run's list of releases."""
        lists = (self.policy[site].analyses for site in self.members)
        restrictions = [set(analyses) for analyses in lists if analyses is not None]
        allowed = set.intersection(*restrictions) if restrictions else None
        return list_of_releases([Scope(self.study, self.widths, self.allow_wide)], allowed, self.version)

    @cached_property
    def harmonized_by_site(self) -> set[str]:
        """The covariates that a harmonizer writes into features whose moments the list has for each site."""
        own = (entry.query for entry in self.releases.values() if entry.separately)
        steps = (step for query in own for view in query.views() for step in view.steps())
        return {name for step in steps if step.fitted_on() for name in step.design().covariates}

    @property
    def version(self) -> int:
        """Of the list of releases: the latest that every node has approved."""
        return min(self.approved.values())

    def hides_everywhere(self, sites: Collection[str]) -> bool:
        levels = (None, *self.study.levels(self.study.target))
        groups = [Selection(parts=(part,), level=level) for part in self.parts for level in levels]
        return all(self.hides(self.sizes(rows).keys() & sites) for rows in (*groups, *HALVES))

    def forbidding(self, key: Literal["analyses", "features"], names: Collection[str]) -> list[str]:
        """The sites whose policies allow none of these."""
        allowed = {site: getattr(self.policy[site], key) for site in self.members}
        return [site for site, own in allowed.items() if own is not None and not set(own) & set(names)]

    def _why_not(self, site: str) -> Withheld | None:
        if site not in self.policy:
            return Withheld("its node was absent", Rule.NODE_ABSENT, [site])
        if self.study.dp:
            return None
        sizes = {part: n for part, n in self.counts[site].sizes.items() if part != TEST and (n or self.study.folds)}
        part, n = min([("train", self.floor(site, TRAINING_ROWS)), *sizes.items()], key=lambda pair: pair[1])
        reason = f"the part '{part}' of its split has {n} participants, and its min_cell is {self.min_cell[site]}"
        return Withheld(reason, Rule.SMALL_PART, [site]) if n < self.min_cell[site] else None

    def floor(self, site: str, rows: Selection) -> int:
        """How many of a site's people are selected: exact without a level, and at least this many with one."""
        count = self.counts[site]
        if rows.half:
            return count.probes if rows.half == PROBE else count.sizes[self.parts[0]] - count.probes
        if rows.level is None:
            return sum(count.sizes[part] for part in rows.within(self.study))
        level = self.study.levels(self.study.target).index(rows.level)
        return sum(count.levels[part][level] for part in rows.within(self.study))

    def sizes(self, rows: Selection) -> dict[str, int]:
        """The ``floor`` of each site that takes part and has such rows."""
        if rows not in self._sizes:
            self._sizes[rows] = {site: n for site in self.members if (n := self.floor(site, rows))}
        return self._sizes[rows].copy()

    def hides(self, sites: Iterable[str], equations: int = 0) -> bool:
        """Whether a sum over these sites is nobody's own, even after ``equations`` of them are eliminated."""
        nodes = [self.node_of[site] for site in sites]
        others = [node for node in nodes if not self.study.nodes[node].at_coordinator]
        return not nodes or min(len(set(others)), len(others) - equations) >= MIN_NODES
