"""The ledger: one line of JSON for each message that leaves a node, on disk before the message goes."""

import hashlib
import os
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from fedaudit.core.registry import Release
from fedaudit.core.wire import Layout
from fedaudit.errors import InputError


class Disclosure(BaseModel):
    """One statistic in a message."""

    statistic: str
    release: Release
    views: list[str]
    covariates: tuple[str, ...]
    rows: str
    people: dict[str, int]
    """How many of each of this node's sites are behind it."""
    shapes: Layout
    masked_with: int
    """The number of other nodes whose masks cover it."""


class Entry(BaseModel):
    format_version: Literal[1] = 1
    time: datetime
    run: str
    round: int
    message: str
    disclosures: list[Disclosure]
    """The statistics whose first value is in this message."""
    content: dict[str, object] | None
    """A message without statistics, in full."""
    bytes: int
    sha256: str
    previous: str
    """The SHA-256 of the line before, so that a removed or altered line shows."""


class Ledger:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
            lines = path.read_bytes().splitlines(keepends=True)
        except OSError as error:
            raise InputError(f"Cannot keep the ledger {path}: {error.strerror}. Nothing has left.") from None
        if lines and not lines[-1].endswith(b"\n"):
            raise InputError(f"The ledger {path} ends in the middle of a line. Move it aside, and keep it.")
        self._previous = hashlib.sha256(lines[-1]).hexdigest() if lines else ""

    def record(
        self,
        run: str,
        round_: int,
        message: str,
        data: bytes,
        disclosures: list[Disclosure],
        content: dict[str, object] | None,
    ) -> None:
        entry = Entry(
            time=datetime.now(UTC),
            run=run,
            round=round_,
            message=message,
            disclosures=disclosures,
            content=content,
            bytes=len(data),
            sha256=hashlib.sha256(data).hexdigest(),
            previous=self._previous,
        )
        line = entry.model_dump_json().encode() + b"\n"
        with self.path.open("ab") as file:
            file.write(line)
            file.flush()
            os.fsync(file.fileno())
        self._previous = hashlib.sha256(line).hexdigest()

    def entries(self) -> list[Entry]:
        return [Entry.model_validate_json(line) for line in self.path.read_bytes().splitlines()]
