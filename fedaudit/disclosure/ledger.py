"""The ledger: one line of JSON for each message that leaves a node, on disk before the message goes.

Each line holds the hash of the line before it, so a line that is changed or removed shows. A second file, the head,
holds the number of lines and the hash of the last one, so lines that are cut from the end show too.
"""

import fcntl
import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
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
    """A number of answers, and how many numbers they hold together."""

    times: int = 0
    numbers: int = 0


class Allowance(BaseModel):
    """The run's list of releases, added up for each statistic over this node's sites."""

    version: int
    statistics: dict[str, Amount]


class Entry(BaseModel):
    """One line of the ledger."""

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


class BaseLedger(ABC):
    """What a gate needs of a ledger. A real node has a ``Ledger``, and a simulated one a ``MemoryLedger``."""

    def record(self, run: str, round_: int, message: str, data: bytes, **details: Any) -> None:
        """Record that ``data`` is about to leave. ``details`` are further fields of the ``Entry``."""
        digest = hashlib.sha256(data).hexdigest()
        self.extend([_new_entry(run=run, round=round_, message=message, bytes=len(data), sha256=digest, **details)])

    def note(self, text: str) -> None:
        """Record something that the operator did."""
        self.extend([_new_entry(message=NOTE, note=text)])

    @abstractmethod
    def extend(self, entries: Sequence[Entry]) -> None:
        """Add entries at the end."""

    @abstractmethod
    def entries(self) -> list[Entry]:
        """Every entry, the oldest first."""


class Ledger(BaseLedger):
    """A ledger in a file. Opening it verifies it, and an entry is on disk by the time that ``record`` returns."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._head = _Head()
        self._size: int | None = None
        with self._open_for_appending():
            pass  # A ledger that is damaged or read-only must stop the node now, and not in the middle of a run.

    def entries(self) -> list[Entry]:
        return read_ledger(self.path)

    def extend(self, entries: Sequence[Entry]) -> None:
        with self._open_for_appending() as file:
            head = self._head
            for entry in entries:
                chained = entry.model_copy(update={"previous": head.sha256})
                line = chained.model_dump_json().encode() + b"\n"
                file.write(line)
                head = _Head(lines=head.lines + 1, sha256=hashlib.sha256(line).hexdigest())
            file.flush()
            os.fsync(file.fileno())
            write_state(head, head_file(self.path))
            self._head = head
            self._size = os.fstat(file.fileno()).st_size

    @contextmanager
    def _open_for_appending(self) -> Iterator[BinaryIO]:
        """Lock the file, and verify it again if its size is not the one at which this process left it."""
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("a+b") as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                size = os.fstat(file.fileno()).st_size
                if size != self._size:
                    chain = _verify(file, self.path, needs_head=True)
                    self._head = chain.head
                    self._size = chain.size
                    if chain.size < size:
                        file.truncate(chain.size)  # This drops half a line that a crash left behind.
                yield file
        except OSError as error:
            raise InputError(
                f"Cannot write the ledger {self.path}: {error.strerror}. Nothing leaves unrecorded."
            ) from None


class MemoryLedger(BaseLedger):
    """The ledger of a simulated node. Its entries are chained only when they are written to a file."""

    def __init__(self) -> None:
        self._entries: list[Entry] = []

    def entries(self) -> list[Entry]:
        return list(self._entries)

    def extend(self, entries: Sequence[Entry]) -> None:
        self._entries += entries

    def write(self, path: Path) -> None:
        """Append to the ledger at ``path`` those entries that it does not have yet."""
        ledger = Ledger(path)
        written = {(entry.time, entry.sha256) for entry in ledger.entries()}
        ledger.extend([entry for entry in self._entries if (entry.time, entry.sha256) not in written])


def _new_entry(**fields: Any) -> Entry:
    """An entry of this moment. The hash of the line before it is filled in when it is written."""
    return Entry(time=datetime.now(UTC), previous="", **fields)


def head_file(ledger: Path) -> Path:
    return ledger.with_suffix(".head")


def read_ledger(path: Path) -> list[Entry]:
    """Every entry of a ledger file.

    Raises
    ------
    InputError
        If the file cannot be read, or a line was changed, removed or cut from the end.
    """
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH)
            return _verify(file, path, needs_head=False).entries
    except OSError as error:
        raise InputError(f"Cannot read the ledger {path}: {error.strerror}.") from None


class _Head(BaseModel):
    """The number of lines of a ledger, and the hash of the last one."""

    format_version: Literal[1] = 1
    lines: int = 0
    sha256: str = ""


@dataclass(frozen=True)
class _Chain:
    """The verified lines of a ledger file."""

    entries: list[Entry]
    head: _Head
    size: int
    """In bytes."""


def _verify(file: BinaryIO, path: Path, *, needs_head: bool) -> _Chain:
    """Follow the hashes from the first line to the last, and compare the end with the head file.

    A writer ``needs_head``. Otherwise it would write a new head for a ledger that was cut, and so hide the cut.
    """

    def damaged(how: str) -> InputError:
        return InputError(
            f"The ledger {path} is not as it was written: {how}. Restore it from a backup, or move it and "
            f"{head_file(path).name} aside and keep them."
        )

    stored_head = read_state(_Head, head_file(path))
    entries: list[Entry] = []
    last_hash = ""
    size = 0
    file.seek(0)
    for number, line in enumerate(file, 1):
        if not line.endswith(b"\n"):
            if 0 < stored_head.lines < number:
                break  # A crash cut this line short, so its message never left.
            raise damaged(f"it ends in the middle of line {number}")
        try:
            entry = Entry.model_validate_json(line)
        except ValidationError:
            raise damaged(f"line {number} is not an entry that this fedaudit knows") from None
        if entry.previous != last_hash:
            raise damaged(f"a line just before line {number} was changed or removed")
        entries.append(entry)
        last_hash = hashlib.sha256(line).hexdigest()
        size += len(line)
        if number == stored_head.lines and last_hash != stored_head.sha256:
            raise damaged(f"line {number} was changed")
    if len(entries) < stored_head.lines:
        raise damaged(f"it had {stored_head.lines} lines, and has {len(entries)}")
    # A crash between the first line and the first head leaves one line without a head.
    if needs_head and not stored_head.lines and len(entries) > 1:
        raise damaged(f"{head_file(path).name} is missing")
    return _Chain(entries, _Head(lines=len(entries), sha256=last_hash), size)
