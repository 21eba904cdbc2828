"""How a run read its inputs, in a few lines. It names the people who were left out, so it stays at the site."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from fedaudit.errors import listing

_MOST_NAMED = 5


@dataclass(frozen=True)
class LeftOut:
    """Someone in the participants file who takes no part."""

    participant: str
    site: str | None
    lacks: tuple[str, ...]
    """The variables and feature sets that they have no value for."""


@dataclass(frozen=True)
class Account:
    """What the readers concluded of each input, and who was left out."""

    participants: tuple[str, ...] = ()
    """Sentences on the participants files."""
    features: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Sentences on each feature set."""
    n_taking_part: int = 0
    left_out: tuple[LeftOut, ...] = ()

    @classmethod
    def merged(cls, accounts: Iterable["Account"]) -> "Account":
        """One account for several nodes. What they say alike is said once."""
        participants: list[str] = []
        features: dict[str, tuple[str, ...]] = {}
        n_taking_part = 0
        left_out: list[LeftOut] = []
        for account in accounts:
            participants += account.participants
            for name, sentences in account.features.items():
                features[name] = _each_once([*features.get(name, ()), *sentences])
            n_taking_part += account.n_taking_part
            left_out += account.left_out
        return cls(_each_once(participants), features, n_taking_part, tuple(left_out))

    def lines(self) -> list[str]:
        """A line for the participants files, one for each feature set, and one for each reason to leave people out."""
        lines = []
        if self.participants:
            lines.append(f"Participants: {' '.join(self.participants)}")
        for name, sentences in self.features.items():
            if sentences:
                lines.append(f"{name}: {' '.join(sentences)}")
        return [*lines, *self._attendance()]

    def __str__(self) -> str:
        return "\n  ".join(["How the inputs were read:", *self.lines()])

    def _attendance(self) -> Iterator[str]:
        if not self.left_out:
            yield f"Nobody of the {self.n_taking_part} was left out."
        by_reason: dict[tuple[str, ...], list[str]] = {}
        for person in self.left_out:
            name = f"{person.participant} at {person.site}" if person.site else person.participant
            by_reason.setdefault(person.lacks, []).append(name)
        everyone = self.n_taking_part + len(self.left_out)
        for lacks, names in by_reason.items():
            yield f"Left out for lack of {listing(lacks)}: {len(names)} of {everyone} ({listing(names, _MOST_NAMED)})."


def _each_once(sentences: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(sentences))
