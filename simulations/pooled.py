"""fedaudit's time on ADHD-200 against a pooled script that does the same, each from the time-series files.

    python simulations/pooled.py ADHD200_FOLDER

Then the default audit, with its reports, against the same at the first release.

The folder holds participants.tsv and timeseries/. Needs the test extra and git. Start-up is included on every side.
"""

import argparse
import contextlib
import io
import tempfile
from pathlib import Path


def pooled_audit(data: Path) -> None:
    """PERMANOVA with 999 permutations, ComBat, and three classifiers for site and diagnosis, raw and harmonized."""
    import numpy as np
    import pandas as pd
    from neuroCombat import neuroCombat
    from scipy.signal import periodogram
    from scipy.spatial.distance import pdist
    from skbio import DistanceMatrix
    from skbio.stats.distance import permanova
    from sklearn.decomposition import PCA
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler
    from sklearn.svm import SVC

    frame = pd.read_csv(data / "participants.tsv", sep="\t", dtype={"participant_id": str}).dropna()
    files = {path.name[8:15]: path for path in data.glob("timeseries/sfnwmrda*")}
    fnc = []
    alff = []
    for person in frame.itertuples():
        series = pd.read_csv(files[person.participant_id], sep="\t").filter(like="Mean").to_numpy()
        with np.errstate(invalid="ignore", divide="ignore"):
            fnc.append(np.nan_to_num(np.corrcoef(series.T)[np.triu_indices(series.shape[1], 1)]))
        frequency, power = periodogram(series, 1 / person.tr, axis=0)
        alff.append(np.sqrt(power[(frequency > 0.01 - 1e-12) & (frequency < 0.08 + 1e-12)]).mean(axis=0))

    train = (frame.split == "train").to_numpy()
    site = pd.Categorical(frame.site).codes
    design = np.column_stack([frame.sex == "M", frame.age]).astype(float)
    for x in (np.array(fnc), np.array(alff)):
        distances = DistanceMatrix(pdist(x))
        for term in ("site", "diagnosis"):
            permanova(distances, list(frame[term]), permutations=999)
        with contextlib.redirect_stdout(io.StringIO()):
            fit = neuroCombat(x[train].T, frame.loc[train, ["site", "age", "sex"]], "site", ["sex"], ["age"])[
                "estimates"
            ]
        expected = fit["stand.mean"][:, 0] + design @ np.linalg.lstsq(design[train], fit["mod.mean"].T)[0]
        sd = np.sqrt(fit["var.pooled"][:, 0])
        harmonized = ((x - expected) / sd - fit["gamma.star"][site]) / np.sqrt(fit["delta.star"][site]) * sd + expected
        for features in (x, harmonized):
            pca = make_pipeline(StandardScaler(), PCA(20, svd_solver="full"))
            scores = pca.fit(features[train]).transform(features)
            for term in ("site", "diagnosis"):
                for model in (LinearDiscriminantAnalysis(), LogisticRegression(max_iter=1000), SVC()):
                    model.fit(scores[train], frame[term][train]).score(scores[~train], frame[term][~train])


def main(data: Path) -> None:
    # Imported here, so that the pooled script is not charged for importing fedaudit.
    from measuring import FIRST_RELEASE, THIS_CODE, first_release, timed

    def simulate(*options: str, code: Path = THIS_CODE) -> float:
        series = f"{data}/timeseries/sfnwmrda{{id}}_*.1D.gz"
        with tempfile.TemporaryDirectory() as out:
            files = ["--participants", data / "participants.tsv", "--timeseries", series, "--out", out]
            return timed("-m", "fedaudit", "-q", "simulate", *files, *options, code=code).seconds

    ways = {"in one process": ["--in-process"], "over Flower": []}
    pooled = timed(__file__, data, "--alone").seconds
    print(f"Pooled script: {pooled:.1f} s", flush=True)
    for way, options in ways.items():
        core = simulate("--only", "permanova,classifiers", "--no-report", *options)
        print(f"The same analyses {way}: {core:.1f} s, ratio {core / pooled:.2f}", flush=True)
    with first_release() as released:
        for way, options in ways.items():
            now = simulate(*options)
            then = simulate(*options, code=released)
            times = f"{now:.1f} s against {then:.1f} s at {FIRST_RELEASE}"
            print(f"The default audit with reports {way}: {times}, ratio {now / then:.2f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, metavar="ADHD200_FOLDER")
    parser.add_argument("--alone", action="store_true", help="run the pooled script once, and time nothing")
    arguments = parser.parse_args()
    if arguments.alone:
        pooled_audit(arguments.data.resolve())
    else:
        main(arguments.data.resolve())
