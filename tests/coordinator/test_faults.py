"""Faults of nodes and coordinators that live for one message each, by mailbox and by network.

``test_resuming.py`` has those of the transport within one process.
"""

import errno
import itertools
import os
import shutil
from pathlib import Path

import pytest

from fedaudit.coordinator.checkpoint import Checkpoint
from fedaudit.disclosure import gate
from fedaudit.disclosure.ledger import Ledger
from fedaudit.disclosure.summary import summarize
from fedaudit.disclosure.tally import Tally
from fedaudit.site.journal import Journal
from fedaudit.transport import post
from fedaudit.transport.mailbox import NodeMailbox
from fedaudit.transport.outbox import Outbox
from tests.coordinator.visits import GOES_ON, Parties


class Killed(BaseException):
    pass


@pytest.fixture(params=[[], ["S0", "S1", "S2"]], ids=["mailbox", "network"])
def parties(request, tmp_path, monkeypatch):
    monkeypatch.setattr(post, "RETRY_SECONDS", 0)
    return Parties.of(tmp_path, monkeypatch, online=request.param)


def slow(*cases):
    return [pytest.param(case, marks=pytest.mark.slow) for case in cases]


def kill_before(patch, owner, method, call):
    """Kill whichever party makes this call of the method."""
    real = getattr(owner, method)
    calls = itertools.count(1)

    def dying(*arguments, **options):
        if next(calls) == call:
            raise Killed
        return real(*arguments, **options)

    patch.setattr(owner, method, dying)


def run_into(parties, monkeypatch, *moment):
    with monkeypatch.context() as patch, pytest.raises(Killed):
        kill_before(patch, *moment)
        parties.finish()


def assert_within_the_list(parties):
    for node in parties.files.site_files:
        summary = summarize(parties.ledger(node))
        assert summary.released and not summary.beyond_the_list()


def test_a_node_that_is_killed_between_any_two_of_its_writes(parties, monkeypatch, simulated):
    # Three nodes answer in each round, so the first of these is in round 3.
    run_into(parties, monkeypatch, Ledger, "record", 8)
    run_into(parties, monkeypatch, Tally, "add_round", 2)
    if parties.by_mail:
        run_into(parties, monkeypatch, NodeMailbox, "answer", 2)
    assert parties.handshakes("S0") == 1, "so far, the masks had covered nothing that left, or the reply was stored"
    run_into(parties, monkeypatch, Journal, "commit", 2)
    assert parties.finish() == simulated[0]
    assert parties.handshakes("S0") == 2
    assert_within_the_list(parties)


def test_a_coordinator_that_is_killed_between_any_two_of_its_writes(parties, monkeypatch, simulated):
    run_into(parties, monkeypatch, Outbox, "add_reply", 2)
    run_into(parties, monkeypatch, Outbox, "add_reply", 4)
    run_into(parties, monkeypatch, Checkpoint, "save_position", 1)
    run_into(parties, monkeypatch, Outbox, "add_reply", 2)
    run_into(parties, monkeypatch, Checkpoint, "save", 1)
    run_into(parties, monkeypatch, Outbox, "begin", 1)
    assert parties.handshakes("S0") == 1 and not summarize(parties.ledger("S0")).repeats
    run_into(parties, monkeypatch, Checkpoint, "save_position", 1)
    run_into(parties, monkeypatch, Checkpoint, "remove", 1)
    assert parties.finish() == simulated[0]
    assert not summarize(parties.ledger("S0")).repeats


@pytest.mark.parametrize(
    "damaged", ["journal/*", *slow(".checkpoint/*", ".checkpoint/[0-9a-f]*", ".checkpoint/outbox/*")]
)
def test_damaged_files_only_cost_rounds(tmp_path, monkeypatch, simulated, damaged):
    parties = Parties.of(tmp_path, monkeypatch, online=["S0", "S2"])
    parties.go(4)
    paths = [path for folder in (parties.out, parties.state("S1")) for path in folder.glob(damaged) if path.is_file()]
    assert paths
    for path in paths:
        path.write_bytes(path.read_bytes()[:-8])
    assert parties.finish() == simulated[0]
    assert parties.handshakes("S0") == (1 if "outbox" in damaged else 2)


def test_every_reply_is_lost_once_and_comes_again_unchanged(tmp_path, monkeypatch, simulated):
    monkeypatch.setattr(gate, "SLICE_BYTES", 6000)
    parties = Parties.of(tmp_path, monkeypatch, online=["S0", "S1", "S2"])
    lost = {}

    def carry(node, message, answer):
        reply = answer(message)
        if node == "S1" and message not in lost:
            lost[message] = reply
            return None
        assert node != "S1" or reply == lost[message]
        return reply

    parties.link.carry = carry
    assert parties.finish() == simulated[0]
    assert len(lost) == len(parties.ledger("S1")) + 1, "one entry for each message but the dismissal"


@pytest.mark.parametrize(
    "where", ["journal", "consortium", *slow("ledger.jsonl", "releases.json", "outbox", "mailbox")]
)
def test_a_disk_that_fills_in_mid_run(tmp_path, monkeypatch, simulated, where):
    parties = Parties.of(tmp_path, monkeypatch)
    opened = Path.open

    def refuse(path, mode="r", *arguments, **options):
        if mode[0] in "wa" and path.is_relative_to(tmp_path) and where in str(path.relative_to(tmp_path)):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path))
        return opened(path, mode, *arguments, **options)

    parties.go(simulated[1].rounds - 1 if where == "consortium" else 3)
    parties.serve()
    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", refuse)
        visits = [parties.node("S1"), parties.serve()]
    assert any(visit.status in (2, 3) and os.strerror(errno.ENOSPC) in visit.text for visit in visits)
    assert parties.finish() == simulated[0]
    assert_within_the_list(parties)


@pytest.mark.slow
def test_a_node_changes_its_route_in_mid_round(tmp_path, monkeypatch, simulated):
    parties = Parties.of(tmp_path, monkeypatch, online=["S0"])
    parties.go(3)
    parties.link.present = set()
    parties.by_mail.append("S0")
    shutil.rmtree(parties.mailbox)
    assert parties.serve().status == GOES_ON
    assert parties.finish() == simulated[0] and parties.handshakes("S0") == 1
