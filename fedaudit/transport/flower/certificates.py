"""The coordinator's TLS certificates: making them, and trying them as a node would."""

import ipaddress
import ssl
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from fedaudit.errors import InputError
from fedaudit.protocol.keys import write_secret


@dataclass(frozen=True)
class Certificates:
    ca: Path
    certificate: Path
    key: Path

    @classmethod
    def within(cls, folder: Path) -> "Certificates":
        return cls(folder / "ca.pem", folder / "server.pem", folder / "server.key")


def issue(folder: Path, host: str, days: int = 365) -> Certificates:
    """Write a new CA and its one certificate, for ``host``. The CA's own key is discarded."""
    ca_key = ec.generate_private_key(ec.SECP256R1())
    key = ec.generate_private_key(ec.SECP256R1())
    ca_name = x509.Name.from_rfc4514_string("CN=fedaudit CA")
    now = datetime.now(UTC)

    def signed(name: x509.Name, subject: ec.EllipticCurvePrivateKey, *extensions: x509.ExtensionType) -> bytes:
        builder = x509.CertificateBuilder(
            issuer_name=ca_name,
            subject_name=name,
            public_key=subject.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - timedelta(days=1),
            not_valid_after=now + timedelta(days=days),
        )
        for extension in (
            x509.SubjectKeyIdentifier.from_public_key(subject.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key()),
            *extensions,
        ):
            builder = builder.add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
        return builder.sign(ca_key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)

    only_signs_certificates = x509.KeyUsage(
        key_cert_sign=True,
        digital_signature=False,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        crl_sign=False,
        encipher_only=False,
        decipher_only=False,
    )
    files = Certificates.within(folder)
    is_a_root = x509.BasicConstraints(ca=True, path_length=0)
    files.ca.write_bytes(signed(ca_name, ca_key, is_a_root, only_signs_certificates))
    name = x509.Name.from_rfc4514_string("CN=fedaudit coordinator")
    files.certificate.write_bytes(signed(name, key, x509.SubjectAlternativeName([certified_name(host)])))
    form = serialization.PrivateFormat.PKCS8
    write_secret(files.key, key.private_bytes(serialization.Encoding.PEM, form, serialization.NoEncryption()))
    return files


def certified_name(host: str) -> x509.DNSName | x509.IPAddress:
    """How a certificate names a host."""
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def as_pem(certificates: list[x509.Certificate]) -> str:
    return "".join(certificate.public_bytes(serialization.Encoding.PEM).decode() for certificate in certificates)


def read_certificates(path: Path) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read the certificate {path}: {error.strerror}.") from None
    except ValueError:
        raise InputError(f"{path} holds no certificate in PEM format (BEGIN CERTIFICATE).") from None


def hosts_named(path: Path) -> list[str]:
    """The hosts that a certificate is for."""
    for extension in read_certificates(path)[0].extensions:
        if isinstance(extension.value, x509.SubjectAlternativeName):
            return [str(name.value) for name in extension.value if isinstance(name, x509.DNSName | x509.IPAddress)]
    return []


def server_tls(certificate: Path, key: Path) -> ssl.SSLContext:
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        tls.load_cert_chain(certificate, key, password="")
    except OSError as error:
        raise InputError(
            f"{certificate} and {key} are not a certificate and its key, as PEM files without a passphrase: "
            f"{error.strerror}."
        ) from None
    return tls


def verify(files: Certificates, host: str) -> None:
    """Shake hands in memory, as a node that trusts the CA and dials ``host`` will."""
    read_certificates(files.ca)
    to_server = ssl.MemoryBIO()
    to_node = ssl.MemoryBIO()
    server = server_tls(files.certificate, files.key).wrap_bio(to_server, to_node, server_side=True)
    node = ssl.create_default_context(cafile=files.ca).wrap_bio(to_node, to_server, server_hostname=host)
    try:
        for _ in range(3):  # no version of TLS needs more turns
            for side in (node, server):
                with suppress(ssl.SSLWantReadError):
                    side.do_handshake()
    except ssl.SSLCertVerificationError as error:
        raise InputError(
            f"A node that dials {host} and trusts {files.ca} would refuse {files.certificate}: "
            f"{error.verify_message.rstrip('.')}. The certificate must name that host and be followed by any "
            "intermediate ones; the CA is their root."
        ) from None
