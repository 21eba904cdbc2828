"""The answers of an unfinished run, from which a restarted coordinator goes on without asking again.

An answer is filed under a hash of all that it depends on, and with a checksum. So one that is stale, cut short or
from another release is never used: its question is asked again.
"""

import hashlib
import secrets
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field

from fedaudit.config.study import Study
from fedaudit.core.registry import Request
from fedaudit.core.wire import Blob, Malformed, Model, decode, encode
from fedaudit.errors import InputError
from fedaudit.federation.transport import Suspended
from fedaudit.files import read_state, replacing, write_state

_SUM = ""


class _About(BaseModel):
    format_version: Literal[1] = 1
    study: str = ""
    run: str = Field(default_factory=lambda: secrets.token_hex(16), pattern=r"^[0-9a-f]{32}$")


class _Round(Model):
    answers: tuple[dict[str, Blob], ...]
    """By site, or under ``_SUM``."""
    bytes_up: dict[str, int]
    bytes_down: dict[str, int]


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
        try:
            content = (self._folder / key).read_bytes()
            if hashlib.sha256(data := content[32:]).digest() != content[:32]:
                return None
            saved = decode(_Round, data)
        except (OSError, Malformed):
            return None
        answers = []
        for request, blobs in zip(requests, saved.answers, strict=True):
            own = {site: decode(request.statistic.result, blob) for site, blob in blobs.items()}
            answers.append(own if request.separately else own[_SUM])
        return answers, saved.bytes_up, saved.bytes_down

    def save(self, key: str, answered: Answered) -> None:
        answers, up, down = answered
        by_site = (answer if isinstance(answer, dict) else {_SUM: answer} for answer in answers)
        blobs = tuple({site: encode(own) for site, own in answer.items()} for answer in by_site)
        data = encode(_Round(answers=blobs, bytes_up=up, bytes_down=down))
        try:
            with replacing(self._folder / key) as scratch, scratch.open("wb") as file:
                file.writelines([hashlib.sha256(data).digest(), data])
        except OSError as error:
            raise Suspended(f"Cannot write to {self._folder}: {error.strerror}.") from None

    def remove(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
