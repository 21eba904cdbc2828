"""How the default audit of two synthetic embeddings grows. Each case runs a small size and a large one.

python simulations/growth.py people    nine nodes over Flower, with 900 and with 9,000 people
python simulations/growth.py nodes     25 and 100 nodes of 60 people over Flower
python simulations/growth.py sites     125 and 500 sites of 60 people in one process

With --most N, the last two take N nodes or sites, and a quarter of that. Growth in proportion gives ratios of 4.
"""

import argparse
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
from measuring import Measured, generate, measure

import fedaudit

WIDTHS = {"brainlm": 512, "swift": 288}
PEOPLE_AT_A_SITE = 60


def over_flower(nodes: int, each: int) -> Measured:
    print(f"{nodes} nodes of {each} people", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        arguments = generate(Path(scratch), [each] * nodes, WIDTHS)
        measured = measure([*arguments, "--no-report"], Path(scratch, "out"))
    measured.report()
    return measured


def traffic(measured: Measured) -> int:
    return sum(up + down for _, up, down in measured.traffic.values())


def compare(few: Measured, many: Measured) -> None:
    print(
        f"Ratios: traffic {traffic(many) / traffic(few):.2f}, time {many.seconds / few.seconds:.2f}, "
        f"a node's memory {many.node / few.node:.2f}, the coordinator's {many.coordinator / few.coordinator:.2f}"
    )


def in_one_process(sites: int) -> tuple[float, float]:
    """The CPU-seconds of an audit, and this process's peak memory in bytes."""
    with tempfile.TemporaryDirectory() as scratch:
        generate(Path(scratch), [PEOPLE_AT_A_SITE] * sites, WIDTHS)
        participants = pd.read_csv(Path(scratch, "people.tsv"), sep="\t")
        features = {name: np.load(Path(scratch, f"{name}.npz"))["values"] for name in WIDTHS}
    started = time.process_time()
    fedaudit.audit(participants, features)
    seconds = time.process_time() - started
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(f"{sites} sites of {PEOPLE_AT_A_SITE} people: {seconds:.0f} CPU-seconds, {peak / 1e9:.2f} GB", flush=True)
    return seconds, peak


def in_a_new_process(sites: int) -> tuple[float, float]:
    """So that each size has a peak of memory of its own."""
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        return pool.submit(in_one_process, sites).result()


def compare_sites(few: int, many: int) -> None:
    few_seconds, few_peak = in_a_new_process(few)
    many_seconds, many_peak = in_a_new_process(many)
    print(f"Ratios: time {many_seconds / few_seconds:.2f}, memory {many_peak / few_peak:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["people", "nodes", "sites"])
    parser.add_argument("--most", type=int, metavar="N", help="the larger number of nodes or sites")
    options = parser.parse_args()
    if options.what == "people":
        compare(over_flower(9, 100), over_flower(9, 1000))
    elif options.what == "nodes":
        most = options.most or 100
        compare(over_flower(most // 4, PEOPLE_AT_A_SITE), over_flower(most, PEOPLE_AT_A_SITE))
    else:
        most = options.most or 500
        compare_sites(most // 4, most)


if __name__ == "__main__":
    main()
