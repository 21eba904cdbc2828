"""The coordinator's peak memory, the rounds and the traffic of an audit with 89,676 connections, over Flower.

    python simulations/wide.py [ANALYSIS,...] [SITES] [PEOPLE_AT_EACH]

The data are synthetic: an embedding of 512 columns, and FNC and ALFF of 424 regions. By default it decodes FNC
from the embedding. Needs psutil.
"""

import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from fedaudit.data.feature_tables import FeatureSet, write_features

WIDTHS = {"embedding": 512, "alff": 424, "fnc": 89_676}


def generate(folder: Path, sites: int, each: int) -> list[str]:
    rng, ids = np.random.default_rng(0), tuple(map(str, range(sites * each)))
    rows = [f"{i},S{int(i) // each},{rng.uniform(10, 60):.1f},{'FM'[int(i) // 2 % 2]},{'ab'[int(i) % 2]}" for i in ids]
    (folder / "people.csv").write_text("\n".join(["participant_id,site,age,sex,diagnosis", *rows]))
    factors = rng.normal(size=(len(ids), 60)) + rng.normal(size=(sites, 60)).repeat(each, axis=0) / 2
    arguments = ["--participants", str(folder / "people.csv")]
    for name, width in WIDTHS.items():
        x = factors / np.arange(2, 62) ** 0.8 @ rng.normal(size=(60, width)) + rng.normal(size=(len(ids), width))
        write_features(FeatureSet(ids, tuple(map(str, range(width))), x), folder / f"{name}.npz")
        arguments += ["--features", f"{name}={folder / name}.npz"]
    return arguments


def main(folder: Path, only: str = "decoding", sites: str = "5", each: str = "60") -> None:
    arguments = [*generate(folder, int(sites), int(each)), "--only", only, "--out", str(folder / "out")]
    started, peaks = time.monotonic(), Counter[str]()
    run = subprocess.Popen([sys.executable, "-m", "fedaudit", "simulate", *arguments], stdout=subprocess.DEVNULL)
    while run.poll() is None:
        with suppress(psutil.Error):
            for child in psutil.Process(run.pid).children():
                role = "coordinator and SuperLink" if "serve" in child.cmdline() else "largest node"
                peaks[role] = max(peaks[role], sum(p.memory_info().rss for p in [child, *child.children()]))
        time.sleep(0.1)
    results = json.loads((folder / "out" / "results.json").read_text())
    print(f"{results['rounds']} rounds in {time.monotonic() - started:.0f} s; notes: {results['notes']}")
    for role, peak in peaks.items():
        print(f"{role}: {peak / 1e9:.2f} GB")
    nodes = results["provenance"]["nodes"].values()
    for direction in ("bytes_sent", "bytes_received"):
        print(f"{direction}, most by a node: {max(n[direction] for n in nodes) / 1e6:.0f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), *sys.argv[1:])
