"""Generated scans of a toy brain, for a demo that starts where a site does."""

from pathlib import Path

import nibabel as nib
import numpy as np
from numpy.typing import NDArray

from fedaudit.config.embedding import LocalEmbedding
from fedaudit.config.scans import Scans
from fedaudit.config.site import Imaging
from fedaudit.files import write_table
from fedaudit.simulation.pooled import Pooled

# Each site's scan length in frames, and the gain of its scanner.
_SITES = {"North": (60, 1.0), "East": (80, 1.5), "South": (70, 0.7), "West": (100, 1.2)}
_PEOPLE_AT_A_SITE = 40
_TR = 2.0
_VOXEL_MM = 12
_STUDY = """\
name = "synthetic demo from scans"
synthetic = true

[embedding]
frames = 60
atlas = "toy"

[embedding.models]
brainlm_untrained = { name = "old_13M", untrained = true, size = "small" }
brainlm_untrained_noise = { name = "old_13M", untrained = true, size = "small", noise = true }
"""


def write_scans(folder: Path) -> Pooled:
    """Write an atlas, a scan for each participant, their table and a study.

    Sites differ in gain and in length. In patients, four of the 18 regions share a signal.
    """
    rng = np.random.default_rng(0)
    # The regions are blocks of 3 × 3 × 4 voxels, with a margin of one voxel around the brain.
    regions = np.arange(1, 19).reshape(3, 3, 2)
    labels = np.pad(np.kron(regions, np.ones((3, 3, 4))), 1).astype(np.int16)
    affine = nib.affines.from_matvec(_VOXEL_MM * np.eye(3), (-60, -72, -48))
    nib.Nifti1Image(labels, affine).to_filename(folder / "atlas.nii.gz")

    rows = [["participant_id", "site", "age", "sex", "diagnosis"]]
    for site, (frames, gain) in _SITES.items():
        for number in range(_PEOPLE_AT_A_SITE):
            participant = f"sub-{len(rows):03d}"
            is_patient = number % 2 == 1
            age = f"{rng.uniform(18, 65):.1f}"
            sex = "F" if number % 4 < 2 else "M"
            rows.append([participant, site, age, sex, "patient" if is_patient else "control"])
            image = nib.Nifti1Image(_voxels(rng, labels, frames, gain, is_patient), affine)
            image.header.set_zooms((_VOXEL_MM, _VOXEL_MM, _VOXEL_MM, _TR))
            image.to_filename(folder / f"{participant}_bold.nii")
    write_table(folder / "participants.tsv", rows)
    (folder / "study.toml").write_text(_STUDY, encoding="utf-8")
    imaging = Imaging(
        scans=Scans(folder=folder, pattern="{id}_bold.nii", space="MNI152NLin6Asym"),
        embedding=LocalEmbedding(atlas=folder / "atlas.nii.gz"),
    )
    return Pooled(folder / "participants.tsv", study=folder / "study.toml", imaging=imaging)


def _voxels(
    rng: np.random.Generator, labels: NDArray[np.int16], frames: int, gain: float, is_patient: bool
) -> NDArray[np.float32]:
    """One scan: each voxel has its region's signal and noise of its own, and is 0 outside the brain."""
    signal = rng.normal(size=(labels.max() + 1, frames))
    shared = rng.normal(size=frames)
    if is_patient:
        signal[1:5] += 0.5 * shared
    voxels = 1000 + 10 * gain * (signal[labels] + rng.normal(size=(*labels.shape, frames)))
    is_brain = labels > 0
    return (voxels * is_brain[..., None]).astype(np.float32)
