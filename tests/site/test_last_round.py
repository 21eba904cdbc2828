"""What a node answers when it cannot store a run's results. The answer must not depend on its participants."""

import errno
import os
import shutil
from types import SimpleNamespace

import pytest

from fedaudit.errors import FedauditError
from fedaudit.site import node as node_module
from fedaudit.site import outputs
from tests.consortium import consortium, embeddings, people


@pytest.fixture
def group(tmp_path, rng):
    frame = people(rng)
    return consortium(tmp_path, frame, embeddings(rng, frame, 4), analyses=["cohort"])


def raising(error):
    def fail(*_):
        raise error

    return fail


DISK_FULL = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def last_reply(group, name="S0"):
    return group.nodes[name].ledger.entries()[-1].message


@pytest.mark.parametrize("error", [DISK_FULL, ValueError("a value of some participant")], ids=["disk", "values"])
def test_a_failure_on_the_rows_gets_a_receipt_and_only_the_operator_is_told(group, monkeypatch, error):
    monkeypatch.setattr(outputs, "write_harmonized", raising(error))
    group.run()
    assert last_reply(group) == "received" and group.nodes["S0"].node.cause is error
    assert (group.out / "node-0/consortium/results.json").exists()


@pytest.mark.parametrize("rows_fail", [False, True])
def test_a_table_that_cannot_be_written_does_not_tell_whether_the_rows_failed(group, monkeypatch, rows_fail):
    monkeypatch.setattr(outputs, "write_tables", raising(OSError(errno.ENAMETOOLONG, "File name too long")))
    if rows_fail:
        monkeypatch.setattr(outputs, "harmonize_sites", raising(ValueError()))
    with pytest.raises(FedauditError):
        group.run()
    assert last_reply(group) == "failure"


def test_a_disk_without_room_is_reported_before_the_rows_are_touched(group, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=100))
    monkeypatch.setattr(outputs, "harmonize_sites", raising(AssertionError("the rows were touched")))
    with pytest.raises(FedauditError):
        group.run()
    assert last_reply(group) == "failure" and group.nodes["S0"].node.cause.errno == errno.ENOSPC


def test_no_disk_error_is_reported_once_the_rows_have_been_touched(group, monkeypatch):
    """What the first try left on the disk depends on the rows, so a second could measure it."""
    for local in group.nodes.values():
        monkeypatch.setattr(local.node, "_dismiss", lambda: None)
    results = group.run()
    monkeypatch.setattr(node_module, "write_results", raising(DISK_FULL))
    assert group.run().tables == results.tables
    assert last_reply(group) == "received" and group.nodes["S0"].node.cause is DISK_FULL
