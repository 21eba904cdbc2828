import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from fedaudit.cli import app
from fedaudit.errors import InputError
from fedaudit.harmonizers.fits import read_fit
from tests.consortium import embeddings, people, write_pooled
from tests.oracles import pooled_combat, training

STUDY = """
final_fit = true
[harmonizers.combat]
[harmonizers.fancy]
method = "align"
components = 5
fit_on = "control"
knots = { age = [25, 40, 55] }
"""


def fedaudit(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def read(path):
    return pd.read_csv(path, sep="\t", index_col=0)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """An audit of four sites. S4 joins later."""
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("run")
    frame = people(rng, (60, 67, 73, 81, 200))
    x, audited = embeddings(rng, frame), (frame.site != "S4").to_numpy()
    (folder / "study.toml").write_text(STUDY)
    arguments = write_pooled(folder, frame[audited], x[audited])
    fedaudit(
        "simulate",
        *arguments,
        "--study",
        folder / "study.toml",
        "--only",
        "cohort",
        "--in-process",
        "--out",
        folder / "out",
    )
    return frame, x, audited, folder / "out"


def apply(folder, fit, frame, x, *options):
    write_pooled(folder, frame, x)
    table = read(folder / "x.tsv")
    table[table.columns[::-1]].to_csv(folder / "x.tsv", sep="\t")
    files = ["--participants", folder / "participants.tsv", "--features", folder / "x.tsv", "--out", folder / "y.tsv"]
    assert fedaudit("harmonize", fit, *files, "--force", *options).exit_code == 0
    return read(folder / "y.tsv").to_numpy()[:, ::-1]


@pytest.mark.parametrize("name", ["combat", "fancy", "combat_final"])
def test_a_saved_fit_gives_what_the_run_gave(run, tmp_path, name):
    frame, x, _, out = run
    here = (frame.site == "S1").to_numpy()
    ours = apply(
        tmp_path, out / f"sites/S1/fits/x_{name}.npz", frame.loc[here, ["participant_id", "age", "sex"]], x[here]
    )
    np.testing.assert_allclose(ours, read(out / f"sites/S1/harmonized/x_{name}.tsv"), atol=1e-12)


@pytest.mark.parametrize("name", ["combat", "combat_final"])
def test_new_people_are_adjusted_with_their_own_covariates(run, tmp_path, rng, name):
    frame, x, audited, out = run
    new = people(rng, (0, 3)).assign(participant_id=["a", "b", "c"], site="s1")
    values = rng.normal(size=(3, 30))
    fitted = np.append(training(frame[audited]) | (name == "combat_final"), [False] * 3)
    expected = pooled_combat(
        np.vstack([x[audited], values]), pd.concat([frame[audited], new.assign(site="S1")]), fitted
    )
    np.testing.assert_allclose(
        apply(tmp_path, out / f"sites/S1/fits/x_{name}.npz", new, values), expected[-3:], atol=1e-6
    )


@pytest.mark.parametrize("name", ["combat", "fancy"])
def test_a_late_site_enrols_explicitly(run, tmp_path, name):
    frame, x, audited, out = run
    fit, late = out / f"fits/x_{name}.npz", (frame[~audited], x[~audited])
    assert not read_fit(fit).local
    with pytest.raises(InputError, match=r"no local part for S4.*--enrol"):
        apply(tmp_path, fit, *late)
    enrolled = apply(tmp_path, fit, *late, "--enrol", tmp_path / "ours.npz")
    others = pd.concat(map(read, out.glob(f"sites/*/harmonized/x_{name}.tsv"))).mean().to_numpy()
    assert np.abs(enrolled.mean(axis=0) - others).mean() < np.abs(late[1].mean(axis=0) - others).mean() / 3
    np.testing.assert_allclose(
        apply(tmp_path, tmp_path / "ours.npz", late[0][:2], late[1][:2]), enrolled[:2], atol=1e-12
    )


def test_enrolling_with_the_training_rows_repeats_the_run(run, tmp_path):
    frame, x, _, out = run
    rows = training(frame) & (frame.site == "S2").to_numpy()
    ours = apply(tmp_path, out / "fits/x_fancy.npz", frame[rows], x[rows], "--enrol", tmp_path / "ours.npz")
    np.testing.assert_allclose(
        ours, read(out / "sites/S2/harmonized/x_fancy.tsv").loc[frame.participant_id[rows]], atol=1e-10
    )


@pytest.mark.parametrize(
    ("fit", "rows", "width", "message"),
    [
        ("fits/x_combat.npz", 3, 30, "takes 5 participants to learn from, not 3"),
        ("fits/x_combat.npz", 9, 29, "29 columns .* are not the 30"),
        ("results.json", 9, 30, "Cannot read .* as a fit"),
    ],
)
def test_what_cannot_be_harmonized_is_refused_and_nothing_is_written(run, tmp_path, fit, rows, width, message):
    frame, x, _, out = run
    with pytest.raises(InputError, match=message):
        apply(tmp_path, out / fit, frame[-rows:], x[-rows:, :width], "--enrol", tmp_path / "ours.npz")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["participants.tsv", "x.tsv"]
