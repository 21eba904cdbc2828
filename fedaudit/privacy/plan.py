"""The rules of release. Each gate enforces them, and the coordinator consults them so as not to ask in vain."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from fedaudit.config.site import Policy
from fedaudit.config.study import Study
from fedaudit.core.registry import Query, Release, Request
from fedaudit.core.selection import ALL_ROWS, TRAINING_ROWS, Selection
from fedaudit.data.cohort import PARTS
from fedaudit.errors import PolicyError, listing
from fedaudit.privacy.cells import Cells, Grain, People, plan_cells
from fedaudit.privacy.replies import HeadCount

MIN_NODES = 3
"""With fewer, a node that subtracts its own share from a sum is left with another's."""


class Withheld(PolicyError):
    """The plan does not allow a release. The text rests on announced head counts alone."""


@dataclass(frozen=True)
class _Group:
    """The sites that take part for one feature set, and their cells in each part."""

    sites: tuple[str, ...]
    cells: Mapping[str, Cells]


class Plan:
    """Who takes part and which sums may be seen. Everyone derives the same plan from the signed head counts."""

    def __init__(
        self,
        study: Study,
        policies: Mapping[str, Policy],
        counts: Mapping[str, HeadCount],
        widths: Mapping[str, int],
    ) -> None:
        self.study, self.counts, self.widths = study, counts, widths
        self.node_of = {site: node for node, member in study.nodes.items() for site in member.sites}
        self._policy = {site: policies[node] for site, node in self.node_of.items()}
        self._min_cell = {site: max(study.min_cell, policy.min_cell) for site, policy in self._policy.items()}
        # A site is in every sum or in none. Were it in the sums over all rows and not in those over training
        # and test rows, the difference would be its own.
        self.sitting_out = {
            site: f"it has {n} training participants, and its min_cell is {self._min_cell[site]}"
            for site in study.sites
            if (n := self.floor(site, TRAINING_ROWS)) < self._min_cell[site]
        }
        self.members = tuple(site for site in study.sites if site not in self.sitting_out)
        self.n = sum(self.floor(site, ALL_ROWS) for site in self.members)
        self._everyone = self._group(self.members)
        self._wide = self._group(tuple(site for site in self.members if self._policy[site].allow_wide))

    def _group(self, sites: tuple[str, ...]) -> _Group:
        def people(site: str, part: str) -> People:
            count = self.counts[site]
            levels = count.floors[self.study.target][part] if self.study.target else ()
            return People(count.sizes[part], levels, self._min_cell[site])

        return _Group(sites, {part: plan_cells({site: people(site, part) for site in sites}) for part in PARTS})

    def is_wide(self, features: str) -> bool:
        return self.widths[features] > self.n

    def sites_for(self, features: str) -> tuple[str, ...]:
        return self._wide.sites if self.is_wide(features) else self.members

    def floor(self, site: str, rows: Selection) -> int:
        """How many of a site's people are selected: exact without a level, and at least this many with one."""
        count = self.counts[site]
        if rows.level is None:
            return sum(count.sizes[part] for part in rows.parts)
        level = self.study.levels(self.study.target).index(rows.level)
        return sum(count.floors[str(self.study.target)][part][level] for part in rows.parts)

    def holders(self, query: Query) -> tuple[str, ...]:
        """The sites that have something to say to a query."""
        return self._holding(self._group_of(query), query.rows)

    def _holding(self, group: _Group, rows: Selection) -> tuple[str, ...]:
        return tuple(site for site in group.sites if self.floor(site, rows))

    def _group_of(self, query: Query) -> _Group:
        groups = [self._wide if self.is_wide(view.features) else self._everyone for view in query.views()]
        if len({group.sites for group in groups}) > 1:
            raise Withheld("not all sites take part in both feature sets")
        return groups[0] if groups else self._everyone

    def judge(self, request: Request) -> Release:
        """The class in which a request's answer would be seen. Raises ``Withheld`` if it may not be."""
        query, declared = request.query, request.statistic.release
        if query.rows.level not in (None, *self.study.levels(self.study.target)):
            raise Withheld("the study has no such level")
        if not set(query.covariates) <= set(self.study.variables):
            raise Withheld("the study has no such covariate")
        group, holders = self._group_of(query), self.holders(query)
        if not request.sites or len(set(request.sites) & set(holders)) < len(request.sites):
            raise Withheld(f"no site that takes part has such participants ({query.rows.name})")
        self._check_local_fits(request)
        if declared is Release.COUNTS:
            return declared

        is_total = not request.separately and len(request.sites) == len(holders)
        if declared is Release.POOLED and not is_total:
            raise Withheld(f"{request.statistic.name} is released only as a sum over all sites")
        by_level = query.rows.level is not None or self.study.target in query.covariates
        grain = Grain.BY_LEVEL if by_level else Grain.WHOLE
        if is_total and self._is_spread(group, query.rows.parts, grain):
            for part in query.rows.parts:
                if group.cells[part].pooled < grain:
                    raise Withheld(f"the consortium has too few {part} participants{self._in_a_level(grain)}")
            self._check_covariates(query, holders)
            if query.rows.level is not None:
                levels = self.study.levels(self.study.target)
                sizes = {level: sum(self.floor(s, query.rows.where(level)) for s in group.sites) for level in levels}
                _check_covariance(request, query.rows.level, sizes)
            return Release.POOLED
        for site in request.sites:
            self._check_cells(group, site, query, grain)
            _check_covariance(request, site, {holder: self.floor(holder, query.rows) for holder in holders})
            self._check_width(site, request)
            self._check_covariates(query, [site])
        return Release.SITE

    def _is_spread(self, group: _Group, parts: Iterable[str], grain: Grain) -> bool:
        """Whether enough nodes share in each pooled cell. Every level counts: the others are one subtraction away."""
        levels = self.study.levels(self.study.target) if grain is Grain.BY_LEVEL else [None]
        for rows in (Selection(parts=(part,), level=level) for part in parts for level in levels):
            nodes = {self.node_of[site] for site in self._holding(group, rows)}
            if nodes and sum(not self.study.nodes[node].at_coordinator for node in nodes) < MIN_NODES:
                return False
        return True

    def _check_cells(self, group: _Group, site: str, query: Query, grain: Grain) -> None:
        if (
            not query.views()
            and query.rows == ALL_ROWS
            and grain is Grain.WHOLE
            and self._is_spread(group, PARTS, grain)
        ):
            return  # A cohort table's row: no part of it is seen by site, so there is nothing to subtract.
        for part in query.rows.parts:
            if group.cells[part].sites[site] < grain:
                raise Withheld(
                    f"{site} has too few {part} participants{self._in_a_level(grain)} for a release of its own, "
                    "or its cell covers another site's small one"
                )

    def _check_width(self, site: str, request: Request) -> None:
        policy, n = self._policy[site], self.floor(site, request.query.rows)
        for view in request.query.views():
            is_reduced = view.narrowest <= policy.max_components and view.width <= n * view.narrowest
            if not (is_reduced or policy.allow_full_width):
                raise Withheld(
                    f"a sum of {view.width} dimensions could be attributed to {site}, whose policy does not "
                    "set allow_full_width"
                )

    def _check_local_fits(self, request: Request) -> None:
        for stage in (stage for view in request.query.views() for stage in view.lineage()):
            rows = stage.step.fitted_on() if stage.step else None
            if rows and (small := [s for s in request.sites if self.floor(s, rows) < self._min_cell[s]]):
                raise Withheld(f"{listing(small)} would be fitted on too few participants ({rows.name})")

    def _check_covariates(self, query: Query, sites: Iterable[str]) -> None:
        """A product with a level's indicator is a sum over that level, or over the others at the same sites."""
        sites = list(sites)
        for name in query.covariates:
            if name == self.study.target or not self.study.levels(name):
                continue
            if query.rows.level is not None:
                raise Withheld(f"head counts do not say how {name} is spread within a level of the target")
            for part in query.rows.parts:
                for place, level in enumerate(self.study.levels(name)):
                    counts = {site: self.counts[site].floors[name][part] for site in sites}
                    at_level = {site: row[place] for site, row in counts.items()}
                    contrasted = {site: min(row[place], sum(row) - row[place]) for site, row in counts.items()}
                    for people in (at_level, contrasted):
                        if any(n and sum(people.values()) < self._min_cell[site] for site, n in people.items()):
                            raise Withheld(
                                f"too few {part} participants tell {name} = {level} from the rest; "
                                f"merge rare levels, or take {name} out of the covariates"
                            )

    def _in_a_level(self, grain: Grain) -> str:
        return f" in a level of {self.study.target}" if grain is Grain.BY_LEVEL else ""


def _check_covariance(request: Request, name: str, sizes: Mapping[str, int]) -> None:
    """The group ``name`` must be large enough, and so must what is left of the total after all the large ones."""
    needed = request.statistic.rows_per_dimension * max((view.width for view in request.query.views()), default=0)
    held_back = 0
    for group in sorted(sizes, key=lambda group: (sizes[group], group)):
        if sizes[group] >= needed and not 0 < held_back < needed:
            return
        if group == name:
            raise Withheld(f"the covariance of {name} would rest on, or expose, fewer than {needed} participants")
        held_back += sizes[group]
