"""A job that another core does meanwhile. It takes a fork, since matplotlib lets only one thread draw at a time."""

import multiprocessing
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from multiprocessing.connection import Connection
from typing import TypeVar

from fedaudit.errors import FedauditError

T = TypeVar("T")


@contextmanager
def in_a_fork(job: Callable[[], T]) -> Iterator[Callable[[], T]]:
    """Start the job, and give a function that waits for it and returns its result, or raises its error.

    What the job changes in memory is lost. If it has not ended with the block, it is killed.
    """
    receiver, sender = multiprocessing.Pipe(duplex=False)
    fork = multiprocessing.get_context("fork").Process(target=_do, args=(job, sender, receiver))
    fork.start()
    sender.close()

    def result() -> T:
        try:
            outcome: T | Exception = receiver.recv()
        except EOFError:
            fork.join()
            raise FedauditError(f"Lost a process of the simulation: it ended with status {fork.exitcode}.") from None
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    try:
        yield result
    finally:
        fork.kill()
        fork.join()
        receiver.close()


def shared_with_forks(items: Sequence[T]) -> Iterator[T]:
    """An iterator that later forks share with this process. Each item goes to the one that asks for it first."""
    taken = multiprocessing.get_context("fork").Value("q", 0)

    def remaining() -> Iterator[T]:
        while True:
            with taken.get_lock():
                place = taken.value
                taken.value += 1
            if place >= len(items):
                return
            yield items[place]

    return remaining()


def _do(job: Callable[[], object], sender: Connection, receiver: Connection) -> None:
    receiver.close()  # Otherwise sending could wait without end for a parent that has been killed.
    try:
        outcome = job()
    except Exception as error:
        outcome = error
    sender.send(outcome)
