"""A ledger in plain words, for ``fedaudit ledger``. The counting is done in ``disclosure/summary.py``."""

import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from fedaudit.config.policy import Policy
from fedaudit.config.study import Study
from fedaudit.disclosure.dp.promise import promise
from fedaudit.disclosure.ledger import NOTE, Disclosure, Entry, head_file, read_ledger
from fedaudit.disclosure.summary import Summary, by_run, subjects, summarize
from fedaudit.errors import listing, printable
from fedaudit.protocol.registry import Release
from fedaudit.protocol.wire import size_of
from fedaudit.report.catalogue import MEANINGS

_WIDTH = 110
_OVERVIEW = ("Began", "Run", "Study", "People", "Numbers", "Fewest", "What left")


def describe_ledger(path: Path, each: bool) -> Iterator[str]:
    """Verify a ledger, and give the lines that describe it: an overview, and then each run or ``each`` message."""
    entries = read_ledger(path)
    yield from _overview(entries)
    paragraphs = _every_message(entries) if each else _every_run(entries)
    for paragraph in paragraphs:
        for line in paragraph:
            yield _wrapped(line)
        yield ""
    yield from _sum_of_runs(entries)
    if head_file(path).exists():
        yield f"Verified: the {len(entries)} entries form one chain, and none was cut from its end."
    else:
        yield f"The {len(entries)} entries form one chain. Without {head_file(path).name}, its end cannot be verified."


def _overview(entries: Sequence[Entry]) -> Iterator[str]:
    """A table with a row for each run."""
    runs = by_run(entries)
    if not runs:
        return
    rows = [_OVERVIEW, *(_overview_row(run) for run in runs.values())]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    yield "Runs"
    for row in rows:
        cells = [cell.ljust(width) for cell, width in zip(row, widths, strict=True)]
        yield "  " + "  ".join(cells).rstrip()
    yield ""


def _overview_row(entries: Sequence[Entry]) -> tuple[str, ...]:
    summary = summarize(entries)
    hello = _last_content(entries, "hello")
    census = _last_content(entries, "census")
    study = hello["terms"]["name"] if hello else ""
    counts = census["sites"].values() if census else ()
    people = sum(sum(count["sizes"].values()) for count in counts)
    fewest = min((row.fewest for row in summary.released if row.fewest), default=0)
    cells = (
        f"{entries[0].time:%Y-%m-%d}",
        entries[0].run[:8],
        study[:24],
        str(people or "-"),
        f"{summary.total.numbers:,}",
        str(fewest or "-"),
        _outcome(entries, summary),
    )
    return tuple(map(printable, cells))


def _last_content(entries: Sequence[Entry], message: str) -> Any:
    """What the last message of this kind held, or None if the run has none."""
    return next((entry.content for entry in reversed(entries) if entry.message == message), None)


def _outcome(entries: Sequence[Entry], summary: Summary) -> str:
    if not summary.released:
        outcome = "no statistic left"
    elif all(row.release is Release.PRIVATE for row in summary.released):
        outcome = "with noise"
    elif summary.allowance is None:
        outcome = "held to no list"
    else:
        outcome = "BEYOND THE LIST" if summary.beyond_the_list() else "within the list"
    if entries[-1].message == "failure":
        return f"{outcome}; the node stopped"
    return outcome


def _every_message(entries: Sequence[Entry]) -> Iterator[Iterable[str]]:
    """A paragraph for each stretch of entries that belong to the same run."""
    for _, stretch in groupby(entries, lambda entry: entry.run):
        yield _describe_messages(list(stretch))


def _every_run(entries: Sequence[Entry]) -> Iterator[Iterable[str]]:
    """A paragraph for each run, at the place where it began, and one for each stretch of notes."""
    not_yet_described = by_run(entries)
    for run, stretch in groupby(entries, lambda entry: entry.run):
        if not run:
            yield _describe_messages(list(stretch))
        elif run in not_yet_described:
            yield _describe_run(not_yet_described.pop(run))


