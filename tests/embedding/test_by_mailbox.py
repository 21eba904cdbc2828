"""Embeddings that are made in mid-run, by nodes that live for one letter each."""

import json
from contextlib import nullcontext

from fedaudit.config.embedding import SERIES
from fedaudit.embedding.scaling import Scaling
from fedaudit.protocol import messages
from fedaudit.protocol.replies import Failure, Hello, Reason, Received, Reply
from fedaudit.protocol.wire import decode, encode
from fedaudit.site.durable import DurableNode
from fedaudit.site.loading import load_site
from tests.coordinator.visits import GOES_ON, answer, command
from tests.embedding.conftest import GAINS


def test_the_consortiums_scaling_costs_no_trip_of_its_own_and_survives_each_restart(deployment, monkeypatch):
    folder = deployment.folder
    deployment.study(scaling="consortium")
    deployment.approve()
    deployment.edit("study.toml", "coordinator", host="127.0.0.1", certificate="server.pem", key="server.key")
    monkeypatch.setattr("fedaudit.coordinator.serve.serving", lambda *_: nullcontext())
    commands = [("serve", folder / "study.toml", "--out", folder / "out")]
    commands += [("node", folder / f"{node}.toml") for node in GAINS]
    trips = []
    while trips[-1:] != [{0}]:
        trips.append(
            {command(*words, "--mailbox", folder / "box", "--once", "--no-report").status for words in commands}
        )
        assert trips[-1] in ({GOES_ON}, {0}) and len(trips) < 20
    by_mailbox = json.loads((folder / "out/results.json").read_text())
    assert len(trips) == by_mailbox["rounds"] - 1
    assert by_mailbox["tables"]["permanova"] == deployment.audit().tables["permanova"]


def test_a_new_handshake_brings_no_second_scaling_until_the_operator_allows_a_new_run(deployment):
    deployment.study(scaling="consortium")
    deployment.approve()

    def reply(node, message):
        return decode(Reply, answer(deployment.folder / f"{node}.toml", encode(message))).root

    def scale(handshake, iqr):
        hellos = {node: reply(node, messages.Greeting(run="1" * 32, handshake=handshake)) for node in GAINS}
        censuses = {node: reply(node, messages.Introduce(hellos=hellos)) for node in GAINS}
        made_from = decode(Hello, hellos["A"].content).features[SERIES].fingerprint
        scaling = Scaling(made_from=made_from, median=[0] * 6, iqr=[iqr] * 6)
        return reply("A", messages.Scale(censuses=censuses, scaling=scaling))

    assert scale("first", iqr=1) == scale("second", iqr=1) == Received()
    assert scale("third", iqr=2) == Failure(reason=Reason.ANOTHER_RUN)
    with DurableNode.open(load_site(deployment.folder / "A.toml"), once=True, new_run=True):
        pass
    assert scale("fourth", iqr=2) == Received()
