"""Pairwise masks: of each two nodes, one adds what the other subtracts, so only the sum over all can be read."""

import json
from collections.abc import Collection, Mapping

import numpy as np
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, CipherContext, algorithms, modes
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from fedaudit.protocol.rings import Elements, Ring

_BLOCK = 2**16
"""Bytes that are masked at a time, so that they stay in the processor's cache for all peers."""
_ZEROS = memoryview(bytes(_BLOCK))


class Masks:
    """One node's masks for one handshake. With the ``secret`` of an earlier object, they are that one's again."""

    def __init__(self, node: str, secret: bytes | None = None) -> None:
        self._node = node
        self._private = X25519PrivateKey.from_private_bytes(secret) if secret else X25519PrivateKey.generate()
        self._secrets: dict[str, bytes] = {}
        self._streams: dict[str, CipherContext] = {}
        self.public = self._private.public_key().public_bytes_raw()

    @property
    def secret(self) -> bytes:
        """The private X25519 key. A node keeps it, encrypted, until its run is over."""
        return self._private.private_bytes_raw()

    def agree(self, peers: Mapping[str, bytes]) -> None:
        """Derive a shared secret with each other node, from the public key in its signed hello."""
        self._secrets = {
            peer: self._private.exchange(X25519PublicKey.from_public_bytes(public))
            for peer, public in peers.items()
            if peer != self._node
        }

    def begin_round(self, transcript: bytes) -> None:
        """Key the round by the hash of every message so far.

        No mask can then serve twice, and nodes that were told different things produce a sum of pure noise.
        """
        for peer, secret in self._secrets.items():
            # A peer can sign another's public key as its own. Without the names in the key, this node would then have
            # the same mask with both, and could add it for one and subtract it for the other.
            pair = json.dumps(sorted([self._node, peer])).encode()
            key = HKDF(hashes.SHA256(), 32, salt=transcript, info=b"fedaudit masks " + pair).derive(secret)
            self._streams[peer] = Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor()

    def hide(self, elements: Elements, ring: Ring, peers: Collection[str]) -> bytes:
        """This node's share of a sum, masked against each of the ``peers`` that share in it too.

        Each pair's stream runs on through the round, so both nodes must mask what they share in the same order.
        Without peers nothing is hidden.
        """
        masked = elements.copy()
        step = _BLOCK // ring.bytes_each
        stream = bytearray(_BLOCK + 16)  # the cipher asks for one AES block to spare
        for start in range(0, len(masked), step):
            block = masked[start : start + step]
            zeros = _ZEROS[: len(block) * ring.bytes_each]
            # A view of the stream, so it holds the mask of whichever peer was drawn last.
            mask = np.frombuffer(stream, ring.word, block.size).reshape(block.shape)
            for peer in peers:
                self._streams[peer].update_into(zeros, stream)
                if self._node < peer:
                    block += mask
                else:
                    block -= mask
        return ring.to_bytes(masked)
