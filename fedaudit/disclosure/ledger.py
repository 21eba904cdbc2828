"""The ledger: one line of JSON for each message that leaves a node, on disk before the message goes."""

import fcntl
import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, BinaryIO, Literal

from pydantic import BaseModel, Field, ValidationError

from fedaudit.errors import InputError
from fedaudit.files import read_state, write_state
from fedaudit.protocol.registry import Release
from fedaudit.protocol.wire import Layout

LEDGER = "ledger.jsonl"
NOTE = "note"


class Disclosure(BaseModel):
    """One statistic in a message."""

    statistic: str
    release: Release
    views: list[str]
    covariates: tuple[str, ...]
    rows: str
    people: dict[str, int | None]
    """How many of each of this node's sites are behind it. In ``dp`` mode that is a secret, and a ledger is shown."""
    shapes: Layout
    masked_with: int
    """The number of other nodes whose masks cover it."""
    query: str | None = None
    """In exact mode, a hash of the query. The same query gets the same answer, so a repeat releases nothing new."""
    declined: str | None = None
    """Why random bytes left in its place, if they did."""


class Amount(BaseModel):
    times: int = 0
    numbers: int = 0


class Allowance(BaseModel):
    """The run's list of releases, added up for each statistic over this node's sites."""

    version: int
    statistics: dict[str, Amount]


class Entry(BaseModel):
    format_version: Literal[1] = 1
    time: datetime
    run: str = ""
    round: int = 0
    message: str
    """The kind of message that left, or ``NOTE`` if none did."""
    disclosures: list[Disclosure] = Field(default_factory=list)
    """The statistics whose first value is in this message."""
    allowance: Allowance | None = None
    """With the first statistics after each handshake, in exact mode."""
    content: dict[str, object] | None = None
    """A message without statistics, in full."""
    note: str | None = None
    """For the site alone: why a request was refused, or what the operator did."""
    bytes: int = 0
    sha256: str = ""
    previous: str
    """The SHA-256 of the line before, so that a removed or altered line shows."""


class _Head(BaseModel):
    """Kept beside the ledger, so that lines cut from its end show too."""

    format_version: Literal[1] = 1
    lines: int = 0
    sha256: str = ""


def head_file(ledger: Path) -> Path:
    return ledger.with_suffix(".head")


def read_ledger(path: Path) -> list[Entry]:
    """Every entry, if the chain holds from the first line to the head."""
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH)
            return _verified(file, path)[0]
    except OSError as error:
        raise InputError(f"Cannot read the ledger {path}: {error.strerror}.") from None


def _verified(file: BinaryIO, path: Path, *, needs_head: bool = False) -> tuple[list[Entry], _Head, int]:
    """The entries, their head, and the bytes that they take. A writer ``needs_head``, or it would vouch for a cut."""

    def damaged(how: str) -> InputError:
        return InputError(
            f"The ledger {path} is not as it was written: {how}. Restore it from a backup, or move it and "
            f"{head_file(path).name} aside and keep them."
        )

    file.seek(0)
    anchor, entries, previous, size = read_state(_Head, head_file(path)), [], "", 0
    for number, line in enumerate(file, 1):
        if not line.endswith(b"\n"):
            if 0 < anchor.lines < number:
                break  # an append that a crash cut short; its message never left
            raise damaged(f"it ends in the middle of line {number}")
        try:
            entries.append(Entry.model_validate_json(line))
        except ValidationError:
            raise damaged(f"line {number} is not an entry that this fedaudit knows") from None
        if entries[-1].previous != previous:
            raise damaged(f"a line just before line {number} was changed or removed")
        previous, size = hashlib.sha256(line).hexdigest(), size + len(line)
        if number == anchor.lines and previous != anchor.sha256:
            raise damaged(f"line {number} was changed")
    if len(entries) < anchor.lines:
        raise damaged(f"it had {anchor.lines} lines, and has {len(entries)}")
    if needs_head and not anchor.lines and len(entries) > 1:
        raise damaged(f"{head_file(path).name} is missing")
    return entries, _Head(lines=len(entries), sha256=previous), size


class Ledger:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._head, self._size = _Head(), -1
        with self._at_its_end():
            pass

    def record(self, run: str, round_: int, message: str, data: bytes, **about: Any) -> None:
        """``about`` has further fields of the ``Entry``."""
        digest = hashlib.sha256(data).hexdigest()
        self._append(run=run, round=round_, message=message, bytes=len(data), sha256=digest, **about)

    def note(self, text: str) -> None:
        """Record something that the operator did."""
        self._append(message=NOTE, note=text)

    def entries(self) -> list[Entry]:
        return read_ledger(self.path)

    def _append(self, **fields: Any) -> None:
        with self._at_its_end() as file:
            line = (
                Entry(time=datetime.now(UTC), previous=self._head.sha256, **fields).model_dump_json().encode() + b"\n"
            )
            file.write(line)
            file.flush()
            os.fsync(file.fileno())
            head = _Head(lines=self._head.lines + 1, sha256=hashlib.sha256(line).hexdigest())
            write_state(head, head_file(self.path))
            self._head, self._size = head, self._size + len(line)

    @contextmanager
    def _at_its_end(self) -> Iterator[BinaryIO]:
        """Locked, and verified anew if its size is not the one that this process left."""
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("a+b") as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                if (size := os.fstat(file.fileno()).st_size) != self._size:
                    _, self._head, self._size = _verified(file, self.path, needs_head=True)
                    if self._size < size:
                        file.truncate(self._size)
                yield file
        except OSError as error:
            raise InputError(
                f"Cannot write the ledger {self.path}: {error.strerror}. Nothing leaves unrecorded."
            ) from None
