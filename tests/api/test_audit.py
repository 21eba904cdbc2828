import asyncio
import copy
import doctest
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist
from skbio.stats.distance import DistanceMatrix, permanova

import fedaudit
from fedaudit import api
from fedaudit.coordinator.rounds import Rounds
from fedaudit.disclosure.ledger import Ledger
from fedaudit.inputs.frames import features_table, participants_table
from tests.analyses.test_plugins import installed  # noqa: F401
from tests.cli.running import fedaudit as command
from tests.consortium import column_names, embeddings, people, write_pooled
from tests.inputs.reading import features_in

FRAME = people(np.random.default_rng(0), (40, 47, 53)).sample(frac=1, random_state=0)
X = embeddings(np.random.default_rng(1), FRAME, width=5, site=1)


@pytest.fixture(scope="module")
def result():
    shuffled = pd.DataFrame(X, FRAME.participant_id, list("edcba")).assign(age=1, remark="fine").iloc[::-1]

    async def notebook_cell():
        return fedaudit.audit(FRAME, {"array": X, "frame": shuffled}, analyses=["permanova"], study={"seed": 3})

    return asyncio.run(notebook_cell())


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


def test_inside_a_running_event_loop_the_answer_is_the_pooled_one(result):
    expected = permanova(DistanceMatrix(pdist(X)), FRAME.site.to_numpy(), permutations=0)["test statistic"]
    found = result.tables["permanova"].query("harmonization == 'none' and term == 'site' and adjusted_for == 'none'")
    assert found.query("rows == 'all'").pseudo_f.tolist() == pytest.approx([expected] * 2, rel=1e-9)
    assert result.verdicts.outcome.to_dict() == {"array": "site_outweighs", "frame": "site_outweighs"}
    assert "array: Site outweighs diagnosis." in str(result)


def test_saved_files_are_a_simulations_and_load_again(result, tmp_path):
    assert result.save(tmp_path).read_text().lower().startswith("<!doctype html")
    assert (tmp_path / "sites/S0/report.html").exists() and (tmp_path / "sites/S0/consortium/report.html").exists()
    assert Ledger(tmp_path / "sites/S0/ledger.jsonl").entries()[-1].round > 3
    with pytest.raises(fedaudit.FedauditError, match="already holds"):
        result.save(tmp_path)
    loaded = fedaudit.load(tmp_path)
    pd.testing.assert_frame_equal(loaded.verdicts, result.verdicts)
    pd.testing.assert_frame_equal(loaded.tables["permanova"], result.tables["permanova"])
    loaded.save(tmp_path, force=True)
    assert (tmp_path / "fits/array_combat.npz").exists() and (tmp_path / "tables/permanova.tsv").exists()

    files = [pd.read_csv(path, sep="\t", index_col=0) for path in tmp_path.glob("sites/*/harmonized/frame_combat.tsv")]
    found = result.harmonized("frame")
    pd.testing.assert_frame_equal(found, pd.concat(files).loc[FRAME.participant_id])
    np.testing.assert_allclose(result.harmonized("array"), found, atol=1e-8)
    with pytest.raises(fedaudit.FedauditError, match="array_combat, frame_combat"):
        result.harmonized("frame", harmonizer="covbat")


def test_a_saved_audit_has_the_tables_and_files_of_the_command(tmp_path):
    frame = FRAME.assign(age=(FRAME.age + 0.1).astype(np.float32))
    arguments = write_pooled(tmp_path, frame, X)
    ended = command(tmp_path, "simulate", *arguments, "--only", "permanova", "--out", "a", "--no-report")
    assert ended.returncode == 0 and "Results: a/results.json" in ended.stdout
    features = pd.DataFrame(X, frame.index, column_names(X))
    path = fedaudit.audit(frame, {"x": features}, analyses=["permanova"]).save(tmp_path / "b", report=False)
    assert path == tmp_path / "b/results.json"

    files = files_in(tmp_path / "b")
    # A node in memory has no state folder, and so no tally to compare it with.
    assert files == {name for name in files_in(tmp_path / "a") if not name.endswith("ledger.tally")}
    assert {"sites/S1/ledger.jsonl", "sites/S1/fits/x_combat.npz", "sites/S1/harmonized/x_combat.tsv"} <= files
    assert not [name for name in files if name.endswith((".html", ".svg"))]
    for name in files:
        if name.endswith(".tsv"):
            assert (tmp_path / "a" / name).read_bytes() == (tmp_path / "b" / name).read_bytes(), name


def test_loading_imports_only_the_plug_ins_that_are_named(tmp_path, installed):  # noqa: F811
    installed()
    fedaudit.audit(FRAME, {"x": X}, analyses=["redundancy"]).save(tmp_path / "out", report=False)
    code = "import fedaudit, sys; fedaudit.load('out', plugins={}); print('fedaudit_redundancy' in sys.modules)"
    for plugins, is_imported in (([], "False"), (["redundancy"], "True")):
        ended = subprocess.run(
            [sys.executable, "-c", code.format(plugins)], cwd=tmp_path, capture_output=True, text=True
        )
        assert ended.stdout.strip() == is_imported, ended.stderr


def test_a_copy_has_the_results_and_no_rows(result):
    copied = copy.deepcopy(result)
    assert copied.notes == result.notes and str(copied) == str(result)
    with pytest.raises(fedaudit.InputError):
        copied.harmonized("array")
    assert len(result.harmonized("array")) == len(FRAME)


