"""From nothing to a finished audit, by the two role pages."""

import shutil
import tempfile
from pathlib import Path

import pytest

from fedaudit.processes import free_port
from tests.enrolment.pages import NODES, federated_pseudo_f, follow_the_pages, pooled_pseudo_f

IPV6_PROBE = ("socket.bind", "::1", 0)


@pytest.fixture(scope="module")
def audit(shared):
    folder, port = Path(tempfile.mkdtemp()), free_port()  # pytest's own folders are closed to other users
    try:
        folder.chmod(0o755)
        yield *follow_the_pages(folder, shared / "data/adhd200", f"127.0.0.1:{port}"), port
    finally:
        shutil.rmtree(folder)


def test_the_pages_lead_to_the_pooled_answer(audit, shared):
    coordinator, operators, _ = audit
    n, expected = pooled_pseudo_f(shared / "data/adhd200")
    assert federated_pseudo_f(coordinator) == (n, pytest.approx(expected, rel=1e-9))
    assert (coordinator.folder / "results/report.html").is_file()
    for node, operator in operators.items():
        assert (operator.folder / node / "out/report.html").is_file()
        assert all(f"  {site}: " in operator.said for site in NODES[node])
        assert operator.said.count("allow_wide is set") == 2, "by the check and the node"
        assert "Key: it is on the coordinator's roster." in operator.said


def test_nobody_needs_root_or_a_home(audit):
    for person in (audit[0], *audit[1].values()):
        assert 0 not in {user for _, _, user in person.sockets()}
        assert not list((person.folder / "home").iterdir()) and not list((person.folder / "tmp").iterdir())
        assert "Traceback" not in person.said and str(person.folder / "home") not in person.said


def test_nodes_dial_the_coordinator_alone_and_the_coordinator_dials_only_itself(audit):
    coordinator, operators, port = audit
    for operator in operators.values():
        # On import, urllib3 binds a socket to see whether there is IPv6, and closes it.
        assert {(event, *where) for event, where, _ in operator.sockets()} - {IPV6_PROBE} == {
            ("socket.getaddrinfo", "127.0.0.1", port),
            ("socket.connect", "127.0.0.1", port),
        }
    assert {where[0] for event, where, _ in coordinator.sockets() if (event, *where) != IPV6_PROBE} == {"127.0.0.1"}
