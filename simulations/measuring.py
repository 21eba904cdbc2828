"""Generated consortia, and the time, memory and traffic of this code and of the first release. Needs psutil and git."""

import io
import json
import os
import re
import resource
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import psutil

from fedaudit.files import write_table
from fedaudit.inputs.feature_tables import FeatureSet, write_features

LATENCY = 0.1
"""Seconds for a round trip on a site's link."""
BANDWIDTH = 50e6 / 8
"""Bytes a second on that link."""
TRIPS = 5
"""HTTP requests for one message and its reply: three to fetch it, and two to send the reply."""
FIRST_RELEASE = "861c0d7"
"""The commit that benchmarks compare with."""
THIS_CODE = Path(__file__).resolve().parent.parent
"""The folder that holds this checkout's package."""


@contextmanager
def first_release() -> Iterator[Path]:
    """A temporary folder that holds the first release's package, to give as ``code`` to `timed` or `measure`."""
    command = ["git", "archive", FIRST_RELEASE, "fedaudit"]
    archive = subprocess.run(command, cwd=THIS_CODE, check=True, stdout=subprocess.PIPE).stdout
    with tempfile.TemporaryDirectory() as folder, tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
        yield Path(folder)


@cache
def _compile(code: Path) -> None:
    """An installed package is compiled already, so compiling is no part of its time."""
    subprocess.run([sys.executable, "-m", "compileall", "-q", code / "fedaudit"], check=True)


def _start_python(arguments: Sequence[object], code: Path, stdout: int) -> "subprocess.Popen[str]":
    """Start Python so that it, and each process that it starts, imports fedaudit from the folder ``code``."""
    command = [sys.executable, "-P", *map(str, arguments)]
    folders = os.pathsep.join([str(code), str(Path(__file__).resolve().parent)])
    return subprocess.Popen(command, env={**os.environ, "PYTHONPATH": folders}, stdout=stdout, text=True)


@dataclass(frozen=True)
class Timed:
    seconds: float
    cpu_seconds: float
    """Of the process, and of the processes that it waited for."""
    output: str


def timed(*arguments: object, code: Path = THIS_CODE) -> Timed:
    """Run Python with these arguments, such as ``"-m", "fedaudit", ...`` or a script, start-up included."""
    _compile(code)
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    started = time.monotonic()
    run = _start_python(arguments, code, subprocess.PIPE)
    output, _ = run.communicate()
    seconds = time.monotonic() - started
    if run.returncode:
        sys.exit(run.returncode)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return Timed(seconds, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, output)


def generate(folder: Path, sizes: Sequence[int], widths: Mapping[str, int]) -> list[str]:
    """Sixty factors of falling size, shifted by site, under noise. Returns the arguments that name the files."""
    rng = np.random.default_rng(0)
    sites = np.repeat(range(len(sizes)), sizes)
    ids = tuple(map(str, range(len(sites))))
    rows: list[list[object]] = [["participant_id", "site", "age", "sex", "diagnosis"]]
    for number, site in enumerate(sites):
        sex = "F" if number % 4 < 2 else "M"
        diagnosis = "b" if number % 2 else "a"
        rows.append([number, f"S{site}", f"{rng.uniform(10, 60):.1f}", sex, diagnosis])
    write_table(folder / "people.tsv", rows)
    factors = rng.normal(size=(len(ids), 60)) + rng.normal(size=(len(sizes), 60))[sites] / 2
    arguments = ["--participants", str(folder / "people.tsv")]
    for name, width in widths.items():
        x = factors / np.arange(2, 62) ** 0.8 @ rng.normal(size=(60, width))
        x += rng.normal(size=x.shape)
        write_features(FeatureSet(ids, tuple(map(str, range(width))), x), folder / f"{name}.npz")
        arguments += ["--features", f"{name}={folder / name}.npz"]
    return arguments


@dataclass(frozen=True)
class Measured:
    seconds: float
    rounds: int
    coordinator: float
    """Peak resident bytes of ``serve``, plus those of its SuperLink, whenever each occurred."""
    node: float
    traffic: Mapping[str, tuple[int, int, int]]
    """Each node's messages, bytes up and bytes down."""
    notes: Sequence[str]

    def report(self) -> None:
        messages, up, down = np.max([*self.traffic.values()], axis=0)
        print(f"{self.rounds} rounds in {self.seconds:.0f} s")
        print(f"Peak memory: coordinator {self.coordinator / 1e9:.2f} GB, largest node {self.node / 1e9:.2f} GB")
        print(f"Most for a node: {messages} messages, {up / 1e6:.1f} MB up, {down / 1e6:.1f} MB down")
        link = messages * TRIPS * LATENCY + (up + down) / BANDWIDTH
        print(f"Calculated for links of 100 ms and 50 Mbit/s: {link:.0f} s on the network")
        for note in self.notes:
            print(note)
        sys.stdout.flush()


def _peak(process: psutil.Process) -> int:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return max(int(kilobytes) * 1024 for kilobytes in re.findall(r"Vm(?:HWM|RSS):\s*(\d+)", status) or ["0"])


def _role(process: psutil.Process) -> str:
    """Forks share their command line, so those are told apart by the log that they print to."""
    log = Path(f"/proc/{process.pid}/fd/1").readlink().name
    if log == "node.log" or "node" in process.cmdline():
        return "node"
    if log in ("coordinator.log", "superlink.log") or "serve" in process.cmdline():
        return "coordinator"
    return "other"


def measure(arguments: Sequence[str], out: Path, code: Path = THIS_CODE) -> Measured:
    """Run ``fedaudit simulate`` with these arguments, and look at its processes twice a second."""
    _compile(code)
    started = time.monotonic()
    peaks: dict[tuple[str, int], int] = {}
    watched: dict[psutil.Process, str] = {}
    command = ["-m", "fedaudit", "--quiet", "simulate", *arguments, "--out", out]
    run = _start_python(command, code, subprocess.DEVNULL)
    while run.poll() is None:
        with suppress(psutil.Error, OSError):
            if sum(role == "coordinator" for role in watched.values()) < 2:
                children = psutil.Process(run.pid).children(recursive=True)
                watched = {child: _role(child) for child in children}
        for process, role in watched.items():
            with suppress(OSError):
                peaks[role, process.pid] = max(peaks.get((role, process.pid), 0), _peak(process))
        with suppress(subprocess.TimeoutExpired):
            run.wait(0.5)
    if run.returncode:
        sys.exit(run.returncode)
    seconds = time.monotonic() - started
    results = json.loads((out / "results.json").read_text())
    ledgers = {path.parent.name: len(path.read_bytes().splitlines()) for path in out.glob("sites/*/ledger.jsonl")}
    return Measured(
        seconds=seconds,
        rounds=results["rounds"],
        coordinator=sum(peak for (role, _), peak in peaks.items() if role == "coordinator"),
        node=max((peak for (role, _), peak in peaks.items() if role == "node"), default=0),
        traffic={
            node: (ledgers[node], summary["bytes_sent"], summary["bytes_received"])
            for node, summary in results["provenance"]["nodes"].items()
        },
        notes=results["notes"],
    )
