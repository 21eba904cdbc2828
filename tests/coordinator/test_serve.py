"""The order in which ``serve`` stores, hands over and draws, with the nodes in this process."""

import pytest

from fedaudit.coordinator import serve
from fedaudit.errors import FedauditError
from fedaudit.protocol import messages
from fedaudit.protocol.wire import decode
from fedaudit.report.outputs import rebuild
from fedaudit.terminal import Terminal
from tests.coordinator.visits import Parties


def test_a_failure_to_draw_comes_after_the_nodes_have_left_and_loses_nothing(tmp_path, monkeypatch):
    parties = Parties.of(tmp_path, monkeypatch, online=["S0", "S1", "S2"])
    out = parties.out
    stored_when_handed_over = []
    dismissed = []
    dismissed_when_drawn = []

    def carry(node, data, answer):
        message = decode(messages.Message, data).root
        if isinstance(message, messages.Finish):
            stored_when_handed_over.append((out / "results.json").is_file())
        if isinstance(message, messages.Dismiss):
            dismissed.append(node)
        return answer(data)

    def fail_to_draw(results, folder):
        dismissed_when_drawn.extend(dismissed)
        (folder / "report.html").write_text("half a page")
        raise RuntimeError("no fonts")

    parties.link.carry = carry
    monkeypatch.setattr(serve, "write_report", fail_to_draw)
    with pytest.raises(FedauditError) as caught:
        serve.serve_study(parties.files.study_file, out, Terminal(quiet=True))

    assert isinstance(caught.value.__cause__, RuntimeError)
    assert stored_when_handed_over == [True] * 3 and dismissed_when_drawn == ["S0", "S1", "S2"]
    assert {path.name for path in out.iterdir()} == {"results.json", "tables", "fits"}
    assert rebuild(out / "results.json", out, force=True).tables["permanova"]
    assert (out / "report.html").is_file()
