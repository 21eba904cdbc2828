"""Telling when torch has run out of memory, without importing it."""

from collections.abc import Iterator
from contextlib import contextmanager

# On the CPU, torch raises a plain RuntimeError, which only its text tells apart.
_SIGNS = ("can't allocate memory", "cannot allocate memory", "out of memory", "not enough memory", "bad_alloc")


@contextmanager
def as_memory_error() -> Iterator[None]:
    """Turn torch's failures to allocate, on any device, into Python's ``MemoryError``."""
    try:
        yield
    except RuntimeError as error:
        text = str(error).casefold()
        if type(error).__name__ == "OutOfMemoryError" or any(sign in text for sign in _SIGNS):
            raise MemoryError from None
        raise
