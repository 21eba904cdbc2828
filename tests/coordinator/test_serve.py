"""The order in which ``serve`` stores, hands over and draws, with the nodes in this process."""

from contextlib import nullcontext

import pytest

from fedaudit.coordinator import serve
from fedaudit.errors import FedauditError
from fedaudit.report.outputs import rebuild
from fedaudit.simulation.deployment import write_deployment
from fedaudit.simulation.pooled import Pooled
from fedaudit.site.loading import load_site
from fedaudit.site.node import SiteNode
from fedaudit.terminal import Terminal
from fedaudit.transport.in_process import InProcess
from tests.consortium import embeddings, people, write_pooled


def test_a_failure_to_draw_comes_after_the_nodes_have_left_and_loses_nothing(tmp_path, rng, monkeypatch):
    frame = people(rng, (40, 47, 53))
    write_pooled(tmp_path, frame, embeddings(rng, frame))
    pooled = Pooled(tmp_path / "participants.tsv", features={"x": tmp_path / "x.tsv"}, only=["permanova"])
    files = write_deployment(pooled, tmp_path, tmp_path / "sites", print)
    nodes = {name: SiteNode.open(load_site(path)).node for name, path in files.site_files.items()}
    out = tmp_path / "out"
    stored_when_handed_over = []
    done_when_drawn = []

    def handler(node):
        def handle(data):
            had_results = node.has_results
            reply = node.handle(data)
            if node.has_results and not had_results:
                stored_when_handed_over.append((out / "results.json").is_file())
            return reply

        return handle

    def fail_to_draw(results, folder):
        done_when_drawn.extend(node.done for node in nodes.values())
        (folder / "report.html").write_text("half a page")
        raise RuntimeError("no fonts")

    transport = InProcess({name: handler(node) for name, node in nodes.items()})
    transport.await_nodes = lambda nodes, waiting: None
    monkeypatch.setattr(serve, "serving", lambda study, settings: nullcontext(transport))
    monkeypatch.setattr(serve, "write_report", fail_to_draw)
    with pytest.raises(FedauditError) as caught:
        serve.serve_study(files.study_file, out, Terminal(quiet=True))

    assert isinstance(caught.value.__cause__, RuntimeError)
    assert stored_when_handed_over == done_when_drawn == [True] * 3
    assert {path.name for path in out.iterdir()} == {"results.json", "tables", "fits"}
    assert rebuild(out / "results.json", out, force=True).tables["permanova"]
    assert (out / "report.html").is_file()
