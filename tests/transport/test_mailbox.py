"""Whose letters a node accepts."""

from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from fedaudit.config.site import Connection
from fedaudit.config.study import Coordinator, Member
from fedaudit.errors import InputError
from fedaudit.protocol.keys import new_key, public_line
from fedaudit.protocol.messages import digest
from fedaudit.transport.flower.certificates import issue
from fedaudit.transport.letters import Unreadable, subject_of
from fedaudit.transport.mailbox import CoordinatorMailbox, NodeMailbox

HOST = "audit.example.org"
NODE = "../Zürich: a/b"
MESSAGES = [b"first", b"", b"third"]
SUBJECT = subject_of([digest(message) for message in MESSAGES])
SECRET = bytes(32)


def issued(folder, host=HOST, days=365):
    folder.mkdir()
    return issue(folder, host, days)


def sides(tmp_path, files, ca, key=None, subject=SUBJECT):
    """The coordinator, which has written a letter with these certificate files, and a node that trusts ``ca``."""
    key = key or new_key()
    study = SimpleNamespace(digest="study", nodes={NODE: Member(sites=["A"], key=public_line(key))})
    site = SimpleNamespace(name=NODE, coordinator=Connection(address=f"{HOST}:9443", ca=ca))
    coordinator = CoordinatorMailbox(tmp_path / "box", study, Coordinator(certificate=files.certificate, key=files.key))
    coordinator.send(NODE, SECRET, subject, 1, MESSAGES)
    return coordinator, NodeMailbox(tmp_path / "box", site, key)


def institutional(folder):
    """An RSA certificate, under an intermediate one, under a root."""
    names = [x509.Name.from_rfc4514_string(f"CN={name}") for name in ("root", "intermediate", HOST)]
    keys = [rsa.generate_private_key(65537, 2048) for _ in names]
    now = datetime.now(UTC)
    signs_certificates = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
    pems = []
    for level, (name, key) in enumerate(zip(names, keys, strict=True)):
        above = max(level - 1, 0)
        builder = x509.CertificateBuilder(
            names[above], name, key.public_key(), level + 1, now - timedelta(days=1), now + timedelta(days=1)
        ).add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(keys[above].public_key()), False)
        if name is names[-1]:
            builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName(HOST)]), False)
        else:
            builder = builder.add_extension(x509.BasicConstraints(True, None), True)
            builder = builder.add_extension(signs_certificates, True)
        pems.append(builder.sign(keys[above], hashes.SHA256()).public_bytes(serialization.Encoding.PEM))
    files = SimpleNamespace(ca=folder / "ca.pem", certificate=folder / "chain.pem", key=folder / "key.pem")
    files.ca.write_bytes(pems[0])
    files.certificate.write_bytes(pems[2] + pems[1])
    form = serialization.PrivateFormat.PKCS8
    files.key.write_bytes(keys[2].private_bytes(serialization.Encoding.PEM, form, serialization.NoEncryption()))
    return files


@pytest.mark.parametrize("curve", [ec.SECP256R1(), ec.SECP384R1(), ec.SECP521R1()], ids=lambda curve: curve.name)
def test_letters_go_both_ways_and_stay_in_the_mailbox_whatever_the_name(tmp_path, curve):
    files = institutional(tmp_path) if curve.key_size == 256 else issued(tmp_path / "tls")
    coordinator, node = sides(tmp_path, files, files.ca, ec.generate_private_key(curve))
    letter = node.collect()
    assert letter.messages == MESSAGES and coordinator.collect(NODE, SECRET, SUBJECT) is None
    node.answer(letter, [b"reply"])
    assert coordinator.collect(NODE, SECRET, SUBJECT) == [b"reply"]
    assert set((tmp_path / "box").iterdir()) == {node.incoming, node.outgoing}


@pytest.mark.parametrize("fault", ["another CA", "another host", "expired", "other messages"])
def test_a_letter_to_the_nodes_own_key_is_refused_unless_the_approved_coordinator_signed_it(tmp_path, fault):
    files = issued(
        tmp_path / "tls", "elsewhere.org" if fault == "another host" else HOST, -0.5 if fault == "expired" else 9
    )
    ca = issued(tmp_path / "approved").ca if fault == "another CA" else files.ca
    _, node = sides(tmp_path, files, ca, subject="0" * 64 if fault == "other messages" else SUBJECT)
    with pytest.raises(Unreadable):
        node.collect()


def test_the_approved_certificate_with_another_key_signs_nothing(tmp_path):
    files, forged = issued(tmp_path / "tls"), issued(tmp_path / "forged")
    with pytest.raises(InputError, match="is not the key of"):
        sides(tmp_path, SimpleNamespace(certificate=files.certificate, key=forged.key), files.ca)
    coordinator, node = sides(tmp_path, forged, files.ca)
    coordinator._signer.certificates = files.certificate.read_text()
    node.incoming.unlink()
    coordinator.send(NODE, SECRET, SUBJECT, 1, MESSAGES)
    with pytest.raises(Unreadable, match="not signed by the coordinator"):
        node.collect()
