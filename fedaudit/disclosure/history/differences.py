"""A difference between runs, which the operator must accept before the later one begins."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from fedaudit.disclosure.history.runs import RecordedRun
from fedaudit.errors import PolicyError


class Change(StrEnum):
    """The ways in which a run can differ from another."""

    TARGET = "target"
    """The study has another target, and so other groups."""
    SPLIT = "split"
    """Participants have moved between the parts of the split, or between the halves of the training rows."""
    PEOPLE = "people"
    """Participants were added or removed."""
    VALUES = "values"
    """A variable or a feature set has changed for some participants, and not for all."""
    RESERVE = "reserve"
    """Participants have entered or left the reserve of ``blend``."""
    LOGS = "logs"
    """A feature set leaves as logarithms in one run, and as it is in the other."""
    ALONE = "alone"
    """Runs with and without some nodes may show this node's own sums."""
    SITES = "sites"
    """A site that has not accepted that has joined or left."""
    CELLS = "cells"
    """A small group that other sites covered, or a limit that they shared, may lose that cover."""
    LOST = "lost"
    """The ledger has a run that the history lacks."""


@dataclass(frozen=True)
class Difference:
    """One thing that subtracting runs would show."""

    change: Change
    keys: tuple[str, ...]
    """Hashes of what is shown, and of nothing else. Consent is given to these, so it holds for every later run."""
    text: str
    """A sentence or two for the operator and the steward. It names no participant."""
    smallest: int | None = None
    """The fewest of this node's people whose sum may follow, where that is known."""

    def without(self, accepted: set[str]) -> "Difference":
        return replace(self, keys=tuple(key for key in self.keys if key not in accepted))


class ConsentNeeded(PolicyError):
    """The run differs from earlier ones in ways that the operator has not accepted."""

    def __init__(self, text: str, differences: Sequence[Difference] = ()) -> None:
        super().__init__(text)
        self.differences = tuple(differences)


def not_yet_accepted(differences: Iterable[Difference], accepted: Iterable[str]) -> list[Difference]:
    """Each difference once, with only those keys that no consent and no difference before it has."""
    known = set(accepted)
    found = []
    for difference in differences:
        rest = difference.without(known)
        if rest.keys:
            found.append(rest)
            known.update(rest.keys)
    return found


def since(run: RecordedRun) -> str:
    return f"Since the run of {run.time:%Y-%m-%d %H:%M} UTC"


def participants(n: int) -> str:
    return "1 participant" if n == 1 else f"{n} participants"
