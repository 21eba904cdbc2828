"""Runs through a mailbox, in which no two parties are ever there together."""

import json
import os
import shutil
import time
from dataclasses import replace

import numpy as np
import pytest
import tomlkit

from fedaudit.config.base import load
from fedaudit.config.site import read_study
from fedaudit.config.study import Study
from fedaudit.coordinator.folder import alone_with
from fedaudit.disclosure import gate
from fedaudit.disclosure.handshake import StaleInvitation
from fedaudit.disclosure.quota import AnotherRun
from fedaudit.enrolment.approval import site_approval_code
from fedaudit.errors import Busy
from fedaudit.protocol import messages
from fedaudit.protocol.replies import Reason
from fedaudit.protocol.wire import encode
from fedaudit.simulation.simulate import simulate
from fedaudit.site.loading import load_site
from fedaudit.site.unfinished import alone_in
from fedaudit.terminal import Terminal
from fedaudit.transport.letters import subject_of
from fedaudit.transport.mailbox import CoordinatorMailbox
from tests.coordinator.visits import GOES_ON, Parties, command, pooled_data, products

NODES = ["S0", "S1", "S2"]


def edit(path, change):
    document = tomlkit.parse(path.read_text())
    change(document)
    path.write_text(tomlkit.dumps(document))


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_run_by_mailbox_is_the_simulated_one_and_stays_over(parties, simulated):
    expected, results = simulated
    assert parties.finish() == expected
    assert parties.trips == results.rounds, "a trip out for each round, and none for a receipt"
    assert [parties.handshakes(node) for node in NODES] == [1, 1, 1]
    for node in NODES:
        assert [path.name for path in (parties.state(node) / "journal").iterdir()] == ["index"]

    # The receipts come, and cron goes on calling.
    assert parties.trip() == [0] * 4 and not list(parties.out.glob(".*"))
    before = snapshot(parties.folder)
    assert parties.trip() == [0] * 4 and snapshot(parties.folder) == before
    assert "is over" in command("status", parties.out).text

    # A second run that the coordinator's operator asks for gets the same answers, under the first one's list.
    assert parties.serve("--force").status == GOES_ON
    assert [parties.node(node).status for node in NODES] == [GOES_ON] * 3
    assert parties.finish() == expected
    assert json.loads((parties.state("S0") / "releases.json").read_text())["runs"] == {parties.files.study.digest: 1}


@pytest.mark.parametrize("online", [["S1"], NODES], ids=["mixed", "network"])
def test_pieces_and_slices_cost_no_trips_on_any_route(tmp_path, monkeypatch, simulated, online):
    expected, results = simulated
    monkeypatch.setattr(gate, "SLICE_BYTES", 6000)
    parties = Parties.of(tmp_path, monkeypatch, online=online)
    assert parties.finish() == expected
    assert parties.trips == (results.rounds if parties.by_mail else 1)
    kinds = [entry.message for entry in parties.ledger("S0")]
    rounds_of_statistics = results.rounds - 3
    assert kinds.count("received") > 1 and kinds.count("statistics") > rounds_of_statistics


