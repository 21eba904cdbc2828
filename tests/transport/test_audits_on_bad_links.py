"""Whole audits by the real commands, in which every node dials through a relay. Nobody helps, and nothing changes."""

from contextlib import ExitStack

import numpy as np
import pytest

from fedaudit.config.base import load, save
from fedaudit.config.site import Site
from fedaudit.enrolment.approval import site_approval_code
from fedaudit.simulation.deployment import write_deployment
from fedaudit.simulation.pooled import Pooled
from fedaudit.simulation.simulate import simulate
from fedaudit.terminal import Terminal
from fedaudit.transport.flower.certificates import issue, server_tls
from tests.cli.running import start
from tests.consortium import embeddings, people, write_pooled
from tests.transport.relays import ConnectProxy, Cutting, Forgetful, Slow

pytestmark = pytest.mark.slow


def tables_in(out):
    return {path.name: path.read_bytes() for path in (out / "tables").iterdir()}


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    """Pooled data, and the tables of their audit in one process."""
    folder = tmp_path_factory.mktemp("pooled")
    rng = np.random.default_rng(0)
    frame = people(rng, (40, 47, 53))
    write_pooled(folder, frame, embeddings(rng, frame, width=300))
    pooled = Pooled(folder / "participants.tsv", features={"x": folder / "x.tsv"}, only=["permanova", "classifiers"])
    simulate(pooled, folder / "calm", Terminal(quiet=True), in_process=True, report=False)
    return pooled, tables_in(folder / "calm")


@pytest.fixture
def files(tmp_path, undisturbed):
    return write_deployment(undisturbed[0], tmp_path, tmp_path / "sites", print)


def audit(files, address):
    """The tables of a run whose nodes dial this address."""
    folder = files.study_file.parent
    for path in files.site_files.values():
        site = load(Site, path)
        site = site.model_copy(update={"coordinator": site.coordinator.model_copy(update={"address": address})})
        save(site.model_copy(update={"approved": site_approval_code(site, files.study)}), path)
    with ExitStack() as stack:
        commands = [
            ("serve", files.study_file, "--out", "out"),
            *(("node", path) for path in files.site_files.values()),
        ]
        processes = [start(folder, *command, "--no-report") for command in commands]
        for process in processes:
            stack.callback(process.kill)
        for process in processes:
            _, said = process.communicate(timeout=1500)
            assert process.returncode == 0 and "Lost" not in said, said
    return tables_in(folder / "out")


def test_through_a_relay_that_cuts_3_percent_of_its_chunks(files, undisturbed):
    with Cutting(files.study.coordinator.port) as relay:
        assert audit(files, f"127.0.0.1:{relay.port}") == undisturbed[1]
    print(relay.cuts, "cuts in", relay.passed, "bytes")
    assert relay.cuts > 10


def test_through_a_relay_that_loses_a_response_of_each_kind(files, undisturbed):
    settings = files.study.coordinator
    tls = server_tls(settings.certificate, settings.key)
    with Forgetful(settings.port, tls, files.study_file.with_name("ca.pem"), lambda _, n: n % 7 == 1) as relay:
        assert audit(files, f"127.0.0.1:{relay.port}") == undisturbed[1]
    print(len(relay.lost), "responses lost")
    assert len(set(relay.lost)) == 8


def test_through_one_relay_at_40_kb_a_second(files, undisturbed):
    with Slow(files.study.coordinator.port) as relay:
        assert audit(files, f"127.0.0.1:{relay.port}") == undisturbed[1]
    print(relay.passed, "bytes")
    assert relay.passed > 10**6


def test_through_a_proxy_that_wants_a_password(files, undisturbed, environment):
    files.study.coordinator.key.unlink()
    issue(files.study_file.parent, "coordinator.invalid")
    with ConnectProxy(files.study.coordinator.port, login="me:s3cret") as proxy:
        environment(
            HTTPS_PROXY=f"http://me:s3cret@127.0.0.1:{proxy.port}",
            ALL_PROXY=f"socks5://127.0.0.1:{proxy.port}",
            no_proxy="[::1],fd00::/8",
        )
        assert audit(files, "coordinator.invalid:443") == undisturbed[1]
    assert set(proxy.asked) == {"coordinator.invalid:443"}
