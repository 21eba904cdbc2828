"""The coordinator signs its letters with the key of its TLS certificate, so a site trusts them as it trusts TLS."""

from pathlib import Path

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, padding, rsa
from cryptography.x509.verification import PolicyBuilder, Store, VerificationError

from fedaudit.errors import InputError
from fedaudit.transport.flower.certificates import as_pem, certified_name, read_certificates
from fedaudit.transport.letters import Unreadable

# What TLS signs never begins like this.
_DOMAIN = b"fedaudit signed letter\0"
_PSS = padding.PSS(padding.MGF1(hashes.SHA256()), padding.PSS.DIGEST_LENGTH)


class Signer:
    """The coordinator's ``certificate`` and its ``key``, from their PEM files."""

    def __init__(self, certificate: Path, key: Path) -> None:
        chain = read_certificates(certificate)
        self.certificates = as_pem(chain)
        try:
            private = serialization.load_pem_private_key(key.read_bytes(), password=None)
        except OSError as error:
            raise InputError(f"Cannot read the key {key}: {error.strerror}.") from None
        except (ValueError, TypeError, UnsupportedAlgorithm):
            raise InputError(f"{key} is not a private key in PEM format without a passphrase.") from None
        if not isinstance(private, ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey | ed25519.Ed25519PrivateKey):
            raise InputError(f"To sign letters, {key} must be an ECDSA, RSA or Ed25519 key.")
        if private.public_key() != chain[0].public_key():
            raise InputError(f"{key} is not the key of the certificate {certificate}.")
        self._key = private
        self._certificate = chain[0]

    def sign(self, content: bytes) -> bytes:
        if isinstance(self._key, ec.EllipticCurvePrivateKey):
            return self._key.sign(_DOMAIN + content, ec.ECDSA(hashes.SHA256()))
        if isinstance(self._key, rsa.RSAPrivateKey):
            return self._key.sign(_DOMAIN + content, _PSS, hashes.SHA256())
        return self._key.sign(_DOMAIN + content)

    def verify(self, content: bytes, signature: bytes) -> None:
        """Raise ``Unreadable`` unless the signature is this signer's."""
        _check_signature(self._certificate, content, signature)


class Trust:
    """What a site has approved of its coordinator: the file of the ``ca``, and the ``host`` of its address."""

    def __init__(self, ca: Path, host: str) -> None:
        self._ca = ca
        self._host = host
        self._roots = Store(read_certificates(ca))

    def verify(self, certificates: str, content: bytes, signature: bytes) -> None:
        """Raise ``Unreadable`` unless the content is signed with a certificate that is valid now for the host."""
        verifier = PolicyBuilder().store(self._roots).build_server_verifier(certified_name(self._host))
        try:
            certificate, *intermediates = x509.load_pem_x509_certificates(certificates.encode())
            verifier.verify(certificate, intermediates)
        except (VerificationError, ValueError, UnsupportedAlgorithm, x509.InvalidVersion):
            raise Unreadable(
                f"has no certificate that {self._ca} vouches for, that names {self._host}, and that is valid today"
            ) from None
        _check_signature(certificate, content, signature)


def _check_signature(certificate: x509.Certificate, content: bytes, signature: bytes) -> None:
    key = certificate.public_key()
    try:
        if isinstance(key, ec.EllipticCurvePublicKey):
            key.verify(signature, _DOMAIN + content, ec.ECDSA(hashes.SHA256()))
        elif isinstance(key, rsa.RSAPublicKey):
            key.verify(signature, _DOMAIN + content, _PSS, hashes.SHA256())
        elif isinstance(key, ed25519.Ed25519PublicKey):
            key.verify(signature, _DOMAIN + content)
        else:
            raise InvalidSignature
    except InvalidSignature:
        raise Unreadable("is damaged, or is not signed by the coordinator") from None
