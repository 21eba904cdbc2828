"""The app on a stock SuperLink and stock SuperNodes, started with Flower's own commands, on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from fedaudit.processes import free_port
from fedaudit.simulation.deployment import write_deployment
from fedaudit.simulation.pooled import Pooled
from fedaudit.simulation.simulate import simulate
from fedaudit.terminal import Terminal
from tests.cli.running import fedaudit, finish, start
from tests.consortium import embeddings, people, write_pooled

pytestmark = pytest.mark.slow
SWITCHED_OFF = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
}


def wait_for(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.5)


class Flower(ExitStack):
    """A SuperLink with TLS. Each process has a FLWR_HOME of its own, which names no other SuperLink."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.address = f"127.0.0.1:{free_port()}"

    def environment(self, name):
        home = self.folder / f"flwr-{name}"
        home.mkdir(exist_ok=True)
        (home / "config.toml").write_text(
            f'[superlink]\ndefault = "test"\n[superlink.test]\naddress = "{self.address}"\n'
            f'root-certificates = "{self.folder / "ca.pem"}"\n'
        )
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        return {**os.environ, **SWITCHED_OFF, "FLWR_HOME": str(home), "PATH": path}

    def start(self, name, *command):
        log = self.enter_context((self.folder / f"{name}.log").open("w"))
        process = subprocess.Popen(
            command, cwd=self.folder, env=self.environment(name), stdout=log, stderr=log, start_new_session=True
        )
        self.callback(process.wait)
        self.callback(os.killpg, process.pid, signal.SIGKILL)

    def start_superlink(self):
        host, port = self.address.split(":")
        tls = ["--ssl-ca-certfile=ca.pem", "--ssl-certfile=server.pem", "--ssl-keyfile=server.key"]
        self.start("superlink", "flower-superlink", f"--host={host}", f"--port={port}", *tls)

        def listens():
            with suppress(OSError), socket.create_connection((host, port)):
                return True

        wait_for(listens)

    def start_supernode(self, name, site_file):
        way = [f"--superlink={self.address}", "--root-certificates=ca.pem", "--host=127.0.0.1", f"--port={free_port()}"]
        self.start(name, "flower-supernode", *way, "--node-config", f"fedaudit-site='{site_file}'")

    def flwr(self, *arguments):
        ended = subprocess.run(
            ["flwr", *arguments],
            cwd=self.folder,
            env=self.environment("cli"),
            capture_output=True,
            text=True,
            timeout=1500,
        )
        assert ended.returncode == 0, ended.stdout + ended.stderr
        return ended.stdout

    def run(self, config):
        """What the run printed, and how Flower lists it afterwards."""
        printed = self.flwr("run", "app", "--stream", "--run-config", config)
        runs = json.loads(self.flwr("list", "--format", "json"))["runs"]
        return printed, max(runs, key=lambda run: run["pending-at"])


@pytest.mark.parametrize("default_nodes", [[], ["S2"]], ids=["stock", "mixed"])
def test_an_audit_on_stock_flower_gives_the_tables_of_simulate(tmp_path, rng, default_nodes):
    frame = people(rng, (40, 47, 53))
    write_pooled(tmp_path, frame, embeddings(rng, frame))
    pooled = Pooled(tmp_path / "participants.tsv", features={"x": tmp_path / "x.tsv"}, only=["permanova"])
    files = write_deployment(pooled, tmp_path, tmp_path / "sites", print)
    assert fedaudit(tmp_path, "init", "flower", "app").returncode == 0
    config = f"study='{files.study_file}' out='{tmp_path / 'out'}' report=false"

    with Flower(tmp_path) as flower:
        flower.start_superlink()
        dialling = [start(tmp_path, "node", files.site_files[name]) for name in default_nodes]
        for node in dialling:
            flower.callback(node.kill)
        for name, site_file in files.site_files.items():
            if name not in default_nodes:
                flower.start_supernode(name, site_file)
        printed, run = flower.run(config)
        assert run["status"] == "finished:completed" and "The run is complete" in printed, printed
        assert [finish(node).returncode for node in dialling] == [0] * len(dialling)
        wait_for(lambda: all((tmp_path / "sites" / name / "report.html").exists() for name in files.site_files))

        # `flwr run` exits with 0 whatever happens. Here the output folder is taken.
        printed, run = flower.run(config)
        assert run["status"] == "finished:failed" and "already holds" in run["status-details"]

    simulate(pooled, tmp_path / "calm", Terminal(quiet=True), in_process=True, report=False)
    for folder in ("tables", "sites/S0/harmonized"):
        expected = sorted((tmp_path / "calm" / folder).glob("*.tsv"))
        found = tmp_path / ("out/tables" if folder == "tables" else folder)
        assert expected and [path.read_bytes() for path in expected] == [
            (found / p.name).read_bytes() for p in expected
        ]
    assert not list((tmp_path / "out").glob(".*"))
    assert "Verified" in fedaudit(tmp_path, "ledger", files.site_files["S0"]).stdout
