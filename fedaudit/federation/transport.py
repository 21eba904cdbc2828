"""What carries bytes between the coordinator and its nodes."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Protocol

from fedaudit.errors import FederationError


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


class InProcess:
    """Hands the same bytes to nodes in this process."""

    def __init__(self, handlers: Mapping[str, Callable[[bytes], bytes]]) -> None:
        self._handlers = handlers

    def exchange(self, nodes: Collection[str], message: bytes) -> Iterator[tuple[str, bytes]]:
        for node in nodes:
            yield node, self._handlers[node](message)

    def recover(self, nodes: Collection[str], lost: Lost) -> None:
        raise lost

    def farewell(self, message: bytes) -> None:
        for handle in self._handlers.values():
            handle(message)
