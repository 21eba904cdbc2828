"""Whether the exact mode's leakage probe finds a site where there is none: ADHD-200 with its site labels shuffled.

    python simulations/shuffled_sites.py ADHD200_FOLDER

The folder holds participants.tsv and timeseries/. Each seed gives another shuffle and another split.
"""

import argparse
from pathlib import Path

import pandas as pd
from adhd200 import Adhd200

from fedaudit.analyses.leakage.compute import Identifiability

SEEDS = 40


def main(data: Adhd200) -> None:
    rows = []
    for seed in range(SEEDS):
        results = data.audit(seed, shuffled=True, analyses=["leakage"], harmonizers={})
        for row in results.rows(Identifiability):
            low = row.balanced_accuracy_low
            high = row.balanced_accuracy_high
            rows.append((row.features, low <= row.chance <= high, row.balanced_accuracy, row.chance))
            print(f"seed {seed:2} {row.features:4} {row.balanced_accuracy:.3f} ({low:.3f} to {high:.3f})", flush=True)
    table = pd.DataFrame(rows, columns=["features", "covered", "accuracy", "chance"])
    for features, seeds in table.groupby("features"):
        print(
            f"{features}: chance ({seeds.chance.mean():.1%}) lies inside the interval for {seeds.covered.sum()} of "
            f"{len(seeds)} seeds. The strongest probe averages {seeds.accuracy.mean():.1%}."
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, metavar="ADHD200_FOLDER")
    main(Adhd200(parser.parse_args().data))
