"""What a node answers when it cannot store a run's results. The answer must not depend on its participants."""

import errno
import shutil
from types import SimpleNamespace

import pytest

from fedaudit.coordinator.rounds import Rounds
from fedaudit.coordinator.run import coordinate
from fedaudit.errors import FedauditError, InputError
from fedaudit.protocol.site_data import SiteData
from fedaudit.protocol.wire import Malformed
from fedaudit.site import outputs
from fedaudit.site.message_loop import Node
from tests.consortium import consortium, embeddings, people


@pytest.fixture
def group(tmp_path, rng):
    frame = people(rng)
    return consortium(tmp_path, frame, embeddings(rng, frame, 4), analyses=["cohort"])


def raising(error):
    def fail(*_):
        raise error

    return fail


def last_reply(group):
    return group.nodes["S0"].ledger.entries()[-1].message


def run_without_writing(group):
    return coordinate(group.study, group.transport(), lambda _: None)


def test_the_last_round_puts_no_row_through_a_view(group, monkeypatch):
    """So neither a failure nor the time taken can tell the coordinator about a value."""
    touched = []
    finish, evaluate = Node._finish, SiteData.evaluate

    def watched_finish(node, message):
        monkeypatch.setattr(SiteData, "evaluate", lambda *arguments: touched.append(1) or evaluate(*arguments))
        finish(node, message)

    monkeypatch.setattr(Node, "_finish", watched_finish)
    run_without_writing(group)
    assert group.nodes["S0"].node.done and not touched and not (group.out / "node-0/harmonized").exists()
    group.nodes["S0"].write_harmonized()
    assert touched and (group.out / "node-0/harmonized/x_combat.tsv").exists()


def test_a_failure_on_the_rows_is_told_to_the_operator_alone(group, monkeypatch):
    monkeypatch.setattr(outputs, "harmonize_sites", raising(ValueError("a value of some participant")))
    run_without_writing(group)
    with pytest.raises(InputError, match="harmonized features could not be written"):  # systemd restarts no such node
        group.nodes["S0"].write_harmonized()
    assert last_reply(group) == "received" and (group.out / "node-0/consortium/results.json").exists()


def test_a_disk_without_room_is_reported_in_time(group, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=100))
    with pytest.raises(FedauditError):
        group.run()
    assert last_reply(group) == "failure" and group.nodes["S0"].node.cause.errno == errno.ENOSPC


def test_the_coordinator_cannot_choose_how_much_room_is_asked_for(group, monkeypatch):
    finish = Rounds.finish
    monkeypatch.setattr(
        Rounds, "finish", lambda rounds, results, views: finish(rounds, results, {"combat": 400 * views["combat"]})
    )
    group.run()
    assert isinstance(group.nodes["S0"].node.cause, Malformed) and last_reply(group) == "received"
