"""Generated scans of a toy brain, for a demo that starts where a site does."""

from pathlib import Path

import nibabel as nib
import numpy as np

from fedaudit.config.embedding import LocalEmbedding
from fedaudit.config.scans import Scans
from fedaudit.config.site import Imaging
from fedaudit.simulation.pooled import Pooled

# Each site's scan length in frames, and the gain of its scanner.
_SITES = {"North": (60, 1.0), "East": (80, 1.5), "South": (70, 0.7), "West": (100, 1.2)}
_PEOPLE, _TR = 40, 2.0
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
    """Sites differ in gain and in length. In patients, four of the 18 regions share a signal."""
    rng = np.random.default_rng(0)
    labels = np.pad(np.kron(np.arange(1, 19).reshape(3, 3, 2), np.ones((3, 3, 4))), 1).astype(np.int16)
    affine = nib.affines.from_matvec(12 * np.eye(3), (-60, -72, -48))
    nib.Nifti1Image(labels, affine).to_filename(folder / "atlas.nii.gz")

    lines = ["participant_id\tsite\tage\tsex\tdiagnosis"]
    for site, (frames, gain) in _SITES.items():
        for number in range(_PEOPLE):
            participant, diagnosis = f"sub-{len(lines):03d}", ("control", "patient")[number % 2]
            lines.append(f"{participant}\t{site}\t{rng.uniform(18, 65):.1f}\t{'FM'[number // 2 % 2]}\t{diagnosis}")
            signal = rng.normal(size=(labels.max() + 1, frames))
            signal[1:5] += 0.5 * (diagnosis == "patient") * rng.normal(size=frames)
            voxels = 1000 + 10 * gain * (signal[labels] + rng.normal(size=(*labels.shape, frames)))
            image = nib.Nifti1Image((voxels * (labels > 0)[..., None]).astype(np.float32), affine)
            image.header.set_zooms((12, 12, 12, _TR))
            image.to_filename(folder / f"{participant}_bold.nii")
    (folder / "participants.tsv").write_text("\n".join(lines), encoding="utf-8")
    (folder / "study.toml").write_text(_STUDY, encoding="utf-8")
    imaging = Imaging(
        scans=Scans(folder=folder, pattern="{id}_bold.nii", space="MNI152NLin6Asym"),
        embedding=LocalEmbedding(atlas=folder / "atlas.nii.gz"),
    )
    return Pooled(folder / "participants.tsv", study=folder / "study.toml", imaging=imaging)
