"""The real commands over Flower, killed in the middle of a run."""

import json
from dataclasses import replace

import pytest
import tomlkit

from fedaudit.config.site import read_study
from fedaudit.disclosure.ledger import read_ledger
from fedaudit.enrolment.approval import site_approval_code
from fedaudit.simulation.deployment import write_deployment
from fedaudit.simulation.pooled import Pooled
from fedaudit.simulation.simulate import simulate
from fedaudit.site.loading import load_site
from fedaudit.terminal import Terminal
from tests.cli.running import assert_tidy, await_line, fedaudit, finish, start
from tests.consortium import embeddings, people, write_pooled


def edit(path, table, **settings):
    document = tomlkit.parse(path.read_text())
    document[table].update(settings)
    path.write_text(tomlkit.dumps(document))


@pytest.fixture
def pooled(tmp_path, rng):
    frame = people(rng, (40, 47, 53))
    write_pooled(tmp_path, frame, embeddings(rng, frame))
    return Pooled(tmp_path / "participants.tsv", features={"x": tmp_path / "x.tsv"}, only=["permanova"])


def test_a_killed_node_and_then_a_killed_coordinator_change_nothing(tmp_path, pooled):
    # With the classifiers, three rounds are left when the coordinator is killed, so it cannot finish first.
    pooled = replace(pooled, only=["permanova", "classifiers"])
    files = write_deployment(pooled, tmp_path, tmp_path / "sites", print)
    nodes = {name: start(tmp_path, "node", path) for name, path in files.site_files.items()}
    coordinator = start(tmp_path, "serve", files.study_file, "--out", "out")
    try:
        await_line(coordinator, "Round 3")
        nodes["S1"].kill()
        finish(nodes["S1"])
        # The run stands still now, so it cannot end while this command starts.
        twin = fedaudit(tmp_path, "node", files.site_files["S0"])
        assert twin.returncode == 2 and "running already" in twin.stderr
        nodes["S1"] = start(tmp_path, "node", files.site_files["S1"])
        await_line(nodes["S1"], "Joined")
        await_line(coordinator, "Round 6")
        coordinator.kill()
        finish(coordinator)
        resumed = fedaudit(tmp_path, "serve", files.study_file, "--out", "out")
        assert resumed.returncode == 0 and "Round 5" in resumed.stderr and "before the restart" in resumed.stderr
        assert [finish(node).returncode for node in nodes.values()] == [0, 0, 0]
    finally:
        for process in (coordinator, *nodes.values()):
            process.kill()
    calm = simulate(pooled, tmp_path / "calm", Terminal(quiet=True), in_process=True)
    assert (tmp_path / "out/tables/permanova.tsv").read_bytes() == (tmp_path / "calm/tables/permanova.tsv").read_bytes()
    assert json.loads((tmp_path / "out/results.json").read_text())["rounds"] == calm.rounds
    assert (tmp_path / "out/report.html").is_file() and not list((tmp_path / "out").glob(".*"))
    said = fedaudit(tmp_path, "ledger", files.site_files["S1"]).stdout
    assert "Verified" in said
    assert_tidy(tmp_path, 5)


def test_a_node_that_never_comes_is_named_and_the_others_go_on_without_it(tmp_path, pooled):
    files = write_deployment(pooled, tmp_path, tmp_path / "sites", print)
    edit(files.study_file, "coordinator", timeout=4)
    for name in ("S0", "S2"):
        edit(path := files.site_files[name], "policy", min_nodes=2, allow_full_width=True)
        assert (site := load_site(path)).approved == site_approval_code(site, read_study(site))
    nodes = [start(tmp_path, "node", files.site_files[name]) for name in ("S0", "S2")]
    try:
        for node in nodes:
            await_line(node, "Dialling")
        waited = fedaudit(tmp_path, "serve", files.study_file, "--out", "out")
        assert waited.returncode == 3 and "S1 did not join within 4 seconds" in waited.stderr
        assert {entry.message for entry in read_ledger(tmp_path / "sites/S0/ledger.jsonl")} <= {"hello"}
        edit(files.study_file, "coordinator", timeout=120)
        ended = fedaudit(tmp_path, "serve", files.study_file, "--out", "out", "--without", "S1", "--no-report")
        assert ended.returncode == 0
        assert [finish(node).returncode for node in nodes] == [0, 0]
    finally:
        for node in nodes:
            node.kill()
    results = json.loads((tmp_path / "out/results.json").read_text())
    assert results["n_participants"] == 93
    assert [note["sites"] for note in results["coded_notes"] if note["code"] == "sits_out"] == [["S1"]]
    assert (tmp_path / "out/tables/permanova.tsv").is_file()
    assert not (tmp_path / "out/report.html").exists() and not (tmp_path / "out/figures").exists()


def test_an_output_folder_that_cannot_be_made_is_refused_before_any_node_is_asked(tmp_path, pooled):
    files = write_deployment(pooled, tmp_path, tmp_path / "sites", print)
    ended = fedaudit(tmp_path, "serve", files.study_file, "--out", "x.tsv/out")
    assert ended.returncode == 2 and "Cannot write to" in ended.stderr and "Listening" not in ended.stderr
