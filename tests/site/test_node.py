"""A node on disk, and a simulated one that lives in memory."""

import json
import subprocess
import sys
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from fedaudit.disclosure.ledger import Ledger, read_ledger
from fedaudit.errors import PolicyError
from fedaudit.inputs.feature_tables import read_features
from fedaudit.site.node import SiteNode
from tests.consortium import consortium, embeddings, people


def in_memory(group):
    """The same consortium, with nodes that have no folder."""
    openers = {}
    for name, opener in group.openers.items():
        node, study, policy, key, _, cohorts = opener.args
        openers[name] = partial(SiteNode, node, study, policy, key, None, cohorts, **opener.keywords)
    return replace(group, openers=openers, nodes={name: opener() for name, opener in openers.items()}, sent={})


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def group(tmp_path, rng):
    frame = people(rng)
    return consortium(tmp_path / "disk", frame, embeddings(rng, frame, 8), analyses=["cohort", "projections"])


@pytest.mark.parametrize("settings", [{}, {"dp": {"epsilon": 4}}], ids=["exact", "dp"])
def test_a_node_in_memory_opens_no_file_for_writing(tmp_path, rng, settings):
    frame = people(rng)
    on_disk = consortium(tmp_path, frame, embeddings(rng, frame, 8), analyses=["permanova"], **settings)
    on_disk.run()  # This imports all that a run needs, which may write bytecode.
    written, listening = [], [True]

    def listen(event, arguments):
        if listening and event == "open" and set(str(arguments[1])) & set("wax+"):
            written.append(arguments[0])

    sys.addaudithook(listen)
    try:
        group = in_memory(on_disk)
        group.run()
        assert not written
        group.nodes["S0"].write_outputs(tmp_path / "later", report=False)
        assert written
    finally:
        listening.clear()


def test_a_node_in_memory_writes_afterwards_what_one_on_disk_wrote(group, tmp_path):
    group.run()
    group.nodes["S0"].write_report()
    simulated = in_memory(group)
    simulated.run()
    disk, later = group.out / "node-0", tmp_path / "later"
    simulated.nodes["S0"].write_outputs(later)

    assert files_in(disk) - files_in(later) == {"history.json", "releases.json"}
    assert {"report.html", "consortium/report.html", "fits/x_combat.npz"} <= files_in(later) <= files_in(disk)
    ((_, rows),) = simulated.nodes["S0"].finished.harmonized()
    for folder in (disk, later):
        np.testing.assert_allclose(read_features(folder / "harmonized/x_combat.tsv", rows.ids).values, rows.values)

    def what_left(folder):
        entries = read_ledger(folder / "ledger.jsonl")
        return [(entry.message, [(d.statistic, d.shapes, d.people) for d in entry.disclosures]) for entry in entries]

    assert what_left(later) == what_left(disk)


def test_writing_again_adds_nothing_to_the_ledger_and_keeps_what_it_had(group, tmp_path):
    simulated = in_memory(group)
    simulated.run()
    Ledger(tmp_path / "ledger.jsonl").note("Earlier.")
    for _ in range(2):
        simulated.nodes["S0"].write_outputs(tmp_path, report=False)
    first, *others = read_ledger(tmp_path / "ledger.jsonl")
    assert first.note == "Earlier."
    assert [entry.bytes for entry in others] == [len(reply) for reply in simulated.sent["S0"]]


def test_a_node_in_memory_is_held_to_its_policy(tmp_path, rng):
    frame = people(rng)
    group = in_memory(consortium(tmp_path / "disk", frame, embeddings(rng, frame, 8), policy={"max_rounds": 1}))
    with pytest.raises(PolicyError):
        group.run()
    group.nodes["S0"].write_outputs(tmp_path / "later")
    assert files_in(tmp_path / "later") == {"ledger.jsonl", "ledger.head"}
    assert read_ledger(tmp_path / "later/ledger.jsonl")[-1].message == "failure"


def test_a_state_folder_cannot_go_with_a_ledger_in_memory(group, tmp_path):
    with pytest.raises(ValueError, match="output folder"):
        in_memory(group).openers["S0"](state=tmp_path)


def test_the_rounds_store_the_data_files_and_remove_the_pages_of_an_earlier_run(group):
    folder = group.out / "node-0"
    (folder / "report.html").write_text("An earlier run.")
    results = group.run()
    stored = files_in(folder)
    assert {"harmonized/x_combat.tsv", "fits/x_combat.npz", "consortium/tables/cohort.tsv"} <= stored
    assert not [name for name in stored if name.endswith((".html", ".svg"))]
    assert json.loads((folder / "consortium/results.json").read_text())["tables"]["cohort"] == results.tables["cohort"]


def test_nothing_that_draws_is_imported_until_the_report_is_asked_for(tmp_path):
    script = """
import sys, pathlib, numpy
import fedaudit.cli.node, fedaudit.site.node, fedaudit.transport.flower.client

def drawing():
    return [name for name in sys.modules if name.startswith(("matplotlib", "fedaudit.site.pages"))]

assert not drawing(), f"at the start: {drawing()}"
assert not [name for name in sys.modules if name.startswith("fedaudit") and name.endswith("figures")]
from tests.consortium import consortium, embeddings, people
rng = numpy.random.default_rng(0)
frame = people(rng)
group = consortium(pathlib.Path(sys.argv[1]), frame, embeddings(rng, frame, 8), analyses=["cohort", "projections"])
group.run()
assert not drawing(), f"in the rounds: {drawing()}"
group.nodes["S0"].write_report()
assert drawing()
"""
    done = subprocess.run([sys.executable, "-c", script, str(tmp_path)], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


def test_a_nodes_own_process_has_every_statistic_and_step_that_a_coordinator_can_ask_for():
    code = """
import fedaudit.site.node
from fedaudit.protocol.registry import STATISTICS
from fedaudit.protocol.views import STEPS
at_node = {*STATISTICS, *STEPS}
import fedaudit.coordinator.run
print(sorted({*STATISTICS, *STEPS} - at_node))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
