"""Faults at chosen moments, in one process. Each ends in the undisturbed result or in a clear refusal."""

import errno
import itertools
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from fedaudit.coordinator.checkpoint import Checkpoint
from fedaudit.coordinator.run import coordinate
from fedaudit.disclosure import gate
from fedaudit.disclosure.ledger import read_ledger
from fedaudit.errors import FedauditError, InputError
from fedaudit.protocol.replies import Reply, Slice
from fedaudit.protocol.wire import decode
from fedaudit.stats import krylov, pca, permutation
from fedaudit.transport.base import Lost, Suspended
from fedaudit.transport.in_process import InProcess
from tests.consortium import consortium, embeddings, people


class Killed(BaseException):
    pass


class Flaky(InProcess):
    """Calls ``fault`` when S1 has worked out a reply, before it arrives. A lost S1 is started again."""

    def __init__(self, group, fault=lambda number: None):
        self.group, self.fault, self.numbers = group, fault, itertools.count(1)
        super().__init__(group.transport()._handlers)

    def exchange(self, nodes, message):
        number = next(self.numbers)
        for node, reply in super().exchange(nodes, message):
            if node == "S1":
                self.fault(number)
            yield node, reply

    def recover(self, nodes, lost):
        self.group.restart("S1")


def at(moments, error):
    def fault(number):
        if number in moments:
            raise error

    return fault


def run(group, fault=lambda number: None, checkpoint=None):
    if checkpoint:
        checkpoint = Checkpoint(checkpoint, group.study)
        checkpoint.begin()
    results = coordinate(group.study, Flaky(group, fault), lambda _: None, checkpoint=checkpoint)
    group.write_harmonized()
    return results


def make(folder, change=lambda x: x, **settings):
    rng = np.random.default_rng(0)
    frame = people(rng, (40, 47, 53, 61, 44, 50, 52))
    x = change(embeddings(rng, frame, 40))
    return consortium(folder, frame, x, **{"analyses": ["permanova", "projections"], **settings})


def outcome(results, group):
    files = {path.relative_to(group.out): path.read_bytes() for path in group.out.glob("*/harmonized/*")}
    assert len(files) == 7
    return results.tables, results.notes, results.rounds, files


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    group = make(tmp_path_factory.mktemp("undisturbed"))
    return outcome(run(group), group), group


def released(group, node=0):
    return [d.model_dump_json() for e in read_ledger(group.out / f"node-{node}/ledger.jsonl") for d in e.disclosures]


def figures_of_s1(group):
    folder = group.out / "node-1/figures"
    if not folder.exists():
        group.nodes["S1"].write_report()
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("moments", [[1], [2], [3], [4], [6, 7, 9, 13], "last"], ids=str)
def test_a_node_that_is_killed_and_restarted(tmp_path, undisturbed, moments):
    expected, calm = undisturbed
    group = make(tmp_path)
    assert outcome(run(group, at([expected[2]] if moments == "last" else moments, Lost("S1"))), group) == expected
    for node in (0, 1):
        assert set(released(group, node)) == set(released(calm, node)), "nothing new has left"
    assert all(local.node.done and not local.node.error for local in group.nodes.values())
    assert figures_of_s1(group) == figures_of_s1(calm) != {}


def test_a_repeated_round_has_new_masks(tmp_path):
    group = make(tmp_path)
    run(group, at([3], Lost("S1")))
    first, again, *_ = [r for data in group.sent["S0"] if isinstance(r := decode(Reply, data).root, Slice)]
    assert [segment.layout for segment in first.segments] == [segment.layout for segment in again.segments]
    assert all(a.data[:8] != b.data[:8] for a, b in zip(first.segments, again.segments, strict=True) if not a.site)


def test_a_node_that_is_lost_between_slices(tmp_path, monkeypatch):
    # The noise in a share's last digits is drawn slice by slice, so both runs need the same slices.
    monkeypatch.setattr(gate, "SLICE_BYTES", 8000)
    calm = make(tmp_path / "calm")
    faulty = make(tmp_path / "faulty")
    assert outcome(run(faulty, at([12, 31, 60], Lost("S1"))), faulty) == outcome(run(calm), calm)


def test_a_node_that_restarts_unnoticed(tmp_path, undisturbed):
    group = make(tmp_path)
    assert outcome(run(group, lambda number: number == 6 and group.restart("S1")), group) == undisturbed[0]


def test_a_restart_within_a_wide_pca_changes_nothing(tmp_path, monkeypatch):
    for module in (krylov, pca, permutation):
        monkeypatch.setattr(module, "NARROW", 10)
    settings = {"analyses": ["leakage"], "harmonizers": {}, "components": 3}
    calm = run(make(tmp_path / "calm", **settings))
    assert "directions" in [row["release"] for row in calm.tables["membership"]]
    assert run(make(tmp_path / "faulty", **settings), at([6], Lost("S1"))).tables == calm.tables


