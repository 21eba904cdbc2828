"""The two files that travel by e-mail: a site's request, and the coordinator's invitation. Neither is trusted."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from cryptography import x509
from pydantic import AfterValidator, Field, field_validator

from fedaudit.config.address import Address
from fedaudit.config.base import Settings, read_text, validate
from fedaudit.config.study import Label
from fedaudit.embedding.scaling import Scaling
from fedaudit.errors import InputError
from fedaudit.files import replacing
from fedaudit.transport.flower.certificates import as_pem

INVITATION_FILE = "invitation.json"
MOST_BYTES = 1_000_000


def _refused_unless_printable(text: str) -> str:
    if not text.isprintable():
        raise ValueError(f"{text[:60]!r} holds a character that cannot be shown")
    return text


Name = Annotated[Label, AfterValidator(_refused_unless_printable)]


class Request(Settings):
    """All that a site sends in order to be admitted."""

    kind: Literal["fedaudit request"] = "fedaudit request"
    format_version: Literal[1] = 1
    node: Name
    sites: tuple[Name, ...] = Field(min_length=1)
    key: str
    """The public key."""


class Invitation(Settings):
    """The same file for every site."""

    kind: Literal["fedaudit invitation"] = "fedaudit invitation"
    format_version: Literal[1] = 1
    address: str
    ca: str
    study: dict[str, Any]
    """Its terms, with the roster."""
    scaling: Scaling | None = None

    @field_validator("address")
    @classmethod
    def _is_host_and_port(cls, address: str) -> str:
        return str(Address.parse(address))

    @field_validator("ca")
    @classmethod
    def _holds_certificates_alone(cls, ca: str) -> str:
        # OpenSSL would also trust blocks that are not read here, and that the approval code does not cover.
        return as_pem(x509.load_pem_x509_certificates(ca.encode()))

    @field_validator("study")
    @classmethod
    def _can_be_shown(cls, study: dict[str, Any]) -> dict[str, Any]:
        # Escape sequences could hide part of the terms from the operator who approves them.
        for text in _texts(study):
            _refused_unless_printable(text)
        return study

    @property
    def certificates(self) -> list[x509.Certificate]:
        return x509.load_pem_x509_certificates(self.ca.encode())


def _texts(value: object) -> Iterator[str]:
    """Every string in a JSON value, keys included."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        for key, item in value.items():
            yield key
            yield from _texts(item)
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item)


Letter = TypeVar("Letter", Request, Invitation)


def read_letter(kind: type[Letter], path: Path) -> Letter:
    wanted = kind.model_fields["kind"].default
    if path.is_file() and path.stat().st_size > MOST_BYTES:
        raise InputError(f"{path} is not a {wanted}: it has over {MOST_BYTES:,} bytes.")
    try:
        content = json.loads(read_text(path))
    except (ValueError, RecursionError):
        raise InputError(f"{path} is not a {wanted}, or was damaged on its way: it is not JSON.") from None
    if not isinstance(content, dict) or content.get("kind") != wanted:
        raise InputError(f"{path} is not a {wanted}.")
    if content.get("format_version") != 1:
        raise InputError(f"{path} was made by another release of fedaudit. Install the same one on both sides.")
    return validate(kind, content, path)


def write_letter(letter: Request | Invitation, path: Path) -> None:
    with replacing(path) as scratch:
        scratch.write_text(letter.model_dump_json(indent=1) + "\n", encoding="utf-8")
