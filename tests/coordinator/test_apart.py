"""Whole audits by the real commands, in which no two nodes are ever alive together."""

import pytest

from fedaudit.simulation.deployment import write_deployment
from tests.cli.running import await_line, fedaudit, finish, start
from tests.coordinator.visits import GOES_ON, pooled_data, products

pytestmark = pytest.mark.slow


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")  # as in a simulation, so that sums are rounded alike
    return write_deployment(pooled_data(tmp_path), tmp_path, tmp_path / "sites", print)


def visit(folder, *arguments):
    ended = fedaudit(folder, *arguments, "--once", "--no-report")
    assert ended.returncode in (0, GOES_ON), ended.stderr
    return ended.returncode


def test_by_mailbox_with_one_process_at_a_time(tmp_path, files, simulated):
    expected, results = simulated
    commands = [("serve", files.study_file, "--out", "out"), *(("node", path) for path in files.site_files.values())]
    trips = [{visit(tmp_path, *command, "--mailbox", "box") for command in commands} for _ in range(results.rounds)]
    assert trips == [{GOES_ON}] * (results.rounds - 1) + [{0}]
    assert products(tmp_path / "out", tmp_path / "sites") == expected


@pytest.mark.parametrize("by_mail", [(), ("S1",)], ids=["flower", "mixed"])
def test_with_nodes_that_call_in_one_at_a_time(tmp_path, files, simulated, by_mail):
    expected, results = simulated
    mailbox = ("--mailbox", "box")
    coordinator = start(tmp_path, "serve", files.study_file, "--out", "out", "--no-report", *(by_mail and mailbox))
    try:
        await_line(coordinator, "Listening")
        going_on = list(files.site_files)
        for _ in range(2 * results.rounds):
            for node in list(going_on):
                if visit(tmp_path, "node", files.site_files[node], *(mailbox if node in by_mail else ())) == 0:
                    going_on.remove(node)
        assert not going_on and finish(coordinator).returncode == 0
    finally:
        coordinator.kill()
    assert products(tmp_path / "out", tmp_path / "sites") == expected
