"""The messages of a node's present handshake, its replies to them, and its masking key, encrypted on disk.

From these a new process stands where the last one stood, and a repeated message gets the very same reply. The key of
the encryption is derived from the node's private key, so a copy of the state folder alone shows nothing.

Losing the journal is always safe: the coordinator then has to begin a new handshake, with new masks.
"""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from pydantic import BaseModel, Field, ValidationError

from fedaudit.errors import InputError
from fedaudit.files import replacing
from fedaudit.protocol.keys import PrivateKey, derived_key
from fedaudit.protocol.replies import Received
from fedaudit.protocol.wire import encode

JOURNAL = "journal"
_INDEX = "index"
_NONCE_BYTES = 12
_RECEIPT = encode(Received())


class Damaged(Exception):
    """A file of the journal is missing, or is not as it was written."""


class Index(BaseModel):
    """What the journal holds, and under which circumstances it was written."""

    format_version: Literal[1] = 1
    basis: str = ""
    """A hash of the study, the policy and the data. With others, nothing in the journal may be used."""
    software: str = ""
    """A hash of the code. Other code might work out other values, so it may not use the masks."""
    releases: int = 0
    """How many rounds of statistics had left the node at the last entry. If more have since, the masks are spent."""
    masking_secret: str = ""
    served: list[str] = Field(default_factory=list)
    """The hashes of the messages, in order, from the greeting on."""
    message_bytes: int = 0
    """The size of those messages together."""
    receipts: set[str] = Field(default_factory=set)
    """The hashes of the messages whose reply was a mere receipt."""
    replies: set[str] = Field(default_factory=set)
    """The hashes of the messages whose reply is in a file."""


class Journal:
    """The folder ``journal`` in a node's state folder. An entry counts only once ``commit`` has returned."""

    def __init__(self, state: Path, key: PrivateKey) -> None:
        self._folder = state / JOURNAL
        self._cipher = AESGCM(derived_key(key, b"fedaudit journal"))
        try:
            self.index = Index.model_validate_json(self._read(_INDEX))
        except (Damaged, ValidationError):
            self.index = Index()

    def reply_to(self, digest: str) -> bytes | None:
        """The reply that the message with this hash got, or None if it is new."""
        if digest in self.index.receipts:
            return _RECEIPT
        if digest in self.index.replies:
            return self._read(f"{digest}.reply")
        return None

    def served(self) -> Iterator[bytes]:
        """The messages, in order."""
        for digest in self.index.served:
            yield self._read(f"{digest}.message")

    def add_message(self, digest: str, message: bytes) -> None:
        self._write(f"{digest}.message", message)
        self.index.served.append(digest)
        self.index.message_bytes += len(message)

    def add_reply(self, digest: str, reply: bytes) -> None:
        if reply == _RECEIPT:
            self.index.receipts.add(digest)
        else:
            self._write(f"{digest}.reply", reply)
            self.index.replies.add(digest)

    def commit(self) -> None:
        self._write(_INDEX, self.index.model_dump_json().encode())

    def clear(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
        self.index = Index()

    def close(self) -> None:
        """Delete the masking key, the messages and the replies. A receipt that was lost can still be given again."""
        receipts = self.index.receipts
        self.clear()
        self.index.receipts = receipts
        self.commit()

    def _read(self, name: str) -> bytes:
        try:
            stored = memoryview((self._folder / name).read_bytes())
            return self._cipher.decrypt(stored[:_NONCE_BYTES], stored[_NONCE_BYTES:], name.encode())
        except (OSError, ValueError, InvalidTag):
            raise Damaged from None

    def _write(self, name: str, content: bytes) -> None:
        nonce = os.urandom(_NONCE_BYTES)
        try:
            self._folder.mkdir(mode=0o700, exist_ok=True)
            with replacing(self._folder / name) as scratch, scratch.open("wb") as file:
                scratch.chmod(0o600)
                file.write(nonce)
                file.write(self._cipher.encrypt(nonce, content, name.encode()))
        except OSError as error:
            raise InputError(f"Cannot write to {self._folder}: {error.strerror}. The reply has not left.") from None
