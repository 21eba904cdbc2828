"""What dp mode finds on the real ADHD-200 features at ε = 1, 4 and 8, beside the noise-free and the exact answer.

    python simulations/privacy.py ADHD200_FOLDER

The folder holds participants.tsv and timeseries/. Needs the dp extra. Each run has another study seed, and so another
projection and split. The noise has no seed, so the figures differ a little each time.
"""

import argparse
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any
from unittest.mock import patch

import pandas as pd
from adhd200 import FEATURES, Adhd200

from fedaudit.analyses.classifiers.compute import Classification
from fedaudit.analyses.leakage.compute import Identifiability, Leakage
from fedaudit.analyses.permanova.significance import ends, one_way
from fedaudit.analyses.registry import private_forms
from fedaudit.results.schema import Results
from fedaudit.verdicts.verdict import Outcome, verdicts

RUNS = 20
EXACT_RUNS = 4
NOISE_FREE = "no noise"


def without_noise(data: Adhd200, seed: int) -> Results:
    """dp mode's own space and methods. Nodes add nothing, and the coordinator allows for next to nothing."""
    with (
        patch("fedaudit.disclosure.dp.budget.noised", lambda values, sd: values),
        patch("fedaudit.federation.federation.noise_sd", lambda *_: 1e-9),
    ):
        return data.audit(seed, dp={"epsilon": 4})


def runs(data: Adhd200, seed: int) -> Iterator[tuple[str, Results]]:
    for epsilon in (1, 4, 8):
        yield f"ε = {epsilon}", data.audit(seed, dp={"epsilon": epsilon})
    yield NOISE_FREE, without_noise(data, seed)
    if seed < EXACT_RUNS:
        yield "exact", data.audit(seed, analyses=list(private_forms()), harmonizers={})
    yield "ε = 4, shuffled", data.audit(seed, shuffled=True, dp={"epsilon": 4})


def measures(results: Results, features: str) -> dict[str, Any]:
    site, diagnosis = (one_way(results, features, term) for term in ("site", "diagnosis"))
    raw = {"features": features, "harmonization": "none"}
    (verdict,) = (verdict for verdict in verdicts(results) if verdict.features == features)
    (probe,) = results.rows(Identifiability, **raw)
    found = {
        "Site outweighs diagnosis": verdict.outcome is Outcome.SITE_OUTWEIGHS,
        "The probe's interval is above chance": probe.balanced_accuracy_low > probe.chance,
    }
    if site and diagnosis:
        found |= {"Site, adjusted R²": site.adjusted_r2, "Diagnosis, adjusted R²": diagnosis.adjusted_r2}
        found |= dict(zip(("low", "high"), ends(site), strict=True))
    for name in ("lda", "logistic"):
        found[f"Site, {name}"] = results.rows(Leakage, **raw, probe=name)[0].balanced_accuracy
    for row in results.rows(Leakage, features=features, harmonization="location"):
        found["Site, lda after location"] = row.balanced_accuracy
    for name in ("lda", "logistic"):
        (row,) = results.rows(Classification, **raw, target="diagnosis", classifier=name)
        found[f"Diagnosis, {name}"] = row.balanced_accuracy
    return found


def measured(data: Adhd200, seed: int) -> list[dict[str, Any]]:
    rows = []
    for mode, results in runs(data, seed):
        for name in FEATURES:
            rows.append({"features": name, "mode": mode, "seed": seed, **measures(results, name)})
    print(f"Seed {seed} is done.", file=sys.stderr, flush=True)
    return rows


def cell(values: pd.Series) -> str:
    if values.isna().all():
        return ""
    if values.dtype == bool:
        return f"{values.sum()} of {len(values)}"
    return f"{100 * values.mean():.1f} ± {100 * values.std():.1f}"


def main(data: Adhd200) -> None:
    rows = []
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        for of_one_seed in pool.map(partial(measured, data), range(RUNS)):
            rows += of_one_seed
    for features, table in pd.DataFrame(rows).groupby("features", sort=False):
        modes = {mode: part.set_index("seed") for mode, part in table.groupby("mode", sort=False)}
        print(f"\n| `{features}` | {' | '.join(modes)} |\n{'|---' * (1 + len(modes))}|")
        for name in table.columns.drop(["features", "mode", "seed", "low", "high"]):
            print(f"| {name} | {' | '.join(cell(part[name]) for part in modes.values())} |")
        truth = modes[NOISE_FREE]["Site, adjusted R²"]
        covered = [cell(truth.between(part.low, part.high)) for part in list(modes.values())[:3]]
        print(f"| Site's interval holds the noise-free R² | {' | '.join(covered)} | | | |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, metavar="ADHD200_FOLDER")
    main(Adhd200(parser.parse_args().data))
