"""The hidden folder in which a coordinator keeps its unfinished run, and the lock that makes it one process's."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fedaudit.errors import Busy, InputError
from fedaudit.files import try_lock

CHECKPOINT = ".checkpoint"
OUTBOX = "outbox"
LOCK = "lock"
_GLANCE_SECONDS = 0.2
"""``is_served`` holds the lock for far less than this."""


@contextmanager
def alone_with(out: Path) -> Iterator[Path]:
    """Yield the hidden folder of this output folder, locked. Folders that stay empty are not left behind."""
    folder = out / CHECKPOINT
    created = [parent for parent in (out, *out.parents) if not parent.exists()]
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = try_lock(folder / LOCK)
        if lock is None:
            time.sleep(_GLANCE_SECONDS)
            lock = try_lock(folder / LOCK)
    except OSError as error:
        raise InputError(f"Cannot write to {out}: {error.strerror}.") from None
    if lock is None:
        raise Busy(f"A coordinator is running already with the output folder {out}. `fedaudit status` shows its run.")
    with lock:
        try:
            yield folder
        finally:
            with suppress(OSError):
                (folder / LOCK).unlink()
                for empty in (folder, *created):
                    empty.rmdir()


def is_served(out: Path) -> bool:
    """Whether a coordinator is running with this output folder."""
    path = out / CHECKPOINT / LOCK
    with suppress(OSError):
        if path.exists():
            lock = try_lock(path)
            if lock is None:
                return True
            lock.close()
    return False
