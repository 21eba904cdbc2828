"""The peak memory of ``fedaudit embed`` on long 2 mm scans, with SwiFT and old_13M together.

    python simulations/embed_memory.py ATLAS_FOLDER

ATLAS_FOLDER holds the files of ``fedaudit fetch atlas``. The scan is synthetic, and the models are untrained and of
their published sizes. It is listed for two people with different masks, so that a second scan waits to be read while
the first is embedded. The scratch file takes 2.6 GB. Linux only.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import nibabel as nib
import numpy as np

SHAPE = (97, 115, 97)
AFFINE = nib.affines.from_matvec(2 * np.eye(3), (-96.5, -132.5, -78.5))
STUDY = """\
features = ["swift_untrained", "brainlm_untrained", "fnc", "alff"]
covariates = []
variables = {{}}
nodes = {{ here = {{ sites = ["here"], key = "a" }}, there = {{ sites = ["there"], key = "b" }} }}
[embedding]
frames = {frames}
scaling = "scan"
models.swift_untrained = {{ name = "swift", untrained = true }}
models.brainlm_untrained = {{ name = "old_13M", untrained = true }}
"""
SITE = """\
name = "here"
key = "unused"
study = "study.toml"
coordinator = { address = "localhost:9443", ca = "unused" }
data = { participants = "participants.tsv" }
scans = { pattern = "{id}_bold.nii", mask = "{id}_mask.nii", space = "MNI152NLin2009cAsym", tr = 0.72 }
embedding = { fetched = "." }
"""


def write_scans(folder: Path, frames: int) -> float:
    """Write a frame at a time, and return the litres of the larger brain."""
    points = nib.affines.apply_affine(AFFINE, np.moveaxis(np.indices(SHAPE), 0, -1))
    radius = np.linalg.norm((points - (0, -18, 8)) / (72, 90, 72), axis=-1)
    header = nib.Nifti1Image(np.zeros((1, 1, 1, 1), np.int16), AFFINE).header
    header.set_data_shape((*SHAPE, frames))
    header.set_data_offset(352)
    rng = np.random.default_rng(0)
    with (folder / "1_bold.nii").open("wb") as file:
        header.write_to(file)
        for _ in range(frames):
            file.write(rng.integers(900, 1100, np.prod(SHAPE), np.int16).tobytes())
    (folder / "2_bold.nii").symlink_to("1_bold.nii")
    for person, limit in ((1, 0.99), (2, 1)):
        nib.Nifti1Image((radius < limit).astype(np.uint8), AFFINE).to_filename(folder / f"{person}_mask.nii")
    return (radius < 1).sum() * 8e-6


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("atlas", type=Path)
    parser.add_argument("--frames", type=int, default=1200)
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        litres = write_scans(folder, arguments.frames)
        (folder / "atlas").symlink_to(arguments.atlas.absolute())
        (folder / "participants.tsv").write_text("participant_id\tsite\n1\there\n2\there\n")
        (folder / "study.toml").write_text(STUDY.format(frames=arguments.frames))
        (folder / "site.toml").write_text(SITE)
        started = time.monotonic()
        command = [sys.executable, "-m", "fedaudit", "embed", folder / "site.toml", "--device", arguments.device]
        subprocess.run(command, check=True)
        peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e9
        print(f"Two scans with brains of {litres:.2f} litres: {time.monotonic() - started:.0f} s, peak {peak:.2f} GB")
