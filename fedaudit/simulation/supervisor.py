"""Running a deployment's coordinator and nodes as processes, and finding out what stopped them."""

import json
import logging
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fedaudit.errors import FedauditError, FederationError, InputError, PolicyError
from fedaudit.inputs.account import Account
from fedaudit.processes import Children, children
from fedaudit.simulation.deployment import Deployment
from fedaudit.site.message_loop import Aborted
from fedaudit.site.remarks import Remark, as_notes
from fedaudit.terminal import EVENTS, Terminal

log = logging.getLogger(__name__)

# Many processes share few cores. One thread also makes sums round as in a simulation in one process.
_ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
_ERROR_BY_EXIT_CODE = {kind.exit_code: kind for kind in (InputError, FederationError, PolicyError)}
_SECONDS_BETWEEN_LOOKS = 0.1


class _Child:
    """A module that is run with arguments. It writes its progress and its failure to a file, a JSON object a line."""

    def __init__(self, group: Children, node: str | None, command: Sequence[str], log_file: Path) -> None:
        module, *arguments = command
        self._node = node
        self._name = "the coordinator" if node is None else f"node {node}"
        self._log_file = log_file
        self._events_file = log_file.with_suffix(".jsonl")
        self._events_file.touch()
        self._events_shown = 0
        self.process = group.start(module, arguments, log_file, _ONE_THREAD | {EVENTS: str(self._events_file)})

    def show_progress(self, terminal: Terminal) -> None:
        """Pass on what it has reported since the last call."""
        events = self._events()
        for event in events[self._events_shown :]:
            if "status" in event:
                terminal.status(event["status"])
        self._events_shown = len(events)

    def account(self) -> Account | None:
        """How a node read its inputs, once it has."""
        for event in self._events():
            if "account" in event:
                return Account(**event["account"])
        return None

    def notes(self) -> list[str]:
        """What a node has told its operator of its data."""
        return [note for event in self._events() for note in event.get("notes", ())]

    def remarks(self) -> list[Remark]:
        """What a node that has ended had to say of its harmonized values."""
        remarks = []
        for event in self._events():
            remarks += [Remark(**fields) for fields in event.get("remarks", ())]
        return remarks

    def failure(self) -> FedauditError | None:
        """Why it failed. None if it runs, has succeeded, or was only told by the coordinator that the run is over.

        Whoever simulates holds every site's data, so a node's own message may be shown.
        """
        exit_code = self.process.returncode
        if not exit_code:
            return None
        log.debug("The output of %s:\n%s", self._name, self._log_file.read_text(encoding="utf-8", errors="replace"))
        reported = next((event for event in self._events() if "error" in event), None)
        if reported is None or reported["exit_code"] != exit_code:
            return FederationError(
                f"Lost {self._name}: its process ended with status {exit_code}. Nothing was written."
            )
        if reported["kind"] == Aborted.__name__:
            return None
        kind = _ERROR_BY_EXIT_CODE.get(exit_code, FedauditError)
        if self._node is None:
            return kind(reported["error"])
        return kind(f"At {self._node}: {reported['error']}")

    def _events(self) -> list[dict[str, Any]]:
        *whole_lines, _unfinished = self._events_file.read_bytes().split(b"\n")
        return [json.loads(line) for line in whole_lines]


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
    with children() as group:
        serve = ["fedaudit", "serve", "--no-report", str(deployment.study_file), "--out", str(out)]
        coordinator = _Child(group, None, serve, folder / "coordinator.log")
        nodes = []
        for node, site_file in deployment.site_files.items():
            command = [*node_command, *options, str(site_file)]
            nodes.append(_Child(group, node, command, site_file.with_name("node.log")))

        is_account_shown = False
        while True:
            exit_codes = [child.process.poll() for child in (coordinator, *nodes)]
            if not is_account_shown and (account := _account_of(deployment, nodes)):
                terminal.say(str(account))
                is_account_shown = True
                if not deployment.is_held:
                    for node, child in zip(deployment.site_files, nodes, strict=True):
                        for note in child.notes():
                            terminal.say(f"{node}: {note}")
            coordinator.show_progress(terminal)
            # A node knows more of its own failure than the coordinator is told, so the nodes come first.
            for child in (*nodes, coordinator):
                if failure := child.failure():
                    raise failure
            if None not in exit_codes:
                break
            time.sleep(_SECONDS_BETWEEN_LOOKS)

    remarks = [remark for child in nodes for remark in child.remarks()]
    for note in as_notes(remarks):
        terminal.say(note)
    return _account_of(deployment, nodes) or deployment.account


def _account_of(deployment: Deployment, nodes: Sequence[_Child]) -> Account | None:
    """How the user's own files were read. None until every node has read its share."""
    accounts = [deployment.account]
    for child in nodes:
        account = child.account()
        if account is None:
            return None
        # What a node says of the participants and the tables is about the copies that were made for it.
        made_there = {name: said for name, said in account.features.items() if name not in deployment.account.features}
        on_features = tuple(caution for caution in account.cautions if caution.features)
        own = {"participants": (), "features": made_there, "cautions": on_features}
        accounts.append(account.model_copy(update=own))
    return Account.merged(accounts)
