"""What carries bytes between the coordinator and its nodes."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Protocol


class Transport(Protocol):
    def exchange(self, nodes: Collection[str], message: bytes) -> Iterator[tuple[str, bytes]]:
        """Send one message to ``nodes``, and yield each one's reply as it comes. Raises if a node is lost."""
        ...

    def farewell(self, message: bytes) -> None:
        """Send a last message to whichever nodes still listen, without waiting long."""
        ...


class InProcess:
    """Hands the same bytes to nodes in this process."""

    def __init__(self, handlers: Mapping[str, Callable[[bytes], bytes]]) -> None:
        self._handlers = handlers

    def exchange(self, nodes: Collection[str], message: bytes) -> Iterator[tuple[str, bytes]]:
        for node in nodes:
            yield node, self._handlers[node](message)

    def farewell(self, message: bytes) -> None:
        """Nodes in this process end with it."""
