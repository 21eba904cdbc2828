"""Pairwise masks: of two partners, one adds what the other subtracts, so only the sum over all nodes can be read."""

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
        self._public_keys: Mapping[str, bytes] = {}
        self._secrets: dict[str, bytes] = {}
        self._transcript = b""
        self._streams: dict[str, CipherContext] = {}
        self.public = self._private.public_key().public_bytes_raw()

    @property
    def secret(self) -> bytes:
        """The private X25519 key. A node keeps it, encrypted, until its run is over."""
        return self._private.private_bytes_raw()

    def agree(self, peers: Mapping[str, bytes]) -> None:
        """Take the other nodes' public keys, from their signed hellos. Each gives a secret that is shared with it."""
        self._public_keys = peers
        self._secrets = {}

    def begin_round(self, transcript: bytes) -> None:
        """Key the round by the hash of every message so far.

        No mask can then serve twice, and nodes that were told different things produce a sum of pure noise.
        """
        self._transcript = transcript
        self._streams = {}

    def _stream(self, peer: str) -> CipherContext:
        """This round's random bytes with one peer. In a large consortium most peers are never needed."""
        if peer not in self._secrets:
            self._secrets[peer] = self._private.exchange(X25519PublicKey.from_public_bytes(self._public_keys[peer]))
        if peer not in self._streams:
            # A peer can sign another's public key as its own. Without the names in the key, this node would then have
            # the same mask with both, and could add it for one and subtract it for the other.
            pair = json.dumps(sorted([self._node, peer])).encode()
            derivation = HKDF(hashes.SHA256(), 32, salt=self._transcript, info=b"fedaudit masks " + pair)
            key = derivation.derive(self._secrets[peer])
            self._streams[peer] = Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor()
        return self._streams[peer]

    def hide(self, elements: Elements, ring: Ring, peers: Collection[str]) -> bytes:
        """This node's share of a sum, masked against each of the ``peers`` that share in it too.

        Each pair's stream runs on through the round, so both nodes must mask what they share in the same order.
        Without peers nothing is hidden.
        """
        streams = {peer: self._stream(peer) for peer in peers}
        masked = elements.copy()
        step = _BLOCK // ring.mask_bytes
        stream = bytearray(_BLOCK + 16)  # the cipher asks for one AES block to spare
        for start in range(0, len(masked), step):
            block = masked[start : start + step]
            zeros = _ZEROS[: len(block) * ring.mask_bytes]
            # A view of the stream, so it holds the mask of whichever peer was drawn last.
            mask = np.frombuffer(stream, ring.word, block.size).reshape(block.shape)
            for peer, cipher in streams.items():
                cipher.update_into(zeros, stream)
                if self._node < peer:
                    block += mask
                else:
                    block -= mask
        return ring.to_bytes(masked)
