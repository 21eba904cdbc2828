"""Runs that the ledger has and the history lacks, as after ``history.json`` was deleted or an old copy restored."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

from fedaudit.disclosure.history.differences import Change, Difference
from fedaudit.disclosure.history.runs import short_hash
from fedaudit.disclosure.ledger import Entry


def lost_runs(ledger: Sequence[Entry], recorded: Sequence[datetime], since: datetime | None) -> list[Entry]:
    """The head counts in the ledger for which the history has no record: the last such entry of each run.

    A node writes its history between its hello and its head counts, and notes the time. So each pair of those entries
    has one of the times ``recorded`` between them. Version 1 noted no times, so its entries before ``since`` are
    passed. Its hellos lack ``releases``. A later run is lost even so: an old copy of version 1 has been restored.
    """
    times = sorted(recorded)
    hellos: dict[str, datetime] = {}
    of_later_versions: set[str] = set()
    lost: dict[str, Entry] = {}
    for entry in ledger:
        if entry.message == "hello":
            hellos[entry.run] = entry.time
            if entry.content and "releases" in entry.content:
                of_later_versions.add(entry.run)
        has_head_counts = entry.message == "census" and entry.content and entry.content["sites"]
        is_of_version_1 = since and entry.time < since and entry.run not in of_later_versions
        if not has_head_counts or is_of_version_1:
            continue
        # A clock that is set back can put the hello after the head counts.
        first, last = sorted([hellos.get(entry.run, entry.time), entry.time])
        place = bisect_left(times, first)
        if place == len(times) or times[place] > last:
            lost[entry.run] = entry
    return list(lost.values())


def difference_of_lost(lost: Sequence[Entry], n_now: int) -> Iterator[Difference]:
    """What the operator accepts by going on without those runs."""
    if not lost:
        return
    content: Any = lost[-1].content
    n_then = sum(sum(count["sizes"].values()) for count in content["sites"].values())
    runs = "a run" if len(lost) == 1 else f"{len(lost)} runs"
    text = (
        f"The ledger has {runs} that the history lacks, up to {lost[-1].time:%Y-%m-%d %H:%M} UTC. Restore the state "
        f"folder from a backup. Without it the node cannot tell who has changed: there were {n_then} participants, "
        f"and there are {n_now}. Subtracting the runs may show one person's own features."
    )
    yield Difference(Change.LOST, tuple(short_hash((Change.LOST.value, entry.run)) for entry in lost), text, 1)
