"""The figures of docs/designs.md: false verdicts on repeated sessions, the warning of undeclared groups, and imputing.

    python simulations/designs.py verdicts [--repeats 200]
    python simulations/designs.py warning [--shared ../shared]
    python simulations/designs.py imputing

All data are synthetic, but for the real sets on which the warning must stay silent.
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import binomtest

import fedaudit
from fedaudit.config.study import Study
from fedaudit.embedding.extraction import series_features
from fedaudit.inputs.feature_tables import FeatureSet
from fedaudit.inputs.missing import Donors
from fedaudit.inputs.participants import Participant
from fedaudit.inputs.patterns import find_files
from fedaudit.inputs.undeclared import signs_in_features, signs_in_ids

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.designs import sessions

DESIGNS = {"3, 3, 3": (3, 3, 3), "1, 2, 5": (1, 2, 5)}
"""The sessions of each person at each of three sites."""


def rate(hits: list[bool]) -> str:
    interval = binomtest(int(sum(hits)), len(hits)).proportion_ci()
    return f"{sum(hits)}/{len(hits)} = {np.mean(hits):.1%} ({interval.low:.1%} to {interval.high:.1%})"


def audit_of_noise(seed: int, per_person: tuple[int, ...], is_declared: bool) -> dict[str, bool]:
    frame, x = sessions(np.random.default_rng(seed), per_person, width=20, correlation=0.7)
    study = {"harmonizers": {}, "components": 5, "seed": seed}
    if is_declared:
        study["groups"] = "participant_id"
    else:
        frame["participant_id"] += "_" + frame.pop("session_id")
    result = fedaudit.audit(frame, {"x": x}, analyses=["permanova"], study=study)
    p = result.tables["permanova"].query("rows == 'all' and adjusted_for == 'none'").set_index("term").p_value
    outcome = result.verdicts.outcome["x"]
    return {
        "site, p ≤ 0.05": p["site"] <= 0.05,
        "diagnosis, p ≤ 0.05": p["diagnosis"] <= 0.05,
        "a verdict that the means differ": outcome in ("site_outweighs", "target_outweighs", "too_close"),
        "any verdict but no_site_effect": outcome != "no_site_effect",
    }


def verdicts(repeats: int) -> None:
    for number, (name, per_person) in enumerate(DESIGNS.items()):
        for is_declared, n in ((True, repeats), (False, repeats // 20)):
            runs = pd.DataFrame([audit_of_noise(10_000 * number + seed, per_person, is_declared) for seed in range(n)])
            print(f"Sessions {name}, groups {'declared' if is_declared else 'not declared'}")
            for column, hits in runs.items():
                print(f"  {column}: {rate(hits.tolist())}", flush=True)


def is_warned_of(x: np.ndarray) -> bool:
    return any(signs_in_features("x", FeatureSet(tuple(map(str, range(len(x)))), (), x), "A"))


def warning(shared: Path) -> None:
    rng = np.random.default_rng(0)
    print("Sites of 30 people with 3 sessions each that are warned of, of 200, by the sessions' correlation")
    for width in (5, 20, 100, 1000):
        hits = {}
        for correlation in (0, 0.3, 0.5, 0.7, 0.9):
            sites = (sessions(rng, (3,), width=width, correlation=correlation)[1] for _ in range(200))
            hits[correlation] = sum(map(is_warned_of, sites))
        print(f"  {width} columns: {hits}")

    people = [Participant(f"sub-{number}", {"site": "A"}) for number in range(100_000)]
    x = rng.normal(size=(len(people), 512))
    start = time.process_time()
    found = [*signs_in_ids(people), *filter(None, [is_warned_of(x)])]
    print(f"100,000 people × 512 columns: {time.process_time() - start:.1f} CPU seconds, {len(found)} warnings")

    fcon = pd.read_csv(shared / "data/fcon1000/fcon1000.csv")
    report_real("fcon1000", fcon.sub_id, fcon.site, fcon.drop(columns=["sub_id", "age", "sex", "site"]).to_numpy(float))
    adhd = pd.read_csv(shared / "data/adhd200/participants.tsv", sep="\t", dtype={"participant_id": str})
    files = find_files("sfnwmrda{id}_*.1D.gz", adhd.participant_id.tolist(), shared / "data/adhd200/timeseries")
    made, _ = series_features(files, dict(zip(adhd.participant_id, adhd.tr, strict=True)), ["fnc", "alff"], "the file")
    for name, features in made.items():
        report_real(f"ADHD-200 {name}", adhd.participant_id, adhd.site, features.of(adhd.participant_id).values)


def report_real(name: str, ids: pd.Series, sites: pd.Series, x: np.ndarray) -> None:
    people = [Participant(row_id, {"site": site}) for row_id, site in zip(ids, sites, strict=True)]
    n_warned = sum(is_warned_of(x[sites == site]) for site in sites.unique())
    print(
        f"{name}: {len(list(signs_in_ids(people)))} warnings on ids, and {n_warned} of {sites.nunique()} sites on rows"
    )


def imputing() -> None:
    """How much of a variable's correlation with a feature is left, by the share of its values that are imputed."""
    rng = np.random.default_rng(0)
    variables = {"score": {"missing": "impute"}}
    nodes = {name: {"sites": [name], "key": name} for name in "AB"}
    study = Study.model_validate({"features": ["x"], "variables": variables, "covariates": [], "nodes": nodes})
    score = rng.normal(size=50_000)
    feature = score + rng.normal(size=len(score))
    for share in (0.1, 0.3, 0.5):
        given = [None if rng.random() < share else value for value in score.tolist()]
        people = [Participant(str(row), {"score": value}) for row, value in enumerate(given)]
        filled = [person.values["score"] for person in Donors.among("score", people).fill(study, people)]
        kept = (np.corrcoef(filled, feature)[0, 1] / np.corrcoef(score, feature)[0, 1]) ** 2
        print(f"{share:.0%} imputed: {kept:.0%} of the variable's R² is left")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["verdicts", "warning", "imputing"])
    parser.add_argument("--repeats", type=int, default=200)
    parser.add_argument("--shared", type=Path, default=Path("../shared"))
    options = parser.parse_args()
    if options.what == "verdicts":
        verdicts(options.repeats)
    elif options.what == "warning":
        warning(options.shared)
    else:
        imputing()
