"""What dp mode finds on the real ADHD-200 features, with local and with shared noise, beside the exact answer.

    python simulations/privacy.py ADHD200_FOLDER [--runs 40]

The folder holds participants.tsv and timeseries/. Needs the dp extra. Each run has another study seed, and so another
projection and split. The noise has no seed, so the figures differ a little each time.
"""

import argparse
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import pandas as pd
from adhd200 import FEATURES, Adhd200

from fedaudit.analyses.classifiers.compute import Classification
from fedaudit.analyses.leakage.compute import Identifiability
from fedaudit.analyses.permanova.health.tables import Form, PermanovaOfForm
from fedaudit.analyses.permanova.significance import ends, one_way
from fedaudit.results.schema import Results
from fedaudit.verdicts.verdict import Outcome, verdicts

FNC_ALONE = {"features": ["fnc"], "analyses": ["permanova"]}
SETTINGS: dict[str, dict[str, Any]] = {
    "shared, 1, alone": {"dp": {"epsilon": 1, "noise": "shared"}, **FNC_ALONE},
    "shared, 4": {"dp": {"epsilon": 4, "noise": "shared"}},
    "local, 1": {"dp": {"epsilon": 1}},
    "local, 4": {"dp": {"epsilon": 4}},
    "local, 8": {"dp": {"epsilon": 8}},
    "shared, 1, alone, shuffled": {"dp": {"epsilon": 1, "noise": "shared"}, "shuffled": True, **FNC_ALONE},
    "shared, 4, shuffled": {"dp": {"epsilon": 4, "noise": "shared"}, "shuffled": True},
    "local, 4, alone, shuffled": {"dp": {"epsilon": 4}, "shuffled": True, **FNC_ALONE},
}
ERROR = "Its root mean square error"


def exact_shares(data: Adhd200) -> dict[str, float]:
    """Site's clipped R² in exact mode, for each feature set."""
    results = data.audit(0, analyses=["permanova"], harmonizers={})
    return {row.features: row.adjusted_r2 for row in results.rows(PermanovaOfForm, form=Form.CLIPPED, term="site")}


def measures(results: Results, features: str, exact: float) -> dict[str, Any]:
    (verdict,) = (verdict for verdict in verdicts(results) if verdict.features == features)
    found: dict[str, Any] = {"Site outweighs diagnosis": verdict.outcome is Outcome.SITE_OUTWEIGHS}
    site, diagnosis = (one_way(results, features, term) for term in ("site", "diagnosis"))
    if site and diagnosis:
        low, high = ends(site)
        found["Site, adjusted R²"] = site.adjusted_r2
        found[ERROR] = site.adjusted_r2 - exact
        found["Its interval holds the exact value"] = low <= exact <= high
        found["Diagnosis, adjusted R²"] = diagnosis.adjusted_r2
    for probe in results.rows(Identifiability, features=features, harmonization="none"):
        found["The probe's interval is above chance"] = probe.balanced_accuracy_low > probe.chance
    for row in results.rows(Classification, features=features, classifier="lda"):
        after = "" if row.harmonization == "none" else " after location"
        if row.target == "site" or not after:
            found[f"{row.target.capitalize()}, lda{after}"] = row.balanced_accuracy
    return found


def measured(data: Adhd200, exact: dict[str, float], seed: int) -> list[dict[str, Any]]:
    rows = []
    for setting, study in SETTINGS.items():
        results = data.audit(seed, **study)
        for name in results.study.features:
            truth = 0 if study.get("shuffled") else exact[name]
            rows.append({"features": name, "setting": setting, **measures(results, name, truth)})
    print(f"Seed {seed} is done.", file=sys.stderr, flush=True)
    return rows


def cell(name: str, values: pd.Series) -> str:
    values = values.dropna().infer_objects()
    if values.empty:
        return ""
    if values.dtype == bool:
        return f"{values.sum()} of {len(values)}"
    if name == ERROR:
        return f"{100 * values.pow(2).mean() ** 0.5:.1f}"
    return f"{100 * values.mean():.1f} ± {100 * values.std():.1f}"


def main(data: Adhd200, runs: int) -> None:
    exact = exact_shares(data)
    rows = []
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        for of_one_seed in pool.map(partial(measured, data, exact), range(runs)):
            rows += of_one_seed
    everything = pd.DataFrame(rows)
    for features in FEATURES:
        table = everything[everything.features == features]
        settings = dict(list(table.groupby("setting", sort=False)))
        title = f"`{features}`, exactly {100 * exact[features]:.1f}"
        print(f"\n| {title} | {' | '.join(settings)} |\n{'|---' * (1 + len(settings))}|")
        for name in table.columns.drop(["features", "setting"]):
            print(f"| {name} | {' | '.join(cell(name, part[name]) for part in settings.values())} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, metavar="ADHD200_FOLDER")
    parser.add_argument("--runs", type=int, default=40)
    arguments = parser.parse_args()
    main(Adhd200(arguments.data), arguments.runs)
