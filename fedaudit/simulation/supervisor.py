"""Running a deployment's coordinator and nodes as processes, and finding out what stopped them."""

import json
import logging
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fedaudit.errors import FedauditError, FederationError, error_with_status
from fedaudit.inputs.account import Account
from fedaudit.processes import KEEP_BUFFERS, children
from fedaudit.simulation.deployment import Deployment
from fedaudit.simulation.launcher import Command, write_commands
from fedaudit.site.failures import Aborted
from fedaudit.site.remarks import Remark, as_notes
from fedaudit.terminal import Terminal

log = logging.getLogger(__name__)

# Many processes share few cores. One thread also makes sums round as in a simulation in one process.
_ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
_SECONDS_BETWEEN_LOOKS = 0.1


class _Child:
    """A module that the launcher runs. Its progress, failure and exit status come in a file, a JSON object a line."""

    def __init__(self, node: str | None, command: Sequence[str], log_file: Path) -> None:
        module, *arguments = command
        self._node = node
        self._name = "the coordinator" if node is None else f"node {node}"
        self._log_file = log_file
        self._events_file = log_file.with_suffix(".jsonl")
        self._events_file.touch()
        self._events: list[dict[str, Any]] = []
        self._bytes_read = 0
        self._events_shown = 0
        self.command = Command(module, arguments, str(log_file), str(self._events_file))
        self.exit_code: int | None = None

    def look(self) -> None:
        """Read the events that have come since the last look."""
        if self._events_file.stat().st_size == self._bytes_read:
            return
        with self._events_file.open("rb") as file:
            file.seek(self._bytes_read)
            *whole_lines, _unfinished = file.read().split(b"\n")
        for line in whole_lines:
            self._bytes_read += len(line) + 1
            event = json.loads(line)
            self._events.append(event)
            self.exit_code = event.get("ended", self.exit_code)

    def show_progress(self, terminal: Terminal) -> None:
        """Pass on what it has reported since the last call."""
        for event in self._events[self._events_shown :]:
            if "status" in event:
                terminal.status(event["status"])
        self._events_shown = len(self._events)

    @property
    def has_account(self) -> bool:
        return any("account" in event for event in self._events)

    def account(self) -> Account:
        """How a node read its inputs."""
        return next(Account(**event["account"]) for event in self._events if "account" in event)

    def notes(self) -> list[str]:
        """What a node has told its operator of its data."""
        return [note for event in self._events for note in event.get("notes", ())]

    def remarks(self) -> list[Remark]:
        """What a node that has ended had to say of its harmonized values."""
        remarks = []
        for event in self._events:
            remarks += [Remark(**fields) for fields in event.get("remarks", ())]
        return remarks

    def failure(self) -> FedauditError | None:
        """Why it failed. None if it runs, has succeeded, or was only told by the coordinator that the run is over.

        Whoever simulates holds every site's data, so a node's own message may be shown.
        """
        exit_code = self.exit_code
        if not exit_code:
            return None
        log.debug("The output of %s:\n%s", self._name, self._log_file.read_text(encoding="utf-8", errors="replace"))
        reported = next((event for event in self._events if "error" in event), None)
        if reported is None or reported["exit_code"] != exit_code:
            return FederationError(
                f"Lost {self._name}: its process ended with status {exit_code}. Nothing was written."
            )
        if reported["kind"] == Aborted.__name__:
            return None
        where = "" if self._node is None else f"At {self._node}: "
        return error_with_status(exit_code, where + reported["error"])


def run_as_processes(deployment: Deployment, out: Path, terminal: Terminal, *, report: bool = True) -> Account:
    """Run ``fedaudit serve`` and a ``fedaudit node`` for each node, until all have ended or one has failed.

    The nodes draw their reports if ``report`` is true. The coordinator's is left to the caller, who has the rows.
    Returns how the inputs were read.

    Raises
    ------
    FedauditError
        The error of the process that failed, of the class that its exit status stands for.
    """
    options = [] if report else ["--no-report"]
    node_command = ["fedaudit.cli.held_node"] if deployment.is_held else ["fedaudit", "node"]
    folder = deployment.study_file.parent
    terminal.status(f"Starting a coordinator and {len(deployment.site_files)} nodes")
    serve = ["fedaudit", "serve", "--no-report", str(deployment.study_file), "--out", str(out)]
    coordinator = _Child(None, serve, folder / "coordinator.log")
    nodes = []
    for node, site_file in deployment.site_files.items():
        nodes.append(_Child(node, [*node_command, *options, str(site_file)], site_file.with_name("node.log")))
    # A node knows more of its own failure than the coordinator is told, so the nodes come first.
    everyone = [*nodes, coordinator]
    commands = folder / "commands.json"
    write_commands([child.command for child in reversed(everyone)], commands, report=report)

    with children() as group:
        launcher_log = folder / "launcher.log"
        launcher = group.start(f"{__package__}.launcher", [str(commands)], launcher_log, _ONE_THREAD | KEEP_BUFFERS)
        is_account_shown = False
        while True:
            launcher_exit_code = launcher.poll()
            for child in reversed(everyone):
                child.look()
            if not is_account_shown and (account := _account_of(deployment, nodes)):
                terminal.say(str(account))
                is_account_shown = True
                if not deployment.is_held:
                    for node, child in zip(deployment.site_files, nodes, strict=True):
                        for note in child.notes():
                            terminal.say(f"{node}: {note}")
            coordinator.show_progress(terminal)
            for child in everyone:
                if failure := child.failure():
                    raise failure
            if all(child.exit_code is not None for child in everyone):
                break
            if launcher_exit_code is not None:
                log.debug("The output of the launcher:\n%s", launcher_log.read_text(encoding="utf-8", errors="replace"))
                raise FederationError(
                    f"Lost the process that starts the nodes: it ended with status {launcher_exit_code}. "
                    "Nothing was written."
                )
            time.sleep(_SECONDS_BETWEEN_LOOKS)

    remarks = [remark for child in nodes for remark in child.remarks()]
    for note in as_notes(remarks):
        terminal.say(note)
    return _account_of(deployment, nodes) or deployment.account


def _account_of(deployment: Deployment, nodes: Sequence[_Child]) -> Account | None:
    """How the user's own files were read. None until every node has read its share."""
    if not all(child.has_account for child in nodes):
        return None
    accounts = [deployment.account]
    for child in nodes:
        account = child.account()
        # What a node says of the participants and the tables is about the copies that were made for it.
        made_there = {name: said for name, said in account.features.items() if name not in deployment.account.features}
        on_features = tuple(caution for caution in account.cautions if caution.features)
        own = {"participants": (), "features": made_there, "cautions": on_features}
        accounts.append(account.model_copy(update=own))
    return Account.merged(accounts)
