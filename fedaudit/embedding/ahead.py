"""Reading the next runs while an encoder works on this one."""

import os
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Read = TypeVar("Read")

MOST_BYTES = 1_500_000_000
"""Of all that is being read, waiting or in use. With a model beside it, a process stays under 3 GB."""
_READERS = min(4, os.cpu_count() or 1)


def read_ahead(
    items: Iterable[Item], size: Callable[[Item], int], read: Callable[[Item], Read], use: Callable[[Item, Read], None]
) -> None:
    """Call ``use`` on each item in turn. One that is larger than ``MOST_BYTES`` is read and used alone.

    This is no generator, because a loop's variable would keep one volume alive while the next is read.
    """
    held: deque[tuple[Item, int, Future[Read]]] = deque()

    def use_the_oldest() -> None:
        item, _, future = held.popleft()
        use(item, future.result())

    pool = ThreadPoolExecutor(_READERS, "reader")
    try:
        for item in items:
            needed = size(item)
            while held and (len(held) > _READERS or needed + sum(taken for _, taken, _ in held) > MOST_BYTES):
                use_the_oldest()
            held.append((item, needed, pool.submit(read, item)))
        while held:
            use_the_oldest()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
