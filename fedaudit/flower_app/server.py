"""The ServerApp. It runs ``fedaudit serve`` on the SuperLink's host, and is its courier until the run has ended."""

import json
import time
from collections.abc import Callable
from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from fedaudit.config.base import load
from fedaudit.config.study import Study
from fedaudit.coordinator.folder import CHECKPOINT, OUTBOX
from fedaudit.errors import FedauditError, listing
from fedaudit.flower_app.courier import Courier
from fedaudit.flower_app.run_config import RunConfig
from fedaudit.processes import children, scratch_folder
from fedaudit.terminal import EVENTS
from fedaudit.transport.outbox import read_record

_SECONDS_BETWEEN_ROUNDS = 0.5

app = ServerApp()


@app.main()
def coordinate(grid: Grid, context: Context) -> None:
    """Run the study of the run config. A failure is raised, so that Flower lists the run as failed."""
    config = RunConfig.parse(context.run_config)
    study = load(Study, config.study)
    with scratch_folder() as scratch:
        mailbox = config.mailbox or scratch / "mailbox"
        courier = Courier(grid, study, mailbox, _say)
        arguments = config.arguments_of_serve(mailbox)

        def do_rounds() -> None:
            courier.do_rounds(_awaited(config.out))

        force = ["--force"] if config.force else []
        failure = _serve([*arguments, *force], scratch / "run.log", do_rounds, _say)
        # A coordinator with a mailbox leaves the run's last letters there, and does not wait for their receipts.
        record = read_record(config.out / CHECKPOINT / OUTBOX)
        if record and record.ending and study.coordinator:
            _deliver_last_letters(courier, do_rounds, study.coordinator.timeout)
            failure = failure or _serve([*arguments, "--once"], scratch / "receipts.log", do_rounds, lambda _: None)
    if failure:
        raise FedauditError(failure)
    if awaited := _awaited(config.out):
        _say(f"{listing(awaited, 50)} may not have the results yet. The same `flwr run`, without force, delivers them.")
    _say(f"The run is complete. Its results are in {config.out}, on the SuperLink's host.")


def _serve(arguments: list[str], log: Path, meanwhile: Callable[[], None], show: Callable[[str], None]) -> str | None:
    """Run ``fedaudit serve`` to its end, show the lines of its output, and return why it failed if it did.

    It is a process of its own because it also listens for default nodes, and a process can take part in only one run
    of Flower.
    """
    events = log.with_suffix(".jsonl")
    events.touch()
    with children() as group:
        process = group.start("fedaudit", ["serve", *arguments], log, {EVENTS: str(events)})
        with log.open(encoding="utf-8", errors="replace") as output:
            while True:
                status = process.poll()
                for line in output.readlines():
                    show(line.rstrip("\n"))
                if status is not None:
                    break
                meanwhile()
                time.sleep(_SECONDS_BETWEEN_ROUNDS)
    if status == 0:
        return None
    *whole_lines, _unfinished = events.read_bytes().split(b"\n")
    reasons = [event["error"] for event in map(json.loads, whole_lines) if "error" in event]
    return " ".join([f"`fedaudit serve` ended with status {status}.", *reasons])


def _deliver_last_letters(courier: Courier, do_rounds: Callable[[], None], timeout: float) -> None:
    deadline = time.monotonic() + timeout
    do_rounds()
    while not courier.is_idle and time.monotonic() < deadline:
        time.sleep(_SECONDS_BETWEEN_ROUNDS)
        do_rounds()


def _awaited(out: Path) -> list[str]:
    """The nodes whose answer the coordinator lacks, as ``fedaudit status`` has them."""
    record = read_record(out / CHECKPOINT / OUTBOX)
    return [name for name, node in record.nodes.items() if node.is_awaited] if record else []


def _say(text: str) -> None:
    """Flower keeps what a ServerApp prints, for ``flwr run --stream`` and ``flwr log``."""
    print(text, flush=True)
