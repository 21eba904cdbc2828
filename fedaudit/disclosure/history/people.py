"""How this node's own people differ between runs. All of it is known before the node dials."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

from fedaudit.config.study import SITE
from fedaudit.disclosure.history.differences import Change, Difference, participants, since
from fedaudit.disclosure.history.groups import Traces
from fedaudit.disclosure.history.runs import Person, RecordedRun, short_hash


@dataclass(frozen=True)
class _Finding:
    """One change between two runs."""

    change: Change
    name: str
    """The variable or feature set that has changed, if one has."""
    people: Collection[str]
    keys: frozenset[str]
    """One for each thing that it shows. They are the same whichever run came first, and whatever else the two have."""
    clause: str


def differences_of_people(
    earlier: Sequence[RecordedRun], now: RecordedRun, accepted: Collection[str], traces: Traces, min_cell: int
) -> Iterator[Difference]:
    """One difference for each kind of change that is new, in the words of the latest run that it is new against.

    A change is not new if the operator has ``accepted`` it, or if two earlier runs already differ in just that way.
    """
    findings = [(old, found) for old in earlier for found in _findings(old, now)]
    known = set(accepted)
    if any(found.keys - known for _, found in findings):
        for first, second in combinations(earlier, 2):
            known.update(*(found.keys for found in _findings(first, second)))
    by_kind: dict[tuple[Change, str], list[tuple[RecordedRun, _Finding]]] = {}
    for old, found in findings:
        if found.keys - known:
            by_kind.setdefault((found.change, found.name), []).append((old, found))
    for (change, _), against in by_kind.items():
        latest, found = against[-1]
        keys = {key for _, each in against for key in each.keys - known}
        text = f"{since(latest)}, {found.clause}."
        smallest = None
        if found.people:
            smallest = traces.smallest_near(found.people, now)
            text += f" {shown(smallest, min_cell)}"
        yield Difference(change, tuple(sorted(keys)), text, smallest)


def shown(smallest: int, min_cell: int) -> str:
    """What follows from a difference whose smallest group has this size."""
    if smallest == 1:
        return "Subtracting the runs may show one person's own features."
    sentence = f"Subtracting the runs may show the means and covariances of groups of {smallest} people or more"
    if smallest < min_cell:
        return f"{sentence}, which is under the min_cell of {min_cell}."
    return f"{sentence}."


def _findings(old: RecordedRun, now: RecordedRun) -> Iterator[_Finding]:
    in_both = sorted(old.people.keys() & now.people.keys())
    if not in_both:
        return
    changed = _changed_values(old, now, in_both)
    # A change for everyone is taken for new preprocessing. It needs no consent, and such sums cannot be subtracted.
    comparable = [name for name, people in changed.items() if len(people) < len(in_both)]
    if SITE not in comparable and _are_sites_regrouped(old, now, in_both):
        comparable.append(SITE)

    def keys(change: Change, what: object, people: Collection[str]) -> frozenset[str]:
        """A key for the change, and one for the people's values in each variable and feature set that it shows."""
        hashes = [short_hash((change.value, what))]
        for name in comparable:
            values = [_versions(old, now, key, name) for key in people]
            hashes.append(short_hash((change.value, what, name, values)))
        return frozenset(hashes)

    if old.target != now.target:
        key = short_hash((Change.TARGET.value, sorted([str(old.target), str(now.target)])))
        yield _Finding(Change.TARGET, "", in_both, frozenset([key]), f"the target is {now.target} and not {old.target}")

    in_one = sorted(old.people.keys() ^ now.people.keys())
    if in_one:
        yield _Finding(Change.PEOPLE, "", in_one, keys(Change.PEOPLE, in_one, in_one), _added_and_removed(old, now))

    moves = {key: move for key in in_both if (move := _move(old.people[key], now.people[key]))}
    if moves:
        clause = f"the split puts {participants(len(moves))} in another place"
        yield _Finding(Change.SPLIT, "", moves, keys(Change.SPLIT, moves, moves), clause)

    swapped = [key for key in in_both if {old.people[key].is_reserved, now.people[key].is_reserved} == {True, False}]
    if swapped:
        clause = (
            f"the reserve of blend differs by {participants(len(swapped))}, so rows that are shared after one run can "
            "give away the other's reserve"
        )
        yield _Finding(Change.RESERVE, "", swapped, keys(Change.RESERVE, swapped, swapped), clause)

    for name in sorted(changed.keys() & (set(old.logs) ^ set(now.logs))):
        clause = f"{name} leaves both as logarithms and as it is, and the two covariances tell more than either"
        yield _Finding(Change.LOGS, name, (), frozenset([short_hash((Change.LOGS.value, name))]), clause)

    for name in comparable:
        if people := changed[name]:
            key = short_hash((Change.VALUES.value, name, [(key, _versions(old, now, key, name)) for key in people]))
            clause = f"{name} has changed for {participants(len(people))}"
            yield _Finding(Change.VALUES, name, people, frozenset([key]), clause)


def _changed_values(old: RecordedRun, now: RecordedRun, in_both: Sequence[str]) -> dict[str, list[str]]:
    """For each variable and feature set that both runs have, the people whose values differ."""
    anyone = in_both[0]
    changed = {}
    for name in sorted(old.people[anyone].values.keys() & now.people[anyone].values.keys()):
        changed[name] = [key for key in in_both if old.people[key].values[name] != now.people[key].values[name]]
    return changed


def _are_sites_regrouped(old: RecordedRun, now: RecordedRun, in_both: Sequence[str]) -> bool:
    """Whether sites were divided or merged, and not just renamed. A site less its larger batch is its smaller one."""
    moves = {(old.people[key].values[SITE], now.people[key].values[SITE]) for key in in_both}
    return len(moves) > min(len({before for before, _ in moves}), len({after for _, after in moves}))


def _versions(old: RecordedRun, now: RecordedRun, key: str, name: str) -> list[str]:
    """The one or two hashes that these runs have of a person's value."""
    return sorted({run.people[key].values[name] for run in (old, now) if key in run.people})


def _added_and_removed(old: RecordedRun, now: RecordedRun) -> str:
    added = len(now.people.keys() - old.people.keys())
    removed = len(old.people.keys() - now.people.keys())
    if not removed:
        return f"this node has added {participants(added)}"
    if not added:
        return f"this node has left out {participants(removed)}"
    return f"this node has added {participants(added)} and left out {removed}"


def _move(before: Person, after: Person) -> list[str]:
    """The two places between which a person has moved. The list is empty if they have not."""
    if before.part != after.part:
        return sorted([before.part, after.part])
    both_have_halves = before.is_probe is not None and after.is_probe is not None
    if both_have_halves and before.is_probe != after.is_probe:
        return ["one half", "the other"]
    return []
