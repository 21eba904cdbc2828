"""A ledger in plain words."""

import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from fedaudit.core.wire import size_of
from fedaudit.errors import listing
from fedaudit.privacy.ledger import NOTE, Disclosure, Entry, head_file, read_ledger
from fedaudit.run.catalogue import MEANINGS, described


def describe_ledger(path: Path, each: bool) -> Iterator[str]:
    entries = read_ledger(path)
    for _, stretch in groupby(entries, lambda entry: entry.run):
        own = list(stretch)
        for line in (_each_message if each or not own[0].run else _summary)(own):
            printable = "".join(char if char.isprintable() else " " for char in line)
            indent = " " * (len(line) - len(line.lstrip()) + 2)
            yield textwrap.fill(printable, 110, subsequent_indent=indent, break_long_words=False)
        yield ""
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
    kinds = defaultdict(list)
    for disclosure in (disclosure for entry in entries for disclosure in entry.disclosures):
        kinds[disclosure.release, disclosure.statistic].append(disclosure)
    for release, keys in groupby(sorted(kinds), lambda key: key[0]):
        yield f"  {MEANINGS[release]}"
        for key in keys:
            own = kinds[key]
            numbers = sum(size_of(disclosure.shapes) for disclosure in own)
            fewest = min((n for disclosure in own for n in disclosure.people.values() if n), default=0)
            behind = f", from {fewest} people or more" * bool(fewest)
            yield f"    {key[1]}: {len(own)} times, {numbers:,} numbers{_about(own)}{behind}."
            yield f"      {described(key[1])}"
    yield from (f"  {_event(entry)}" for entry in entries if entry.message == "failure")


def _about(disclosures: Sequence[Disclosure]) -> str:
    names = [name for own in disclosures for name in (*(view.split(" > ")[0] for view in own.views), *own.covariates)]
    return f", about {listing(dict.fromkeys(names))}" if names else ""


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
            what = f"{own.statistic} ({own.release}, {masks}): {size_of(own.shapes):,} numbers{_about([own])}"
            yield f"  {what}, from the rows {own.rows!r}: {people}"
