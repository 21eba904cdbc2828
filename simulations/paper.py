"""The analysis of Tao et al. (2026) on ADHD-200, with its FNC results beside theirs.

    python simulations/paper.py ADHD200_FOLDER [OUT]

The folder holds participants.tsv and timeseries/. OUT gets the whole audit, once for each protocol. The paper has
another atlas and preprocessing, so the pattern should agree and not the digits.
"""

import argparse
import tempfile
from pathlib import Path

from fedaudit.analyses.classifiers.compute import Classification
from fedaudit.simulation.pooled import Pooled
from fedaudit.simulation.simulate import simulate
from fedaudit.terminal import Terminal

PUBLISHED = {
    ("none", "site", "lda"): 70.2,
    ("none", "diagnosis", "lda"): 66.2,
    ("combat", "site", "lda"): 20.6,
    ("combat", "site", "rbf"): 34.7,
    ("combat", "diagnosis", "lda"): 64.0,
}
"""Accuracy in per cent."""
ANALYSES = {
    "inductive": ["cohort", "projections", "permanova", "classifiers", "controlled", "decoding"],
    "transductive": ["classifiers"],
}


def main(data: Path, out: Path) -> None:
    series = f"{data}/timeseries/sfnwmrda{{id}}_*.1D.gz"
    audits = [
        simulate(
            Pooled(data / "participants.tsv", series, only=only, overrides={"protocol": protocol}),
            out / protocol,
            Terminal(quiet=True),
            in_process=True,
        )
        for protocol, only in ANALYSES.items()
    ]
    print(f"{'Accuracy from FNC, %':26} {'paper':>6}", *(f"{protocol:>13}" for protocol in ANALYSES))
    for (harmonization, target, classifier), published in PUBLISHED.items():
        wanted = {"features": "fnc", "harmonization": harmonization, "target": target, "classifier": classifier}
        ours = (f"{100 * audit.rows(Classification, **wanted)[0].accuracy:13.1f}" for audit in audits)
        print(f"{harmonization:8}{target:11}{classifier:7} {published:6.1f}", *ours)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, metavar="ADHD200_FOLDER")
    parser.add_argument("out", type=Path, nargs="?", metavar="OUT")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(arguments.data.resolve(), arguments.out or Path(scratch))