def test_the_examples_in_the_docstrings_run(scratch):
    """Those of the methods, and that of ``load``, go on from the example of the class."""
    examples = {}
    for module in (api.result, api.running):
        for test in doctest.DocTestFinder().find(module):
            examples[test.name.removeprefix(f"{module.__name__}.")] = test
    members = [f"Audit.{name}" for name in vars(fedaudit.Audit) if not name.startswith("_")]
    runner = doctest.DocTestRunner()
    names = {}
    for name in ("Audit", *members, "load", "audit"):
        examples[name].globs = names
        outcome = runner.run(examples[name], clear_globs=False)
        assert outcome.attempted and not outcome.failed, name


def test_the_example_in_the_manual_runs(tmp_path, monkeypatch):
    page = Path(__file__).parents[2] / "docs/python.md"
    monkeypatch.chdir(tmp_path)
    sessions = re.findall(r"```pycon\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    example = doctest.DocTestParser().get_doctest("\n".join(sessions), {}, page.name, str(page), 0)
    outcome = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example)
    assert outcome.attempted and not outcome.failed


@pytest.mark.parametrize("study", [{}, {"dp": {"epsilon": 8}}], ids=["exact", "dp"])
def test_nothing_is_written_bound_or_drawn_until_it_is_asked_for(tmp_path, study):
    """In a process of its own, because a hook cannot be removed and other tests have imported matplotlib."""
    watch = [sys.executable, "-B", "-m", "tests.api.watching", json.dumps(study), str(tmp_path / "out")]
    ended = subprocess.run(watch, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    seen = json.loads(ended.stdout)
    assert seen["audit"] == {"effects": [], "has_matplotlib": False}
    assert {event for event, _ in seen["save"]["effects"]} == {"open", "os.mkdir"}
    assert not seen["save"]["has_matplotlib"]


def test_an_interrupt_ends_the_run_and_leaves_no_file_behind(scratch, monkeypatch):
    ask, asked = Rounds.ask, []

    def interrupted(*arguments):
        if not asked:
            os.kill(os.getpid(), signal.SIGINT)
            time.sleep(0.2)
        asked.append(True)
        return ask(*arguments)

    monkeypatch.setattr(Rounds, "ask", interrupted)
    with pytest.raises(KeyboardInterrupt):
        fedaudit.audit(FRAME, {"x": X})
    assert len(asked) <= 2 and not list(scratch.iterdir())


@pytest.mark.parametrize(
    ("participants", "features", "options", "message"),
    [
        (FRAME, X, {}, "must name at least one feature set"),
        ("p.tsv", {"x": X}, {}, r"DataFrame \(got str\)"),
        (FRAME, {"x": X[1:]}, {}, r"features\['x'\] has the shape \(139, 5\).*140 participants"),
        (FRAME, {"x": X * 1j}, {}, "real numbers"),
        (FRAME, {"x": np.where(X[3, 2] == X, np.nan, X)}, {}, r"^features\['x'\]: participant sub-.* column 2"),
        (FRAME.drop(columns="site"), {"x": X}, {}, "^participants has no column site"),
        (FRAME.set_index("participant_id"), {"x": pd.DataFrame(X)}, {}, "ids or row numbers"),
        (FRAME.assign(participant_id=range(140)), {"x": pd.DataFrame(X)}, {}, "ids or row numbers"),
        (FRAME.assign(age=[20, "old"] * 70), {"x": X}, {}, "^participants cannot be used:\n  line 3, .*age is 'old'"),
        (FRAME.assign(participant_id="a"), {"x": X}, {}, "^participants lists a twice"),
        (FRAME, {"x": pd.DataFrame({"id": ["a", None], "f": 1})}, {}, r"^features\['x'\], row 2: .* id is missing"),
        (FRAME, {"x": pd.DataFrame(X, FRAME.index)[FRAME.site != "S1"]}, {}, r"^features\['x'\] has no row .* at S1"),
        (FRAME, {"x": X}, {"study": {"features": ["x", "y"]}}, "^At S0: The study needs the feature set y"),
        (FRAME, {"x": X}, {"analyses": "permanofa"}, "no analysis permanofa"),
        (FRAME, {"x": X}, {"study": {"sead": 1}}, "unknown key 'sead'"),
    ],
)
def test_mistakes_are_named_in_the_callers_terms(scratch, participants, features, options, message):
    with pytest.raises(fedaudit.FedauditError, match=message):
        fedaudit.audit(participants, features, **options)
    assert not list(scratch.iterdir())


@pytest.mark.parametrize(
    "features",
    [
        pd.DataFrame({"Subject": [2.0, 1.0], "a": [20, 10]}),
        pd.DataFrame({"a": ["20,0", "10"]}, pd.Index([2, 1], name="participant_id")),
        pd.DataFrame({"a": [20, 10]}, ["sub-02", "sub-01"], dtype="Int64"),
        pd.DataFrame({"a": [20, 10]}, [5, 9]),
        [[10], [20]],
    ],
    ids=["id column", "named index", "index of ids", "the participants' index", "array"],
)
def test_rows_are_joined_by_id_or_by_the_participants_index(features):
    participants = pd.DataFrame({"participant_id": [1, 2], "site": "A"}, [9, 5])
    _, ids = participants_table(participants)
    table = features_table(features, participants.index, ids, "x")
    assert features_in(table.matrix, ["1", "2"]).values.tolist() == [[10], [20]]


def test_importing_the_package_or_its_commands_loads_nothing_heavy():
    code = "import sys, fedaudit.cli; print(sorted({'numpy', 'pandas', 'pyarrow', 'sklearn'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"
