import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import confusion_matrix
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from fedaudit.errors import InputError
from fedaudit.simulation.probe import Shared, probe_rows
from fedaudit.simulation.row_probes import PROBES, cross_validated
from fedaudit.terminal import Terminal
from tests.cli.running import fedaudit
from tests.consortium import one, table


def rows(x, sizes):
    site = np.repeat([f"S{number}" for number in range(len(sizes))], sizes)
    ids = np.concatenate([np.arange(n) for n in sizes])
    return pd.DataFrame(x).add_prefix("f").assign(site=site, participant_id=ids)


def each_site(folder, frame):
    for site, own in frame.groupby("site"):
        own.to_csv(folder / f"{site}.csv", index=False)
    return sorted(folder.glob("S*.csv"))


def probe(folder, tables, participants=None):
    return probe_rows(Shared("x", tables, participants), folder / "out", Terminal(quiet=True))


def test_the_command_finds_what_only_rows_show(tmp_path, rng):
    """One site rounds its values. Means and spreads are alike, so the federated probes see nothing."""
    x = rng.normal(size=(300, 4))
    x[:100] = np.sign(x[:100])
    frame = rows(x, (100, 100, 100)).assign(age=rng.uniform(20, 60, 300))
    tables = each_site(tmp_path, frame)
    frame[frame.site == "S2"].drop(columns="age").iloc[:, ::-1].to_csv(tables[2], index=False)
    done = fedaudit(tmp_path, "probe", *tables, "--out", "out", "--name", "=x")
    assert done.returncode == 0 and "some tables lack it: age" in done.stderr, done.stderr

    found = pd.read_csv(tmp_path / "out/tables/leakage.tsv", sep="\t").set_index("probe")
    names = ["lda", "logistic", "rbf", "qda", *PROBES]
    assert set(found.index) == {*names, *(f"{name}_inverted" for name in names)}
    assert set(found.harmonization) == {"none"}
    assert found.balanced_accuracy_low["lda"] < 1 / 3 < 0.55 < found.balanced_accuracy_low["boosting"]
    (best,) = json.loads((tmp_path / "out/results.json").read_text())["tables"]["identifiability"]
    assert (best["probe"], best["probes"], best["n_test"]) == (found.balanced_accuracy.idxmax(), 18, 300)
    assert best["balanced_accuracy_low"] < found.balanced_accuracy_low.max()
    assert (tmp_path / "out/report.html").exists() and not (tmp_path / "out/sites").exists()
    page = (tmp_path / "out/report.html").read_text()
    assert "computed from rows on one machine" in page and "No row or id left" not in page and "federated" not in page


def test_the_svm_is_scikit_learns_with_scaling_inside_the_folds(rng):
    site = np.repeat([0, 1, 2], [90, 30, 20])
    x = rng.standard_t(2, size=(140, 6)) * [1, 10, 100, 1, 1, 1] + site[:, None]
    model = make_pipeline(StandardScaler(), SVC(class_weight="balanced", break_ties=True))
    expected = cross_val_predict(model, x, site, cv=StratifiedKFold(5, shuffle=True, random_state=7))
    assert np.array_equal(cross_validated("svm", x, site, 7)[0], confusion_matrix(site, expected))


@pytest.mark.parametrize("name", [name for name in PROBES if name != "quadratic"])  # one column has no covariances
def test_a_small_site_counts_as_much_as_a_large_one(rng, name):
    """The best balanced rule finds 69 % of the small site, and the most accurate one 6 %."""
    site = np.repeat([0, 1], [900, 100])
    counts, _ = cross_validated(name, rng.normal(size=(1000, 1)) + site[:, None], site, 0)
    assert counts.sum() == 1000 and counts[1, 1] > 40


def test_the_quadratic_probe_tells_sites_that_differ_only_in_a_correlation(rng):
    site = np.repeat([0, 1], 150)
    x = rng.normal(size=(300, 6))
    x[:, 1] = 0.3 * x[:, 1] + np.where(site, 1, -1) * x[:, 0]
    accuracy = {name: np.trace(cross_validated(name, x, site, 0)[0]) / 300 for name in ("ridge", "quadratic")}
    assert accuracy["ridge"] < 0.6 and accuracy["quadratic"] > 0.75


def test_rows_harmonized_on_themselves_give_their_site_to_an_inverted_probe(tmp_path, rng):
    frame = rows(rng.normal(size=(120, 300)), (40, 40, 40)).assign(participant_id=range(120))
    x = frame.filter(like="f")
    np.savez(tmp_path / "x.npz", ids=frame.participant_id, values=x - x.groupby(frame.site).transform("mean"))
    frame[["participant_id", "site"]].to_csv(tmp_path / "p.csv")
    results = probe(tmp_path, [tmp_path / "x.npz"], tmp_path / "p.csv")
    assert (table(results, "leakage", probe="svm").balanced_accuracy < 0.1).all()
    best = one(results, "identifiability")
    assert best.probe.endswith("_inverted") and best.balanced_accuracy_low > 0.8
    assert "below_chance" in [note.code for note in results.coded_notes]
    assert "wide_lda" in set(table(results, "leakage").probe) and not table(results, "leakage").is_estimate.any()


def test_tables_that_cannot_be_probed_are_explained(tmp_path, rng):
    frame = rows(rng.normal(size=(9, 2)), (3, 3, 3))
    first, second, third = each_site(tmp_path, frame)
    frame[6:].rename(columns={"f1": "g"}).to_csv(third, index=False)
    frame.drop(columns="site").to_csv(siteless := tmp_path / "x.csv")
    for tables, message in [
        ([first, first], "given twice"),
        ([first], "2 to 1000 sites"),
        ([first, third], "Only one of them has f1, g"),
        ([second, siteless], "x.csv has no column site.*--participants"),
    ]:
        with pytest.raises(InputError, match=message):
            probe(tmp_path, tables)
    assert not (tmp_path / "out").exists()
