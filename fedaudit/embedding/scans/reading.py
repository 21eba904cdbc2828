"""One pass over a run's file, for everything that the encoders, FNC and ALFF need of it."""

from collections.abc import Iterable
from itertools import chain, islice

import numpy as np
from numpy.typing import NDArray

from fedaudit.config.scans import Preprocessing
from fedaudit.embedding.scan_data import Quality, ScanData
from fedaudit.embedding.scans.atlas import Atlas
from fedaudit.embedding.scans.denoising import load_regressors, mean_displacement, remove_confounds
from fedaudit.embedding.scans.nifti import Bold, read_volume
from fedaudit.embedding.scans.parcellation import Parcellation
from fedaudit.embedding.scans.volume import STANDARD, Resampling, Volume
from fedaudit.embedding.series import flat_regions
from fedaudit.inputs import bids
from fedaudit.inputs.scans import BoldRun, UnusableScan

_FEWEST_FRAMES = 2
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
    length = bold.length - preprocessing.dummy_frames
    needed = max(frames or 0, _FEWEST_FRAMES)
    if length < needed:
        raise UnusableScan(
            run.bold,
            f"too short: {max(length, 0)} frames after {preprocessing.dummy_frames} dummies, where {needed} are needed",
        )
    tr = run.tr or bold.tr()
    mean_fd = _check_motion(run, bold, preprocessing)
    denoise = preprocessing.confounds != "none" and not run.denoised
    regressors = load_regressors(run, bold.length, preprocessing) if denoise else None

    if not volume:
        volume_frames = 0
    elif frames and not denoise:
        volume_frames = frames
    else:
        # Confounds are fitted to the whole run, also when the study takes only its start.
        volume_frames = length
    series, coverage, brain = _one_pass(run, bold, atlas, preprocessing.dummy_frames, volume_frames)
    if coverage == 0:
        raise UnusableScan(run.bold, "no signal anywhere in the atlas; check the mask and the template space")
    if coverage < preprocessing.min_coverage:
        raise UnusableScan(
            run.bold,
            f"it covers {coverage:.1%} of the atlas, below the {preprocessing.min_coverage:.1%} needed",
        )
    flat = flat_regions(series)
    if flat.all():
        raise UnusableScan(run.bold, "no region's signal changes over time")

    if regressors is not None:
        remove_confounds(series, regressors)
        if brain is not None:
            remove_confounds(brain.values, regressors)
            brain = Volume(brain.values[:frames], brain.mask)
    return ScanData(series, brain, Quality(length, tr, coverage, int(flat.sum()), mean_fd))


def count_frames(run: BoldRun, preprocessing: Preprocessing) -> int:
    """The run's length after the dummies, from its header alone. Raises ``UnusableScan``."""
    return max(Bold(run.bold).length - preprocessing.dummy_frames, 0)


def fingerprint_facts(runs: Iterable[BoldRun], atlas: Atlas, preprocessing: Preprocessing) -> dict[str, str]:
    """What ``read_run`` does to these runs, for sites to compare. It reads no file and names no one."""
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
    if bids.is_denoised(run.bold):
        return f"done beforehand (desc-{bids.entities(run.bold)['desc']})"
    return "done beforehand"


def _check_motion(run: BoldRun, bold: Bold, preprocessing: Preprocessing) -> float | None:
    limit = preprocessing.max_mean_fd
    try:
        mean_fd = mean_displacement(run, bold.length, preprocessing.dummy_frames)
    except UnusableScan:
        if limit is None:
            return None
        raise
    if limit is not None and mean_fd > limit:
        raise UnusableScan(
            run.bold, f"mean framewise displacement is {mean_fd:.3f} mm, above the limit of {limit:g} mm"
        )
    return mean_fd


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
