"""Time parcellation against nilearn's, and measure the peak memory of reading a long scan.

    python simulations/parcellation.py "A424+2mm.nii.gz" [--frames 200] [--long-frames 1200]

Scans are synthetic: gzipped float32 noise, unmasked like fMRIPrep's. Each timing is of one run, and starts
from the file on disk, so fedaudit's includes building the sparse matrix. Memory is measured on Linux.
"""

import argparse
import gzip
import multiprocessing
import re
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from nilearn.image import resample_to_img
from nilearn.regions import img_to_signals_labels

from fedaudit.config.scans import Preprocessing
from fedaudit.embedding.scans import load_atlas, read_run
from fedaudit.inputs.scans import BoldRun

GRIDS = {
    "3 mm LAS": ((53, 63, 52), (-3, 3, 3), (78, -112, -70)),
    "3 mm RAS": ((65, 77, 65), (3, 3, 3), (-96, -132, -78)),
    "2 mm RAS": ((97, 115, 97), (2, 2, 2), (-96.5, -132.5, -78.5)),
    "2 mm LAS": ((91, 109, 91), (-2, 2, 2), (90, -126, -72)),
}


def write_scan(path: Path, grid: str, frames: int) -> nib.Nifti1Image:
    """Write a scan, and return a mask of about a brain's volume."""
    shape, steps, origin = GRIDS[grid]
    affine = nib.affines.from_matvec(np.diag(steps).astype(float), origin)
    header = nib.Nifti1Image(np.broadcast_to(np.float32(0), (*shape, frames)), affine).header
    header.set_data_offset(352)
    rng = np.random.default_rng(0)
    # Compressed by zlib, as nibabel does it. That is slow, so ten frames are compressed and then repeated.
    noise = 1000 + 100 * rng.random((10, np.prod(shape)), np.float32)
    members = [gzip.compress(frame.tobytes(), compresslevel=1) for frame in noise]
    with path.open("wb") as stream:
        stream.write(gzip.compress(header.binaryblock + bytes(4)))
        stream.writelines(islice(cycle(members), frames))
    points = nib.affines.apply_affine(affine, np.moveaxis(np.indices(shape), 0, -1))
    inside = (((points - (0, -18, 8)) / (72, 90, 72)) ** 2).sum(axis=-1) < 1
    return nib.Nifti1Image(inside.astype(np.uint8), affine)


def timed(work: Callable[[], Any]) -> tuple[Any, float, float]:
    wall = time.perf_counter()
    cpu = time.process_time()
    result = work()
    return result, time.perf_counter() - wall, time.process_time() - cpu


def by_nilearn(scan: Path, atlas: Path) -> Any:
    return img_to_signals_labels(resample_to_img(scan, atlas, interpolation="linear"), atlas)[0]


def by_fedaudit(scan: Path, atlas: Path, mask: Path | None = None) -> Any:
    run = BoldRun(scan, "MNI152NLin6Asym", mask=mask, tr=2)
    return read_run(run, load_atlas(atlas, None), Preprocessing(), volume=mask is not None)


def peak_memory(scan: Path, atlas: Path, mask: Path) -> str:
    result, wall, cpu = timed(partial(by_fedaudit, scan, atlas, mask))
    for start in range(0, len(result.volume), 20):
        result.volume[start : start + 20]
    # getrusage would report the parent's peak, which a new process inherits.
    (kibibytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    peak = int(kibibytes) * 1024
    return (
        f"{result.volume.shape} with the volume: read in {wall:.1f} s ({cpu:.1f} s CPU), store "
        f"{result.volume.values.nbytes / 1e9:.2f} GB, peak of the process {peak / 1e9:.2f} GB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("atlas", type=Path)
    parser.add_argument("--frames", type=int, default=200, help="length of the timed scans; 0 skips them")
    parser.add_argument("--long-frames", type=int, default=1200, help="length of the long scan; 0 skips it")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        scan = Path(folder, "bold.nii.gz")
        mask = Path(folder, "mask.nii.gz")
        for grid in GRIDS if options.frames else ():
            write_scan(scan, grid, options.frames)
            ours, wall, cpu = timed(partial(by_fedaudit, scan, options.atlas))
            theirs, their_wall, their_cpu = timed(partial(by_nilearn, scan, options.atlas))
            error = np.abs(ours.series - theirs).max() / np.abs(theirs).max()
            print(
                f"{grid}: fedaudit {wall:.2f} s ({cpu:.2f} s CPU), nilearn {their_wall:.2f} s "
                f"({their_cpu:.2f} s CPU), ratio {their_wall / wall:.1f} ({their_cpu / cpu:.1f} by CPU), "
                f"relative difference {error:.0e}",
                flush=True,
            )
        if options.long_frames:
            write_scan(scan, "2 mm RAS", options.long_frames).to_filename(mask)
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                print("2 mm RAS to", fresh.submit(peak_memory, scan, options.atlas, mask).result())


if __name__ == "__main__":
    main()
