"""``export`` and ``harmonize`` in a study with blend and LEACE, of features whose logarithms are taken."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

from fedaudit.errors import InputError
from fedaudit.simulation.deployment import write_deployment
from fedaudit.simulation.pooled import Pooled
from tests.consortium import embeddings, people, write_pooled
from tests.site.test_export import fedaudit, read

EVERYONE = people(np.random.default_rng(0), (60, 66, 72, 63, 500))
X = np.exp(embeddings(np.random.default_rng(1), EVERYONE, width=32, site=2))
HARMONIZERS = {"combat": {}, "hidden": {"method": "blend"}, "leace": {"method": "leace"}}
AT_S0 = (EVERYONE.site == "S0").to_numpy()
LATE = (EVERYONE.site == "S4").to_numpy()


def run_in(folder, seed):
    folder.mkdir(exist_ok=True)
    write_pooled(folder, EVERYONE[~LATE], X[~LATE])
    pooled = Pooled(folder / "participants.tsv", None, {"x": folder / "x.tsv"}, None, ["cohort"])
    pooled.overrides.update(harmonizers=HARMONIZERS, final_fit=True, logs=["x"], seed=seed)
    consortium = write_deployment(pooled, folder, folder / "out", lambda note: None)
    consortium.open().run()
    return consortium.site_files["S0"], folder / "out/S0"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """The site file of S0, and its output folder."""
    return run_in(tmp_path_factory.mktemp("run"), seed=0)


def exported(site, out, source, *options):
    """The ids of those who are in an export, found by their rows in the table ``source``; and what was said."""
    said = fedaudit("export", site, "x", "--out", out, "--force", *options)
    ids = read(source).reset_index().set_index("f00000").participant_id
    return set(ids[read(out).f00000]), said


def harmonize(folder, fit, frame, x, *options):
    write_pooled(folder, frame, x)
    files = ["--participants", folder / "participants.tsv", "--features", folder / "x.tsv", "--out", folder / "y.tsv"]
    said = fedaudit("harmonize", fit, *files, "--force", *options)
    return read(folder / "y.tsv"), said


def test_an_export_takes_blend_unless_told_otherwise_and_never_has_the_reserve(run, tmp_path):
    site, out = run
    shared = set(read(out / "harmonized/x_hidden.tsv").index)
    assert len(shared) == 54
    people, said = exported(site, tmp_path / "rows.tsv", out / "harmonized/x_hidden_final.tsv")
    assert people == shared and "Warning" not in said
    assert json.loads((tmp_path / "rows.json").read_text())["harmonizer"] == "hidden_final"

    people, said = exported(site, tmp_path / "rows.tsv", out / "harmonized/x_combat.tsv", "--harmonizer", "combat")
    assert people == shared and "Warning" in said and "Export hidden instead" in said


def test_a_later_run_keeps_the_earlier_reserve_back_and_warns_about_its_own(tmp_path):
    site, out = run_in(tmp_path / "first", seed=0)
    table = out / "harmonized/x_hidden_final.tsv"
    first, _ = exported(site, tmp_path / "rows.tsv", table)
    _, later = run_in(tmp_path / "second", seed=1)
    for folder in ("harmonized", "fits"):
        shutil.copytree(later / folder, out / folder, dirs_exist_ok=True)
    in_file = set(read(table).index)
    assert in_file - first, "the second run would share some of the first reserve"

    second, said = exported(site, tmp_path / "rows.tsv", table)
    assert second == first & in_file
    assert f"earlier exports hold {len(first - in_file)} of the 6" in said

    (out / "fits/x_hidden_final.npz").unlink()
    with pytest.raises(InputError, match="names its reserve"):
        exported(site, tmp_path / "rows.tsv", table)


@pytest.mark.parametrize("name", HARMONIZERS)
def test_a_saved_fit_takes_the_logs_and_gives_what_the_run_gave(run, tmp_path, name):
    _, out = run
    rows, _ = harmonize(tmp_path, out / f"fits/x_{name}.npz", EVERYONE[AT_S0], X[AT_S0])
    pd.testing.assert_frame_equal(rows, read(out / f"harmonized/x_{name}.tsv"), atol=1e-10)


def test_a_site_of_the_run_cannot_enrol_and_so_write_its_reserve(run, tmp_path):
    _, out = run
    with pytest.raises(InputError, match="does not know its reserve"):
        harmonize(
            tmp_path, out.parent / "S1/fits/x_hidden.npz", EVERYONE[AT_S0], X[AT_S0], "--enrol", tmp_path / "f.npz"
        )
    assert not (tmp_path / "y.tsv").exists()


def test_leace_needs_no_site_and_no_covariate(run, tmp_path):
    _, out = run
    ids = EVERYONE.loc[AT_S0, ["participant_id", "diagnosis"]]
    rows, _ = harmonize(tmp_path, out.parent / "S1/fits/x_leace.npz", ids, X[AT_S0])
    pd.testing.assert_frame_equal(rows, read(out / "harmonized/x_leace.tsv"), atol=1e-10)
    unseen, _ = harmonize(tmp_path, out / "fits/x_leace.npz", EVERYONE[AT_S0].assign(site="Elsewhere"), X[AT_S0])
    pd.testing.assert_frame_equal(unseen, rows)


def test_a_late_site_keeps_a_reserve_and_its_newcomers_come_in_any_batches(run, tmp_path):
    _, out = run
    frame = EVERYONE[LATE]
    x = X[LATE]
    enrolled = tmp_path / "enrolled.npz"
    with pytest.raises(InputError, match="takes 10 participants"):
        harmonize(tmp_path, out / "fits/x_hidden.npz", frame[:9], x[:9], "--enrol", enrolled)
    founders, _ = harmonize(tmp_path, out / "fits/x_hidden.npz", frame[:20], x[:20], "--enrol", enrolled)
    assert len(founders) == 15

    at_once, said = harmonize(tmp_path, enrolled, frame, x)
    assert at_once.index.tolist() == [*founders.index, *frame.participant_id[20:]]
    assert "--enrol" in said
    # A frozen mean of 20 people would leave the newcomers an offset of about 0.22 in each column.
    assert np.sqrt(np.mean(at_once[15:].mean() ** 2)) < 0.1

    counted = tmp_path / "counted.npz"
    first, said = harmonize(tmp_path, enrolled, frame[20:21], x[20:21], "--enrol", counted)
    assert "--enrol" not in said
    rest, _ = harmonize(tmp_path, counted, frame[20:], x[20:])
    pd.testing.assert_frame_equal(pd.concat([founders, first, rest]), at_once, atol=1e-10)
    with pytest.raises(InputError, match="None of these participants"):
        harmonize(tmp_path, counted, frame[20:21], x[20:21])


def test_a_single_newcomers_zero_is_filled(run, tmp_path):
    _, out = run
    newcomer = EVERYONE[:1].assign(participant_id="new")
    x = X[:1].copy()
    whole, _ = harmonize(tmp_path, out / "fits/x_combat.npz", newcomer, x)
    x[0, 3] = 0
    filled, _ = harmonize(tmp_path, out / "fits/x_combat.npz", newcomer, x)
    assert np.isfinite(filled.to_numpy()).all()
    assert filled.columns[(filled != whole).iloc[0]].tolist() == ["f00003"]
