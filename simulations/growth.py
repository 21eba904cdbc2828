"""How the default audit of two synthetic embeddings grows over Flower.

python simulations/growth.py people    nine nodes, with 900 and with 9,000 people
python simulations/growth.py nodes     50 nodes of 60 people
"""

import argparse
import tempfile
from pathlib import Path

from measuring import Measured, generate, measure


def audit(nodes: int, each: int) -> Measured:
    print(f"{nodes} nodes of {each} people", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        measured = measure(
            generate(Path(scratch), [each] * nodes, {"brainlm": 512, "swift": 288}), Path(scratch, "out")
        )
    measured.report()
    return measured


def traffic(measured: Measured) -> int:
    return sum(up + down for _, up, down in measured.traffic.values())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["people", "nodes"])
    if parser.parse_args().what == "nodes":
        audit(50, 60)
    else:
        few = audit(9, 100)
        many = audit(9, 1000)
        print(
            f"Ratios: traffic {traffic(many) / traffic(few):.2f}, time {many.seconds / few.seconds:.2f}, "
            f"a node's memory {many.node / few.node:.2f}, the coordinator's {many.coordinator / few.coordinator:.2f}"
        )
