"""The two sides of a mailbox: a folder with one letter to each node, and one from it.

Each side replaces its own letters and never touches the other's. A letter that is missing, damaged or out of date is
written again. So the folder may be a shared drive, or be copied to and fro in any order.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from fedaudit.config.address import Address
from fedaudit.config.site import Site
from fedaudit.config.study import Coordinator, Study
from fedaudit.errors import InputError
from fedaudit.protocol.keys import PrivateKey, parse_public
from fedaudit.protocol.messages import digest
from fedaudit.transport.credentials import Signer, Trust
from fedaudit.transport.letters import (
    Header,
    Letter,
    Sender,
    Unreadable,
    key_hash,
    path_of,
    public_hex,
    read_letter,
    secret_at_node,
    subject_of,
    write_letter,
)

Appearance = tuple[int, ...] | None


def appearance(path: Path) -> Appearance:
    """Something that changes whenever the file does, so that a large letter is not read every second."""
    try:
        facts = path.stat()
    except OSError:
        return None
    return facts.st_ino, facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns


class CoordinatorMailbox:
    """The coordinator's side. Each ``secret`` below is the run's, from which its key for each node is derived."""

    def __init__(self, folder: Path, study: Study, settings: Coordinator) -> None:
        self.folder = folder
        self._study = study.digest
        self._signer = Signer(settings.certificate, settings.key)
        self._roster = {node: parse_public(member.key, node) for node, member in study.nodes.items()}
        self._seen: dict[Path, tuple[str, Appearance]] = {}
        """For each file, the subject with which it was last dealt with, and how it looked then."""
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot use {folder} as the mailbox: {error.strerror}.") from None

    def send(self, node: str, secret: bytes, subject: str, stamp: int, messages: Sequence[bytes]) -> None:
        """See to it that the mailbox has this letter to the node. Raises ``OSError`` if it cannot be written."""
        path = self._path("coordinator", node)
        if self._seen.get(path) == (subject, appearance(path)):
            return
        key = self._key_for(node, secret)
        shared = key.exchange(ec.ECDH(), self._roster[node])
        header = Header(
            sender="coordinator",
            node=key_hash(self._roster[node]),
            coordinator_key=public_hex(key),
            subject=subject,
            study=self._study,
            stamp=stamp,
            certificates=self._signer.certificates,
            messages=len(messages),
        )

        def secret_if_signed(found: Header, signed: bytes, signature: bytes) -> bytes:
            self._signer.verify(signed, signature)
            return shared

        if not _holds(path, header, secret_if_signed):
            write_letter(path, Letter(header, list(messages)), shared, self._signer.sign)
        self._seen[path] = subject, appearance(path)

    def collect(self, node: str, secret: bytes, subject: str) -> list[bytes] | None:
        """The node's replies to the letter with this subject. None if it has written none, or none since the last call.

        Raises ``Unreadable`` for a file that is neither those replies nor earlier ones.
        """
        path = self._path("node", node)
        now = subject, appearance(path)
        if self._seen.get(path) == now:
            return None
        self._seen[path] = now
        key = self._key_for(node, secret)

        def secret_for(header: Header, signed: bytes, signature: bytes) -> bytes:
            if header.sender != "node" or header.node != key_hash(self._roster[node]):
                raise Unreadable("is not from this node")
            if header.subject != subject or header.coordinator_key != public_hex(key):
                raise FileNotFoundError  # It answers an earlier letter, as it does until the node has read this one.
            return key.exchange(ec.ECDH(), self._roster[node])

        try:
            return read_letter(path, secret_for).messages
        except FileNotFoundError:
            return None

    def _path(self, sender: Sender, node: str) -> Path:
        return path_of(self.folder, sender, node, self._roster[node])

    def _key_for(self, node: str, secret: bytes) -> PrivateKey:
        curve = self._roster[node].curve
        # One byte short of the curve's size, the number is always below the curve's order.
        derivation = HKDF(hashes.SHA256(), curve.key_size // 8 - 1, salt=None, info=node.encode())
        return ec.derive_private_key(int.from_bytes(derivation.derive(secret)) + 1, curve)


class NodeMailbox:
    """A node's side, for the ``site`` whose private ``key`` this is."""

    def __init__(self, folder: Path, site: Site, key: PrivateKey) -> None:
        self.incoming = path_of(folder, "coordinator", site.name, key.public_key())
        self.outgoing = path_of(folder, "node", site.name, key.public_key())
        self._key = key
        self._trust = Trust(site.coordinator.ca, Address.parse(site.coordinator.address).host)

    def collect(self) -> Letter | None:
        """The coordinator's letter, or None if there is no file. Raises ``Unreadable`` if the file is none."""

        def secret_for(header: Header, signed: bytes, signature: bytes) -> bytes:
            if header.sender != "coordinator":
                raise Unreadable("is not from the coordinator")
            self._trust.verify(header.certificates, signed, signature)
            return secret_at_node(self._key, header)

        try:
            letter = read_letter(self.incoming, secret_for)
        except FileNotFoundError:
            return None
        if subject_of([digest(message) for message in letter.messages]) != letter.header.subject:
            raise Unreadable("does not hold the messages that the coordinator signed")
        return letter

    def has_answer_to(self, letter: Letter) -> bool:
        """Whether the mailbox holds this node's whole answer to the letter."""
        with suppress(FileNotFoundError, Unreadable):
            found = read_outgoing(self.outgoing, self._key).header
            return (found.subject, found.coordinator_key) == (letter.header.subject, letter.header.coordinator_key)
        return False

    def answer(self, letter: Letter, replies: list[bytes]) -> None:
        header = Header(
            sender="node",
            node=letter.header.node,
            coordinator_key=letter.header.coordinator_key,
            subject=letter.header.subject,
            messages=len(replies),
        )
        try:
            write_letter(self.outgoing, Letter(header, replies), secret_at_node(self._key, header))
        except OSError as error:
            raise InputError(f"Cannot write {self.outgoing}: {error.strerror}. The same command tries again.") from None


def read_outgoing(path: Path, key: PrivateKey) -> Letter:
    """Open a letter that the node with this key has written. Raises as ``read_letter`` does."""

    def secret_for(header: Header, signed: bytes, signature: bytes) -> bytes:
        if header.sender != "node":
            raise Unreadable("is a letter from the coordinator, and not to it")
        return secret_at_node(key, header)

    return read_letter(path, secret_for)


def _holds(path: Path, header: Header, secret_for: Callable[[Header, bytes, bytes], bytes]) -> bool:
    """Whether the file is a whole letter with this header."""
    with suppress(FileNotFoundError, Unreadable):
        return read_letter(path, secret_for).header.model_copy(update={"salt": ""}) == header
    return False
