"""The answers of an unfinished run, from which a restarted coordinator goes on without asking again.

A round is a zip archive, with its checksums, under a hash of all that the answers depend on. So one that is stale,
cut short or from another release is never used: its questions are asked again.
"""

import secrets
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field

from fedaudit import __version__
from fedaudit.config.study import Study
from fedaudit.coordinator.folder import LOCK
from fedaudit.errors import InputError
from fedaudit.federation.federation import Refusal
from fedaudit.files import read_state, replacing, write_state
from fedaudit.protocol.messages import Greeting
from fedaudit.protocol.registry import Request
from fedaudit.protocol.replies import Signed
from fedaudit.protocol.wire import Blob, Model, decode, encode
from fedaudit.transport.base import Suspended

_POSITION = "position"


class _About(BaseModel):
    format_version: Literal[1, 2] = 2
    release: str = "0.1.0"
    """The release of fedaudit that runs it. Only 0.1.0 wrote version 1, which lacks this field."""
    study: str = ""
    run: str = Field(default_factory=lambda: secrets.token_hex(16), pattern=r"^[0-9a-f]{32}$")


class _Traffic(Model):
    format_version: Literal[2] = 2
    """That of the round's whole archive."""
    up: dict[str, int]
    down: dict[str, int]


class Handshake(Model):
    """What the nodes signed in a handshake."""

    hellos: dict[str, Signed]
    censuses: dict[str, Signed]
    transcript: Blob


class Position(Model):
    """Where the coordinator stands with its nodes between two rounds. ``Rounds`` describes the fields."""

    format_version: Literal[1] = 1
    greeting: Greeting
    handshake: Handshake | None
    is_connected: bool
    owes_censuses: bool
    is_scaled: bool
    defined: tuple[str, ...]
    count: int
    transcript: Blob
    sent: int
    bytes_up: dict[str, int]
    bytes_down: dict[str, int]


@dataclass(frozen=True)
class SavedRound:
    """A round's answers, and the bytes that each node sent and received for them."""

    answers: list[Any]
    bytes_up: dict[str, int]
    bytes_down: dict[str, int]


class Checkpoint:
    """A folder with ``run.json``, which names the study and the run, the position, and an archive for each round."""

    def __init__(self, folder: Path, study: Study) -> None:
        self._folder = folder
        self._about = _About(release=__version__, study=study.digest)
        self.resumes = False
        """Whether the folder holds an unfinished run of this study."""
        self.other_release: str | None = None
        """The release that began that run, if it is not this one. Its saved rounds are then of no use."""
        with suppress(InputError):
            found = read_state(_About, folder / "run.json")
            if found.study == study.digest:
                self._about.run = found.run
                self.resumes = True
                if found.release != __version__:
                    self.other_release = found.release
        self.run = self._about.run

    def begin(self) -> None:
        """Start the folder afresh, unless its run is resumed."""
        if not self.resumes:
            self.remove()
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if self.other_release or not self.resumes:
            write_state(self._about, self._folder / "run.json")

    def load(self, key: str, requests: Sequence[Request]) -> SavedRound | None:
        """The round that was saved under ``key``, or None if there is none that can be read."""
        try:
            with zipfile.ZipFile(self._folder / key) as archive:
                answers = [_read_answer(archive, number, request) for number, request in enumerate(requests)]
                traffic = decode(_Traffic, archive.read("traffic"))
        except Exception:  # however it is damaged
            return None
        return SavedRound(answers, traffic.up, traffic.down)

    def save(self, key: str, saved: SavedRound) -> None:
        with self._writing(key) as archive:
            for number, answer in enumerate(saved.answers):
                _write_answer(archive, number, answer)
            archive.writestr("traffic", encode(_Traffic(up=saved.bytes_up, down=saved.bytes_down)))

    def load_position(self) -> Position | None:
        try:
            with zipfile.ZipFile(self._folder / _POSITION) as archive:
                return decode(Position, archive.read(_POSITION))
        except Exception:  # however it is damaged
            return None

    def save_position(self, position: Position) -> None:
        with self._writing(_POSITION) as archive:
            archive.writestr(_POSITION, encode(position))

    def forget_position(self) -> None:
        (self._folder / _POSITION).unlink(missing_ok=True)

    def remove(self) -> None:
        """Delete the checkpoint's own files, and the folder unless it also holds the lock or the outbox."""
        with suppress(OSError):
            (self._folder / "run.json").unlink(missing_ok=True)
            for path in self._folder.iterdir():
                if path.is_file() and path.name != LOCK:
                    path.unlink()
            self._folder.rmdir()

    @contextmanager
    def _writing(self, name: str) -> Iterator[zipfile.ZipFile]:
        try:
            with (
                replacing(self._folder / name) as scratch,
                scratch.open("wb") as file,
                zipfile.ZipFile(file, "w") as archive,
            ):
                yield archive
        except OSError as error:
            raise Suspended(f"Cannot write to {self._folder}: {error.strerror}.") from None


def _write_answer(archive: zipfile.ZipFile, number: int, answer: Any) -> None:
    """For request 3, a refusal is the entry "3 refusal", a sum is "3 0", and sites' answers are "3 0", "3 1", ..."""
    if isinstance(answer, Refusal):
        archive.writestr(f"{number} refusal", encode(answer))
    elif isinstance(answer, dict):
        for place, site_answer in enumerate(answer.values()):
            archive.writestr(f"{number} {place}", encode(site_answer))
    else:
        archive.writestr(f"{number} 0", encode(answer))


def _read_answer(archive: zipfile.ZipFile, number: int, request: Request) -> Any:
    with suppress(KeyError):  # the archive has no such entry
        return decode(Refusal, archive.read(f"{number} refusal"))
    kind = request.statistic.result
    if not request.separately:
        return decode(kind, archive.read(f"{number} 0"))
    return {site: decode(kind, archive.read(f"{number} {place}")) for place, site in enumerate(request.sites)}
