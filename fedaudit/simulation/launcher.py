"""One process that imports what a coordinator and its nodes need, and then forks a process for each of them.

Importing takes a node longer than a small study does, so it is done once. This process opens no key and no data, so
each fork knows only what its own files tell it, and draws its own secrets.
"""

import gc
import importlib
import json
import multiprocessing
import os
import runpy
import signal
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from multiprocessing.connection import wait
from pathlib import Path

from fedaudit.terminal import EVENTS, append_event

_SHARED_MODULES = (
    "cryptography.hazmat.backends.openssl",
    "fedaudit.cli",
    "fedaudit.disclosure.summary",
    "fedaudit.inputs.cells",
    "fedaudit.simulation.deployment",
    "fedaudit.simulation.points",
    "fedaudit.site.by_mail",
    "fedaudit.site.durable",
    "fedaudit.transport.flower.client",
    "httpcore",
    "scipy.special",
)
_FOR_REPORTS = ("fedaudit.site.pages", "matplotlib.backends.backend_svg", "matplotlib.style")


@dataclass(frozen=True)
class Command:
    """A module to run as ``python -m`` would."""

    module: str
    arguments: Sequence[str]
    log: str
    """The file for what it prints."""
    events: str
    """The file for its progress and its failure, and at last for its exit status, under the key ``ended``."""


def write_commands(commands: Sequence[Command], path: Path, *, report: bool) -> None:
    """Write the file that this module takes as its one argument. ``report`` says whether the nodes will draw."""
    modules = [*_SHARED_MODULES, *_FOR_REPORTS] if report else _SHARED_MODULES
    path.write_text(json.dumps({"modules": modules, "commands": list(map(asdict, commands))}), encoding="utf-8")


def _launch(path: Path) -> None:
    given = json.loads(path.read_text(encoding="utf-8"))
    gc.disable()
    for module in given["modules"]:
        importlib.import_module(module)
    gc.freeze()  # A collection that visited these objects would make each fork copy their memory.
    gc.enable()

    running = {}
    for fields in given["commands"]:
        command = Command(**fields)
        fork = multiprocessing.get_context("fork").Process(target=_become, args=(command,))
        fork.start()
        running[fork.sentinel] = fork, command

    # The forks get this signal too, and whoever sent it waits for this process to learn that they have ended.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    while running:
        ended = wait(list(running))
        for sentinel in running.keys() & ended:
            fork, command = running.pop(sentinel)
            fork.join()
            append_event(Path(command.events), ended=fork.exitcode)


def _become(command: Command) -> None:
    import numpy as np

    # Python and OpenSSL reseed their generators in a fork. NumPy does not reseed the one that a plug-in might use.
    np.random.seed()  # noqa: NPY002
    with Path(command.log).open("wb") as log:
        os.dup2(log.fileno(), sys.stdout.fileno())
        os.dup2(log.fileno(), sys.stderr.fileno())
    os.environ[EVENTS] = command.events
    sys.argv[1:] = command.arguments
    runpy.run_module(command.module, run_name="__main__")


if __name__ == "__main__":
    _launch(Path(sys.argv[1]))
