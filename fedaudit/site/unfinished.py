"""What a node keeps of a run until it is dismissed, so that a restart changes no result."""

import fcntl
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from fedaudit.errors import InputError
from fedaudit.files import read_state, write_state


class _Kept(BaseModel):
    format_version: Literal[1] = 1
    data: str = ""
    token: str = Field(default_factory=lambda: secrets.token_hex(16))


class Unfinished:
    def __init__(self, state: Path, data: str) -> None:
        """If the file is damaged, or of other ``data``, the token is new and so the coordinator starts again."""
        self._path, self._kept = state / "unfinished.json", _Kept(data=data)
        with suppress(InputError):
            if (found := read_state(_Kept, self._path)).data == data:
                self._kept = found
        self.token = self._kept.token
        """Random. It tells the coordinator that earlier answers still hold."""

    def save(self) -> None:
        write_state(self._kept, self._path)

    def remove(self) -> None:
        self._path.unlink(missing_ok=True)


@contextmanager
def alone_in(state: Path) -> Iterator[None]:
    """Two processes that shared a state folder would each overlook what the other has released."""
    try:
        state.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = (state / "lock").open("w")
    except OSError as error:
        raise InputError(f"Cannot write to the state folder {state}: {error.strerror}. Nothing has left.") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"A node with the state folder {state} is running already.") from None
        yield
