"""One pass over a run's NIfTI file, for everything that the encoders, FNC and ALFF need of it."""

from collections.abc import Iterable
from itertools import chain, islice

import numpy as np
from numpy.typing import NDArray

from fedaudit.config.scans import Preprocessing
from fedaudit.embedding.scan_data import Quality, ScanData
from fedaudit.embedding.scans.atlas import Atlas
from fedaudit.embedding.scans.denoising import regressors_for, remove_confounds
from fedaudit.embedding.scans.exclusion import checked_length, checked_motion, checked_signal
from fedaudit.embedding.scans.grayordinates import DenseAtlas
from fedaudit.embedding.scans.nifti import Bold, read_volume
from fedaudit.embedding.scans.parcellation import Parcellation
from fedaudit.embedding.scans.volume import STANDARD, Resampling, Volume
from fedaudit.inputs import bids
from fedaudit.inputs.scans import BoldRun, UnusableScan

_FRAMES_TO_INSPECT = 10


def read_run(
    run: BoldRun, atlas: Atlas, preprocessing: Preprocessing, *, frames: int | None = None, volume: bool = False
) -> ScanData:
    """Read, mask, parcellate and denoise one run.

    Parameters
    ----------
    run
        The scan and the files that go with it.
    atlas
        Gives the regions.
    preprocessing
        The study's dummy frames, confounds, and limits on motion and coverage.
    frames
        The study's length. A shorter run is excluded, and the volume holds this many frames from the
        start. The series stays whole.
    volume
        Also keep SwiFT's input, which takes about 0.9 MB a frame.

    Returns
    -------
    ScanData
        The region series, the volume if it was asked for, and the run's quality.

    Raises
    ------
    UnusableScan
        The run is damaged, excluded for its motion, coverage or length, or cannot give the volume.
    """
    bold = Bold(run.bold)
    length = checked_length(run, bold.length, preprocessing, frames)
    tr = run.tr or bold.tr()
    mean_fd = checked_motion(run, bold.length, preprocessing)
    regressors = regressors_for(run, bold.length, preprocessing)

    if not volume:
        volume_frames = 0
    elif frames and regressors is None:
        volume_frames = frames
    else:
        # Confounds are fitted to the whole run, also when the study takes only its start.
        volume_frames = length
    series, coverage, brain = _one_pass(run, bold, atlas, preprocessing.dummy_frames, volume_frames)
    flat_regions = checked_signal(run, series, coverage, preprocessing)

    if regressors is not None:
        remove_confounds(series, regressors)
        if brain is not None:
            remove_confounds(brain.values, regressors)
            brain = Volume(brain.values[:frames], brain.mask)
    return ScanData(series, brain, Quality(length, tr, coverage, flat_regions, mean_fd))


def count_frames(run: BoldRun, preprocessing: Preprocessing) -> int:
    """The run's length after the dummies, from its header alone. Raises ``UnusableScan``."""
    return max(Bold(run.bold).length - preprocessing.dummy_frames, 0)


def fingerprint_facts(
    runs: Iterable[BoldRun], atlas: Atlas | DenseAtlas, preprocessing: Preprocessing
) -> dict[str, str]:
    """What is done to these runs, for sites to compare. It reads no file and names no one."""
    kinds = {(run.space, _denoising(run, preprocessing)) for run in runs}
    return {
        "atlas": atlas.sha256,
        "template": ", ".join(sorted({space for space, _ in kinds})),
        "denoising": ", ".join(sorted({denoising for _, denoising in kinds})),
        "dummy_frames": str(preprocessing.dummy_frames),
    }


def _denoising(run: BoldRun, preprocessing: Preprocessing) -> str:
    if not run.denoised:
        if preprocessing.global_signal:
            return f"{preprocessing.confounds} with global signal"
        return preprocessing.confounds
    if named := bids.denoising(run.bold):
        return f"done beforehand ({named})"
    return "done beforehand"


def _one_pass(
    run: BoldRun, bold: Bold, atlas: Atlas, dummy_frames: int, volume_frames: int
) -> tuple[NDArray[np.float64], float, Volume | None]:
    """The region series, the coverage, and the first ``volume_frames`` as a volume."""
    scan_mask = None
    standard_mask = None
    if run.mask is not None:
        try:
            values, grid = read_volume(run.mask)
        except UnusableScan as error:
            raise UnusableScan(run.bold, f"its mask {error}") from None
        scan_mask = grid.resample_mask(values > 0, bold.grid)
        if volume_frames:
            standard_mask = grid.resample_mask(values > 0, STANDARD)
    parcellation = Parcellation(atlas, bold.grid, scan_mask)
    stream = bold.frames(dummy_frames)
    series = []
    volume = None
    if volume_frames:
        first_frames = list(islice(stream, _FRAMES_TO_INSPECT))
        resampling = Resampling(run.bold, bold.grid, standard_mask, first_frames)
        brain_voxels = int(resampling.mask.sum())
        volume = Volume(np.empty((volume_frames, brain_voxels), np.float32), resampling.mask)
        stream = chain(first_frames, stream)
        for row, frame in zip(volume.values, stream, strict=False):
            row[:] = resampling.brain_values(frame)
            series.append(parcellation.means(frame))
    series.extend(map(parcellation.means, stream))
    return np.array(series), parcellation.coverage(), volume
