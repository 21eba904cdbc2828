"""How well the leakage analysis finds the site, and whether it finds one where there is none.

    PYTHONPATH=. python simulations/probes.py outsider SHARED_FOLDER
    PYTHONPATH=. python simulations/probes.py shuffled SHARED_FOLDER
    PYTHONPATH=. python simulations/probes.py twins SHARED_FOLDER

``outsider`` compares the identifiability with nine probes on the pooled rows, on the same splits. ``shuffled`` shuffles
the site labels. ``twins`` plants effects in shuffled rows, and counts how often the twin test reports one.

The folder holds data/adhd200, data/fcon1000 and tools/evaluate.py. Needs the test extra.
"""

import argparse
import runpy
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import expm
from scipy.stats import ortho_group
from sklearn.decomposition import PCA
from sklearn.preprocessing import scale

from fedaudit.analyses.leakage.compute import Identifiability, Leakage
from fedaudit.analyses.leakage.twins import twin_test
from fedaudit.coordinator.run import coordinate
from fedaudit.embedding.extraction import series_features
from fedaudit.inputs.patterns import find_files
from fedaudit.protocol.wire import Array
from fedaudit.results.schema import Results
from fedaudit.stats.classifiers.training import TRAINED_ON
from tests.consortium import Consortium, consortium
from tests.oracles import pooled_combat


class Data(NamedTuple):
    people: pd.DataFrame
    x: Array


def data_sets(shared: Path) -> dict[str, Data]:
    """ADHD-200's FNC, ALFF and 256 component scores of FNC, and FCON-1000's cortical thickness."""
    folder = shared / "data/adhd200"
    people = pd.read_csv(folder / "participants.tsv", sep="\t", dtype={"participant_id": str})
    people = people.dropna(subset=["site", "age", "sex", "diagnosis"]).reset_index(drop=True)
    files = find_files("timeseries/sfnwmrda{id}_*.1D.gz", list(people.participant_id), folder)
    made, _ = series_features(files, dict(zip(people.participant_id, people.tr, strict=True)), ("fnc", "alff"))
    people = people[["participant_id", "site", "age", "sex", "diagnosis"]]
    found = {}
    for name, features in made.items():
        found[name] = Data(people, pd.DataFrame(features.values, features.ids).loc[people.participant_id].to_numpy())
    found["scores"] = Data(people, PCA(256, svd_solver="full").fit_transform(found["fnc"].x))

    fcon = pd.read_csv(shared / "data/fcon1000/fcon1000.csv").groupby("site").filter(lambda site: len(site) >= 20)
    fcon = fcon.reset_index(drop=True).rename(columns={"sub_id": "participant_id"})
    people = fcon[["participant_id", "site", "age"]].assign(sex=np.where(fcon.sex == 1, "M", "F"))
    found["thickness"] = Data(people, fcon.filter(regex="thickness$").to_numpy())
    return found


@contextmanager
def nodes(data: Data, **settings: Any) -> Iterator[Consortium]:
    with tempfile.TemporaryDirectory() as folder:
        yield consortium(Path(folder), data.people, data.x, analyses=["leakage"], **settings)


def audited(group: Consortium) -> Results:
    return coordinate(group.study, group.transport(), lambda _: None)


def outsider(name: str, data: Data, yardstick: dict[str, Any], seeds: int) -> None:
    ours = []
    theirs: dict[str, list[dict[str, float]]] = {"none": [], "combat": []}
    for seed in range(seeds):
        for mode, policy in {"estimated": {}, "exact": {"allow_full_width": True}}.items():
            with nodes(data, seed=seed, policy=policy) as group:
                results = audited(group)
            for row in results.rows(Identifiability):
                ours.append((row.harmonization, mode, row.balanced_accuracy))
                probes = results.rows(Leakage, harmonization=row.harmonization)
                narrow = max(probe.balanced_accuracy for probe in probes if probe.probe in TRAINED_ON)
                ours.append((row.harmonization, "components", narrow))

        parts = {}
        for cohort in group.cohorts:
            halves = np.where(cohort.probes, "probe", "fit")
            parts |= dict(zip(cohort.ids, np.where(cohort.parts == "test", "test", halves), strict=True))
        part = data.people.participant_id.map(parts).to_numpy(str)
        for harmonization, x in {"none": data.x, "combat": pooled_combat(data.x, data.people, part == "fit")}.items():
            theirs[harmonization].append(yardstick["evaluate"](x, data.people, part, boost=True, bio=False))

    means = pd.DataFrame(ours, columns=["harmonization", "mode", "accuracy"]).groupby(["harmonization", "mode"]).mean()
    for harmonization, runs in theirs.items():
        probe, accuracy = yardstick["strongest"](runs)
        found = ", ".join(f"{mode} {value:.1%}" for mode, value in means.accuracy[harmonization].items())
        print(f"{name}, {harmonization}: {found}; the outsider's {probe} {accuracy:.1%}", flush=True)


