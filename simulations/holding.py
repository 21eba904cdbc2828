"""How far the AUC, the unseen sites and the curve of confounding are from pooled scikit-learn, on ADHD-200.

    python -m simulations.holding DATA

DATA holds participants.tsv and timeseries/. The last lines are synthetic: how often features of pure noise seem to hold
at unseen sites.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import fedaudit
from fedaudit.embedding.extraction import series_features
from fedaudit.inputs.patterns import find_files
from fedaudit.stats.classifiers.auc import Auc, auc_columns
from fedaudit.stats.classifiers.scoring import Z
from tests.analyses.holding_oracles import resampled, without_site

FEATURES = ("alff", "fnc")
NOISE_RUNS = 2000


def read(data: Path) -> tuple[pd.DataFrame, dict[str, np.ndarray]]:
    people = pd.read_csv(data / "participants.tsv", sep="\t", dtype={"participant_id": str})
    ids = list(people.participant_id)
    files = find_files("timeseries/sfnwmrda{id}_*.1D.gz", ids, data)
    made, _ = series_features(files, dict(zip(ids, people.tr, strict=True)), FEATURES)
    return people, {name: made[name].of(ids).values for name in FEATURES}


def measure(people: pd.DataFrame, name: str, x: np.ndarray) -> None:
    """Print every comparison for one feature set."""
    frame = people[["participant_id", "site", "age", "sex", "diagnosis", "split"]].dropna()
    x = x[frame.index]
    frame = frame.reset_index(drop=True)
    study = {
        "variables": {"age": {}, "sex": {"levels": ["F", "M"]}, "diagnosis": {"levels": sorted(set(frame.diagnosis))}}
    }

    exact = fedaudit.audit(
        frame, {name: x}, analyses=["classifiers", "controlled"], study=study | {"refit_without_site": True}
    )
    compare_aucs(exact, frame, name, x)
    pooled = pooled_unseen_sites(frame, x)
    compare_unseen_sites(f"{name}, all rows held", exact, pooled)
    for label, policy in (("allow_wide", {"allow_wide": True}), ("a cap of 0.05", {"max_columns_per_person": 0.05})):
        ruled = fedaudit.audit(frame, {name: x}, analyses=["controlled"], study=study, policy=policy)
        compare_unseen_sites(f"{name}, {label}", ruled, pooled)
    compare_curves(exact, frame, name, x)


def compare_aucs(result: fedaudit.Audit, frame: pd.DataFrame, name: str, x: np.ndarray) -> None:
    is_test = (frame.split == "test").to_numpy()
    gaps = []
    with tempfile.TemporaryDirectory() as folder:
        result.save(folder, report=False)
        for row in result.tables["classifiers"].query("target == 'diagnosis'").itertuples():
            saved = Path(folder, "fits", "classifiers", f"{name}_{row.harmonization}.npz")
            table = fedaudit.predict(saved, frame[is_test], x[is_test], classifier=row.classifier)
            truth = frame.diagnosis[is_test].to_numpy()
            accuracy = np.mean(table.predicted == truth)
            gaps.append((abs(row.auc - roc_auc_score(truth, table.iloc[:, -1])), abs(row.accuracy - accuracy)))
    of_auc, of_accuracy = np.transpose(gaps)
    print(f"{name}: AUC from bins against roc_auc_score: mean {of_auc.mean():.4f}, worst {of_auc.max():.4f}")
    print(f"{name}: the saved classifiers' accuracy against the reported one: worst {of_accuracy.max():.4f}")


def pooled_unseen_sites(frame: pd.DataFrame, x: np.ndarray) -> pd.DataFrame:
    """Each site's accuracy and AUC from neuroCombat and scikit-learn, fitted on all people of the other sites."""
    rows = []
    for harmonization in ("none", "combat"):
        for site in frame.site.unique():
            truth, predicted, probabilities = without_site(x, frame, site, harmonization)
            cases = np.sum(truth == truth[0])
            weight = cases * (len(truth) - cases) / len(truth)
            auc = roc_auc_score(truth, probabilities[:, 1]) if weight else np.nan
            rows.append((harmonization, site, np.mean(truth == predicted), auc, weight))
    return pd.DataFrame(rows, columns=["harmonization", "site", "pooled_accuracy", "pooled_auc", "weight"])


def compare_unseen_sites(label: str, result: fedaudit.Audit, pooled: pd.DataFrame) -> None:
    table = result.tables.get("unseen_sites", pd.DataFrame(columns=["harmonization", "site"]))
    for harmonization, rows in table.merge(pooled).groupby("harmonization"):
        ranked = rows.dropna(subset="auc")
        aucs = [np.average(ranked[column], weights=ranked.weight) for column in ("auc", "pooled_auc")]
        accuracies = [np.average(rows[column], weights=rows.n_test) for column in ("accuracy", "pooled_accuracy")]
        print(
            f"{label}, {harmonization}: {rows.form.iloc[0]}, {rows.n_test.sum()} people at {len(rows)} sites. "
            f"AUC {aucs[0]:.3f} against {aucs[1]:.3f}, worst site {(rows.auc - rows.pooled_auc).abs().max():.4f}. "
            f"Accuracy {accuracies[0]:.3f} against {accuracies[1]:.3f}, "
            f"worst site {(rows.accuracy - rows.pooled_accuracy).abs().max():.4f}"
        )


def compare_curves(result: fedaudit.Audit, frame: pd.DataFrame, name: str, x: np.ndarray) -> None:
    rng = np.random.default_rng(0)
    for row in result.tables["confounding"].query("confounding in (0, 0.5, 0.9)").itertuples():
        found = np.array([row.apparent, row.unconfounded, row.reversed])
        expected = resampled(x, frame, row, rng, draws=3)
        print(
            f"{name}, {row.harmonization}, confounding {row.confounding}: {found.round(3)} against {expected.round(3)}"
        )


def noise(sites: int, people: int = 40, columns: int = 5) -> None:
    """How often the interval of the mean AUC lies above 0.5, for the difference of the other sites' class means."""
    rng = np.random.default_rng(0)
    size = np.array([people // 2])
    found = []
    for _ in range(NOISE_RUNS):
        x = rng.normal(size=(sites, 2, people // 2, columns))
        gaps = x[:, 1].mean(axis=1) - x[:, 0].mean(axis=1)
        scores = np.einsum("slpc,sc->slp", x, gaps.sum(axis=0) - gaps)
        aucs = [Auc(np.mean(cases[:, None] > controls), size, size) for controls, cases in scores]
        found.append([auc_columns(aucs, z)["auc_low"] > 0.5 for z in (Z * np.sqrt(2), Z)])
    widened, plain = np.mean(found, axis=0)
    print(f"Synthetic noise at {sites} sites holds in {widened:.1%} of runs, and would in {plain:.1%} without widening")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    everyone, features = read(parser.parse_args().data)
    for features_name, values in features.items():
        measure(everyone, features_name, values)
    for number in (2, 9):
        noise(number)
