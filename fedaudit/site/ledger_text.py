"""A ledger in plain words."""

import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from fedaudit.disclosure.ledger import NOTE, Entry, head_file, read_ledger
from fedaudit.disclosure.summary import Summary, subjects, summarize
from fedaudit.errors import listing
from fedaudit.protocol.wire import size_of
from fedaudit.report.catalogue import MEANINGS


def describe_ledger(path: Path, each: bool) -> Iterator[str]:
    entries = read_ledger(path)
    for _, stretch in groupby(entries, lambda entry: entry.run):
        own = list(stretch)
        for line in (_each_message if each or not own[0].run else _summary)(own):
            printable = "".join(char if char.isprintable() else " " for char in line)
            indent = " " * (len(line) - len(line.lstrip()) + 2)
            yield textwrap.fill(printable, 110, subsequent_indent=indent, break_long_words=False)
        yield ""
    yield from _all_runs(entries)
    if head_file(path).exists():
        yield f"Verified: the {len(entries)} entries form one chain, and none was cut from its end."
    else:
        yield f"The {len(entries)} entries form one chain. Without {head_file(path).name}, its end cannot be verified."


def _when(entry: Entry) -> str:
    return f"{entry.time:%Y-%m-%d %H:%M:%S} UTC"


def _summary(entries: Sequence[Entry]) -> Iterator[str]:
    contents: dict[str, Any] = {entry.message: entry.content for entry in entries}
    study = f", study {contents['hello']['terms']['name']!r}" if "hello" in contents else ""
    yield f"Run {entries[0].run[:8]}{study}, from {_when(entries[0])} to {_when(entries[-1])}"
    yield f"  {len(entries)} messages left, with {sum(entry.bytes for entry in entries):,} bytes."
    if (handshakes := sum(entry.message == "hello" for entry in entries)) > 1:
        yield f"  It was resumed: there were {handshakes} handshakes."
    for site, count in contents.get("census", {"sites": {}})["sites"].items():
        sizes = listing((f"{n} {part}" for part, n in count["sizes"].items()), 10)
        yield f"  Head counts of {site}: {sizes}, {count['left_out']} left out; and by {listing(count['totals'])}."
    summary = summarize(entries)
    yield from (f"  {line}" for line in describe_released(summary))
    if summary.repeats:
        yield f"  {summary.repeats} answers were sent again, which released nothing new."
    for objection, times in Counter(summary.declined).items():
        yield f"  The node declined {times} questions, because {objection}."
    if summary.released and not contents.get("hello", {"terms": {}})["terms"].get("dp"):
        yield f"  {summary.comparison()}"
    yield from (f"  {_event(entry)}" for entry in entries if entry.message == "failure")


def describe_released(summary: Summary) -> Iterator[str]:
    for release, rows in groupby(summary.released, lambda row: row.release):
        yield MEANINGS[release]
        for row in rows:
            behind = f", from {row.fewest} people or more" if row.fewest else ""
            yield f"  {row.statistic}: {row.times} times, {row.numbers:,} numbers{_about(row.about)}{behind}."
            yield f"    {row.description}"


def _all_runs(entries: Sequence[Entry]) -> Iterator[str]:
    """Each run may release its whole list again, so they add up."""
    runs: dict[str, list[Entry]] = {}
    for entry in entries:
        runs.setdefault(entry.run, []).append(entry)
    totals = [summary.total for summary in map(summarize, runs.values()) if summary.released]
    if len(totals) > 1:
        answers, numbers = sum(total.times for total in totals), sum(total.numbers for total in totals)
        yield f"In all, {len(totals)} runs released {answers:,} answers, with {numbers:,} numbers."


def _about(names: Sequence[str]) -> str:
    return f", about {listing(names)}" if names else ""


def _event(entry: Entry) -> str:
    if entry.message == NOTE:
        return f"{_when(entry)}  At the site: {entry.note}"
    if entry.message == "failure" and entry.content:
        return f'{_when(entry)}  The node said only that "{entry.content["reason"]}". {entry.note or ""}'
    return f"{_when(entry)}  Run {entry.run[:8]}, round {entry.round}: {entry.message}, {entry.bytes:,} bytes"


def _each_message(entries: Sequence[Entry]) -> Iterator[str]:
    for entry in entries:
        yield _event(entry)
        for own in entry.disclosures:
            people = listing(site if n is None else f"{n} at {site}" for site, n in own.people.items())
            masks = f"masked with {own.masked_with} nodes" if own.masked_with else "not masked"
            what = f"{own.statistic} ({own.release}, {masks}): {size_of(own.shapes):,} numbers{_about(subjects([own]))}"
            what = f"{own.statistic}: declined" if own.declined else what
            yield f"  {what}, from the rows {own.rows!r}: {people}"
