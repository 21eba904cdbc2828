"""How the consortium differs between runs, and whose operator is asked.

A pooled sum with some people, less the same sum without them, is their own sum. Everyone else cancels. So a change is
put to the operator of the people whom it can show, and to that operator before the run:

A site joins, leaves or is away
    The difference is that site's own sums. If the study calls its node ``optional``, its own operator has accepted
    that, and nobody else is asked. Otherwise it may not know, so the others are asked on its behalf.
Too few sites are in every run
    Once the sums of those that come and go are taken out, the rest no longer hide each other. Each of them is asked.
A site has a small group, which others cover (``cells.py``)
    With other sites or other head counts, the cover may fall to another site. The sums that the old cover then
    releases can be taken from the old pooled sum, and the small group is left. That site is asked if the roster
    changes or has optional nodes, and otherwise when the plan shows that its cover has moved. A site whose head counts
    change is asked on its behalf too, since only it knows of that beforehand.
A site has a narrow limit on its own sums, which others share (``limits.py``)
    Likewise. It is asked if too few have shared the limit in every run, and they are asked if the roster changes.

``foreseen`` asks these before the node dials. The coordinator need not keep to what was foreseen, so ``in_the_plan``
looks again once the head counts are known. It finds only what nobody has been asked.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

from fedaudit.config.study import Study
from fedaudit.disclosure.cells import Grain
from fedaudit.disclosure.history.differences import Change, Difference, since
from fedaudit.disclosure.history.groups import Traces
from fedaudit.disclosure.history.people import shown
from fedaudit.disclosure.history.runs import Member, RecordedPlan, RecordedRun, short_hash
from fedaudit.disclosure.plan import MIN_NODES
from fedaudit.errors import listing

_TOO_FEW = "Too few of the sites that hide this node's sums do so in every run."


def may_be_shown_alone(study: Study, sites: Collection[str]) -> bool:
    """Whether runs with and without the optional nodes can show the sums of the node that hosts these sites.

    That holds for an optional node. It also holds for the others if too few of them remain to hide each other.
    """
    optional = [member for member in study.nodes.values() if member.optional]
    if any(set(member.sites) & set(sites) for member in optional):
        return True
    remaining = [member for member in study.nodes.values() if not (member.optional or member.at_coordinator)]
    return bool(optional) and len(remaining) < MIN_NODES


@dataclass(frozen=True)
class Comparison:
    """A run that is about to begin, beside the node's earlier runs on any of the same people."""

    study: Study
    sites: Sequence[str]
    """This node's."""
    earlier: Sequence[RecordedRun]
    now: RecordedRun
    traces: Traces
    min_cell: int

    # Before the node dials

    def foreseen(self) -> Iterator[Difference]:
        """What follows from the approved study and this node's own people."""
        if may_be_shown_alone(self.study, self.sites):
            optional = [node for node, member in self.study.nodes.items() if member.optional]
            yield self._shown_alone(f"The study may be run with and without {listing(optional)}.")
        # Only runs with another roster count here. A node that resumes this run must not be asked anything new.
        of_other_rosters = [run for run in self.earlier if run.plan and set(run.plan.roster) != set(self.study.sites)]
        required = {site for member in self.study.nodes.values() if not member.optional for site in member.sites}
        if not all(self._stays_hidden(site, of_other_rosters, required) for site in self.sites):
            yield self._shown_alone(_TOO_FEW)
        if self._has_optional_nodes:
            yield from self._own_small_groups(self.now, _parts(self.now))
        for old in reversed(self.earlier):
            if old.members is not None:
                yield from self._foreseen_against(old, old.members)

    def _foreseen_against(self, old: RecordedRun, members: Collection[str]) -> Iterator[Difference]:
        optional = {site for member in self.study.nodes.values() if member.optional for site in member.sites}
        gone = set(members) - set(self.study.sites)
        # Version 1 did not record the roster, so there a new site cannot be told from one that sat out.
        new = set(self.study.sites) - set(old.plan.roster) if old.plan else set()
        yield from self._sites(old, (gone - self._accepted_absence()) | (new - optional))

        has_other_roster = bool(gone or new)
        changed_parts = self._parts_with_other_counts(old)
        if has_other_roster or self._has_optional_nodes:
            yield from self._own_small_groups(old, _parts(old))
        else:
            yield from self._own_small_groups(old, changed_parts)
        if old.plan is None:
            return
        for part in sorted(changed_parts):
            yield from self._others_small_groups(old, old.plan, part)
        ours = [old.plan.members[site] for site in self.sites if site in old.plan.members]
        if has_other_roster and any(member.width < member.width_of_policy for member in ours):
            yield from self._shared_limits(old, old.plan)

    @property
    def _has_optional_nodes(self) -> bool:
        return any(member.optional for member in self.study.nodes.values())

    def _parts_with_other_counts(self, old: RecordedRun) -> set[str]:
        before = {cell: len(people) for cell, people in old.people_by_cell().items()}
        after = {cell: len(people) for cell, people in self.now.people_by_cell().items()}
        return {part for (part, _), _ in before.items() ^ after.items()}

    def _accepted_absence(self) -> set[str]:
        """The sites that were optional in the last run that they came to.

        A study that calls an absent node optional does not count, since that node may never have seen it.
        """
        optional: dict[str, bool] = {}
        for run in (*self.earlier, self.now):
            if run.plan:
                optional |= run.plan.optional
        return {site for site, is_optional in optional.items() if is_optional}

    # Once the plan is known

    def in_the_plan(self) -> Iterator[Difference]:
        """What the plan of the run ``now`` adds."""
        assert self.now.members is not None and self.now.plan
        runs = [*self.earlier, self.now]
        for site in self.sites:
            has_other_company = len({_company(run, site) for run in _runs_with(site, runs)}) > 1
            if has_other_company and not self._stays_hidden(site, runs, self.study.sites):
                yield self._shown_alone(_TOO_FEW)
        for old in reversed(self.earlier):
            if old.members is None:
                continue
            in_one = set(old.members) ^ set(self.now.members)
            yield from self._sites(old, in_one - self._accepted_absence())
            yield from self._own_small_groups(old, self._parts_with_other_cover(old, self.now.plan))
            if old.plan:
                yield from self._lost_cover(old, old.plan, self.now.plan)
            elif _is_finer(self.now, old):
                text = f"{since(old)}, this node's cells have become finer, and they may have covered another site's."
                yield Difference(Change.CELLS, (short_hash((Change.CELLS.value, old.cells, self.now.cells)),), text)

    def _parts_with_other_cover(self, old: RecordedRun, after: RecordedPlan) -> set[str]:
        """The parts in which another site held back sums of its own, and now releases them or is away."""
        if old.plan is None:
            # Version 1 did not record who held sums back.
            return _parts(old) if set(old.members or ()) != set(after.members) else set()
        parts = set()
        for site, then in old.plan.members.items():
            now = after.members.get(site)
            for part, grain in then.grains.items():
                if site not in self.sites and grain < Grain.BY_LEVEL and (now is None or _grain(now, part) > grain):
                    parts.add(part)
        return parts

    def _lost_cover(self, old: RecordedRun, before: RecordedPlan, after: RecordedPlan) -> Iterator[Difference]:
        """Where one of this node's sites would release more of its own than it did while it covered another."""
        in_both = before.members.keys() & after.members.keys()
        for site in in_both.intersection(self.sites):
            then = before.members[site]
            now = after.members[site]
            for part, grain in then.grains.items():
                if _grain(now, part) > grain and not self._someone_was_asked(before, after, part):
                    yield from self._others_small_groups(old, before, part)
            if now.width > then.width:
                yield from self._shared_limits(old, before)

    def _someone_was_asked(self, before: RecordedPlan, after: RecordedPlan, part: str) -> bool:
        """Whether ``foreseen`` has asked an operator about the small groups of this part, at a node that has come."""
        for site in before.members.keys() & after.members.keys():
            if before.members[site].sizes[part] != after.members[site].sizes.get(part):
                return True
        is_new = not set(after.roster) <= set(before.roster)
        is_gone = not set(before.members) <= set(after.roster)
        have_small_groups = {site for site, member in before.members.items() if part in member.small_parts}
        have_been_asked = after.optional.keys() | self._accepted_absence()
        return (is_new or is_gone or self._has_optional_nodes) and have_small_groups <= have_been_asked

    # Whether this node's sums stay among those of others

    def _stays_hidden(self, site: str, runs: Sequence[RecordedRun], expected: Iterable[str]) -> bool:
        """Whether the ``expected`` sites that were in a site's company in all these runs hide each of its groups.

        That takes three nodes and ``min_cell`` people, apart from the coordinator's own. The sums of any other site
        follow by difference, or have left as its own, and can be taken out. For example, if only A and two optional
        sites have patients, the runs with and without those two can give A's patients.
        """
        runs = _runs_with(site, runs)
        if not runs:
            return True
        steady = set(expected).intersection(*(_company(run, site) for run in runs))
        for member in self.study.nodes.values():
            if member.at_coordinator:
                steady -= set(member.sites)
        plan = runs[-1].plan
        if plan is None or not plan.members[site].groups:
            return self._are_enough_nodes(steady)
        for group in plan.members[site].groups:
            sizes = {other: plan.members[other].groups.get(group, 0) for other in steady}
            with_people = {other for other, n in sizes.items() if n}
            if sum(sizes.values()) < self.min_cell or not self._are_enough_nodes(with_people):
                return False
        return True

    def _are_enough_nodes(self, sites: set[str]) -> bool:
        return sum(not sites.isdisjoint(member.sites) for member in self.study.nodes.values()) >= MIN_NODES

    # The differences themselves

    def _shown_alone(self, cause: str) -> Difference:
        """Consent to this holds for later runs, but not for a small group that is new."""
        groups = self.traces.groups_of_all(self.now)
        smallest = min(map(len, groups), default=None)
        keys = [short_hash((Change.ALONE.value, sorted(self.sites), min(smallest or 0, self.min_cell)))]
        keys += [short_hash((Change.ALONE.value, people)) for people in groups if len(people) < self.min_cell]
        text = (
            f"{cause} The sums of {listing(self.sites)} then follow as this node's own, in all audited columns and "
            "whatever its policy."
        )
        if smallest:
            text += f" {shown(smallest, self.min_cell)}"
        return Difference(Change.ALONE, tuple(keys), text, smallest)

    def _sites(self, old: RecordedRun, sites: Collection[str]) -> Iterator[Difference]:
        """Sites that are in one run and not in the other. Consent holds for the values that both runs have."""
        # Where two runs of version 1 differ in a site, the operator accepted that under another key.
        of_version_1 = [run for run in self.earlier if run.members is not None and run.plan is None]
        accepted: set[str] = set()
        for first, second in combinations(of_version_1, 2):
            for site in set(first.members or ()) ^ set(second.members or ()):
                accepted.update(_keys_of_site(site, _names(first) & _names(second)))
        in_both = _names(old) & {*self.study.features, *self.study.variables}
        for site in sorted(sites):
            has_left = site in (old.members or ())
            text = (
                f"{since(old)}, {site} has {'left or is away' if has_left else 'joined'}. Subtracting the runs shows "
                "its own sums, whatever its policy. The study does not call it optional, so ask its operator first."
            )
            yield Difference(Change.SITES, _keys_of_site(site, in_both), text).without(accepted)

    def _own_small_groups(self, run: RecordedRun, parts: Collection[str]) -> Iterator[Difference]:
        cells = [people for (part, _), people in run.people_by_cell().items() if part in parts]
        small = [people for people in cells if len(people) < self.min_cell]
        if not small:
            return
        smallest = min(map(len, small))
        keys = tuple(short_hash((Change.CELLS.value, sorted(people))) for people in small)
        text = (
            f"This node has groups under the min_cell of {self.min_cell}, which other sites hide by holding back "
            f"sums of their own. With other sites or people, that can fail. {shown(smallest, self.min_cell)}"
        )
        yield Difference(Change.CELLS, keys, text, smallest)

    def _others_small_groups(self, old: RecordedRun, plan: RecordedPlan, part: str) -> Iterator[Difference]:
        for site, member in plan.members.items():
            if site not in self.sites and part in member.small_parts:
                text = (
                    f"{since(old)}, the sites that hide a small group of {site}, in the part '{part}', may have "
                    "changed. Subtracting the runs may then show that group, so ask its operator first."
                )
                key = short_hash((Change.CELLS.value, site, part, member.sizes[part]))
                yield Difference(Change.CELLS, (key,), text)

    def _shared_limits(self, old: RecordedRun, plan: RecordedPlan) -> Iterator[Difference]:
        widest = max(plan.members[site].width for site in self.sites if site in plan.members)
        others = {site: member for site, member in plan.members.items() if site not in self.sites}
        strict = [site for site, member in others.items() if member.width_of_policy <= widest]
        if strict:
            text = (
                f"{since(old)}, this node's own sums may have become wider. They kept the limit of {listing(strict)}, "
                "whose wider sums may then follow by subtraction. Ask there first."
            )
            keys = tuple(short_hash((Change.CELLS.value, site, others[site].width_of_policy)) for site in strict)
            yield Difference(Change.CELLS, keys, text)


