import asyncio
import doctest
import gc
import os
import signal
import subprocess
import sys
import tempfile
import time

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist
from skbio.stats.distance import DistanceMatrix, permanova

import fedaudit
from fedaudit.coordinator.rounds import Rounds
from fedaudit.disclosure.ledger import Ledger
from fedaudit.inputs.frames import feature_set, save_participants
from tests.consortium import embeddings, people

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


def test_inside_a_running_event_loop_the_answer_is_the_pooled_one(result):
    expected = permanova(DistanceMatrix(pdist(X)), FRAME.site.to_numpy(), permutations=0)["test statistic"]
    found = result.tables["permanova"].query("harmonization == 'none' and term == 'site' and adjusted_for == 'none'")
    assert found.query("rows == 'all'").pseudo_f.tolist() == pytest.approx([expected] * 2, rel=1e-9)
    assert result.verdicts.outcome.to_dict() == {"array": "site_outweighs", "frame": "site_outweighs"}
    assert "array: Site outweighs diagnosis." in str(result)


def test_saved_files_are_a_simulations_and_load_again(result, tmp_path):
    assert result.save(tmp_path).read_text().lower().startswith("<!doctype html")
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


def test_the_example_runs_and_leaves_no_file_behind(scratch):
    (example,) = doctest.DocTestFinder().find(fedaudit.audit)
    assert tuple(doctest.DocTestRunner().run(example)) == (0, 6)
    gc.collect()
    assert not list(scratch.iterdir())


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
def test_rows_are_joined_by_id_or_by_the_participants_index(tmp_path, features):
    participants = pd.DataFrame({"participant_id": [1, 2], "site": "A"}, [9, 5])
    ids = save_participants(participants, tmp_path / "p.tsv")
    assert feature_set(features, participants.index, ids, "x").of(["1", "2"]).values.tolist() == [[10], [20]]


def test_importing_the_package_or_its_commands_loads_nothing_heavy():
    code = "import sys, fedaudit.cli; print(sorted({'numpy', 'pandas', 'pyarrow', 'sklearn'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"
