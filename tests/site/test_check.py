"""``fedaudit check``: problems, the preview against a real run, and the connection."""

import sys
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fedaudit.config.base import load
from fedaudit.config.policy import Policy
from fedaudit.config.site import read_study
from fedaudit.config.study import Study
from fedaudit.errors import FederationError, InputError, PolicyError
from fedaudit.processes import free_port
from fedaudit.protocol.keys import load_key, new_key
from fedaudit.results.notes import NOT_COMPUTED, Note
from fedaudit.results.schema import Results
from fedaudit.site.check import connection
from fedaudit.site.check.inspection import inspect_site, notes_on_dominance
from fedaudit.site.check.preview import describe_absences
from fedaudit.site.check.rehearsal import Rehearsal
from fedaudit.site.loading import NodeData, load_cohorts, load_site
from fedaudit.site.node import SiteNode
from fedaudit.terminal import Terminal
from fedaudit.transport.flower.certificates import issue
from fedaudit.transport.flower.server import serving
from tests.embedding.conftest import deployment  # noqa: F401
from tests.enrolment.conftest import SITE, STUDY, edit, fedaudit, files_here, invite_again, write_data


def test_every_problem_is_listed_at_once(joined, rng):
    edit(STUDY, features=["x", "y", "z", "alff"])
    invite_again()
    Path("S0.csv").write_text(Path("S0.csv").read_text().replace("patient", "ill", 1))
    Path("y.tsv").write_text("participant_id\ta\tb\nsub-P00001X\t1\toops\nsub-P00002X\t1\t2\n")
    for number in range(4):
        np.savetxt(f"sub-P0000{number}X.txt", rng.normal(size=(2 if number in (0, 2) else 50, 3 + (number == 3))))
    edit(SITE, "data", timeseries="../{id}.txt", tr=2)
    edit(SITE, "data", "features", x="../absent.tsv", y="../y.tsv")
    edit(SITE, out="site.toml/out")
    Path("n0/node.key").chmod(0o644)
    with pytest.raises(InputError, match=r"^9 problems") as refusal:
        fedaudit("check", SITE)
    expected = ["diagnosis is 'ill'", "absent.tsv", "column b", "feature set z", "mode 600", "cannot be written"]
    expected += ["P00000X.txt has 2 rows", "P00002X.txt has 2 rows", "P00003X.txt has 4 regions"]
    assert [text for text in expected if text not in str(refusal.value)] == []


def test_a_check_dials_nothing_writes_only_its_page_and_needs_no_approval(joined):
    before, dialled = files_here(), []
    sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and dialled.append(event))
    said = fedaudit("check", SITE)
    Path("n0/out/approval.html").unlink()
    assert not dialled and files_here() == before
    assert "S0: 60 participants (40 train, 20 test)" in said and "diagnosis: 30 control, 30 patient" in said
    assert "The most that can leave in one run" in said and "sum  [n 1, total 12]  x" in said
    assert "It is not approved" in said


def test_a_header_cannot_steer_the_terminal(joined):
    pd.read_csv("S0.csv", dtype=str).assign(**{"note\x1bc": "a"}).to_csv("S0.csv", index=False)
    said = fedaudit("check", SITE)
    assert "note\ufffdc" in said and "\x1b" not in said


def test_a_site_learns_what_it_would_sit_out(joined, rng):
    edit(SITE, "policy", min_cell=41)
    assert "S0 sits out: the part 'train' of its split has 40 participants" in fedaudit("check", SITE)
    edit(SITE, "policy", min_cell=5)
    write_data(rng, width=90)
    said = " ".join(fedaudit("check", SITE).split())
    assert (
        "x is audited in a projection, and gets no harmonized files, unless every part of the split has 1,800" in said
    )
    Path(SITE).write_text(Path(SITE).read_text().replace("max_columns_per_person = 0.05", ""))
    said = " ".join(fedaudit("check", SITE).split())
    assert "x is analysed only if every part of the split has over 90 people" in said
    assert "[n 1, total 90]" in said, "a larger consortium would get these sums"
    write_data(rng, width=2100)
    with pytest.raises(PolicyError, match=r"(?s)the run stopped.*x has 2100 columns.*allow_wide"):
        fedaudit("check", SITE)


