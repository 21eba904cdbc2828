"""The transport of a consortium whose nodes all live in this process."""

from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Lock

from fedaudit.errors import FedauditError
from fedaudit.transport.base import Lost


class InProcess:
    """Hands nodes in this process the same bytes that the network would carry.

    Parameters
    ----------
    handlers
        For each node, the function that takes a message and returns the reply.
    threads
        How many nodes work at once. The replies come in the order of the nodes in any case.
    """

    keeps_messages = False

    def __init__(self, handlers: Mapping[str, Callable[[bytes], bytes]], threads: int = 1) -> None:
        self._handlers = handlers
        self._threads = threads
        self._locks = {node: Lock() for node in handlers}

    def enclose(self, nodes: Collection[str], message: bytes) -> Iterator[tuple[str, bytes]]:
        return self.exchange(nodes, message)

    def exchange(self, nodes: Collection[str], message: bytes) -> Iterator[tuple[str, bytes]]:
        if self._threads > 1:
            return self._exchange_in_threads(nodes, message)
        return ((node, self._handlers[node](message)) for node in nodes)

    def _exchange_in_threads(self, nodes: Collection[str], message: bytes) -> Iterator[tuple[str, bytes]]:
        """Only a few nodes are ahead of the coordinator, because their replies can be large."""
        ahead: deque[tuple[str, Future[bytes]]] = deque()
        with ThreadPoolExecutor(self._threads, "node") as pool:
            for node in nodes:
                ahead.append((node, pool.submit(self._answer, node, message)))
                if len(ahead) > 2 * self._threads:
                    oldest, reply = ahead.popleft()
                    yield oldest, reply.result()
            while ahead:
                oldest, reply = ahead.popleft()
                yield oldest, reply.result()

    def _answer(self, node: str, message: bytes) -> bytes:
        # After a failure, the coordinator sends its next message without waiting for the nodes that are ahead.
        with self._locks[node]:
            return self._handlers[node](message)

    def recover(self, nodes: Collection[str], lost: Lost) -> None:
        """A node in this process cannot be restarted, so waiting for it would not help."""
        raise lost

    def farewell(self, message: bytes, failure: FedauditError | None = None) -> None:
        for node in self._handlers:
            self._answer(node, message)
