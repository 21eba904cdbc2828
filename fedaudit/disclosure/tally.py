"""How many rounds of statistics have left a node. It shows when the state folder was put back to an earlier day.

An older state folder has forgotten what was spent of the list of releases and of the privacy budget, and which masks
were used. So the count is kept twice: in the state folder, and beside the ledger. If both folders are put back
together, nothing at the node can tell.
"""

import secrets
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from fedaudit.config.study import Study
from fedaudit.disclosure.state import State
from fedaudit.errors import PolicyError

TALLY = "tally.json"
MARK = "ledger.tally"


class StateIsBehind(PolicyError):
    """Statistics have left that the state folder does not know of."""


class _Tally(BaseModel):
    """In the state folder, which several site files may share."""

    format_version: Literal[1] = 1
    rounds: dict[str, int] = Field(default_factory=dict)
    """For the name of each ledger."""
    data: dict[str, str] = Field(default_factory=dict)
    """For each study, a hash of the data from which statistics have left since its list was last renewed."""
    runs: dict[str, set[str]] = Field(default_factory=dict)
    """For each study, the names that the coordinator has given its run since then."""
    scalings: dict[str, str] = Field(default_factory=dict)
    """For each study, the hash of the scaling with which the site's series have been embedded since then."""
    fits: dict[str, str] = Field(default_factory=dict)
    """For each study, a hash of the fits that the site's rows went through after the run that was last allowed."""
    renewed: set[str] = Field(default_factory=set)
    """The studies whose next round of statistics begins a further run, which may end with fits of its own."""


class _Mark(BaseModel):
    """Beside the ledger."""

    format_version: Literal[1] = 1
    ledger: str = Field(default_factory=lambda: secrets.token_hex(16))
    """A random name, which stays when the folders move."""
    rounds: int = 0
    last_private_round: int = 0
    """What ``rounds`` was after the last one that was charged to the privacy budget."""


class Tally:
    """The two counts of a node with these ``state`` and ``out`` folders."""

    def __init__(self, state: Path, out: Path) -> None:
        self._tally = State(_Tally, state / TALLY)
        self._mark = State(_Mark, out / MARK)
        self._state = state

    @property
    def rounds(self) -> int:
        """As the state folder has it."""
        return self._tally.content.rounds.get(self._mark.content.ledger, 0)

    @property
    def forgotten(self) -> int:
        """How many rounds have left that the state folder does not know of."""
        return max(self._mark.content.rounds - self.rounds, 0)

    def data_of(self, study: Study) -> str | None:
        """The hash of the data behind the study's releases, or None if it has had none since ``renew``."""
        return self._tally.content.data.get(study.digest)

    def runs_of(self, study: Study) -> set[str]:
        """The names under which the node has been greeted for the study since ``renew``."""
        return self._tally.content.runs.get(study.digest, set())

    def add_run(self, study: Study, run: str) -> None:
        self._tally.content.runs.setdefault(study.digest, set()).add(run)
        self._tally.save()

    def scaling_of(self, study: Study) -> str | None:
        return self._tally.content.scalings.get(study.digest)

    def pin_scaling(self, study: Study, scaling: str) -> None:
        if study.digest not in self._tally.content.scalings:
            self._tally.content.scalings[study.digest] = scaling
            self._tally.save()

    def pin_fits(self, study: Study, fits: str) -> bool:
        """Whether this is the hash of the first fits of the run that was last allowed. If it had none, these are."""
        if study.digest not in self._tally.content.fits:
            self._tally.content.fits[study.digest] = fits
            self._tally.save()
        return self._tally.content.fits[study.digest] == fits

    def add_round(self, study: Study, data: str) -> None:
        """Count a round, before its statistics leave. The state folder goes first, so a crash never puts it behind."""
        mark = self._mark.content
        mark.rounds = self.rounds + 1
        if study.dp:
            mark.last_private_round = mark.rounds
        if study.digest in self._tally.content.renewed:
            self._tally.content.renewed.remove(study.digest)
            self._tally.content.fits.pop(study.digest, None)  # Until now, the run before could still end.
        self._tally.content.rounds[mark.ledger] = mark.rounds
        self._tally.content.data[study.digest] = data
        self._tally.save()
        self._mark.save()

    def renew(self, study: Study) -> None:
        """The operator allows another run of the study, from whatever data the site now has."""
        tally = self._tally.content
        dropped = [since_renewal.pop(study.digest, None) for since_renewal in (tally.data, tally.runs, tally.scalings)]
        if any(dropped) or study.digest in tally.fits:
            tally.renewed.add(study.digest)
            self._tally.save()

    def require_current(self, *, may_forget: bool) -> None:
        """Raise ``StateIsBehind`` if rounds are forgotten, unless the operator accepts that and none spent budget."""
        if not self.forgotten:
            return
        problem = (
            f"The state folder {self._state} is older than the ledger: {self.forgotten} rounds of statistics have "
            "left that it does not know of, so nothing more may leave. Put its latest copy back."
        )
        if self._mark.content.last_private_round > self.rounds:
            raise StateIsBehind(f"{problem} They were charged to the privacy budget, so there is no other way.")
        if not may_forget:
            raise StateIsBehind(f"{problem} If there is none, --new-run gives that run up and allows a new one.")

    def catch_up(self) -> None:
        """Take the ledger's count over."""
        self._tally.content.rounds[self._mark.content.ledger] = self._mark.content.rounds
        self._tally.save()
