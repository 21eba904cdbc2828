import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from typer.testing import CliRunner

from fedaudit.cli import app
from fedaudit.disclosure.ledger import read_ledger
from fedaudit.errors import InputError, PolicyError
from fedaudit.inputs.feature_tables import read_features
from fedaudit.simulation.deployment import write_deployment
from fedaudit.simulation.pooled import Pooled
from tests.consortium import embeddings, people, write_pooled

FRAME = people(np.random.default_rng(0), (60, 66, 72, 63)).replace({"S3": "=S3"})
NODES = {"a": {"sites": ["S0", "=S3"]}, "b": {"sites": ["S1"]}, "c": {"sites": ["S2"]}}


def fedaudit(*arguments):
    ended = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert ended.exit_code == 0, ended.output
    return ended.output


def read(path):
    return pd.read_csv(path, sep="\t", index_col=0).copy()


def export(sites, out, *options):
    fedaudit("export", sites["a"], "x", "--out", out, *options)
    return read(out), json.loads(out.with_suffix(".json").read_text(encoding="utf-8"))


def kept(sites, name):
    return sites["a"].parents[1] / "out/a" / name


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    """The site files of a consortium that has finished a run."""
    folder = tmp_path_factory.mktemp("run")
    write_pooled(folder, FRAME, embeddings(np.random.default_rng(1), FRAME, width=200))
    pooled = Pooled(folder / "participants.tsv", None, {"x": folder / "x.tsv"}, None, ["cohort"])
    pooled.overrides["nodes"] = NODES
    consortium = write_deployment(pooled, folder, folder / "out", lambda note: None)
    consortium.open().run()
    return consortium.site_files


def test_the_rows_are_the_harmonized_ones_with_nothing_of_their_ids_or_order(sites, tmp_path):
    own = read(kept(sites, "harmonized/x_combat.tsv"))
    orders, ids = [], set()
    for name in ("1.tsv", "2.tsv"):
        table, about = export(sites, tmp_path / name)
        assert list(table.columns) == ["site", *own.columns] and about["epsilon"] is None
        origin = own.reset_index().set_index("f00000").participant_id[table.f00000]
        assert np.array_equal(table[own.columns], own.loc[origin]) and set(origin) == set(own.index)
        assert list(table.site.str.lstrip("'")) == list(FRAME.set_index("participant_id").site[origin])
        assert "sub-P" not in (tmp_path / name).read_text() + json.dumps(about)
        orders.append(own.index.get_indexer(origin))
        ids |= set(table.index)
    assert len(ids) == 2 * len(own)
    # Six standard errors of a correlation between independent orders of 123.
    assert np.abs(np.corrcoef([np.arange(len(own)), *orders])[np.triu_indices(3, 1)]).max() < 0.55


def test_covariates_go_only_when_asked_for_and_stay_with_their_rows(sites, tmp_path):
    table, about = export(sites, tmp_path / "1.tsv", "--columns", "Age, sex")
    origin = read(kept(sites, "harmonized/x_combat.tsv")).reset_index().set_index("f00000").participant_id
    expected = FRAME.set_index("participant_id").loc[origin[table.f00000], ["age", "sex"]]
    assert table.iloc[:, :2].to_numpy().tolist() == expected.to_numpy().tolist() and table.shape[1] == 202
    assert about["columns"] == ["age", "sex"]
    assert export(sites, tmp_path / "2.tsv", "--columns", "none")[0].shape[1] == 200


def test_clipping_shortens_long_rows_and_leaves_the_others(sites, tmp_path):
    own = read(kept(sites, "harmonized/x_combat.tsv")).to_numpy()
    norms = np.linalg.norm(own, axis=1)
    table, _ = export(sites, tmp_path / "x.tsv", "--columns", "none", "--clip", bound := np.median(norms))
    expected = own * np.minimum(1, bound / norms)[:, None]
    np.testing.assert_allclose(np.sort(table, axis=0), np.sort(expected, axis=0), rtol=1e-12)


def test_the_noise_is_what_the_stated_epsilon_needs_for_two_opposite_rows(sites, tmp_path):
    options = "--columns", "none", "--clip", 3, "--epsilon", 0.5, "--delta", 1e-6
    (first, about), (second, _) = (export(sites, tmp_path / name, *options) for name in ("1.tsv", "2.tsv"))

    def excess(sd):
        """The most by which an event is likelier for the row +3 than e^ε times as likely for the row -3."""
        grid = np.linspace(-10 * sd, 10 * sd, 200_001)
        gap = stats.norm.pdf(grid, 3, sd) - np.exp(0.5) * stats.norm.pdf(grid, -3, sd)
        return np.trapezoid(np.maximum(gap, 0), grid)

    needed = optimize.brentq(lambda sd: excess(sd) - 1e-6, 1, 1000)
    assert about["noise_sd"] == pytest.approx(needed, rel=1e-6) and (about["epsilon"], about["delta"]) == (0.5, 1e-6)
    # Beside this noise the clipped rows are next to nothing. The limits are six standard errors.
    assert first.to_numpy().std() == pytest.approx(needed, rel=0.028)
    assert np.abs(np.corrcoef(first) - np.eye(len(first))).max() < 0.5
    assert not np.array_equal(np.sort(first, axis=None), np.sort(second, axis=None))