def test_a_site_is_shown_the_notes_about_itself_whatever_their_words(joined):
    site = load_site(Path(SITE))
    study = read_study(site)
    cohorts = inspect_site(site, study, Terminal(quiet=True)).cohorts
    notes = [
        Note(code="sits_out", text="Ours.", sites=("S1", "S0")),
        Note(code="sits_out", text="Theirs, beside S0.", sites=("S1",)),
        Note(code=NOT_COMPUTED, text="For nobody."),
        Note(code="projected", text="Not computed, in words alone."),
    ]
    rehearsal = Rehearsal([], Results.model_construct(coded_notes=notes), [])
    shown = describe_absences(rehearsal, study, Policy(allow_wide=True), cohorts)
    assert list(shown) == ["  - Ours.", "  - For nobody."]


def test_a_check_names_the_dominant_participants_that_the_node_would(joined):
    """With a min_cell of 21, the node keeps its 40 training rows in one half, and has no group of 20 to dominate."""
    edit(STUDY, analyses=["leakage"])
    approval_code = invite_again()
    edit(SITE, "policy", min_cell=21, allow_dominant=True)
    site = load_site(Path(SITE))
    study = read_study(site)
    (as_read,), _ = load_cohorts(study, site.data, ["S0"])
    table = pd.read_csv("x.tsv", sep="\t", index_col=0)
    in_probe_half = as_read.ids[as_read.probes.argmax()]
    table.loc[[person for person, is_probe in zip(as_read.ids, as_read.probes, strict=True) if is_probe]] *= 0.01
    table.loc[in_probe_half, "f00000"] = 1
    table.loc[as_read.ids[(as_read.parts == "test").argmax()], "f00001"] = 1000
    table.to_csv("x.tsv", sep="\t")

    fedaudit("approve", SITE, approval_code)
    at_the_node = SiteNode.open(load_site(Path(SITE))).notes
    in_the_check = notes_on_dominance(site, study, inspect_site(site, study, Terminal(quiet=True)))
    assert in_the_check == at_the_node != []
    assert in_probe_half not in " ".join(in_the_check)
    not_held = NodeData(load_cohorts(study, site.data, ["S0"])[0])
    assert in_probe_half in " ".join(notes_on_dominance(site, study, not_held))


def test_scans_that_wait_for_the_scaling_are_previewed_without_a_trace(deployment, monkeypatch):  # noqa: F811
    monkeypatch.chdir(deployment.folder)
    if not Path("ca.pem").exists():
        issue(Path(), "127.0.0.1")
    deployment.study(scaling="consortium")
    before = files_here()
    said = fedaudit("check", "A.toml")
    (load_site(Path("A.toml")).out / "approval.html").unlink()
    assert "region_histograms" in said and "]  m_untrained" in said and files_here() == before


def test_each_fault_of_the_connection_has_its_message_and_the_coordinator_sees_no_node(joined, monkeypatch):
    study, site = load(Study, Path(STUDY)), load_site(Path(SITE))
    Path("other").mkdir()

    def fails(message, key=None, **change):
        with pytest.raises(FederationError, match=message):
            list(
                connection.try_connection(
                    site.coordinator.model_copy(update=change), (key or load_key(site.key)).public_key()
                )
            )

    with serving(study, study.coordinator) as transport:
        lines = fedaudit("check", SITE, "--connect").splitlines()
        assert [line.partition(":")[0] for line in lines] == ["Address", "Certificate", "Key", "Clock"]
        fails("did not answer", address=f"127.0.0.1:{free_port()}")
        fails("does not vouch", ca=issue(Path("other"), "127.0.0.1").ca)
        fails("not have this node's key", new_key())
        for seconds, message in ((60, r"\d\d seconds ahead"), (-600, r"\d\d\d seconds behind")):
            clock = type("Clock", (), {"now": lambda zone, by=seconds: datetime.now(zone) + timedelta(seconds=by)})
            monkeypatch.setattr(connection, "datetime", clock)
            fails(message)
        assert not transport._link.online()
