"""Starting a study, its roster and its invitation."""

import json
import shutil
import stat
from pathlib import Path

import pytest

from fedaudit.config.base import load, read_toml
from fedaudit.config.study import Study
from fedaudit.errors import InputError
from fedaudit.transport.flower.certificates import issue
from tests.enrolment.conftest import INVITATION, STUDY, approval_code_in, edit, fedaudit, files_here, invite_again


def request(name, **changes):
    Path(name).write_text(json.dumps(json.loads(Path("n0/n0.request.json").read_text()) | changes))
    return name


def test_private_keys_have_mode_600_and_are_in_nothing_that_travels(joined):
    keys = [path for path, content in files_here().items() if b"PRIVATE KEY" in content]
    assert sorted(map(str, keys)) == ["n0/node.key", "n1/node.key", "n2/node.key", "trial/server.key"]
    assert {stat.S_IMODE(path.stat().st_mode) for path in keys} == {0o600}
    assert set(json.loads(Path("n0/n0.request.json").read_text())) == {"kind", "format_version", "node", "sites", "key"}


def test_init_replaces_nothing(joined):
    before = files_here()
    for arguments in (["study", "trial", "example.org"], ["site", "n0", "S0=S1.csv"]):
        with pytest.raises(InputError, match="nothing was changed"):
            fedaudit("init", *arguments)
    assert files_here() == before


def test_a_study_is_a_draft_until_it_has_two_nodes(joined):
    assert "draft" in fedaudit("admit", STUDY, "--remove", "n1", "--remove", "n2")
    with pytest.raises(InputError, match=r"is a draft.*it has 1"):
        fedaudit("invite", STUDY)


def test_the_roster_changes_and_the_comments_stay(joined):
    path = Path(STUDY)
    path.write_bytes(b"\xef\xbb\xbf# Agreed on Monday.\r\n" + path.read_bytes().replace(b"\n", b"\r\n"))
    edit(STUDY, "nodes", "n0", at_coordinator=True)
    comments = [line for line in path.read_text().splitlines() if "#" in line]
    odd = 'São "x".y'
    fedaudit("admit", STUDY, "--remove", "n1", "--remove", "n0", request("new.json", sites=[odd]))
    nodes = load(Study, path).nodes
    assert list(nodes) == ["n2", "n0"] and nodes["n0"].sites == (odd,) and nodes["n0"].at_coordinator
    assert [line for line in path.read_text().splitlines() if "#" in line] == comments and "Monday" in comments[0]


def test_all_that_is_wrong_with_requests_is_listed_and_none_is_admitted(joined):
    Path("cut.json").write_text("{")
    Path("huge.json").write_text(" " * 2_000_000)
    requests = {
        request("a.json", sites=["Z"]): "another key or other sites",
        request("b.json", node="b", sites=["s1"]): "n1 and b have a site named 's1'",
        request("c.json", node="N2", sites=["C"]): "n2 and N2 have the same name",
        request("d.json", node="d", sites=["D"], key="ssh-rsa AAAA"): "not an ECDSA public key",
        request("e.json", node="e\x1b[2K"): "cannot be shown",
        request("f.json", format_version=2): "another release",
        "cut.json": "not JSON",
        "huge.json": "over 1,000,000 bytes",
        INVITATION: "is not a fedaudit request",
    }
    before = Path(STUDY).read_bytes()
    with pytest.raises(InputError) as refusal:
        fedaudit("admit", STUDY, *requests, "--remove", "n9")
    assert not [text for text in [*requests.values(), "same key", "n9 is not on"] if text not in str(refusal.value)]
    assert "\x1b" not in str(refusal.value) and Path(STUDY).read_bytes() == before


def test_a_different_invitation_needs_force(joined):
    assert approval_code_in(fedaudit("invite", STUDY)) == joined
    edit(STUDY, seed=1)
    with pytest.raises(InputError, match="--force"):
        fedaudit("invite", STUDY)
    assert invite_again() != joined


def test_an_institutions_certificate_is_kept_and_tried(joined):
    Path("own").mkdir()
    tls = issue(Path("own"), "audit.example.org")
    before = files_here()
    with pytest.raises(InputError, match="Hostname mismatch"):
        fedaudit("init", "study", "own", "other.example.org")
    fedaudit("init", "study", "own", "https://Audit.example.org:8443/")
    assert before.items() < files_here().items()
    fedaudit("admit", "own/study.toml", *Path().glob("n?/*.request.json"))
    assert "Coordinator: audit.example.org:8443" in fedaudit("invite", "own/study.toml")
    assert "example.org:443" in fedaudit("invite", "own/study.toml", "--force", "--address", "audit.example.org:443")
    shutil.copy("trial/ca.pem", tls.ca)
    with pytest.raises(InputError, match="would refuse"):
        fedaudit("invite", "own/study.toml", "--force")


def test_new_certificates_leave_the_study_as_it_is(joined):
    terms = read_toml(Path(STUDY))
    Path("trial/server.pem").unlink()
    with pytest.raises(InputError, match=r"no server\.pem"):
        fedaudit("init", "study", "trial", "127.0.0.1")
    for name in ("server.key", "ca.pem"):
        Path("trial", name).unlink()
    fedaudit("init", "study", "trial", "127.0.0.1")
    assert read_toml(Path(STUDY)) == terms and invite_again() != joined