def test_a_row_is_clipped_before_it_is_noised(sites, tmp_path):
    table, about = export(sites, tmp_path / "x.tsv", "--columns", "none", "--clip", 1e-3, "--epsilon", 100)
    assert np.abs(table.to_numpy()).max() < 1e-3 + 7 * about["noise_sd"] < 1e-2


def test_noise_never_makes_a_code_for_missing(sites, tmp_path, monkeypatch):
    monkeypatch.setattr("fedaudit.site.export.noised", lambda row, sd: np.resize([-999.0, -9999.0], len(row)))
    table, _ = export(sites, tmp_path / "x.tsv", "--clip", 500, "--epsilon", 1)
    assert read_features(tmp_path / "x.tsv", list(table.index)).values.shape == (123, 200)


def test_the_ledger_has_the_export_or_there_is_no_file(sites, tmp_path):
    ledger = kept(sites, "ledger.jsonl")
    _, about = export(sites, tmp_path / "x.tsv", "--clip", 3, "--epsilon", 2)
    note = read_ledger(ledger)[-1].note
    assert about["sha256"] == hashlib.sha256((tmp_path / "x.tsv").read_bytes()).hexdigest()
    assert about["sha256"] in note and "123 rows" in note and "ε = 2, δ = 1e-05" in note
    whole = ledger.read_bytes()
    ledger.write_bytes(whole[100:])
    try:
        with pytest.raises(InputError, match="not as it was written"):
            export(sites, tmp_path / "unrecorded/x.tsv")
    finally:
        ledger.write_bytes(whole)
    assert not list(tmp_path.glob("unrecorded/*"))


def test_someone_who_has_withdrawn_is_not_exported(sites, tmp_path):
    text = sites["a"].read_text()
    listed = sites["a"].with_name("participants.tsv")
    (tmp_path / "p.tsv").write_text("".join(listed.read_text().splitlines(keepends=True)[:-1]))
    (tmp_path / "site.toml").write_text(text.replace(str(listed), str(tmp_path / "p.tsv")))
    assert len(export({"a": tmp_path / "site.toml"}, tmp_path / "x.tsv")[0]) == 122


def test_probe_reads_the_exports_of_several_nodes(sites, tmp_path, monkeypatch):
    monkeypatch.setattr("fedaudit.simulation.probe.PROBES", ["svm"])
    for name, path in sites.items():
        options = "--columns", "site,age,sex,diagnosis", "--clip", 20, "--epsilon", 8
        fedaudit("export", path, "x", *options, "--out", tmp_path / f"{name}.tsv")
    fedaudit("probe", *sorted(tmp_path.glob("*.tsv")), "--out", tmp_path / "probed")
    results = json.loads((tmp_path / "probed/results.json").read_text(encoding="utf-8"))
    assert results["n_participants"] == len(FRAME)
    assert set(results["tables"]["leakage"][-1]["labels"]) == set(FRAME.site)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--epsilon", 1], "needs --clip"),
        (["--delta", 1e-5, "--clip", 1], "needs --epsilon"),
        (["--clip", 0], "--clip takes a norm"),
        (["--clip", "nan"], "--clip takes a norm"),
        (["--clip", 1, "--epsilon", 0], "epsilon"),
        (["--clip", 1, "--epsilon", 1, "--delta", 0.5], "delta"),
        (["--columns", "participant_id"], "the choices are site, age, sex, diagnosis"),
        (["--harmonizer", "covbat"], r"no x after covbat\. It has x_combat\.tsv"),
        (["--out", "x.json"], r"ends in \.tsv"),
    ],
)
def test_a_mistake_writes_nothing(sites, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    before = kept(sites, "ledger.jsonl").read_bytes()
    with pytest.raises(InputError, match=message):
        export(sites, Path("x.tsv"), *options)
    assert not list(tmp_path.iterdir()) and kept(sites, "ledger.jsonl").read_bytes() == before


def test_files_are_replaced_only_by_force(sites, tmp_path):
    first, _ = export(sites, tmp_path / "x.tsv")
    with pytest.raises(InputError, match="--force"):
        export(sites, tmp_path / "x.tsv")
    assert read(tmp_path / "x.tsv").equals(first)
    assert not set(export(sites, tmp_path / "x.tsv", "--force")[0].index) & set(first.index)


def test_a_site_with_a_privacy_budget_exports_nothing(sites, tmp_path):
    with shutil.copy(sites["a"], tmp_path / "site.toml").open("a") as file:
        file.write("\n[policy.dp]\nepsilon = 4\n")
    with pytest.raises(PolicyError, match="outside that budget"):
        export({"a": tmp_path / "site.toml"}, tmp_path / "x.tsv")
