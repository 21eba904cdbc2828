"""How close PERMANOVA's p-values are to true permutations, on the real ADHD-200 features.

    python simulations/calibration.py ADHD200_FOLDER

The folder holds participants.tsv and timeseries/. Needs the test extra. The spectra come through the federation,
so for FNC they include the error of its random probes. Without allow_wide, they are borrowed from the training rows.
"""

import argparse
from bisect import bisect
from pathlib import Path

import numpy as np
from scipy.spatial.distance import pdist
from skbio import DistanceMatrix
from skbio.stats.distance import permanova

from fedaudit.config.policy import Policy
from fedaudit.coordinator.rounds import Rounds
from fedaudit.federation.federation import Federation
from fedaudit.protocol.selection import ALL_ROWS, TEST_ROWS, Selection
from fedaudit.protocol.site_data import SiteData
from fedaudit.simulation.consortium import Consortium
from fedaudit.simulation.partition import partition_by_site
from fedaudit.simulation.pooled import Pooled
from fedaudit.simulation.reading import read_nodes
from fedaudit.stats.moments import centred
from fedaudit.stats.permutation import Spectrum, p_value, spectrum
from fedaudit.terminal import Terminal

NULLS = 5000
PERMUTATIONS = 9999
LEVELS = (0.007, 0.01, 0.02, 0.05, 0.09, 0.3, 0.6)


def compare(x: np.ndarray, labels: np.ndarray, gram: Spectrum) -> str:
    rng = np.random.default_rng(0)
    codes, sizes = np.unique(labels, return_inverse=True, return_counts=True)[1:]
    t = len(sizes) - 1
    s = (sizes * (1 / sizes - 1 / len(x)) ** 2).sum()
    inner = x @ x.T
    shuffles = [rng.permutation(codes) for _ in range(NULLS)]
    indicators = (np.eye(len(sizes))[shuffle] / np.sqrt(sizes) for shuffle in shuffles)
    between = np.array([np.vdot(columns, inner @ columns) for columns in indicators])
    order = np.argsort(-between)

    def ours(rank: int) -> float:
        return p_value(gram, between[order[rank]], t, s, 0)

    # Our p-value rises with the rank, so bisection counts the rejections.
    at_5, at_1 = (bisect(range(NULLS), level, key=ours) / NULLS for level in (0.05, 0.01))
    distances = DistanceMatrix(pdist(x))
    pairs = []
    for rank in (round(level * NULLS) for level in LEVELS):
        true = permanova(distances, shuffles[order[rank]].tolist(), permutations=PERMUTATIONS, seed=0)["p-value"]
        pairs.append((ours(rank), true))
    ratios = [max(p / true, true / p) for p, true in pairs if 0.005 <= true <= 0.1]
    return f"{at_5:10.1%} {at_1:10.1%} {max(abs(p - true) for p, true in pairs):19.4f} {max(ratios):14.2f}"


def main(data: Path, policy: Policy, feature_sets: list[str]) -> None:
    pooled = Pooled(data / "participants.tsv", f"{data}/timeseries/sfnwmrda{{id}}_*.1D.gz")
    quiet = Terminal(quiet=True)
    partition = partition_by_site(pooled, quiet.say)
    nodes = read_nodes(partition, quiet)
    rounds = Rounds(partition.study, Consortium.of(partition.study, policy, partition.keys, nodes).transport())
    rounds.shake_hands()
    federation = Federation(rounds)
    sites = [SiteData(node.cohorts[0], partition.study) for node in nodes.values()]

    async def measure(features: str, rows: Selection) -> None:
        data = await centred(federation, federation.view(features), rows)
        gram = await spectrum(federation, data)
        x = np.vstack([site.evaluate(data.view)[site.mask(rows)] for site in sites])
        terms = {
            "site": np.concatenate([np.full(site.mask(rows).sum(), site.cohort.site) for site in sites]),
            "diagnosis": np.concatenate([site.cohort.variables["diagnosis"][site.mask(rows)] for site in sites]),
        }
        for term, labels in terms.items():
            print(f"{features:8} {len(x):4} {term:10} {compare(x, labels, gram)}", flush=True)

    print("features    n term       under 0.05 under 0.01  largest difference  largest ratio")
    for features in feature_sets:
        for rows in (ALL_ROWS, TEST_ROWS):
            federation.run(measure(features, rows))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, metavar="ADHD200_FOLDER")
    data = parser.parse_args().data
    # Without allow_wide, FNC is too wide to be audited in full.
    for allow_wide, names in ((True, ["fnc", "alff"]), (False, ["alff"])):
        print(f"{allow_wide = }")
        main(data, Policy(allow_wide=allow_wide), names)
