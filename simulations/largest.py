"""The paper's largest case over Flower, beside the first release: 17 nodes, 1,029 people, and FNC of 424 regions.

    python simulations/largest.py [ANALYSIS,...] [--width COLUMNS] [--nodes COUNT]

The data are synthetic. In full it needs about 17 GB of memory, since one machine holds all nodes, and about
25 minutes on two cores.
"""

import argparse
import tempfile
from pathlib import Path

from measuring import Measured, first_release, generate, measure

SIZES = (175, 106, 98, 71, 71, 63, 56, 56, 47, 41, 39, 37, 36, 36, 36, 35, 26)
WIDTHS = {"brainlm": 512, "swift": 288, "fnc": 89_676, "alff": 424}


def most_bytes(measured: Measured) -> int:
    """Up and down together, for the node with the most."""
    return max(up + down for _, up, down in measured.traffic.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("analyses", nargs="?", metavar="ANALYSIS,...")
    parser.add_argument("--width", type=int, default=WIDTHS["fnc"], metavar="COLUMNS", help="of FNC")
    parser.add_argument("--nodes", type=int, default=len(SIZES), metavar="COUNT", help="take only the largest")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, first_release() as old:
        arguments = generate(Path(scratch), SIZES[: options.nodes], WIDTHS | {"fnc": options.width})
        if options.analyses:
            arguments += ["--only", options.analyses]
        print("This checkout")
        now = measure(arguments, Path(scratch, "now"))
        now.report()
        print("\nThe first release")
        before = measure(arguments, Path(scratch, "before"), code=old)
        before.report()
    print(f"\nRatio of the time to the first release's: {now.seconds / before.seconds:.2f}")
    print(f"Ratio of a node's bytes to the first release's: {most_bytes(now) / most_bytes(before):.2f}")
    print(f"Ratios of memory to 2 GB and 1 GB: {now.coordinator / 2e9:.2f} and {now.node / 1e9:.2f}")


if __name__ == "__main__":
    main()
