"""A node's long-term key: it admits the node to the coordinator, and vouches for it to the other nodes."""

import os
from pathlib import Path

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from fedaudit.errors import InputError

PrivateKey = ec.EllipticCurvePrivateKey
PublicKey = ec.EllipticCurvePublicKey

# The same key signs Flower's timestamps, which can never begin like this.
_DOMAIN = b"fedaudit signed reply\0"
_HOW = "A site makes its key with `fedaudit init site`."


def new_key() -> PrivateKey:
    return ec.generate_private_key(ec.SECP384R1())


def write_secret(path: Path, content: bytes) -> None:
    """Create a file that only its owner can read. An existing one is never replaced."""
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(content)


def save_key(key: PrivateKey, path: Path) -> None:
    form = serialization.PrivateFormat.OpenSSH
    write_secret(path, key.private_bytes(serialization.Encoding.PEM, form, serialization.NoEncryption()))


def load_key(path: Path) -> PrivateKey:
    try:
        key = serialization.load_ssh_private_key(path.read_bytes(), password=None)
    except OSError as error:
        raise InputError(f"Cannot read the key {path}: {error.strerror}. {_HOW}") from None
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, PrivateKey):
        raise InputError(f"{path} is not an ECDSA private key in OpenSSH format without a passphrase. {_HOW}")
    return key


def public_line(key: PrivateKey) -> str:
    """The public half of a node's key, as the roster has it."""
    return line_of(key.public_key())


def line_of(key: PublicKey) -> str:
    return key.public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH).decode()


def parse_public(line: str, node: str) -> PublicKey:
    """The key in a line of the roster. ``node`` is named in the error if it is none."""
    try:
        key = serialization.load_ssh_public_key(line.strip().encode())
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, PublicKey):
        raise InputError(f"The roster's key for {node} is not an ECDSA public key in OpenSSH format. {_HOW}")
    return key


def derived_key(key: PrivateKey, purpose: bytes) -> bytes:
    """A symmetric key of 32 bytes that only the holder of ``key`` has, and that serves one purpose."""
    secret = key.private_numbers().private_value.to_bytes((key.curve.key_size + 7) // 8)
    return HKDF(hashes.SHA256(), 32, salt=None, info=purpose).derive(secret)


def sign(key: PrivateKey, content: bytes) -> bytes:
    return key.sign(_DOMAIN + content, ec.ECDSA(hashes.SHA384()))


def is_signed(key: PublicKey, content: bytes, signature: bytes) -> bool:
    try:
        key.verify(signature, _DOMAIN + content, ec.ECDSA(hashes.SHA384()))
    except InvalidSignature:
        return False
    return True
