"""Invitations, approval codes, and the node's refusal of anything that was not approved."""

import json
import re
import shutil
from pathlib import Path

import pytest

from fedaudit.cli.approve import accept_code
from fedaudit.config.base import read_toml
from fedaudit.config.site import read_study
from fedaudit.config.study import Study
from fedaudit.coordinator.rounds import Rounds
from fedaudit.disclosure.history import Change, ConsentNeeded
from fedaudit.embedding.scaling import Scaling
from fedaudit.enrolment.approval import approval_code, site_approval_code
from fedaudit.errors import InputError, PolicyError
from fedaudit.protocol.keys import new_key, public_line
from fedaudit.site.loading import load_site
from fedaudit.site.node import SiteNode
from fedaudit.transport.in_process import InProcess
from tests.enrolment.conftest import INVITATION, NODES, SITE, STUDY, edit, fedaudit, files_here, invite_again

COPY = "n0/study/study.toml"
SCALING = Scaling(made_from={"atlas": "toy"}, median=(0, 0), iqr=(1, 2))


def open_node():
    return SiteNode.open(load_site(Path(SITE)))


def with_scaling():
    SCALING.write(Path("trial/scaling.json"))
    edit(STUDY, "embedding", scaling_file="scaling.json")
    return invite_again()


def test_a_node_starts_only_after_approval_of_the_right_approval_code(joined):
    with pytest.raises(PolicyError, match=r"has not approved.*fedaudit approve"):
        open_node()
    for wrong in (joined[:-1], joined[::-1], "-"):
        with pytest.raises(PolicyError, match="Nothing was approved"):
            fedaudit("approve", SITE, wrong)
    assert not Path("n0/out").exists()
    fedaudit("approve", SITE, *joined.lower().split("-"))
    assert read_toml(Path(SITE))["approved"] == joined and open_node()


@pytest.mark.parametrize(
    "change",
    [
        lambda: edit(COPY, seed=1),
        lambda: edit(COPY, "nodes", "n1", key=public_line(new_key())),
        lambda: edit(COPY, "nodes", "n1", at_coordinator=True),
        lambda: edit(COPY, "nodes", "n3", sites=["S3"], key=public_line(new_key())),
        lambda: edit(SITE, "coordinator", address="127.0.0.1:1"),
        lambda: shutil.copy("trial/server.pem", "n0/study/ca.pem"),
        lambda: SCALING.model_copy(update={"iqr": (1.0, 3.0)}).write(Path("n0/study/scaling.json")),
    ],
    ids=["terms", "key", "trust", "roster", "address", "ca", "scaling"],
)
def test_any_change_after_approval_is_refused(joined, change):
    fedaudit("approve", SITE, with_scaling())
    assert Scaling.read(Path("n0/study/scaling.json")) == SCALING and open_node()
    change()
    with pytest.raises(PolicyError, match="not the one that was approved"):
        open_node()


def test_a_new_invitation_needs_force_and_a_new_approval(joined):
    fedaudit("approve", SITE, joined)
    fedaudit("join", SITE, INVITATION)
    assert open_node()
    fedaudit("admit", STUDY, "--remove", "n2")
    fedaudit("invite", STUDY, "--force")
    with pytest.raises(InputError, match="--force"):
        fedaudit("join", SITE, INVITATION)
    with pytest.raises(InputError, match="'n2' is not on the roster"):
        fedaudit("join", "n2/site.toml", INVITATION, "--force")
    fedaudit("join", SITE, INVITATION, "--force")
    with pytest.raises(PolicyError, match="not the one that was approved"):
        open_node()


def test_how_the_files_are_written_does_not_change_the_approval_code(joined):
    shutil.copy(STUDY, COPY)  # with comments, fewer defaults, another order and the coordinator's own table
    Path("n0/study/ca.pem").write_bytes(b"Issued by IT\r\n" + Path("trial/ca.pem").read_bytes().replace(b"\n", b"\r\n"))
    site = load_site(Path(SITE))
    assert site_approval_code(site, read_study(site)) == joined


def test_the_approval_code_of_a_stored_study_outlives_new_settings():
    class Later(Study):
        novelty: int = 3

    stored = {
        "features": ["x"],
        "covariates": ["age"],
        "variables": {"age": {"range": [0, 120]}, "diagnosis": {"levels": ["control", "patient"]}},
        "harmonizers": {"plain": {"mean_only": True}},
        "nodes": {"a": {"sites": ["北京"], "key": "one"}, "b": {"sites": ["B"], "key": "two"}},
    }
    now, later, changed = (
        approval_code(study, "example.org:1", [], SCALING)
        for study in (Study(**stored), Later(**stored), Later(**stored, novelty=4))
    )
    # Sites have approved such values. A release that changes this one makes their nodes refuse to start.
    assert now == later == "UPEH-GDKV-Z276-UMLR-EAG7-JM5F-E3T5-6XIT" != changed


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        ("policy", {"min_cell": 2}, "unknown key 'policy'"),
        ("study.policy", {"min_cell": 2}, "unknown key 'policy'"),
        ("study.regions", {"atlas": "/etc/passwd"}, "would name files here"),
        ("study.coordinator", {"certificate": "a", "key": "../node.key"}, "would name files here"),
        ("study.embedding", {"scaling_file": "../n0.request.json"}, "its name alone"),
        ("study.embedding", {"scaling_file": "scaling.json"}, "must carry a scaling"),
        ("study.analyses", ["everything"], "no analysis everything"),
        ("study.name", "harmless\x1b[8m", "cannot be shown"),
        ("study.nodes.n0.key", public_line(new_key()), "does not belong to"),
        ("address", "example.org:1/steal?", "host:port"),
        ("ca", "trust me", "ca: "),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_an_invitation_cannot_reach_beyond_its_terms(joined, place, value, message):
    inner = content = json.loads(Path(INVITATION).read_text())
    *tables, key = place.split(".")
    for table in tables:
        inner = inner[table]
    inner[key] = value
    Path(INVITATION).write_text(json.dumps(content))
    before = files_here()
    with pytest.raises(InputError, match=message):
        fedaudit("join", SITE, INVITATION, "--force")
    assert files_here() == before


