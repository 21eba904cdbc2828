"""Choosing the people of a run so that no difference from an earlier run is a small group's.

Three things are done, and each only if something has changed:

1. Everyone keeps their earlier place in the split and the reserve. A new draw would move a few, and so show them.
2. Newcomers enter in groups of ``min_cell`` or more who share their kind and their place. The rest wait.
3. Whoever has left, or has other values, takes others with the same trace (``groups.py``) along, until both those
   who go and those who stay are none or ``min_cell``.

So no trace is split into one of under ``min_cell`` people. A trace that was so small from the start can only go as a
whole, and the operator is told its size. Doing all this again, after the run is on record, gives the same people.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Sequence
from typing import NamedTuple

from fedaudit.config.study import SITE, Study
from fedaudit.disclosure.history.groups import Traces
from fedaudit.disclosure.history.runs import Person, RecordedRun
from fedaudit.inputs.parts import has_halves, parts_of


class Place(NamedTuple):
    """Where someone is in the split."""

    part: str
    is_probe: bool | None


class Cover:
    """Works out who takes part in a run, and where.

    Parameters
    ----------
    study
        The study of that run.
    earlier
        The node's earlier runs on any of the same people, the oldest first.
    drawn
        The run as it would be with everyone, and with a newly drawn split.
    min_cell
        The fewest people that a difference may describe.
    given_tests
        Those whose participants file says whether they are test participants. That is kept to.
    is_shown_alone
        Whether the others may run without this node. That is one more run, which has none of its people.
    """

    def __init__(
        self,
        study: Study,
        earlier: Sequence[RecordedRun],
        drawn: RecordedRun,
        min_cell: int,
        given_tests: Collection[str],
        is_shown_alone: bool,
    ) -> None:
        self._study = study
        self._earlier = earlier
        self._alike = [run for run in earlier if self._has_same_split(run, drawn)]
        self._drawn = drawn
        self._min_cell = min_cell
        self._given_tests = given_tests
        self._is_shown_alone = is_shown_alone
        self._traces = Traces(study, earlier)
        self._training, *_, self._test = parts_of(study)
        self._people: dict[str, Person] = {}
        self.earlier_reserve = _latest_reserve(earlier)
        """Who was in the reserve of ``blend``, in the last run that had one. Nobody else enters it."""

    def places(self) -> dict[str, Place]:
        """The place of each person who takes part."""
        # With another seed, say, everyone moves, and leaving people out cannot mend that.
        is_possible = bool(self._alike) or not self._earlier
        if is_possible:
            self._place_everyone()
            self._leave_out_small_changes()
            self._give_up_lopsided_halves()
        else:
            self._people = self._drawn.people
        return {key: _place_of(person) for key, person in self._people.items()}

    def _has_same_split(self, run: RecordedRun, drawn: RecordedRun) -> bool:
        if run.split is not None:
            return run.split == drawn.split
        # Version 1 did not record the terms of its split.
        parts = {person.part for person in run.people.values()}
        return run.target == drawn.target and parts <= set(parts_of(self._study))

    # Steps 1 and 2: places

    def _place_everyone(self) -> None:
        undecided: dict[tuple[Hashable, Hashable, tuple[Place, ...]], list[str]] = defaultdict(list)
        for key, person in self._drawn.people.items():
            places = self._places_open_to(key)
            is_known = any(self._traces.of(key))
            if is_known and len(places) == 1:
                self._put([key], places[0])
            else:
                undecided[self._traces.of(key), self._traces.kind(person), places].append(key)
        for (_, _, places), keys in undecided.items():
            self._place_together(sorted(keys), places)

    def _places_open_to(self, key: str) -> tuple[Place, ...]:
        """One place for someone who has had one, and for others all that their participants file leaves open."""
        person = self._drawn.people[key]
        before = [run.people[key] for run in self._alike if key in run.people]
        parts = list(parts_of(self._study))
        if key in self._given_tests:
            parts = [part for part in parts if (part == self._test) == (person.part == self._test)]
        if before and before[-1].part in parts:
            parts = [before[-1].part]

        halves_before = [earlier.is_probe for earlier in before if earlier.is_probe is not None]
        places = []
        for part in parts:
            if not has_halves(self._study):
                places.append(Place(part, None))
            elif part != self._training:
                places.append(Place(part, False))
            else:
                places += [Place(part, half) for half in halves_before[-1:] or (False, True)]
        return tuple(places)

    def _place_together(self, keys: Sequence[str], places: Sequence[Place]) -> None:
        """Place people who are alike so far: as drawn if that parts no small group from them, or else in blocks."""
        trace = self._traces.of(keys[0])
        is_new = not any(trace)
        if is_new:
            places = self._without_small_cells(places, self._drawn.people[keys[0]].cell)
        as_drawn: dict[Place, list[str]] = defaultdict(list)
        for key in keys:
            place = _place_of(self._drawn.people[key])
            as_drawn[place if is_new or place in places else places[0]].append(key)

        is_in_a_difference = self._is_shown_alone or None in trace
        is_safe = all(place in places and self._is_large(people) for place, people in as_drawn.items())
        if is_safe or not is_in_a_difference:
            for place, people in as_drawn.items():
                self._put(people, place)
        elif places and (self._is_large(keys) or not is_new):
            for block in self._blocks(keys):
                self._put(block, self._emptiest(places, block))

    def _without_small_cells(self, places: Sequence[Place], cell: str) -> list[Place]:
        """A cell of 2 that grew to 7 would be released, and less its 5 newcomers that is the first 2."""
        if not self._alike:
            return list(places)
        cells = self._alike[-1].people_by_cell()
        sizes = {place: len(cells.get((place.part, cell), ())) for place in places}
        return [place for place in places if not 0 < sizes[place] < self._min_cell]

    def _blocks(self, keys: Sequence[str]) -> list[Sequence[str]]:
        """As many blocks of ``min_cell`` people or more as there can be, and at least one."""
        n_blocks = max(1, len(keys) // self._min_cell)
        return [keys[first::n_blocks] for first in range(n_blocks)]

    def _emptiest(self, places: Sequence[Place], block: Sequence[str]) -> Place:
        """The place that is furthest below its drawn size, at the block's level of the target."""
        cell = self._drawn.people[block[0]].cell
        wanted = Counter(_place_of(person) for person in self._drawn.people.values() if person.cell == cell)
        filled = Counter(_place_of(person) for person in self._people.values() if person.cell == cell)

        def room(place: Place) -> tuple[bool, int]:
            # The probe's half must stay the smaller one.
            fits = not place.is_probe or filled[place] + len(block) <= filled[Place(place.part, False)]
            return fits, wanted[place] - filled[place]

        return max(places, key=room)

    def _put(self, keys: Collection[str], place: Place) -> None:
        for key in keys:
            person = self._drawn.people[key].model_copy(update=place._asdict())
            if self.earlier_reserve is not None and person.is_reserved is not None:
                person.is_reserved = key in self.earlier_reserve
            self._people[key] = person

    # Step 3: who goes along

    def _leave_out_small_changes(self) -> None:
        traces: dict[Hashable, dict[Hashable, list[str]]] = defaultdict(lambda: defaultdict(list))
        for key in sorted(self._traces.everyone()):
            traces[self._traces.of(key)][self._traces.step(key, self._people.get(key))].append(key)
        for by_step in traces.values():
            if len(by_step) > 1:
                gone = by_step.pop(None, [])
                for key in self._going(gone, list(by_step.values())):
                    self._people.pop(key, None)

    def _going(self, gone: list[str], staying: list[list[str]]) -> list[str]:
        """Who of one trace is left out. ``staying`` has the groups into which the run would part those who are here."""
        going = list(gone)
        large = []
        for people in staying:
            if self._is_large(people):
                large.append(people)
            else:
                going += people
        if not going or self._is_large(going) or not large:
            return going
        # The keys are hashes, so their order has nothing to do with anyone's values.
        large.sort(key=len)
        rest = large[-1].copy()
        while rest and not self._is_large(going):
            going.append(rest.pop())
        return going if self._is_large(rest) else going + rest

    def _is_large(self, keys: Collection[str]) -> bool:
        return len(keys) >= self._min_cell

    def _give_up_lopsided_halves(self) -> None:
        """Join the halves of a site whose probe half is no longer safe beside its cells. That parts no trace.

        A sum over the probe half, less sums by level, keeps one half of each level, and that must be ``min_cell``
        people in all. The probe half must also be the smaller one.
        """
        training: dict[str, list[str]] = defaultdict(list)
        for key, person in self._people.items():
            if person.part == self._training and person.is_probe is not None:
                training[person.values[SITE]].append(key)
        for keys in training.values():
            sizes = Counter((self._people[key].cell, self._people[key].is_probe) for key in keys)
            cells = {cell for cell, _ in sizes}
            fewest = sum(min(sizes[cell, False], sizes[cell, True]) for cell in cells)
            n_probes = sum(bool(self._people[key].is_probe) for key in keys)
            if fewest < self._min_cell or n_probes > len(keys) // 2:
                self._put(keys, Place(self._training, False))


def _latest_reserve(runs: Sequence[RecordedRun]) -> set[str] | None:
    for run in reversed(runs):
        if reserve := {key for key, person in run.people.items() if person.is_reserved}:
            return reserve
    return None


def _place_of(person: Person) -> Place:
    return Place(person.part, person.is_probe)
