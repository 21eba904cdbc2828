"""What carries bytes between the coordinator and its nodes."""

from collections.abc import Collection, Iterable, Iterator
from typing import Protocol

from fedaudit.config.study import Study
from fedaudit.errors import FedauditError, FederationError


class Suspended(FederationError):
    """The run cannot go on for now. Nodes are not sent away, so that it can be resumed."""


class Lost(Suspended):
    """A node has dropped out of a round. The round's sums stay masked."""


class Transport(Protocol):
    keeps_messages: bool
    """Whether a later process of the coordinator can go on in mid-round, without a new handshake."""

    def enclose(self, nodes: Collection[str], message: bytes) -> Iterator[tuple[str, bytes]]:
        """Like ``exchange``, for a message that gets a mere receipt. It may instead go with the next message."""
        ...

    def exchange(self, nodes: Collection[str], message: bytes) -> Iterator[tuple[str, bytes]]:
        """Send one message to ``nodes``, and yield each one's reply as it comes. May raise ``Lost``."""
        ...

    def recover(self, nodes: Collection[str], lost: Lost) -> None:
        """Return when all of ``nodes`` are there again, or raise ``Suspended``."""
        ...

    def farewell(self, message: bytes, failure: FedauditError | None = None) -> None:
        """Send the last message, which gets no reply. ``failure`` is what has ended the run early, if anything."""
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


class Link(Protocol):
    """A network, as the coordinator sees it. No method waits for a node, and no node need be online.

    Nodes answer a repeated message with the same bytes, so a link may deliver a message as often as it likes.
    """

    def send(self, nodes: Collection[str], message: bytes) -> None:
        """Make ``message`` the one that each of ``nodes`` is to answer next, in the place of any earlier one.

        The link keeps it until that node's reply has been collected. It delivers it when the node joins, and again
        whenever the message or the reply may have been lost.
        """
        ...

    def collect(self, seconds: float) -> Iterable[tuple[str, bytes]]:
        """The replies that have come, each with its node's name. If there are none, wait at most ``seconds``.

        Each is the reply to the message that was last sent to that node, and is given once. It is empty if the node
        had nothing to say, and a link may leave such a reply out.
        """
        ...

    def online(self) -> set[str]:
        """The nodes that are connected now."""
        ...