def _parts(run: RecordedRun) -> set[str]:
    return {person.part for person in run.people.values()}


def _names(run: RecordedRun) -> set[str]:
    """The variables and feature sets of a run."""
    return {name for person in run.people.values() for name in person.values}


def _keys_of_site(site: str, names: Collection[str]) -> tuple[str, ...]:
    by_name = [short_hash((Change.SITES.value, site, name)) for name in sorted(names)]
    return short_hash((Change.SITES.value, site)), *by_name


def _runs_with(site: str, runs: Sequence[RecordedRun]) -> list[RecordedRun]:
    return [run for run in runs if site in (run.members or ())]


def _company(run: RecordedRun, site: str) -> frozenset[str]:
    """The sites of a run whose own sums were no wider than this site's policy allows. They hid its wider sums."""
    if run.plan is None:
        return frozenset(run.members or ())
    limit = run.plan.members[site].width_of_policy
    return frozenset(other for other, member in run.plan.members.items() if member.width <= limit)


def _grain(member: Member, part: str) -> Grain:
    # In a study with other parts, the people of this one may be anywhere.
    return member.grains.get(part, max(member.grains.values()))


def _is_finer(now: RecordedRun, old: RecordedRun) -> bool:
    """Whether any of this node's grains or widths has grown. That is all that a record of version 1 can tell."""
    assert now.cells is not None and old.cells is not None
    for site in now.cells.keys() & old.cells.keys():
        if len(now.cells[site]) != len(old.cells[site]):
            return True
        if any(after > before for after, before in zip(now.cells[site], old.cells[site], strict=True)):
            return True
    return False
