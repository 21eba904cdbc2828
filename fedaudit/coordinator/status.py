"""A run's state in words, for ``fedaudit status``."""

from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from fedaudit.coordinator.folder import CHECKPOINT, OUTBOX, is_served
from fedaudit.errors import InputError
from fedaudit.files import RESULTS
from fedaudit.transport.outbox import NodeRecord, Record, read_record

_NANOSECONDS = 1e9


def describe_status(out: Path) -> Iterator[str]:
    """The lines that describe the run in this output folder. Raises ``InputError`` if it has none."""
    record = read_record(out / CHECKPOINT / OUTBOX)
    is_running = is_served(out)
    if record is not None:
        for line in _describe_run(record, is_running):
            yield "".join(char if char.isprintable() or char == "\n" else " " for char in line)
    elif is_running:
        yield "The coordinator is running, and has no message out."
    elif (out / RESULTS).is_file():
        yield f"The run is over, and its results are in {out}."
    else:
        raise InputError(f"{out} holds no run. Give the folder that `fedaudit serve` has as --out.")


def _describe_run(record: Record, is_running: bool) -> Iterator[str]:
    since = _when(datetime.fromtimestamp(record.stamp / _NANOSECONDS, UTC))
    if record.ending and record.ending.exit_code:
        yield f"The run of {record.name!r} failed at {since}: {record.ending.failure}"
        return
    if record.ending:
        yield f"The run of {record.name!r} has its results, since {since}. No round is left."
    else:
        yield f"The run of {record.name!r} is in round {record.round}, since {since}: {record.purpose}."
        yield _rounds_left(record)
    yield "The coordinator is running." if is_running else "The coordinator is not running. This is what it last saw."
    joined = sum(node.has_joined for node in record.nodes.values())
    awaited = sum(node.is_awaited for node in record.nodes.values())
    yield f"Of {len(record.nodes)} nodes, {joined} have joined and {awaited} are awaited."
    width = max(map(len, record.nodes), default=0)
    for name, node in record.nodes.items():
        yield f"  {name:<{width}}  {_describe_node(node, record, is_running)}"


def _rounds_left(record: Record) -> str:
    if record.most_rounds is None:
        return "How many rounds are left is known after the handshake, and only in exact mode."
    return f"Up to {record.most_rounds - record.round} more rounds should follow."


def _describe_node(node: NodeRecord, record: Record, is_running: bool) -> str:
    state = f"awaited: {_why_awaited(node, record, is_running)}" if node.is_awaited else "has answered"
    if node.heard is None:
        return f"{state}."
    return f"{state}. Last heard by {node.route} at {_when(node.heard)}."


def _why_awaited(node: NodeRecord, record: Record, is_running: bool) -> str:
    if node.trouble:
        return node.trouble
    if is_running and node.is_online:
        return "it is online, and at work"
    if not node.has_joined:
        return "it has not joined"
    if record.has_mailbox and node.route == "mailbox":
        return "its answer is not in the mailbox"
    return "it is not online"


def _when(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M} UTC"
