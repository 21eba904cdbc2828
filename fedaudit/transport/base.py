"""What carries bytes between the coordinator and its nodes."""

from collections.abc import Collection, Iterator
from typing import Protocol

from fedaudit.config.study import Study
from fedaudit.errors import FedauditError, FederationError


class Suspended(FederationError):
    """The run cannot go on for now. Nodes are not sent away, so that it can be resumed."""


class Lost(Suspended):
    """A node has dropped out of a round. The round's sums stay masked."""


class Transport(Protocol):
    def exchange(self, nodes: Collection[str], message: bytes) -> Iterator[tuple[str, bytes]]:
        """Send one message to ``nodes``, and yield each one's reply as it comes. May raise ``Lost``."""
        ...

    def recover(self, nodes: Collection[str], lost: Lost) -> None:
        """Return when all of ``nodes`` are there again, or raise ``Suspended``."""
        ...

    def farewell(self, message: bytes) -> None:
        """Send a last message to whichever nodes still listen. They do not reply."""
        ...


class Responder(Protocol):
    """A node, as its transport sees it."""

    study: Study
    done: bool
    has_results: bool
    error: FedauditError | None

    def handle(self, data: bytes) -> bytes:
        """The reply to one message."""
        ...