def _describe_run(entries: Sequence[Entry]) -> Iterator[str]:
    summary = summarize(entries)
    hello = _last_content(entries, "hello")
    study = f", study {hello['terms']['name']!r}" if hello else ""
    yield f"Run {entries[0].run[:8]}{study}, from {_when(entries[0])} to {_when(entries[-1])}"
    yield f"  {summary.traffic()}"
    if hello and hello["terms"].get("dp"):
        yield "  " + " ".join(promise(Study.model_validate(hello["terms"]), Policy.model_validate(hello["policy"])))
    handshakes = sum(entry.message == "hello" for entry in entries)
    if handshakes > 1:
        yield f"  It was resumed: there were {handshakes} handshakes."
    if census := _last_content(entries, "census"):
        for site, count in census["sites"].items():
            yield f"  {_describe_head_count(site, count)}"
    for line in _describe_released(summary):
        yield f"  {line}"
    if summary.repeats:
        yield f"  {summary.repeats} answers were sent again, which released nothing new."
    for objection, times in Counter(summary.declined).items():
        yield f"  The node declined {times} questions, because {objection}."
    yield f"  {summary.comparison()}"
    for entry in entries:
        if entry.message == "failure":
            yield f"  {_describe_entry(entry)}"


def _describe_head_count(site: str, count: dict[str, Any]) -> str:
    sizes = listing((f"{n} {part}" for part, n in count["sizes"].items()), 10)
    return f"Head counts of {site}: {sizes}, {count['left_out']} left out; and by {listing(count['totals'])}."


def _describe_released(summary: Summary) -> Iterator[str]:
    for release, rows in groupby(summary.released, lambda row: row.release):
        yield MEANINGS[release]
        for row in rows:
            behind = f", from {row.fewest} people or more" if row.fewest else ""
            yield f"  {row.statistic}: {row.times} times, {row.numbers:,} numbers{_about(row.about)}{behind}."
            yield f"    {row.description}"


def _sum_of_runs(entries: Sequence[Entry]) -> Iterator[str]:
    """Each run may release its whole list again, so runs add up."""
    summaries = [summarize(run) for run in by_run(entries).values()]
    totals = [summary.total for summary in summaries if summary.released]
    if len(totals) > 1:
        answers = sum(total.times for total in totals)
        numbers = sum(total.numbers for total in totals)
        yield f"In all, {len(totals)} runs released {answers:,} answers, with {numbers:,} numbers."


def describe_entries(entries: Sequence[Entry]) -> Iterator[str]:
    """The lines for some messages of a verified ledger, with the head counts in any census among them."""
    for entry in entries:
        yield from map(_wrapped, _describe_messages([entry]))
        if entry.message == "hello":
            yield "  The node's copy of the study, its policy, and how each feature set was made."
        if entry.message == "census" and entry.content:
            content: dict[str, Any] = entry.content
            for site, count in content["sites"].items():
                yield _wrapped(f"  {_describe_head_count(site, count)}")


def _describe_messages(entries: Sequence[Entry]) -> Iterator[str]:
    for entry in entries:
        yield _describe_entry(entry)
        for disclosure in entry.disclosures:
            yield f"  {_describe_disclosure(disclosure)}"


def _describe_entry(entry: Entry) -> str:
    if entry.message == NOTE:
        return f"{_when(entry)}  At the site: {entry.note}"
    if entry.message == "failure" and entry.content:
        return f'{_when(entry)}  The node said only that "{entry.content["reason"]}". {entry.note or ""}'
    return f"{_when(entry)}  Run {entry.run[:8]}, round {entry.round}: {entry.message}, {entry.bytes:,} bytes"


def _describe_disclosure(disclosure: Disclosure) -> str:
    if disclosure.declined:
        what = f"{disclosure.statistic}: declined"
    else:
        masks = f"masked with {disclosure.masked_with} nodes" if disclosure.masked_with else "not masked"
        numbers = f"{size_of(disclosure.shapes):,} numbers{_about(subjects([disclosure]))}"
        what = f"{disclosure.statistic} ({disclosure.release}, {masks}): {numbers}"
    people = listing(site if n is None else f"{n} at {site}" for site, n in disclosure.people.items())
    return f"{what}, from the rows {disclosure.rows!r}: {people}"


def _about(names: Sequence[str]) -> str:
    return f", about {listing(names)}" if names else ""


def _when(entry: Entry) -> str:
    return f"{entry.time:%Y-%m-%d %H:%M:%S} UTC"


def _wrapped(line: str) -> str:
    """Fit a line to the terminal. Control characters go, since some of the text came from the coordinator."""
    indent = len(line) - len(line.lstrip())
    return textwrap.fill(
        printable(line.replace("\n", " ")), _WIDTH, subsequent_indent=" " * (indent + 2), break_long_words=False
    )
