"""What a ledger adds up to, beside the list of releases."""

import html
import re

import numpy as np
import pytest
from typer.testing import CliRunner

from fedaudit.cli import app
from fedaudit.disclosure.ledger import Amount, Ledger
from fedaudit.disclosure.summary import last_run, summarize
from fedaudit.protocol.registry import Request
from fedaudit.protocol.selection import TRAINING_ROWS
from fedaudit.protocol.views import Recipe
from fedaudit.protocol.wire import size_of
from fedaudit.stats.moments import OfView, sums
from tests.consortium import consortium, embeddings, people
from tests.disclosure.runs import computed, ledger, ledger_file, resume, segments

FRAME = people(np.random.default_rng(0))
MEAN = Request(sums, OfView(view=Recipe.of("x", 6), rows=TRAINING_ROWS), ("S0", "S1", "S2", "S3"))
"""Seven numbers: a count, and six sums."""


@pytest.fixture
def group(tmp_path, rng):
    """The node A has two sites."""
    hosts = {"A": ["S0", "S1"], "B": ["S2"], "C": ["S3"]}
    return consortium(tmp_path, FRAME, embeddings(rng, FRAME, 6), hosts, components=2, analyses=["projections"])


def said(group):
    output = CliRunner().invoke(app, ["ledger", str(ledger_file(group, "A"))], catch_exceptions=False).output
    return " ".join(output.split())


def test_a_run_is_compared_with_the_list(group):
    entries = group.connect().plan.releases.values()
    most = sum(entry.numbers * (2 if entry.separately else 1) for entry in entries)
    computed(group)
    sent = segments(group, "A")
    numbers = sum(size_of(segment.layout) for segment in sent)
    assert summarize(ledger(group, "A")).total == Amount(times=len(sent), numbers=numbers)
    assert "All of it is within version 2 of the list of releases" in said(group)
    assert f"with {numbers:,} of at most {most:,} numbers" in said(group)


@pytest.mark.parametrize(
    "allowed",
    [{}, {"sums": Amount(times=0, numbers=7)}, {"sums": Amount(times=1, numbers=6)}],
    ids=["not listed", "too often", "too many numbers"],
)
def test_more_than_the_list_has_is_named(group, allowed):
    group.connect().ask([MEAN])
    entries = ledger(group, "A")
    assert summarize(entries).beyond_the_list() == []
    entries[-1].allowance.statistics = allowed
    assert summarize(entries).comparison() == "More left than version 2 of the list of releases has, of sums."


def test_a_repeat_counts_once(group):
    rounds = group.connect()
    rounds.ask([MEAN])
    rounds.ask([MEAN])
    resume(group, rounds)
    rounds.ask([MEAN])
    summary = summarize(ledger(group, "A"))
    assert summary.total == Amount(times=1, numbers=7) and summary.repeats == 2
    assert "2 answers were sent again" in said(group) and "In all" not in said(group)


def test_runs_add_up(group):
    for _ in range(3):
        group.restart()
        group.connect().ask([MEAN])
    group.restart()
    group.connect()
    assert "In all, 3 runs released 3 answers, with 21 numbers." in said(group)


def test_a_note_in_the_middle_of_a_run_does_not_make_two_runs_of_it(group):
    rounds = group.connect()
    rounds.ask([MEAN])
    Ledger(ledger_file(group, "A")).note("An export.")
    resume(group, rounds)
    rounds.ask([MEAN])
    text = said(group)
    assert text.count("messages left") == 1 and f"{len(group.sent['A'])} messages left" in text
    assert "1 answers were sent again" in text and "An export." in text


def test_the_command_and_the_report_agree_for_a_node_with_two_sites(group):
    group.run()
    group.nodes["A"].write_report()
    command = said(group)
    page = html.unescape((group.out / "node-0/report.html").read_text())
    summary = summarize(last_run(ledger(group, "A")))
    assert (summary.messages, summary.bytes) == (len(group.sent["A"]), sum(map(len, group.sent["A"])))
    for sentence in (summary.traffic(), summary.comparison()):
        assert sentence in command and sentence in page

    in_command = re.findall(r"(\w+): (\d+) times, ([\d,]+) numbers[^.]*, from (\d+) people or more", command)
    in_page = re.findall(r'class="long"><code>(\w+)</code>.*\s*<td>(\d+)<td>([\d,]+)<td>(\d+)', page)
    assert in_command == in_page and len(in_page) == len(summary.released)
    # A share of a sum is over both sites, and what is shown is the smaller site, not the two together.
    training = FRAME[FRAME.split == "train"].site.value_counts()
    fewest = {statistic: int(people) for statistic, _, _, people in in_page}
    assert fewest["scatter"] == min(training["S0"], training["S1"])