def test_only_certificates_that_the_approval_code_covers_are_trusted(joined):
    content = json.loads(Path(INVITATION).read_text())
    content["ca"] += Path("trial/server.pem").read_text().replace("CERTIFICATE", "TRUSTED CERTIFICATE")
    Path(INVITATION).write_text(json.dumps(content))
    fedaudit("join", SITE, INVITATION, "--force")
    assert Path("n0/study/ca.pem").read_text() == Path("trial/ca.pem").read_text()


def test_check_announces_a_difference_between_runs_and_consent_goes_into_the_ledger(joined):
    for node in NODES:
        fedaudit("approve", f"{node}/site.toml", joined)
    nodes = {node: SiteNode.open(load_site(Path(node, "site.toml"))).node.handle for node in NODES}
    Rounds(read_study(load_site(Path(SITE))), InProcess(nodes)).shake_hands()
    edit(SITE, cover_changes=False)
    Path("S0.csv").write_text("".join(Path("S0.csv").read_text().splitlines(keepends=True)[:-1]))
    assert "left out 1 participant" in " ".join(fedaudit("check", SITE).split())
    with pytest.raises(PolicyError) as caught:
        open_node()
    fedaudit("consent", SITE, re.search(r"consent SITE (\w+)", str(caught.value))[1])
    assert open_node() and "The operator consented" in fedaudit("ledger", SITE)


def first_run(code):
    for node in NODES:
        fedaudit("approve", f"{node}/site.toml", code)
    nodes = {node: SiteNode.open(load_site(Path(node, "site.toml"))).node.handle for node in NODES}
    Rounds(read_study(load_site(Path(SITE))), InProcess(nodes)).shake_hands()


def drop_last_participant():
    Path("S0.csv").write_text("".join(Path("S0.csv").read_text().splitlines(keepends=True)[:-1]))


def test_a_restored_history_of_version_1_does_not_hide_later_runs(joined):
    history = Path("n0/state/history.json")
    first_run(joined)
    history.write_text(json.dumps({"format_version": 1, "runs": []}))
    with pytest.raises(ConsentNeeded) as caught:
        open_node()
    assert [each.change for each in caught.value.differences] == [Change.LOST]


def test_a_page_with_other_differences_has_another_fingerprint_and_the_ledger_notes_that(joined):
    def fingerprint():
        return re.search(r"Fingerprint: (\S+)", fedaudit("check", SITE))[1]

    first_run(joined)
    edit(STUDY, analyses=["cohort"])
    code = invite_again()
    signed = fingerprint()
    drop_last_participant()
    later = fingerprint()
    assert later != signed and later in Path("n0/out/approval.html").read_text()
    fedaudit("approve", SITE, code)
    ledger = Path("n0/out/ledger.jsonl").read_text()
    assert later in ledger and signed not in ledger


@pytest.mark.parametrize("is_restored", [False, True], ids=["deleted", "an old copy"])
def test_a_history_that_lacks_a_run_of_the_ledger_stops_the_node_once(joined, is_restored):
    history = Path("n0/state/history.json")
    first_run(joined)
    old_copy = history.read_bytes()
    first_run(joined)
    history.write_bytes(old_copy) if is_restored else history.unlink()
    with pytest.raises(ConsentNeeded) as caught:
        open_node()
    assert [(each.change, len(each.keys)) for each in caught.value.differences] == [(Change.LOST, 2 - is_restored)]
    fedaudit("consent", SITE, re.search(r"consent SITE (\w+)", str(caught.value))[1])
    first_run(joined)
    assert open_node()


def test_join_shows_the_difference_from_the_approved_study_however_many_came_between(joined):
    fedaudit("approve", SITE, joined)
    edit(STUDY, seed=1)
    invite_again()
    edit(STUDY, seed=2, analyses=["cohort", "permanova"])
    edit(STUDY, "nodes", "n1", key=public_line(new_key()))
    fedaudit("admit", STUDY, "--remove", "n2")
    fedaudit("invite", STUDY, "--force")
    with pytest.raises(InputError, match="seed is 2, and was 0"):
        fedaudit("join", SITE, INVITATION)
    said = fedaudit("join", SITE, INVITATION, "--force")
    assert re.findall(r"^  - (.*?)\.", said, re.MULTILINE) == [
        "The node n1 has another key",
        "The node n2 leaves",
        "analyses is cohort, permanova, and was permanova",
        "seed is 2, and was 0",
    ]


def test_one_approval_accepts_what_the_page_showed_and_is_no_standing_consent(joined):
    first_run(joined)
    drop_last_participant()
    edit(STUDY, analyses=["cohort"])
    code = invite_again()
    fedaudit("check", SITE)
    accept_code(Path(SITE), code)
    assert open_node()

    Path("S0.csv").write_text(re.sub(r"sub-P00000X.*\n", "", Path("S0.csv").read_text()))
    said = fedaudit("check", SITE)
    consent_code = re.search(r"--approve (\w+)", said)[1]
    accept_code(Path(SITE), code)
    fedaudit("approve", SITE, code)
    with pytest.raises(ConsentNeeded):
        open_node()
    for _ in range(2):
        accept_code(Path(SITE), consent_code)
    assert open_node() and re.search(r"Fingerprint: (\S+)", said)[1] in Path("n0/out/ledger.jsonl").read_text()
