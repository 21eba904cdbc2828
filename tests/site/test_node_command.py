"""``fedaudit node``, with the coordinator and the other nodes in this process in place of the network."""

import json
from pathlib import Path

import pytest

from fedaudit.coordinator.run import coordinate
from fedaudit.disclosure.ledger import read_ledger
from fedaudit.disclosure.summary import summarize
from fedaudit.site.loading import load_site
from fedaudit.site.node import SiteNode
from fedaudit.transport.in_process import InProcess
from tests.enrolment.conftest import NODES, SITE, fedaudit, here, joined, write_data  # noqa: F401

OUT = Path("n0/out")


def pages_and_figures():
    return {str(path.relative_to(OUT)) for path in OUT.rglob("*") if path.suffix in (".html", ".svg")}


@pytest.fixture(autouse=True)
def served_here(joined, rng, monkeypatch):  # noqa: F811
    write_data(rng, width=2)  # A new site file would project a wider set, which then gets no harmonized files.
    for name in NODES:
        fedaudit("approve", f"{name}/site.toml", joined)

    def serve_node(node, *_):
        def handle(message):
            reply = node.handle(message)
            if reply:
                assert read_ledger(OUT / "ledger.jsonl")[-1].bytes == len(reply), "on disk before it leaves"
            return reply

        others = {name: SiteNode.open(load_site(Path(name, "site.toml"))).node.handle for name in NODES[1:]}
        coordinate(node.study, InProcess({"n0": handle, **others}), lambda _: None)
        assert node.has_results and not pages_and_figures(), "nothing is drawn within the rounds"

    monkeypatch.setattr("fedaudit.transport.flower.client.serve_node", serve_node)


def test_the_pages_follow_the_run_and_say_what_the_terminal_and_the_ledger_say():
    terminal = fedaudit("node", SITE)
    assert {"report.html", "consortium/report.html"} < pages_and_figures()
    summary = summarize(read_ledger(OUT / "ledger.jsonl"))
    assert summary.released
    for text in (terminal, fedaudit("ledger", SITE), (OUT / "report.html").read_text()):
        assert summary.traffic() in text and summary.comparison() in " ".join(text.split())


def test_no_report_leaves_the_results_the_tables_and_the_data_files():
    fedaudit("node", SITE, "--no-report")
    assert not pages_and_figures()
    assert json.loads((OUT / "consortium/results.json").read_text())["tables"]["permanova"]
    for name in ("consortium/tables/permanova.tsv", "harmonized/x_combat.tsv", "fits/x_combat.npz"):
        assert (OUT / name).is_file()
