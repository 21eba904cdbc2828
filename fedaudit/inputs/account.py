"""How a run read its inputs, in a few lines. It names the people who were left out, so it stays at the site."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from fedaudit.errors import listing, printable

_MOST_NAMED = 5

# The codes of cautions.
GROUPS = "groups"
MISSING_VALUES = "missing_values"
UNDECLARED_GROUPS = "undeclared_groups"


class Caution(NamedTuple):
    """What the design of a study costs, or a sign that it does not suit the data. Only ``example`` names anyone."""

    code: str
    text: str
    sites: tuple[str, ...] = ()
    """Where it was seen."""
    example: str = ""
    """Some of the ids that it is about."""
    features: str | None = None
    """The feature set in which it was seen, if it was not in the participants files."""

    @property
    def without_ids(self) -> str:
        return f"{self.text} Seen at {listing(self.sites)}." if self.sites else self.text

    def __str__(self) -> str:
        return f"{self.without_ids} For example: {self.example}." if self.example else self.without_ids


def merged_cautions(cautions: Iterable[Caution]) -> tuple[Caution, ...]:
    """Those that differ only in their sites become one."""
    by_text: dict[str, Caution] = {}
    for caution in cautions:
        first = by_text.get(caution.text, caution)
        by_text[caution.text] = first._replace(sites=_each_once([*first.sites, *caution.sites]))
    return tuple(by_text.values())


class LeftOut(NamedTuple):
    """Someone in the participants file who takes no part."""

    participant: str
    site: str | None
    lacks: tuple[str, ...]
    """The variables and feature sets that they have no value for."""


class Account(BaseModel):
    """What the readers concluded of each input, and who was left out."""

    model_config = ConfigDict(frozen=True)

    participants: tuple[str, ...] = ()
    """Sentences on the participants files."""
    features: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """Sentences on each feature set."""
    n_taking_part: int = 0
    """The rows that are audited or harmonized."""
    left_out: tuple[LeftOut, ...] = ()
    imputed: dict[str, int] = Field(default_factory=dict)
    """For each variable, how many of the audited rows got a drawn value."""
    cautions: tuple[Caution, ...] = ()

    @classmethod
    def merged(cls, accounts: Iterable["Account"]) -> "Account":
        """One account for several nodes. What they say alike is said once."""
        participants: list[str] = []
        features: dict[str, tuple[str, ...]] = {}
        n_taking_part = 0
        left_out: list[LeftOut] = []
        imputed: Counter[str] = Counter()
        cautions: list[Caution] = []
        for account in accounts:
            participants += account.participants
            for name, sentences in account.features.items():
                features[name] = _each_once([*features.get(name, ()), *sentences])
            n_taking_part += account.n_taking_part
            left_out += account.left_out
            imputed.update(account.imputed)
            cautions += account.cautions
        return cls(
            participants=_each_once(participants),
            features=features,
            n_taking_part=n_taking_part,
            left_out=tuple(left_out),
            imputed=imputed,
            cautions=merged_cautions(cautions),
        )

    def lines(self) -> list[str]:
        """The cautions, a line for the participants files, one for each feature set, and who is left out and why."""
        lines = [f"Caution: {caution}" for caution in self.cautions]
        if self.participants:
            lines.append(f"Participants: {' '.join(self.participants)}")
        for name, sentences in self.features.items():
            if sentences:
                lines.append(f"{name}: {' '.join(sentences)}")
        return [*lines, *self._attendance()]

    def __str__(self) -> str:
        """Headers and ids are the user's text, and must not steer a terminal."""
        return "\n  ".join(["How the inputs were read:", *map(printable, self.lines())])

    def _attendance(self) -> Iterator[str]:
        # The cautions count by the participants files alone, so their numbers can differ from these.
        when = ", counted after those below were left out" if self.left_out else ""
        for name, count in self.imputed.items():
            yield f"Imputed for lack of {name}: {count} of the audited rows{when}."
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
