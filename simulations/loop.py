"""The CPU time of the default audit from Python, beside that of the first release. Needs a git checkout.

python simulations/loop.py

The consortium is synthetic: 1,000 people at 17 sites, with four feature sets of 128 to 512 columns.
"""

import argparse
import time

import numpy as np
import pandas as pd

import fedaudit

SIZES = (170, 103, 95, 69, 69, 61, 54, 54, 46, 40, 38, 36, 35, 35, 35, 34, 26)
WIDTHS = (128, 256, 288, 512)
FACTORS = 60


def cpu_seconds_of_one_audit() -> float:
    """The call alone, with whatever it imports on first use."""
    rng = np.random.default_rng(0)
    sites = np.repeat(range(len(SIZES)), SIZES)
    numbers = np.arange(len(sites))
    participants = pd.DataFrame(
        {
            "participant_id": [f"sub-{number}" for number in numbers],
            "site": [f"S{site}" for site in sites],
            "age": rng.uniform(10, 60, len(sites)).round(1),
            "sex": np.where(numbers % 4 < 2, "F", "M"),
            "diagnosis": np.where(numbers % 2, "patient", "control"),
        }
    )
    factors = rng.normal(size=(len(sites), FACTORS)) + rng.normal(size=(len(SIZES), FACTORS))[sites] / 2
    factors /= np.arange(2, FACTORS + 2) ** 0.8
    features = {}
    for width in WIDTHS:
        features[f"m{width}"] = factors @ rng.normal(size=(FACTORS, width)) + rng.normal(size=(len(sites), width))
    started = time.process_time()
    fedaudit.audit(participants, features)
    return time.process_time() - started


def main() -> None:
    # Imported here, since the first release lacks what it imports.
    from measuring import FIRST_RELEASE, first_release, timed

    now = float(timed(__file__, "--alone").output)
    with first_release() as released:
        then = float(timed(__file__, "--alone", code=released).output)
    print(f"{now:.1f} CPU-seconds against {then:.1f} at {FIRST_RELEASE}, ratio {now / then:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--alone", action="store_true", help="run one audit, and print its CPU-seconds")
    if parser.parse_args().alone:
        print(cpu_seconds_of_one_audit())
    else:
        main()
