"""What a node keeps of a run until it is dismissed, so that a restart changes no result."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from fedaudit.disclosure.state import State, file_in
from fedaudit.errors import Busy, InputError
from fedaudit.files import try_lock, write_state

_UNFINISHED = "unfinished.json"


class _Token(BaseModel):
    format_version: Literal[1, 2] = 2
    """Version 1 also held scores of the site's people, which are no longer needed."""
    data: str = ""
    """A hash of the data for which the token was drawn."""
    token: str = Field(default_factory=lambda: secrets.token_hex(16))


class Unfinished:
    """The random token by which a node tells the coordinator, after a restart, that its earlier answers still hold.

    If the data have changed or the file is damaged, the token is new, and so the coordinator starts again.

    Parameters
    ----------
    state
        The node's state folder, or None for a simulated node, which cannot be restarted.
    data
        A hash of the node's data.
    """

    def __init__(self, state: Path | None, data: str) -> None:
        self._path = file_in(state, _UNFINISHED)
        self._token = _Token(data=data)
        with suppress(InputError):
            stored = State(_Token, self._path).content
            if stored.data == data:
                self._token = _Token(data=data, token=stored.token)

    @property
    def token(self) -> str:
        return self._token.token

    def save(self) -> None:
        if self._path is not None:
            write_state(self._token, self._path)

    def remove(self) -> None:
        if self._path is not None:
            self._path.unlink(missing_ok=True)


def forget_token(state: Path) -> None:
    """Give an unfinished run up, so that the coordinator has to start it again."""
    (state / _UNFINISHED).unlink(missing_ok=True)


@contextmanager
def alone_in(state: Path) -> Iterator[None]:
    """Lock a state folder. Two processes that shared one would each overlook what the other has released."""
    try:
        state.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = try_lock(state / "lock")
    except OSError as error:
        raise InputError(f"Cannot write to the state folder {state}: {error.strerror}. Nothing has left.") from None
    if lock is None:
        raise Busy(f"A node with the state folder {state} is running already.")
    with lock:
        yield
