"""Pairwise masks: of each two nodes, one adds what the other subtracts, so only the sum over all can be read."""

import struct
from collections.abc import Iterable, Mapping

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from fedaudit.privacy.rings import Elements, Ring


class Masks:
    """One node's masks for one run. Its X25519 key is never stored."""

    def __init__(self, node: str) -> None:
        self._node = node
        self._private = X25519PrivateKey.generate()
        self._secrets: dict[str, bytes] = {}
        self._keys: dict[str, bytes] = {}
        self.public = self._private.public_key().public_bytes_raw()

    def agree(self, peers: Mapping[str, bytes]) -> None:
        self._secrets = {
            peer: self._private.exchange(X25519PublicKey.from_public_bytes(public))
            for peer, public in peers.items()
            if peer != self._node
        }

    def begin_round(self, transcript: bytes) -> None:
        """Key the round by the hash of every message so far.

        No mask can then serve twice, and nodes that were told different things produce a sum of pure noise.
        """
        self._keys = {
            peer: HKDF(hashes.SHA256(), 32, salt=transcript, info=b"fedaudit masks").derive(secret)
            for peer, secret in self._secrets.items()
        }

    def hide(self, elements: Elements, ring: Ring, peers: Iterable[str], question: int, start: int) -> bytes:
        """Mask the values from ``start`` on of the round's ``question``, which ``peers`` answer too."""
        zeros = bytes(len(elements) * ring.bytes_each)
        counter = struct.pack(">IQI", question, start, 0)
        masked = elements.copy()
        for peer in peers:
            stream = Cipher(algorithms.AES(self._keys[peer]), modes.CTR(counter)).encryptor().update(zeros)
            if self._node < peer:
                masked += ring.from_bytes(stream)
            else:
                masked -= ring.from_bytes(stream)
        return ring.to_bytes(masked)
