"""Time what a node does with files: ADHD-200's series to FNC and ALFF, writing FNC, and reading a wide table.

    python simulations/reading.py ../shared/data/adhd200

The wide table is synthetic. Each reading of it is in a new process, whose peak memory is measured on Linux.
"""

import argparse
import multiprocessing
import re
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from fedaudit.embedding.extraction import series_features
from fedaudit.embedding.series import ALFF, FNC, column_names
from fedaudit.inputs.feature_tables import FeatureSet, read_features, write_features
from fedaudit.inputs.patterns import find_files
from fedaudit.inputs.tables import Table

IDS = tuple(f"sub-{number}" for number in range(60))


@contextmanager
def timed(what: str) -> Iterator[None]:
    wall = time.perf_counter()
    cpu = time.process_time()
    yield
    print(f"{what}: {time.perf_counter() - wall:.2f} s, {time.process_time() - cpu:.2f} s CPU", flush=True)


def read_wide(path: Path) -> None:
    with timed(f"Reading {path.name}, {path.stat().st_size / 1e6:.0f} MB"):
        read_features(path, IDS)
    (kibibytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    print(f"  peak of the process: {int(kibibytes) * 1024 / 1e6:.0f} MB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    table = Table(data / "participants.tsv")
    trs = {participant: float(row.cells[table.header.index("tr")]) for participant, row in table}
    with tempfile.TemporaryDirectory() as scratch:
        with timed(f"Reading {len(trs)} series, with FNC and ALFF"):
            files = find_files("timeseries/sfnwmrda{id}_*.gz", list(trs), data)
            features, _ = series_features(files, trs, [FNC, ALFF])
        with timed("Writing both as text"):
            for name, feature_set in features.items():
                write_features(feature_set, Path(scratch, f"{name}.tsv"))
        columns = column_names(FNC, [str(region) for region in range(1, 425)])
        wide = FeatureSet(IDS, columns, np.random.default_rng(0).uniform(-1, 1, (len(IDS), len(columns))))
        for path in (Path(scratch, "wide.tsv"), Path(scratch, "wide.npz")):
            write_features(wide, path)
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                fresh.submit(read_wide, path).result()


if __name__ == "__main__":
    main()
