"""A consortium's year, by the commands of the manual, on synthetic data. ``-s -n0`` shows the counts.

All commands run in this process, through a mailbox and with ``--once``. A command that someone types is counted. Its
repeats, which cron or a process that stays would make, are not.
"""

import re
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner
from typer.main import get_command

from fedaudit.cli import app
from fedaudit.disclosure.ledger import read_ledger
from fedaudit.processes import free_port
from fedaudit.results.schema import read_results
from tests.consortium import column_names, embeddings, people
from tests.enrolment.conftest import INVITATION, STUDY, approval_code_in, edit, here  # noqa: F401

GOES_ON = 5
COMMANDS = get_command(app)
BY_MAIL = ("--mailbox", "mailbox", "--once", "--no-report")


def call(*arguments):
    """An error, such as a stop for consent, is raised."""
    ended = CliRunner().invoke(COMMANDS, list(map(str, arguments)), catch_exceptions=False)
    assert ended.exit_code in (0, GOES_ON), ended.output
    return ended


def site_file(node):
    return f"{node}/site.toml"


@dataclass
class Year:
    frame: pd.DataFrame
    nodes: list = field(default_factory=list)
    typed: int = 0
    asked: dict = field(default_factory=dict)
    """The nodes whose summary had a difference between runs, and that summary."""
    runs: count = field(default_factory=count)

    def type(self, *arguments):
        self.typed += 1
        return call(*arguments).output

    def start_site(self, number, rows):
        node = f"n{number}"
        self.write(number, rows)
        self.type("init", "site", node, f"S{number}=S{number}.csv")
        edit(site_file(node), "data", "features", x="../x.tsv", y="../y.tsv")
        edit(site_file(node), "policy", min_nodes=4)
        self.nodes.append(node)
        return f"{node}/{node}.request.json"

    def write(self, number, rows):
        self.frame[self.frame.site == f"S{number}"][rows].drop(columns="site").to_csv(f"S{number}.csv", index=False)

    def read_summary(self, node, said):
        _, is_asked, summary = said.partition("needs consent")
        if is_asked:
            self.asked[node] = " ".join(summary.split())

    def run(self, *options, code=None, changed=(), away=()):
        """One run. With an approval ``code``, or with ``--invite`` among the options, there is a new invitation."""
        serve = ("serve", STUDY, "--out", f"results-{next(self.runs)}", *BY_MAIL)
        serve += tuple(word for node in away for word in ("--without", node))
        said = self.type(*serve, *options)
        code = approval_code_in(said) if "--invite" in options else code
        present = [node for node in self.nodes if node not in away]
        for node in present:
            accepting = ()
            if code:
                self.read_summary(node, self.type("join", site_file(node), INVITATION, "--check", "--force"))
                accepting = ("--approve", code)
            elif node in changed:
                self.read_summary(node, self.type("check", site_file(node)))
                accepting = ("--approve", re.search(r"--approve (\w+)", self.asked[node])[1])
            self.type("node", site_file(node), *BY_MAIL, "--new-run", *accepting)

        for _ in range(40):
            statuses = [
                call(*serve).exit_code,
                *(call("node", site_file(node), *BY_MAIL).exit_code for node in present),
            ]
            if not any(statuses):
                break
        outcome = (self.typed, self.asked, read_results(Path(serve[3], "results.json")).n_participants)
        print(f"{self.typed} commands, and differences to accept at {', '.join(self.asked) or 'no node'}")
        self.typed = 0
        self.asked = {}
        return outcome


@pytest.mark.slow
@pytest.mark.usefixtures("here")
def test_a_year_takes_few_commands_and_no_consent_in_mid_run(rng):
    frame = people(rng, (120, 140, 160, 100, 100)).drop(columns="split")
    for name in ("x", "y"):
        values = embeddings(rng, frame, 2)
        pd.DataFrame(values, index=frame.participant_id, columns=column_names(values)).to_csv(f"{name}.tsv", sep="\t")
    year = Year(frame)

    year.type("init", "study", "trial", f"127.0.0.1:{free_port()}")
    edit(STUDY, features=["x"], analyses=["cohort"], harmonizers={})
    requests = [year.start_site(number, slice(120)) for number in range(4)]
    code = approval_code_in(year.type("invite", STUDY, *requests))
    assert year.run(code=code) == (15, {}, 460), "set-up"

    edit(STUDY, analyses=["cohort", "permanova"])
    assert year.run("--invite") == (9, {}, 460), "a new analysis"

    edit(STUDY, features=["x", "y"])
    assert year.run("--invite") == (9, {}, 460), "a new feature set"

    request = year.start_site(4, slice(None))
    code = approval_code_in(year.type("invite", STUDY, request, "--force"))
    typed, asked, n = year.run(code=code)
    assert (typed, list(asked), n) == (13, ["n4"], 560), "a fifth site"

    year.write(1, slice(140))
    typed, asked, n = year.run(changed=["n1"])
    assert (typed, list(asked), n) == (7, ["n1"], 580), "20 more people"

    year.write(2, slice(1, 120))
    typed, asked, n = year.run(changed=["n2"])
    assert (typed, list(asked), n) == (7, ["n2"], 575), "one withdrawal, with four who cover it"
    assert "groups of 5 people or more." in asked["n2"]

    assert year.run(away=["n4"]) == (5, {}, 475), "one site away"

    for node in year.nodes:
        ledger = read_ledger(Path(node, "out/ledger.jsonl"))
        assert "failure" not in {entry.message for entry in ledger}
        consents = sum("consented" in (entry.note or "") for entry in ledger)
        assert consents == (node in ("n1", "n2", "n4"))
