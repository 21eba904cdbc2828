"""Using the CPU's cores for work that consists of many short operations.

torch splits each operation over its threads and waits for the slowest. When another process takes one of
the cores, every wait lasts a time slice, and short operations become many times slower. Whole pieces of
work, each on one thread, do not wait for each other.
"""

from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager

import torch

# With more, the threads mostly queue for the interpreter.
_MOST_WORKERS = 8


@contextmanager
def one_thread() -> Iterator[int]:
    """Stop torch from splitting operations, and yield the number of threads that it would have used."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield threads
    finally:
        torch.set_num_threads(threads)


@contextmanager
def workers() -> Iterator[Executor]:
    """Trade torch's threads for a pool."""
    with (
        one_thread() as threads,
        ThreadPoolExecutor(min(threads, _MOST_WORKERS), "encoder", torch.set_num_threads, (1,)) as pool,
    ):
        yield pool
