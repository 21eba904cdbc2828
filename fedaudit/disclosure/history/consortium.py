"""How the consortium differs between runs, and whose operator is asked.

A pooled sum with some people, less the same sum without them, is their own sum. Everyone else cancels. So a change is
put to the operator of the people whom it can show, and to that operator before the run:

A site joins, leaves or is away
    The difference is that site's own sums. If the study calls its node ``optional``, its own operator has accepted
    that, and nobody else is asked. Otherwise it may not know, so the others are asked on its behalf.
A site has a small group, which others cover (``cells.py``)
    With other sites or other head counts, the cover may fall to another site. The sums that the old cover then
    releases can be taken from the old pooled sum, and the small group is left. That site is asked if the roster
    changes or has optional nodes. A site whose head counts change is asked on its behalf, since only it knows.
A site has a narrow limit on its own sums, which others share (``limits.py``)
    Likewise. The sites that shared it are asked if the roster changes.

``foreseen`` asks these before the node dials. The coordinator need not keep to what was foreseen, so ``in_the_plan``
looks again once the head counts are known. It finds only what nobody has been asked.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

from fedaudit.config.study import Study
from fedaudit.disclosure.history.differences import Change, Difference, since
from fedaudit.disclosure.history.groups import Traces
from fedaudit.disclosure.history.people import shown
from fedaudit.disclosure.history.runs import RecordedPlan, RecordedRun, short_hash
from fedaudit.disclosure.plan import MIN_NODES
from fedaudit.errors import listing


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
        if may_be_shown_alone(self.study, self.sites) and self.now.people:
            yield self._shown_alone()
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
        for old in reversed(self.earlier):
            if old.members is None:
                continue
            in_one = set(old.members) ^ set(self.now.members)
            yield from self._sites(old, in_one - self._accepted_absence())
            if old.plan:
                yield from self._lost_cover(old, old.plan, self.now.plan)
            elif _is_finer(self.now, old):
                text = f"{since(old)}, this node's cells have become finer, and they may have covered another site's."
                yield Difference(Change.CELLS, (short_hash((Change.CELLS.value, old.cells, self.now.cells)),), text)

    def _lost_cover(self, old: RecordedRun, before: RecordedPlan, after: RecordedPlan) -> Iterator[Difference]:
        """Where one of this node's sites would release more of its own than it did while it covered another."""
        in_both = before.members.keys() & after.members.keys()
        for site in in_both.intersection(self.sites):
            then = before.members[site]
            now = after.members[site]
            for part, grain in then.grains.items():
                # In a study with other parts, the people of this one may be anywhere.
                is_finer = now.grains.get(part, max(now.grains.values())) > grain
                if is_finer and not self._someone_was_asked(before, after, part):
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

    # The differences themselves

    def _shown_alone(self) -> Difference:
        smallest = self.traces.smallest_of_all(self.now)
        key = short_hash((Change.ALONE.value, sorted(self.sites), min(smallest, self.min_cell)))
        optional = [node for node, member in self.study.nodes.items() if member.optional]
        text = (
            f"The study may be run with and without {listing(optional)}. The sums of {listing(self.sites)} then follow "
            f"as this node's own, in all audited columns and whatever its policy. {shown(smallest, self.min_cell)}"
        )
        return Difference(Change.ALONE, (key,), text, smallest)

    def _sites(self, old: RecordedRun, sites: Collection[str]) -> Iterator[Difference]:
        """Sites that are in one run and not in the other."""
        # Where two runs of version 1 differ in a site, the operator accepted that under another key.
        of_version_1 = [set(run.members) for run in self.earlier if run.members is not None and run.plan is None]
        accepted = {site for first, second in combinations(of_version_1, 2) for site in first ^ second}
        for site in sorted(set(sites) - accepted):
            has_left = site in (old.members or ())
            text = (
                f"{since(old)}, {site} has {'left or is away' if has_left else 'joined'}. Subtracting the runs shows "
                "its own sums, whatever its policy. The study does not call it optional, so ask its operator first."
            )
            yield Difference(Change.SITES, (short_hash((Change.SITES.value, site)),), text)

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


def _is_finer(now: RecordedRun, old: RecordedRun) -> bool:
    """Whether any of this node's grains or widths has grown. That is all that a record of version 1 can tell."""
    assert now.cells is not None and old.cells is not None
    for site in now.cells.keys() & old.cells.keys():
        if len(now.cells[site]) != len(old.cells[site]):
            return True
        if any(after > before for after, before in zip(now.cells[site], old.cells[site], strict=True)):
            return True
    return False
