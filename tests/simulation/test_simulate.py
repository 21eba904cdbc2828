import json
import signal

import pytest

from tests.cli.running import assert_tidy, await_line, fedaudit, finish, processes_of, start
from tests.consortium import embeddings, people, write_pooled


@pytest.fixture
def arguments(tmp_path, rng):
    frame = people(rng, (40, 47, 53))
    return ["simulate", *write_pooled(tmp_path, frame, embeddings(rng, frame)), "--out", "out"]


def assert_nothing_left(folder, patience=0):
    assert_tidy(folder, patience)
    assert not (folder / "out").exists() and not list((folder / "tmp").iterdir())


def test_the_demo_gives_the_same_files_over_flower_and_in_process(tmp_path):
    over_flower = fedaudit(tmp_path, "demo", "--out", "a")
    in_process = fedaudit(tmp_path, "demo", "--out", "b", "--in-process", "--no-report")
    assert over_flower.returncode == in_process.returncode == 0
    assert sorted(path.name for path in (tmp_path / "b").iterdir()) == ["fits", "results.json", "sites", "tables"]
    assert not list((tmp_path / "b").rglob("*.html")) and (tmp_path / "a/sites/East/report.html").exists()
    assert "SYNTHETIC" in over_flower.stdout and "Round 5" in over_flower.stderr
    assert "scanner_heavy: Site outweighs diagnosis" in over_flower.stdout
    assert "scanner_free: No difference" in over_flower.stdout
    page = (tmp_path / "a/report.html").read_text()
    assert "Synthetic data" in page and "Each point is a person" in page and page.count("<image") == 24
    assert not list((tmp_path / "a").rglob("scores*"))
    tables = [path.relative_to(tmp_path / "a") for path in (tmp_path / "a").rglob("*.tsv")]
    assert {"tables/permanova.tsv", "tables/classifiers.tsv", "sites/East/harmonized/scanner_free_combat.tsv"} <= set(
        map(str, tables)
    )
    assert all((tmp_path / "a" / name).read_bytes() == (tmp_path / "b" / name).read_bytes() for name in tables)
    results = json.loads((tmp_path / "a/results.json").read_text())
    last = json.loads((tmp_path / "a/sites/East/ledger.jsonl").read_text().splitlines()[-1])
    assert (results["format_version"], results["n_participants"], results["rounds"]) == (2, 460, last["round"])
    assert sorted(path.name for path in (tmp_path / "a").iterdir()) == [
        "figures",
        "fits",
        "report.html",
        "results.json",
        "sites",
        "tables",
    ]
    assert_tidy(tmp_path)
    assert not list((tmp_path / "tmp").iterdir())


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_leaves_nothing(tmp_path, arguments, stop):
    process = start(tmp_path, *arguments)
    await_line(process, "Round 4")
    assert (
        len(processes_of(tmp_path)) == 10
    )  # this one, the launcher, serve, its SuperLink, three nodes and three sweepers
    process.send_signal(stop)
    ended = finish(process)
    assert ended.returncode == 128 + stop and "Interrupted" in ended.stderr
    assert_nothing_left(tmp_path)


def test_no_process_and_no_row_outlives_a_killed_simulation(tmp_path, arguments):
    process = start(tmp_path, *arguments)
    await_line(process, "Round 4")
    assert list((tmp_path / "tmp").rglob("participants.tsv")) and list(tmp_path.rglob(".unfinished-*"))
    process.kill()
    finish(process)
    assert_tidy(tmp_path, patience=30)
    assert not list((tmp_path / "tmp").iterdir()) and not list(tmp_path.rglob(".unfinished-*"))
    assert not list(tmp_path.rglob("results.json"))


def writes_to(process, log):
    return any(file.path.endswith(log) for file in process.open_files())


@pytest.mark.parametrize(
    ("log", "message"),
    [("node-1/node.log", "Lost node S1"), ("launcher.log", "Lost the process that starts the nodes")],
)
def test_a_lost_process_is_named(tmp_path, arguments, log, message):
    process = start(tmp_path, *arguments)
    await_line(process, "Round 4")
    next(child for child in processes_of(tmp_path) if writes_to(child, log)).kill()
    ended = finish(process)
    assert ended.returncode == 3 and message in ended.stderr
    # The forks of a lost launcher are killed too, but nobody is left who could wait for them.
    assert_nothing_left(tmp_path, patience=5 if log == "launcher.log" else 0)


@pytest.mark.parametrize("transport", [[], ["--in-process"]])
def test_bad_input_found_at_a_node(tmp_path, arguments, transport):
    (tmp_path / "sub-P00000X.1D").write_text("1 2\n3 x\n5 6\n7 8\n")
    ended = fedaudit(tmp_path, *arguments, "--timeseries", "{id}.1D", *transport)
    assert ended.returncode == 2 and "Error: At S" in ended.stderr and ".1D" in ended.stderr
    assert_nothing_left(tmp_path)


def test_the_coordinators_failure_is_shown_and_not_that_of_the_nodes_it_told(tmp_path, arguments):
    (tmp_path / "study.toml").write_text("min_cell = 1000")
    ended = fedaudit(tmp_path, *arguments, "--study", "study.toml")
    assert ended.returncode == 4 and "Error: At S" not in ended.stderr and "S0 sits out" in ended.stderr
    assert_nothing_left(tmp_path)


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (["--only", "permanovas"], "The choices are classifiers"),
        (["--features", "y"], "NAME=FILE"),
        (["--features", "y=absent.tsv"], "Cannot read absent.tsv"),
        (["--study", "participants.tsv"], "not valid TOML"),
    ],
)
def test_bad_arguments(tmp_path, arguments, extra, message):
    ended = fedaudit(tmp_path, *arguments, *extra)
    assert ended.returncode == 2 and message in ended.stderr
    assert_nothing_left(tmp_path)


def test_results_are_replaced_only_by_force_and_other_files_stay(tmp_path, arguments):
    (tmp_path / "out").mkdir()
    for name in ("results.json", "mine.txt"):
        (tmp_path / "out" / name).write_text("old")
    refused = fedaudit(tmp_path, *arguments, "--in-process")
    assert (
        refused.returncode == 2 and "--force" in refused.stderr and (tmp_path / "out/results.json").read_text() == "old"
    )
    assert (
        fedaudit(tmp_path, *arguments, "--in-process", "--force", "--only", "permanova", "--no-report").returncode == 0
    )
    assert (tmp_path / "out/results.json").read_text() != "old" == (tmp_path / "out/mine.txt").read_text()


def test_users_text_stays_text(tmp_path, rng):
    frame = people(rng, (40, 47, 53))
    frame["site"] = frame.site.map({"S0": "<script>alert(1)</script>", "S1": "../北京", "S2": '=A1 "x" [b]'})
    pooled = write_pooled(tmp_path, frame, embeddings(rng, frame))
    pooled[-1] = pooled[-1].replace("x=", "+<i>/x=", 1)
    assert fedaudit(tmp_path, "simulate", *pooled, "--out", "out", "--in-process").returncode == 0
    for page in (tmp_path / "out").rglob("report.html"):
        assert "<script>" not in page.read_text() and "&lt;i&gt;/x" in page.read_text()
    assert len(list((tmp_path / "out/sites").glob("*/harmonized/*_combat.tsv"))) == 3
    assert (tmp_path / "out/tables/permanova.tsv").read_text().splitlines()[1].startswith("'+<i>/x\t")
