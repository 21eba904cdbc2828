"""Time the parcellation of a dense CIFTI series of the usual size, and compare it with a direct computation.

    python simulations/cifti.py [--frames 1200]

The scan and the atlas are synthetic. The scan has 91,282 grayordinates, and the atlas 400 regions on the 64,984
vertices of both hemispheres, with the medial wall.
"""

import argparse
import tempfile
import time
import tracemalloc
from pathlib import Path

import nibabel as nib
import numpy as np
from nibabel.cifti2 import BrainModelAxis, LabelAxis, SeriesAxis

from fedaudit.config.scans import Preprocessing
from fedaudit.embedding.scans import load_dense_atlas
from fedaudit.embedding.scans.dense import read_dense_run
from fedaudit.inputs.scans import BoldRun

MESH = 32_492
VERTICES = {"cortex_left": 29_696, "cortex_right": 29_716}
VOXELS = 31_870
REGIONS = 400


def write_files(scan: Path, atlas: Path, frames: int) -> np.ndarray:
    """Write both, and return the label of each cortical column of the scan."""
    rng = np.random.default_rng(0)
    kept = {side: np.sort(rng.choice(MESH, count, replace=False)) for side, count in VERTICES.items()}
    left, right = (BrainModelAxis.from_surface(kept[side], MESH, side) for side in VERTICES)
    mask = np.arange(91 * 109 * 91).reshape(91, 109, 91) < VOXELS
    brain = left + right + BrainModelAxis.from_mask(mask, "brain_stem", np.diag([-2.0, 2, 2, 1]))
    values = 1000 + 100 * rng.random((frames, len(brain)), np.float32)
    nib.Cifti2Image(values, (SeriesAxis(0, 0.72, frames), brain)).to_filename(scan)

    keys = rng.integers(1, REGIONS + 1, (2, MESH))
    table = {key: (f"region {key}", (1, 1, 1, 1)) for key in range(1, REGIONS + 1)}
    left, right = (BrainModelAxis.from_surface(np.arange(MESH), MESH, side) for side in VERTICES)
    axes = (LabelAxis(["regions"], [table]), left + right)
    nib.Cifti2Image(keys.reshape(1, -1).astype(np.float32), axes).to_filename(atlas)
    return np.concatenate([of_side[vertices] for of_side, vertices in zip(keys, kept.values(), strict=True)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--frames", type=int, default=1200)
    frames = parser.parse_args().frames
    with tempfile.TemporaryDirectory() as folder:
        scan = Path(folder, "bold.dtseries.nii")
        labels = write_files(scan, Path(folder, "atlas.dlabel.nii"), frames)
        atlas = load_dense_atlas(Path(folder, "atlas.dlabel.nii"), None)
        start = time.process_time()
        series = read_dense_run(BoldRun(scan, "fsLR"), atlas, Preprocessing()).series
        seconds = time.process_time() - start
        tracemalloc.start()
        read_dense_run(BoldRun(scan, "fsLR"), atlas, Preprocessing())
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        cortex = np.asarray(nib.load(scan).dataobj)[:, : len(labels)]
        direct = np.column_stack([cortex[:, labels == key].mean(axis=1, dtype=float) for key in atlas.labels])
        difference = np.abs(series / direct - 1).max()
        print(
            f"{frames} frames, {scan.stat().st_size / 1e6:.0f} MB: {seconds:.2f} s CPU, {peak / 1e6:.0f} MB allocated "
            f"at most, relative difference {difference:.0e}"
        )


if __name__ == "__main__":
    main()