@pytest.mark.parametrize("damage", ["none", "truncated", "flipped", "index"])
def test_a_coordinator_that_is_killed_and_restarted(tmp_path, undisturbed, damage):
    expected, calm = undisturbed
    group, folder = make(tmp_path), tmp_path / "checkpoint"
    with pytest.raises(Killed):
        run(group, at([7], Killed), folder)
    assert not any(local.node.done for local in group.nodes.values())
    for path in folder.iterdir():
        data = path.read_bytes()
        if damage != "none" and (damage == "index") == (path.name == "run.json"):
            path.write_bytes(data[:60] + bytes([data[60] ^ 1]) + data[61:] if damage == "flipped" else data[:-8])
    assert outcome(run(group, checkpoint=folder), group) == expected
    assert set(released(group)) == set(released(calm)) and not folder.exists()
    # S3 answers after S1, so it was not asked in the round that broke off.
    assert (released(group, 3) == released(calm, 3)) == (damage == "none")


def test_answers_are_not_reused_once_the_data_have_changed(tmp_path):
    group, folder = make(tmp_path / "a"), tmp_path / "checkpoint"
    with pytest.raises(Killed):
        run(group, at([7], Killed), folder)
    changed = make(tmp_path / "b", np.tanh)
    expected = run(changed).tables
    for name, cohort in zip(group.openers, changed.cohorts, strict=True):
        group.openers[name].args[-1][:] = [cohort]
    group.restart()
    assert run(group, checkpoint=folder).tables == expected


def test_a_node_that_comes_back_with_other_data(tmp_path):
    group = make(tmp_path / "a")
    group.openers["S1"].args[-1][:] = [make(tmp_path / "b", np.tanh).cohorts[1]]
    with pytest.raises(Suspended, match="S1 came back with other data"):
        run(group, at([8], Lost("S1")))


def test_a_node_that_keeps_failing_is_given_up(tmp_path):
    with pytest.raises(Suspended, match="broke off 12 times"):
        run(make(tmp_path), at(range(5, 1000), Lost("S1")))


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS], ids=errno.errorcode.get)
@pytest.mark.parametrize("where", ["ledger.jsonl", "history.json", "consortium", "checkpoint"])
def test_a_disk_that_fills_or_turns_read_only(tmp_path, undisturbed, monkeypatch, code, where):
    group, folder, opened = make(tmp_path), tmp_path / "checkpoint", Path.open

    def refuse(path, mode="r", *arguments, **options):
        if where in str(path.relative_to(tmp_path)) if path.is_relative_to(tmp_path) and mode[0] in "wa" else False:
            raise OSError(code, os.strerror(code), str(path))
        return opened(path, mode, *arguments, **options)

    with monkeypatch.context() as patch, pytest.raises(FedauditError) as caught:
        transport = Flaky(group, lambda number: number == 2 and patch.setattr(Path, "open", refuse))
        transport.recover = InProcess.recover.__get__(transport)
        (checkpoint := Checkpoint(folder, group.study)).begin()
        coordinate(group.study, transport, lambda _: None, checkpoint=checkpoint)
    assert os.strerror(code) in f"{caught.value} {group.nodes['S6'].node.error}"
    for number, name in enumerate(group.nodes):
        assert len(group.sent[name]) == len(read_ledger(tmp_path / f"node-{number}/ledger.jsonl")), "all is recorded"
    group.restart()
    assert outcome(run(group, checkpoint=folder), group) == undisturbed[0]


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("ledger.jsonl", lambda data: data[:-20], "ends in the middle of line"),
        ("ledger.jsonl", lambda data: b"".join(data.splitlines(keepends=True)[:-2]), "it had .* lines, and has"),
        ("ledger.jsonl", lambda data: b"", "and has 0"),
        ("ledger.jsonl", lambda data: data.split(b"\n", 1)[1], "just before line 1"),
        ("ledger.jsonl", lambda data: data.replace(b'"left_out":0', b'"left_out":1'), "just before line 3"),
        ("ledger.jsonl", lambda data: b'"slice"'.join(data.rsplit(b'"received"', 1)), "was changed"),
        ("ledger.head", lambda data: data[:-5], "damaged"),
        ("history.json", lambda data: data[:-5], "damaged"),
    ],
)
def test_a_damaged_record_stops_the_node_and_is_left_as_it_is(tmp_path, undisturbed, name, damage, message):
    shutil.copytree(undisturbed[1].out / "node-1", tmp_path / "node-1")
    path = tmp_path / "node-1" / name
    path.write_bytes(damaged := damage(path.read_bytes()))
    with pytest.raises(InputError, match=message):
        make(tmp_path)
    assert path.read_bytes() == damaged


def test_a_line_that_a_crash_cut_short_never_left_and_is_dropped(tmp_path, undisturbed):
    shutil.copytree(undisturbed[1].out / "node-1", tmp_path / "node-1")
    whole = (path := tmp_path / "node-1/ledger.jsonl").read_bytes()
    path.write_bytes(whole + b'{"format_version":1,"time":"20')
    make(tmp_path)
    assert path.read_bytes() == whole
