"""Work that follows from the coordinator's messages alone, and so is the same at every node.

A real node does all of it itself. Nodes that share a process, as in a simulation, need do it only once between them:
reading a message, checking the signatures in it, deriving the plan, and judging a request.

Every such call goes through ``Work.of``, so a search for ``work.of(`` finds them all. None is handed a site's data.
"""

import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar, TypeVarTuple, cast

Arguments = TypeVarTuple("Arguments")
T = TypeVar("T")


class Work:
    """That of a node which is by itself. Nothing is remembered."""

    def turn_to(self, message: bytes) -> None:
        """Note that the node begins on this message."""

    def of(self, function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        """What the function returns.

        It must depend on its arguments alone, and neither they nor its result may be changed afterwards.
        """
        return function(*arguments)


class SharedWork(Work):
    """That of nodes in one process, which all get the same message before any gets the next.

    A node gets an earlier result only for the very same function and the very same objects as arguments, and only until
    another message comes. So a node with another study, or one that was told something else, works out its own. An
    exception is never remembered.
    """

    def __init__(self) -> None:
        self._message = b""
        self._done: dict[Hashable, tuple[Any, tuple[Any, ...]]] = {}
        self._lock = threading.Lock()  # Nodes may answer in threads.

    def turn_to(self, message: bytes) -> None:
        with self._lock:
            if message is not self._message:
                self._message = message
                self._done.clear()

    def of(self, function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        call = (function, *map(id, arguments))
        with self._lock:
            if call not in self._done:
                # The arguments are kept too, since a new object could take the id of one that is gone.
                self._done[call] = (function(*arguments), arguments)
            result, _ = self._done[call]
        return cast(T, result)