def shuffled(name: str, data: Data, seeds: int) -> None:
    rows = []
    for seed in range(seeds):
        people = data.people.assign(site=np.random.default_rng(seed).permutation(data.people.site))
        with nodes(Data(people, data.x), seed=seed, harmonizers={}) as group:
            rows += audited(group).rows(Identifiability)
    covered = sum(row.balanced_accuracy_low <= row.chance <= row.balanced_accuracy_high for row in rows)
    print(
        f"{name}: chance ({rows[0].chance:.1%}) lies in the interval for {covered} of {seeds} seeds. "
        f"The strongest probe averages {np.mean([row.balanced_accuracy for row in rows]):.1%}.",
        flush=True,
    )


def planted(data: Data, rng: np.random.Generator, *, covariances: bool) -> Data:
    """Real rows, standardized within sites and dealt out anew. Then each site gets its own location and scale.

    With ``covariances``, a site's ten leading components are first multiplied by expm(0.3 G), for a random symmetric G
    with the eigenvalues ±1.
    """
    sites = data.people.groupby("site").indices.values()
    x = np.empty_like(data.x)
    for rows in sites:
        x[rows] = scale(data.x[rows])
    x = rng.permutation(x)
    leading = PCA(10, random_state=0).fit(x).components_
    for rows in sites:
        if covariances:
            rotation = ortho_group.rvs(10, random_state=rng)
            mixing = expm(0.3 * rotation * rng.choice([-1, 1], 10) @ rotation.T)
            x[rows] += x[rows] @ leading.T @ (mixing - np.eye(10)) @ leading
        x[rows] = x[rows] * rng.lognormal(0, 0.2, x.shape[1]) + rng.normal(0, 0.5, x.shape[1])
    return Data(data.people, x)


def twins(name: str, data: Data, seeds: int) -> None:
    rng = np.random.default_rng(0)
    cases = {
        "location and scale": (2 * seeds, lambda: planted(data, rng, covariances=False)),
        "covariances too": (seeds, lambda: planted(data, rng, covariances=True)),
        "the real sites": (seeds // 4, lambda: data),
    }
    for case, (runs, make) in cases.items():
        reported = 0
        for seed in range(runs):
            with nodes(make(), seed=seed) as group:
                (row,) = group.compute(partial(twin_test, features="x"))
            reported += row.outcome == "remains"
        print(f"{name}, {case}: an effect remains in {reported} of {runs} runs", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=["outsider", "shuffled", "twins"])
    parser.add_argument("shared", type=Path, metavar="SHARED_FOLDER")
    parser.add_argument("--seeds", type=int, help="5 for outsider, and otherwise 20")
    parser.add_argument("--only", nargs="+", default=["fnc", "alff", "scores", "thickness"], metavar="DATA_SET")
    arguments = parser.parse_args()
    everything = data_sets(arguments.shared)
    for chosen in arguments.only:
        if arguments.measure == "outsider":
            tools = runpy.run_path(str(arguments.shared / "tools/evaluate.py"))
            outsider(chosen, everything[chosen], tools, arguments.seeds or 5)
        elif arguments.measure == "shuffled":
            shuffled(chosen, everything[chosen], arguments.seeds or 20)
        else:
            twins(chosen, everything[chosen], arguments.seeds or 20)
