"""What the coordinator has sent and what has come back, on disk, so that it can stop in the middle of a round."""

import hashlib
import secrets
import shutil
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from fedaudit.errors import InputError
from fedaudit.files import read_state, replacing, write_state
from fedaudit.protocol.messages import digest
from fedaudit.transport.base import Suspended

_RECORD = "outbox.json"
_CHECKSUM_BYTES = 32


class NodeRecord(BaseModel):
    """What the coordinator knows of one node."""

    route: Literal["network", "mailbox"] | None = None
    """How its last reply came. None before the first."""
    heard: datetime | None = None
    has_joined: bool = False
    """Whether it has answered anything in this run, other than with a failure."""
    is_online: bool = False
    is_awaited: bool = True
    trouble: str = ""
    """Why it has not answered the present messages, if it has said so or its file was refused."""


class Ending(BaseModel):
    """How a run has ended."""

    exit_code: int = 0
    failure: str = ""


class Record(BaseModel):
    """The content of ``outbox.json``. ``fedaudit status`` shows it."""

    format_version: Literal[1] = 1
    study: str = ""
    """The study's digest."""
    name: str = ""
    """The study's name."""
    secret: str = Field(default_factory=lambda: secrets.token_hex(32))
    """The run's keys for the mailbox come from it."""
    has_mailbox: bool = False
    round: int = 0
    most_rounds: int | None = None
    purpose: str = ""
    messages: list[str] = Field(default_factory=list)
    """The hashes of the messages that the nodes are to answer now, in order."""
    stamp: int = 0
    """When those were first sent, in nanoseconds since 1970."""
    nodes: dict[str, NodeRecord] = Field(default_factory=dict)
    ending: Ending | None = None
    """Set when those messages are the last of the run."""


def read_record(folder: Path) -> Record | None:
    """The record in an outbox's folder, or None if there is none that can be read."""
    with suppress(InputError):
        record = read_state(Record, folder / _RECORD)
        if record.messages:
            return record
    return None


class Outbox:
    """A folder with the record, the present messages, and the replies to them.

    Nodes repeat their replies on request, so a file that is lost or damaged only costs a trip.
    """

    def __init__(self, folder: Path, study: str, name: str) -> None:
        self._folder = folder
        self._fresh = Record(study=study, name=name)
        found = read_record(folder)
        self.record = found if found and found.study == study else self._fresh
        self._saved = ""

    def clear(self) -> None:
        """Delete the folder. The next run's stamps go on rising, even if the clock has been put back."""
        shutil.rmtree(self._folder, ignore_errors=True)
        self.record = Record(study=self._fresh.study, name=self._fresh.name, stamp=self.record.stamp)

    def messages(self) -> list[bytes] | None:
        """The present messages, or None if there are none or one is damaged."""
        found = [self._read(name) for name in self.record.messages]
        whole = [message for message in found if message is not None]
        return whole if whole and len(whole) == len(found) else None

    def begin(self, nodes: Collection[str], messages: Sequence[bytes], ending: Ending | None = None) -> None:
        """Make these the present messages.

        Only the replies to the message before are kept. A handshake that is resumed needs the hellos again.
        """
        record = self.record
        names = [digest(message) for message in messages]
        for name, message in zip(names, messages, strict=True):
            self._write(name, message)
        earlier = {self._reply_name(name, node) for name in record.messages[-1:] for node in nodes}
        record.messages = names
        record.stamp = max(time.time_ns(), record.stamp + 1)
        record.ending = ending
        known = record.nodes
        record.nodes = {}
        for node in sorted(nodes):
            record.nodes[node] = known.get(node, NodeRecord()).model_copy(update={"is_awaited": True, "trouble": ""})
        self.save()
        kept = {_RECORD, *names, *earlier}
        for path in self._folder.iterdir():
            if path.name not in kept:
                path.unlink()

    def has_reply(self, message: str, node: str) -> bool:
        return (self._folder / self._reply_name(message, node)).exists()

    def reply(self, message: str, node: str) -> bytes | None:
        """The node's reply to the message with this hash, or None if there is none that is whole."""
        return self._read(self._reply_name(message, node))

    def add_reply(self, message: str, node: str, reply: bytes) -> None:
        self._write(self._reply_name(message, node), reply)

    def save(self) -> None:
        """Write the record, if it has changed."""
        content = self.record.model_dump_json()
        if content != self._saved:
            try:
                write_state(self.record, self._folder / _RECORD)
            except InputError:
                raise Suspended(f"Cannot write to {self._folder}.") from None
            self._saved = content

    def _reply_name(self, message: str, node: str) -> str:
        return f"{message}.{digest(node.encode())[:16]}"

    def _read(self, name: str) -> bytes | None:
        with suppress(OSError), (self._folder / name).open("rb") as file:
            checksum = file.read(_CHECKSUM_BYTES)
            content = file.read()
            if hashlib.sha256(content).digest() == checksum:
                return content
        return None

    def _write(self, name: str, content: bytes) -> None:
        try:
            with replacing(self._folder / name) as scratch, scratch.open("wb") as file:
                file.write(hashlib.sha256(content).digest())
                file.write(content)
        except OSError as error:
            raise Suspended(f"Cannot write to {self._folder}: {error.strerror}.") from None
