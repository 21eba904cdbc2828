"""Telling the SuperLink that we are still here, also while a long computation runs."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import httpx

from fedaudit.errors import FederationError


@contextmanager
def beating(beat: Callable[[], None], interval: int) -> Iterator[None]:
    stop = threading.Event()

    def keep_beating() -> None:
        while not stop.wait(interval * 0.4):
            # The main thread meets the same failure, and can explain it.
            with suppress(httpx.HTTPError, FederationError, RuntimeError):
                beat()

    threading.Thread(target=keep_beating, daemon=True).start()
    try:
        yield
    finally:
        stop.set()
