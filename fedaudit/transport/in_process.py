"""The transport of a consortium whose nodes all live in this process."""

from collections.abc import Callable, Collection, Iterator, Mapping

from fedaudit.errors import FedauditError
from fedaudit.transport.base import Lost


class InProcess:
    """Hands nodes in this process the same bytes that the network would carry.

    Parameters
    ----------
    handlers
        For each node, the function that takes a message and returns the reply.
    """

    keeps_messages = False

    def __init__(self, handlers: Mapping[str, Callable[[bytes], bytes]]) -> None:
        self._handlers = handlers

    def enclose(self, nodes: Collection[str], message: bytes) -> Iterator[tuple[str, bytes]]:
        return self.exchange(nodes, message)

    def exchange(self, nodes: Collection[str], message: bytes) -> Iterator[tuple[str, bytes]]:
        for node in nodes:
            yield node, self._handlers[node](message)

    def recover(self, nodes: Collection[str], lost: Lost) -> None:
        """A node in this process cannot be restarted, so waiting for it would not help."""
        raise lost

    def farewell(self, message: bytes, failure: FedauditError | None = None) -> None:
        for handle in self._handlers.values():
            handle(message)
