"""Reading the next runs while an encoder works on this one."""

from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from fedaudit.processes import CORES

Item = TypeVar("Item")
Read = TypeVar("Read")

MOST_BYTES = 1_500_000_000
"""The limit on all that is being read, waiting or in use. With a model beside it, a process stays under 3 GB."""


def read_ahead(
    items: Iterable[Item], size: Callable[[Item], int], read: Callable[[Item], Read], use: Callable[[Item, Read], None]
) -> None:
    """Read items in other threads, and call ``use`` on each in turn, in this thread.

    ``size`` tells how many bytes reading an item takes. One that is larger than ``MOST_BYTES`` is read and used alone.
    This is no generator, because a loop's variable would keep one volume alive while the next is read.
    """
    held: deque[tuple[Item, int, Future[Read]]] = deque()

    def use_the_oldest() -> None:
        item, _, future = held.popleft()
        use(item, future.result())

    def has_room(needed: int) -> bool:
        taken = sum(item_size for _, item_size, _ in held)
        return len(held) <= CORES and taken + needed <= MOST_BYTES

    pool = ThreadPoolExecutor(CORES, "reader")
    try:
        for item in items:
            needed = size(item)
            while held and not has_room(needed):
                use_the_oldest()
            held.append((item, needed, pool.submit(read, item)))
        while held:
            use_the_oldest()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
