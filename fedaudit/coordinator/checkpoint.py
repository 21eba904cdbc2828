"""The answers of an unfinished run, from which a restarted coordinator goes on without asking again.

A round is a zip archive, with its checksums, under a hash of all that the answers depend on. So one that is stale,
cut short or from another release is never used: its questions are asked again.
"""

import secrets
import shutil
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field

from fedaudit.config.study import Study
from fedaudit.errors import InputError
from fedaudit.federation.federation import Refusal
from fedaudit.files import read_state, replacing, write_state
from fedaudit.protocol.registry import Request
from fedaudit.protocol.wire import Model, decode, encode
from fedaudit.transport.base import Suspended

_SUM = ""
_REFUSAL = "refusal"


class _About(BaseModel):
    format_version: Literal[1] = 1
    study: str = ""
    run: str = Field(default_factory=lambda: secrets.token_hex(16), pattern=r"^[0-9a-f]{32}$")


class _Traffic(Model):
    up: dict[str, int]
    down: dict[str, int]


Answered = tuple[list[Any], dict[str, int], dict[str, int]]
"""A round's answers, and the bytes that each node sent and received for them."""


class Checkpoint:
    def __init__(self, folder: Path, study: Study) -> None:
        self._folder, self._about = folder, _About(study=study.digest)
        self.resumes = False
        with suppress(InputError):
            if (found := read_state(_About, folder / "run.json")).study == study.digest:
                self._about, self.resumes = found, True
        self.run = self._about.run

    def begin(self) -> None:
        if not self.resumes:
            self.remove()
            self._folder.mkdir(mode=0o700, parents=True)
            write_state(self._about, self._folder / "run.json")

    def load(self, key: str, requests: Sequence[Request]) -> Answered | None:
        answers: list[Any] = []
        try:
            with zipfile.ZipFile(self._folder / key) as archive:
                names = set(archive.namelist())
                for number, request in enumerate(requests):
                    if f"{number} {_REFUSAL}" in names:
                        answers.append(decode(Refusal, archive.read(f"{number} {_REFUSAL}")))
                        continue
                    own = {
                        site: decode(request.statistic.result, archive.read(f"{number} {place}"))
                        for place, site in enumerate(request.sites if request.separately else [_SUM])
                    }
                    answers.append(own if request.separately else own[_SUM])
                traffic = decode(_Traffic, archive.read("traffic"))
        except Exception:  # however it is damaged
            return None
        return answers, traffic.up, traffic.down

    def save(self, key: str, answered: Answered) -> None:
        answers, up, down = answered
        try:
            with (
                replacing(self._folder / key) as scratch,
                scratch.open("wb") as file,
                zipfile.ZipFile(file, "w") as archive,
            ):
                for number, answer in enumerate(answers):
                    for place, own in enumerate(answer.values() if isinstance(answer, dict) else [answer]):
                        archive.writestr(f"{number} {_REFUSAL if isinstance(own, Refusal) else place}", encode(own))
                archive.writestr("traffic", encode(_Traffic(up=up, down=down)))
        except OSError as error:
            raise Suspended(f"Cannot write to {self._folder}: {error.strerror}.") from None

    def remove(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
