"""How well an outsider finds the site, and the biology, in the files that ComBat, blend and LEACE write for ADHD-200.

python simulations/hiding.py ../shared [--seeds 5] [--features fnc,alff] [--covariates age,sex] [--leace]

The judge is ../shared/tools/evaluate.py. Each seed draws another split. Biology means nothing for a variable that the
harmonizers were given, so it is shown only with --covariates "". All methods are judged on those whom blend shares.
"""

import argparse
import runpy
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.csv

import fedaudit
from fedaudit.config.study import Study
from fedaudit.embedding.extraction import series_features
from fedaudit.inputs.participants import Participant
from fedaudit.inputs.parts import divide
from fedaudit.inputs.patterns import find_files
from fedaudit.results.schema import Results

Scores = dict[tuple[str, str, str], list[dict[str, float]]]


def read_adhd200(folder: Path, names: list[str]) -> tuple[pd.DataFrame, dict[str, pd.DataFrame]]:
    """The people who have every variable, without the fixed split, and their features."""
    people = pd.read_csv(folder / "participants.tsv", sep="\t", dtype={"participant_id": str}).dropna()
    ids = people.participant_id.tolist()
    files = find_files("timeseries/sfnwmrda{id}_*.gz", ids, folder)
    made, _ = series_features(files, dict(zip(ids, people.tr, strict=True)), names, "the column tr")
    tables = {}
    for name, features in made.items():
        tables[name] = pd.DataFrame(features.values, pd.Index(features.ids, name="participant_id"), features.columns)
    return people.drop(columns=["split", "tr"]), tables


def parts_at_sites(study: Study, people: pd.DataFrame) -> pd.Series:
    """Each person's part of the split, as the nodes drew it."""
    parts = {}
    for _, at_site in people.groupby("site"):
        members = [Participant(row.pop("participant_id"), row) for row in at_site.to_dict("records")]
        parts |= dict(zip(at_site.participant_id, divide(study, members), strict=True))
    return pd.Series(parts)


def written(folder: Path, name: str) -> pd.DataFrame:
    """The sites' files of this name, stacked."""
    tabs = pyarrow.csv.ParseOptions(delimiter="\t")
    ids_as_text = pyarrow.csv.ConvertOptions(column_types={"participant_id": "string"})
    tables = []
    for path in folder.glob(f"sites/**/harmonized/{name}.tsv"):
        tables.append(pyarrow.csv.read_csv(path, parse_options=tabs, convert_options=ids_as_text).to_pandas())
    return pd.concat(tables).set_index("participant_id")


def one_seed(
    judge: dict[str, Any],
    people: pd.DataFrame,
    tables: dict[str, pd.DataFrame],
    settings: dict[str, Any],
    scores: Scores,
) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        saved = fedaudit.audit(people, tables, study=settings).save(scratch, report=False)
        results = Results.model_validate_json(saved.read_bytes())
        study = results.study
        parts = parts_at_sites(study, people)
        for features in tables:
            shared = written(Path(scratch), f"{features}_blend_final").index
            scored = people.set_index("participant_id").loc[shared].reset_index()
            for name in study.harmonizers:
                x = written(Path(scratch), f"{features}_{name}").loc[shared].to_numpy()
                scores[features, "disjoint", name].append(judge["evaluate"](x, scored, parts[shared].to_numpy()))
                x = written(Path(scratch), f"{features}_{name}_final").loc[shared].to_numpy()
                scores[features, "released", name].append(judge["cross_validate"](x, scored, study.seed))
    print(f"seed {study.seed}: {len(shared) / len(people):.1%} of people may be shared", flush=True)
    for row in results.tables.get("identifiability", []):
        print(f"  the audit, {row['features']} {row['harmonization']}: {row['balanced_accuracy']:.1%} ({row['probe']})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("shared", type=Path)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--features", default="fnc,alff")
    parser.add_argument("--covariates", default="age,sex")
    parser.add_argument("--leace", action="store_true", help="Compare LEACE too.")
    parser.add_argument("--audit", action="store_true", help="Also run the leakage analysis, and print its figures.")
    options = parser.parse_args()
    judge = runpy.run_path(str(options.shared / "tools/evaluate.py"))
    people, tables = read_adhd200(options.shared.absolute() / "data/adhd200", options.features.split(","))
    methods = ["combat", "blend", "leace"] if options.leace else ["combat", "blend"]
    settings = {
        "analyses": ["leakage" if options.audit else "cohort"],
        "protocol": "disjoint",
        "final_fit": True,
        "logs": [name for name in tables if name == "alff"],
        "covariates": [name for name in options.covariates.split(",") if name],
        "harmonizers": {method: {"method": method} for method in methods},
    }
    scores: Scores = defaultdict(list)
    for seed in range(options.seeds):
        one_seed(judge, people, tables, settings | {"seed": seed}, scores)

    for (features, rows, name), runs in sorted(scores.items()):
        probe, accuracy = judge["strongest"](runs)
        line = f"{features} {rows} {name}: site {accuracy:.1%} ({probe})"
        if not options.covariates:
            age, diagnosis, sex = (np.mean([run[key] for run in runs]) for key in ("age", "dx", "sex"))
            line += f"; within sites, age R² {age:.3f}, diagnosis AUC {diagnosis:.3f}, sex AUC {sex:.3f}"
        print(line)


if __name__ == "__main__":
    main()
