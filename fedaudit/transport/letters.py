"""Messages as a file that only the coordinator and one node can read, and that nobody else can make or alter.

A letter is ``MAGIC``, a header of JSON, the coordinator's signature of that header if the letter is its own, and the
encrypted messages. Each of these fields has its length in front.

The key comes from ECDH between the node's key on the roster and a key that the coordinator makes for that node and
that run, and encrypts with AES-GCM. So a letter that opens at the coordinator is the node's. A letter that opens at
the node is the coordinator's if its header is signed with a certificate that the site's CA vouches for.
"""

import hashlib
import os
import stat
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Literal

from cryptography.exceptions import InvalidTag, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, hmac, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from pydantic import NonNegativeInt, ValidationError

from fedaudit.files import file_name, replacing
from fedaudit.protocol.keys import PrivateKey, PublicKey, line_of
from fedaudit.protocol.messages import MOST_BYTES, digest
from fedaudit.protocol.wire import Model

MAGIC = b"fedaudit letter\n"
Sender = Literal["coordinator", "node"]

_LENGTH = struct.Struct("<I")
_MOST_HEADER = 100_000
_TAG_BYTES = 16
_NONCE_BYTES = 12
_LONGEST_NAME = 40


class Unreadable(Exception):
    """A file is not the letter that is expected. The text completes the sentence "The file ..."."""


class Header(Model):
    """The part of a letter that is not encrypted."""

    format_version: Literal[1] = 1
    sender: Sender
    node: str
    """The hash of the node's public key."""
    coordinator_key: str
    """The public half of the coordinator's key for this node and run, as DER in hexadecimal."""
    subject: str
    """The hash of the coordinator's messages: those in this letter, or those that it answers."""
    study: str = ""
    """In the coordinator's letters, the digest of its study."""
    stamp: NonNegativeInt = 0
    """In the coordinator's letters, a time that only ever rises."""
    certificates: str = ""
    """In the coordinator's letters, its certificate and any intermediate ones, as PEM."""
    messages: NonNegativeInt
    salt: str = ""


@dataclass(frozen=True)
class Letter:
    header: Header
    messages: list[bytes]


def subject_of(message_digests: Sequence[str]) -> str:
    return digest(" ".join(message_digests).encode())


def key_hash(key: PublicKey) -> str:
    return digest(line_of(key).encode())


def public_hex(key: PrivateKey) -> str:
    form = serialization.PublicFormat.SubjectPublicKeyInfo
    return key.public_key().public_bytes(serialization.Encoding.DER, form).hex()


def path_of(mailbox: Path, sender: Sender, node: str, key: PublicKey) -> Path:
    """A mailbox has one file for each node and direction. Its name also works on a stick that ignores case."""
    direction = "to" if sender == "coordinator" else "from"
    name = file_name(node).encode()[:_LONGEST_NAME].decode(errors="ignore")
    return mailbox / f"{direction}-{name}-{key_hash(key)[:8]}.fedaudit"


def secret_at_node(key: PrivateKey, header: Header) -> bytes:
    """The secret that a node shares with whoever has the private half of the header's ``coordinator_key``."""
    if header.node != key_hash(key.public_key()):
        raise Unreadable("is another node's")
    try:
        public = serialization.load_der_public_key(bytes.fromhex(header.coordinator_key))
        if isinstance(public, PublicKey):
            return key.exchange(ec.ECDH(), public)
    except (ValueError, UnsupportedAlgorithm):
        pass
    raise Unreadable("is damaged")


def write_letter(
    path: Path, letter: Letter, secret: bytes, sign: Callable[[bytes], bytes] = lambda header: b""
) -> None:
    """Write a letter whole or not at all. Unless it is signed, the same letter always gives the same file."""
    # The salt, and so the key, differs between any two letters that differ. A nonce need then only count messages.
    salt = hmac.HMAC(secret, hashes.SHA256())
    salt.update(letter.header.model_dump_json().encode())
    for message in letter.messages:
        salt.update(hashlib.sha256(message).digest())
    header = letter.header.model_copy(update={"salt": salt.finalize().hex()}).model_dump_json().encode()
    cipher = _cipher(secret, header)
    with replacing(path) as scratch, scratch.open("wb") as file:
        file.write(MAGIC)
        _write_field(file, header)
        _write_field(file, sign(header))
        # The empty message in front vouches for the header, also in a letter without others.
        for number, message in enumerate([b"", *letter.messages]):
            _write_field(file, cipher.encrypt(number.to_bytes(_NONCE_BYTES), message, None))
        file.flush()
        os.fsync(file.fileno())


def read_letter(path: Path, secret_for: Callable[[Header, bytes, bytes], bytes]) -> Letter:
    """Read and decrypt a letter.

    Parameters
    ----------
    path
        The file.
    secret_for
        Given the header, its bytes and their signature, it returns the shared secret or raises ``Unreadable``.

    Raises
    ------
    FileNotFoundError
        If there is no such file.
    Unreadable
        If it is anything but a whole letter with that secret.
    """
    with _opened(path) as file:
        if file.read(len(MAGIC)) != MAGIC:
            raise Unreadable("is no letter of fedaudit, or is not yet copied whole")
        signed = _read_field(file, _MOST_HEADER)
        signature = _read_field(file, _MOST_HEADER)
        try:
            header = Header.model_validate_json(signed)
        except ValidationError:
            raise Unreadable("is damaged, or from a later fedaudit") from None
        cipher = _cipher(secret_for(header, signed, signature), signed)
        messages = []
        for number in range(header.messages + 1):
            encrypted = _read_field(file, MOST_BYTES + _TAG_BYTES)
            try:
                messages.append(cipher.decrypt(number.to_bytes(_NONCE_BYTES), encrypted, None))
            except InvalidTag:
                raise Unreadable("is damaged or forged") from None
        if file.read(1) or (signature and header.sender == "node"):
            raise Unreadable("has bytes that are no part of the letter")
    return Letter(header, messages[1:])


def read_sealed(path: Path) -> bytes:
    """A letter's file as it is, to pass it on. A link could lead to any file of this host, and is ``Unreadable``."""
    with _opened(path, os.O_NOFOLLOW) as file:
        return file.read()


def _cipher(secret: bytes, header: bytes) -> AESGCM:
    return AESGCM(HKDF(hashes.SHA256(), 32, salt=hashlib.sha256(header).digest(), info=MAGIC).derive(secret))


@contextmanager
def _opened(path: Path, more_flags: int = 0) -> Iterator[BinaryIO]:
    """Others can write to a mailbox, and a pipe under a letter's name must not make the reader wait."""
    try:
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK | more_flags)) as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                raise Unreadable("is no ordinary file")
            yield file
    except FileNotFoundError:
        raise
    except OSError as error:
        raise Unreadable(f"cannot be read: {error.strerror}") from None


def _write_field(file: BinaryIO, content: bytes) -> None:
    file.write(_LENGTH.pack(len(content)))
    file.write(content)


def _read_field(file: BinaryIO, most_bytes: int) -> bytes:
    (length,) = _LENGTH.unpack(_read_exactly(file, _LENGTH.size))
    if length > most_bytes:
        raise Unreadable("is damaged")
    return _read_exactly(file, length)


def _read_exactly(file: BinaryIO, length: int) -> bytes:
    content = file.read(length)
    if len(content) < length:
        raise Unreadable("is cut short, or is not yet copied whole")
    return content