def test_files_that_are_lost_damaged_foreign_or_stale_change_nothing(tmp_path, monkeypatch, simulated):
    stranger = Parties.of(tmp_path / "other", monkeypatch)
    stranger.go(1)
    parties = Parties.of(tmp_path / "ours", monkeypatch)
    parties.go(1)
    oldest = {direction: parties.letter(direction, "S0").read_bytes() for direction in ("to", "from")}

    def spoilt(direction):
        whole = parties.letter(direction, "S0").read_bytes()
        opposite = "from" if direction == "to" else "to"
        yield from (b"", whole[: len(whole) // 2], whole[:-1], whole + b"\0", oldest[direction], oldest[opposite])
        for place in (30, 200, len(whole) - 40):
            yield whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :]
        yield parties.letter(direction, "S1").read_bytes()
        yield stranger.letter(direction, "S0").read_bytes()

    parties.go(1)
    assert parties.serve().status == GOES_ON
    incoming = parties.letter("to", "S0")
    ledger = parties.ledger("S0")
    for content in list(spoilt("to")):
        incoming.write_bytes(content)
        visit = parties.node("S0")
        assert visit.status == GOES_ON and "Ignored" in visit.text and parties.ledger("S0") == ledger
    incoming.unlink()
    os.mkfifo(incoming)
    assert "Ignored" in parties.node("S0").text

    parties.go(1)
    outgoing = parties.letter("from", "S0")
    answer = outgoing.read_bytes()
    ledger = parties.ledger("S0")
    assert ledger[-1].disclosures
    for content in list(spoilt("from")):
        outgoing.write_bytes(content)
        assert "Round 3 waits for S0." in parties.serve().text
        assert parties.node("S0").status == GOES_ON and outgoing.read_bytes() == answer
    assert parties.ledger("S0") == ledger

    # From here on, the whole mailbox is lost once in each round, the last included.
    for _ in range(simulated[1].rounds - 3):
        parties.serve()
        shutil.rmtree(parties.mailbox)
        parties.trip()
    assert parties.finish() == simulated[0]
    assert parties.handshakes("S0") == 1


def test_nothing_in_the_mailbox_or_the_journal_is_readable(parties):
    parties.go(3)
    stored = [*parties.mailbox.iterdir(), *(parties.state("S0") / "journal").iterdir()]
    assert len(stored) > 10
    for path in stored:
        assert not any(word in path.read_bytes() for word in (b'"kind"', b"diagnosis", b"masking_secret")), path
    assert all(path.stat().st_mode & 0o077 == 0 for path in (parties.state("S0") / "journal").iterdir())


def test_the_ledger_describes_an_outgoing_letter_and_no_other_file(parties):
    parties.go(2)
    site_file = parties.files.site_files["S0"]
    assert "Head counts of S0: " in command("ledger", site_file, "--outgoing", parties.mailbox).text
    parties.go(1)
    outgoing = parties.letter("from", "S0")
    said = command("ledger", site_file, "--outgoing", outgoing)
    assert said.status == 0 and "Verified" in said.text and "Head counts" not in said.text
    assert all(disclosure.statistic in said.text for disclosure in parties.ledger("S0")[-1].disclosures)
    (padded := parties.folder / "padded").write_bytes(outgoing.read_bytes() + b"rows")
    for other in (padded, parties.letter("to", "S0"), parties.letter("from", "S1"), site_file):
        refused = command("ledger", site_file, "--outgoing", other)
        assert refused.status == 2 and "Do not carry it out" in refused.text
    for name in ("ledger.jsonl", "ledger.head"):
        (parties.folder / "sites/S0" / name).write_text("" if name.endswith("l") else "{}")
    assert "not in the ledger" in command("ledger", site_file, "--outgoing", outgoing).text


def test_a_stale_invitation_stops_its_node_alone_and_status_says_so(parties, simulated):
    site_file = parties.files.site_files["S1"]
    current = site_file.read_text()
    old_study = parties.folder / "old.toml"
    shutil.copy(parties.files.study_file, old_study)
    edit(old_study, lambda study: study.update(seed=99))
    edit(site_file, lambda site: site.update(study=str(old_study)))
    stale = load_site(site_file)
    edit(site_file, lambda site: site.update(approved=site_approval_code(stale, read_study(stale))))

    assert command("status", parties.out).status == 2
    parties.serve()
    assert parties.node("S0").status == GOES_ON
    refused = parties.node("S1")
    assert isinstance(refused.error, StaleInvitation) and "seed is 99 here" in refused.text
    assert [entry.message for entry in parties.ledger("S1")] == ["failure"]
    assert parties.serve().status == GOES_ON
    lines = command("status", parties.out).text.splitlines()
    assert "1 have joined and 2 are awaited" in lines[-4]
    assert "has answered" in lines[-3] and Reason.STALE in lines[-2] and "has not joined" in lines[-1]

    site_file.write_text(current)
    parties.go(3)
    parties.serve()
    said = command("status", parties.out).text
    assert "in round 4" in said
    assert "more rounds should follow" in said and said.count("not in the mailbox") == 3
    assert parties.finish() == simulated[0] and parties.handshakes("S0") == 1


def test_a_run_that_has_failed_is_not_begun_again_by_cron(parties, simulated):
    site_file = parties.files.site_files["S1"]
    generous = site_file.read_text()
    edit(site_file, lambda site: site["policy"].update(max_rounds=1))
    parties.go(3)
    assert parties.trip() == [GOES_ON, GOES_ON, 4, GOES_ON]
    assert parties.trip() == [4, 3, 3, 3]
    assert not list((parties.state("S0") / "journal").glob("*"))
    before = snapshot(parties.folder)
    assert parties.trip() == [4, 3, 3, 3] and snapshot(parties.folder) == before
    assert "failed" in command("status", parties.out).text

    site_file.write_text(generous)
    assert parties.serve("--force").status == GOES_ON
    assert [parties.node(node).status for node in NODES] == [GOES_ON] * 3
    assert parties.finish() == simulated[0]


def test_data_that_change_in_mid_run_need_the_operators_of_all_nodes(parties):
    parties.go(4)
    released = parties.released("S1")
    table = parties.files.site_files["S1"].parent / "features-0.npz"
    arrays = dict(np.load(table))
    np.savez(table, **{name: array * 2 if array.dtype.kind == "f" else array for name, array in arrays.items()})
    parties.serve()
    for _ in range(2):
        assert isinstance(parties.node("S1").error, AnotherRun)
    assert parties.released("S1") == released

    assert parties.node("S1", "--new-run").status == GOES_ON
    parties.go(1)
    assert "S1 came back with other data" in parties.serve().text
    parties.go(3)
    parties.serve()
    assert isinstance(parties.node("S0").error, AnotherRun)
    parties.serve()
    assert Reason.ANOTHER_RUN in command("status", parties.out).text
    for node in ("S0", "S2"):
        assert parties.node(node, "--new-run").status == GOES_ON
    assert parties.finish()
    assert len({entry.run for entry in parties.ledger("S0")}) == 2
    assert json.loads((parties.state("S0") / "releases.json").read_text())["runs"] == {parties.files.study.digest: 2}


def test_a_second_process_in_the_same_folder_does_nothing(parties):
    parties.go(2)
    parties.serve()
    with alone_with(parties.out), alone_in(parties.state("S0")):
        before = snapshot(parties.folder)
        assert parties.serve().status == parties.node("S0").status == GOES_ON
        assert isinstance(command("serve", parties.files.study_file, "--out", parties.out).error, Busy)
        assert isinstance(command("node", parties.files.site_files["S0"]).error, Busy)
        assert "The coordinator is running." in command("status", parties.out).text
        assert snapshot(parties.folder) == before
    assert "is not running" in command("status", parties.out).text


@pytest.mark.slow
@pytest.mark.parametrize("study", [None, "[dp]\nepsilon = 4\n"], ids=["exact", "dp"])
def test_every_analysis_asks_the_same_again_at_each_start_of_the_coordinator(tmp_path, monkeypatch, study):
    pooled = replace(pooled_data(tmp_path, study=study), only=())
    parties = Parties.of(tmp_path, monkeypatch, pooled)
    found = parties.finish()
    assert parties.handshakes("S0") == 1 and {"classifiers.tsv", "leakage.tsv"} <= found[0].keys()
    if study is None:
        simulate(pooled, tmp_path / "calm", Terminal(quiet=True), in_process=True, report=False)
        assert found == products(tmp_path / "calm", tmp_path / "calm/sites")


@pytest.mark.parametrize("message", [messages.Abort(reason="of another study"), messages.More()], ids=lambda m: m.kind)
def test_a_letter_of_another_study_does_not_break_the_run_off(parties, message):
    parties.go(2)
    study = parties.files.study
    settings = load(Study, parties.files.study_file).coordinator
    other = CoordinatorMailbox(parties.mailbox, study.model_copy(update={"seed": 99}), settings)
    data = encode(message)
    other.send("S0", bytes(32), subject_of([messages.digest(data)]), time.time_ns() + 10**12, [data])
    ignored = parties.node("S0")
    assert ignored.status == GOES_ON and "another study" in ignored.text
    parties.go(1)
    assert parties.released("S0") and parties.handshakes("S0") == 1


def test_a_new_run_makes_no_old_letter_acceptable_again(parties):
    parties.go(1)
    greeting = parties.letter("to", "S0").read_bytes()
    parties.go(1)
    parties.letter("to", "S0").write_bytes(greeting)
    assert "older than" in parties.node("S0", "--new-run").text


def test_a_new_run_forgets_a_letter_from_a_clock_that_was_ahead(parties):
    parties.go(1)
    standing = parties.state("S0") / "standing.json"
    standing.write_text(json.dumps(json.loads(standing.read_text()) | {"latest_letter": 2 * time.time_ns()}))
    parties.serve()
    assert "older than" in parties.node("S0").text
    assert "Wrote" in parties.node("S0", "--new-run").text
