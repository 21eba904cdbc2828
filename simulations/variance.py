"""What explains the variance of ADHD-200's ALFF, and how the table agrees with statsmodels on the pooled rows.

    python simulations/variance.py ADHD200_FOLDER

The folder holds participants.tsv and timeseries/. Needs the test extra. It has no estimates of head motion, so DVARS
of the regions' series stands in: the root mean square of the change from one frame to the next. That is taken from the
same series as ALFF, and grows with their amplitude whatever its cause.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy.linalg import orth

import fedaudit
from fedaudit.embedding.series import alff
from fedaudit.inputs.timeseries import read_series


def measured(folder: Path) -> tuple[pd.DataFrame, np.ndarray]:
    """The participants with their DVARS and frames, and their ALFF."""
    people = pd.read_csv(folder / "participants.tsv", sep="\t", dtype={"participant_id": str})
    people = people.dropna().reset_index(drop=True)
    rows = []
    for person in people.itertuples():
        (path,) = (folder / "timeseries").glob(f"sfnwmrda{person.participant_id.zfill(7)}_*")
        series = read_series(path, person.tr).values
        people.loc[person.Index, "dvars"] = np.sqrt(np.mean(np.diff(series, axis=0) ** 2, axis=1)).mean()
        people.loc[person.Index, "frames"] = len(series)
        rows.append(alff(series, person.tr))
    return people, np.array(rows)


def left_by(people: pd.DataFrame, x: np.ndarray, terms: list[str]) -> tuple[float, float]:
    """The sum of squares that a model leaves, and its degrees of freedom."""
    design = pd.get_dummies(people.assign(intercept=1.0)[["intercept", *terms]], drop_first=True, dtype=float)
    fit = sm.OLS(x, orth(design / design.abs().max())).fit()  # a basis, since the TR is aliased with site
    return float(np.square(np.asarray(fit.resid)).sum()), fit.df_resid


def pooled_share(people: pd.DataFrame, x: np.ndarray, term: str, adjusted_for: str) -> float:
    given = [] if adjusted_for == "none" else adjusted_for.split("+")
    without, df_without = left_by(people, x, given)
    left, df = left_by(people, x, [*given, term])
    return (without - left * df_without / df) / left_by(people, x, [])[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    people, x = measured(parser.parse_args().folder)
    study = {"variables": {"dvars": {}, "frames": {}, "tr": {}}, "harmonizers": {}}
    audit = fedaudit.audit(people, {"alff": x}, analyses=["permanova"], study=study)
    shares = audit.tables["variance"]
    print(shares.drop(columns=["features", "rows"]).to_string(), audit.tables["confounds"].to_string(), sep="\n")
    errors = [row.adjusted_r2 - pooled_share(people, x, row.term, row.adjusted_for) for row in shares.itertuples()]
    print(f"The largest difference from statsmodels is {np.abs(errors).max():.1e}.")
    findings = audit.tables["findings"]
    print(*findings[findings.rule.str.endswith("_confounded")].statement, sep="\n")


if __name__ == "__main__":
    main()
