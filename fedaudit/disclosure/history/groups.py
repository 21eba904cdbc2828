"""The smallest groups that several runs tell apart.

Within one run, every sum is the same for people who share their site, part, half, reserve and the level of each
categorical variable. Across runs, sums can also tell people apart by which runs they were in, and by when their values
changed. People who agree in all of that have the same *trace*. Sums of features give them all the same weight, however
they are added and subtracted. Products with a continuous covariate, and covariances, are moments of whole traces too.

For example, twelve women with the same diagnosis are test participants in a first run, and one withdraws. The second
run splits them into traces of 11 and 1. If four others are left out too, the traces have 7 and 5 people.

This is a lower bound. A study that releases no sums by sex does not really part the women from the men.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Sequence

from fedaudit.config.study import Study
from fedaudit.disclosure.history.runs import Person, RecordedRun


class Traces:
    """The trace of each person through a node's earlier runs, and how one more run would extend it.

    Parameters
    ----------
    study
        It says which variables are categorical.
    earlier
        The runs, the oldest first.
    """

    def __init__(self, study: Study, earlier: Sequence[RecordedRun]) -> None:
        self._categorical = [name for name in study.variables if study.levels(name)]
        self._n_runs = len(earlier)
        self._steps: dict[str, list[Hashable]] = {}
        self._versions: dict[str, dict[str, list[str]]] = defaultdict(dict)
        self._had_half: set[str] = set()
        self._had_reserve: set[str] = set()
        for number, run in enumerate(earlier):
            for key, person in run.people.items():
                self._add(number, key, person)

    def _add(self, run: int, key: str, person: Person) -> None:
        self._steps.setdefault(key, [None] * self._n_runs)[run] = self.full_step(key, person)
        for name, value in person.values.items():
            versions = self._versions[key].setdefault(name, [])
            if value not in versions:
                versions.append(value)
        if person.is_probe is not None:
            self._had_half.add(key)
        if person.is_reserved is not None:
            self._had_reserve.add(key)

    def everyone(self) -> set[str]:
        """All who were in any of the earlier runs."""
        return set(self._steps)

    def of(self, key: str) -> tuple[Hashable, ...]:
        """One step for each earlier run. It is None for a run that went without this person."""
        return tuple(self._steps.get(key, [None] * self._n_runs))

    def kind(self, person: Person) -> Hashable:
        """The site, and the level of each categorical variable."""
        return person.cell, tuple(person.values.get(name) for name in self._categorical)

    def full_step(self, key: str, person: Person | None) -> Hashable:
        """All by which the sums of one run can tell this person from others."""
        if person is None:
            return None
        return self.kind(person), person.part, person.is_probe, person.is_reserved, self._changed_values(key, person)

    def step(self, key: str, person: Person | None) -> Hashable:
        """The same, less a new variable, half or reserve. No earlier sum is divided by it, so no difference is."""
        if person is None or key not in self._steps:
            return self.full_step(key, person)
        half = person.is_probe if key in self._had_half else None
        reserve = person.is_reserved if key in self._had_reserve else None
        return person.cell, person.part, half, reserve, self._changed_values(key, person)

    def _changed_values(self, key: str, person: Person) -> frozenset[tuple[str, int]]:
        """The variables and feature sets that are not as they first were, each with the number of its version."""
        changed = set()
        for name, value in person.values.items():
            versions = self._versions[key].get(name, [])
            version = versions.index(value) if value in versions else len(versions)
            if version:
                changed.add((name, version))
        return frozenset(changed)

    def smallest_near(self, changed: Collection[str], now: RecordedRun) -> int:
        """The smallest trace after the run ``now``, of those that these people have or shared until now.

        The unchanged rest counts too. The earlier sum over seven people, less that over five who have left, is two.
        """
        touched = {self.of(key) for key in changed}
        sizes: Counter[Hashable] = Counter()
        for key in self.everyone() | now.people.keys():
            if self.of(key) in touched:
                sizes[self.of(key), self.step(key, now.people.get(key))] += 1
        return min(sizes.values())

    def groups_of_all(self, now: RecordedRun) -> list[list[str]]:
        """The people of each trace after the run ``now``, which is what shows if all a node's sums become its own."""
        groups: dict[Hashable, list[str]] = defaultdict(list)
        for key in sorted(self.everyone() | now.people.keys()):
            groups[self.of(key), self.full_step(key, now.people.get(key))].append(key)
        return list(groups.values())
