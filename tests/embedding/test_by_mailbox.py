"""Embeddings that are made in mid-run, by nodes that live for one letter each."""

import json
from contextlib import nullcontext

from tests.coordinator.visits import GOES_ON, command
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
