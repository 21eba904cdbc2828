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

    def add_round(self, study: Study, data: str) -> None:
        """Count a round, before its statistics leave. The state folder goes first, so a crash never puts it behind."""
        mark = self._mark.content
        mark.rounds = self.rounds + 1
        if study.dp:
            mark.last_private_round = mark.rounds
        self._tally.content.rounds[mark.ledger] = mark.rounds
        self._tally.content.data[study.digest] = data
        self._tally.save()
        self._mark.save()

    def renew(self, study: Study) -> None:
        """The operator allows another run of the study, from whatever data the site now has."""
        if self._tally.content.data.pop(study.digest, None):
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
