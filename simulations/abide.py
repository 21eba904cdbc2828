"""The same audit of FNC on ABIDE I. It downloads the CC200 time series through nilearn, so it needs the internet.

    python simulations/abide.py FOLDER

The data are for non-commercial use. The download has not been tested; a test gives this script stand-ins for it.
ABIDE's table has no TR, so there is no ALFF. For that, add a column tr to FOLDER/participants.tsv.
"""

import argparse
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from nilearn import datasets


def prepare(folder: Path) -> list[str]:
    """Returns the arguments of ``fedaudit simulate``."""
    abide = datasets.fetch_abide_pcp(
        folder / "download", band_pass_filtering=True, derivatives=["rois_cc200"], quality_checked=False
    )
    people = abide.phenotypic
    (folder / "series").mkdir(parents=True, exist_ok=True)
    for participant, series in zip(people.SUB_ID, abide.rois_cc200, strict=True):
        np.savetxt(folder / "series" / f"{participant}.txt", series)
    table = folder / "participants.tsv"
    if not table.exists():
        columns = {
            "participant_id": people.SUB_ID,
            "site": people.SITE_ID.str.replace(r"_\d$", "", regex=True),  # samples such as UM_1 and UM_2 are one site
            "age": people.AGE_AT_SCAN,
            "sex": people.SEX.map({1: "M", 2: "F"}),
            "diagnosis": people.DX_GROUP.map({1: "autism", 2: "control"}),
        }
        pd.DataFrame(columns).to_csv(table, sep="\t", index=False)
    return ["--participants", str(table), "--timeseries", f"{folder}/series/{{id}}.txt", "--out", f"{folder}/audit"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    arguments = prepare(parser.parse_args().folder)
    sys.exit(subprocess.run([sys.executable, "-m", "fedaudit", "simulate", *arguments]).returncode)
