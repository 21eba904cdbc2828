"""The policy's ``max_rounds`` and ``max_bytes``. Neither a restart nor a new name for the run lifts them."""

from collections.abc import Sequence

from fedaudit.config.policy import Policy
from fedaudit.disclosure.ledger import Entry
from fedaudit.disclosure.refusals import Rule, Withheld


class Caps:
    """Counts a node's rounds of statistics and the bytes that it sends."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._rounds = 0
        self._bytes = 0

    def recall(self, earlier: Sequence[Entry]) -> None:
        """Go on from these entries of the ledger, unless more than they hold has been counted already."""
        rounds_with_statistics = {(entry.run, entry.round) for entry in earlier if entry.disclosures}
        self._rounds = max(self._rounds, len(rounds_with_statistics))
        self._bytes = max(self._bytes, sum(entry.bytes for entry in earlier))

    def count_round(self) -> None:
        """Count one more round of statistics, and raise if it is one too many."""
        self._rounds += 1
        if self._rounds > self._policy.max_rounds:
            raise Withheld(f"max_rounds is {self._policy.max_rounds}", Rule.MAX_ROUNDS)

    def require_room_for(self, reply: bytes) -> None:
        if self._bytes + len(reply) > self._policy.max_bytes:
            raise Withheld(f"max_bytes is {self._policy.max_bytes:,}", Rule.MAX_BYTES)

    def count_bytes(self, reply: bytes) -> None:
        self._bytes += len(reply)
