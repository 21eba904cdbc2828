"""The paper's largest case over Flower, on synthetic data: 17 nodes, 1,029 people, and FNC of 424 regions.

    python simulations/largest.py [ANALYSIS,...]

It needs about 16 GB of memory, since one machine holds all nodes.
"""

import argparse
import tempfile
from pathlib import Path

from measuring import generate, measure

SIZES = (175, 106, 98, 71, 71, 63, 56, 56, 47, 41, 39, 37, 36, 36, 36, 35, 26)
WIDTHS = {"brainlm": 512, "swift": 288, "fnc": 89_676, "alff": 424}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("analyses", nargs="?", metavar="ANALYSIS,...")
    analyses = parser.parse_args().analyses
    with tempfile.TemporaryDirectory() as scratch:
        only = ["--only", analyses] if analyses else []
        measured = measure([*generate(Path(scratch), SIZES, WIDTHS), *only], Path(scratch, "out"))
    measured.report()
    ratios = measured.seconds / 1500, measured.coordinator / 2e9, measured.node / 1e9
    print("Ratios to 25 minutes, 2 GB and 1 GB:", *(f"{ratio:.2f}" for ratio in ratios))
    for node, (_, up, down) in measured.traffic.items():
        print(f"{node:4} {up / 1e6:7.1f} MB up {down / 1e6:7.1f} MB down")
