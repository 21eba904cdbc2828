"""The study's limits on a run, whether it is NIfTI or CIFTI. Each check raises ``UnusableScan``."""

import numpy as np
from numpy.typing import NDArray

from fedaudit.config.scans import Preprocessing
from fedaudit.embedding.scans.denoising import mean_displacement
from fedaudit.embedding.series import flat_regions
from fedaudit.inputs.scans import BoldRun, UnusableScan

_FEWEST_FRAMES = 2


def checked_length(run: BoldRun, recorded: int, preprocessing: Preprocessing, frames: int | None) -> int:
    """How many of the ``recorded`` frames are left after the dummies, which must be at least ``frames``."""
    length = recorded - preprocessing.dummy_frames
    needed = max(frames or 0, _FEWEST_FRAMES)
    if length < needed:
        raise UnusableScan(
            run.bold,
            f"too short: {max(length, 0)} frames after {preprocessing.dummy_frames} dummies, where {needed} are needed",
        )
    return length


def checked_motion(run: BoldRun, recorded: int, preprocessing: Preprocessing) -> float | None:
    """The mean framewise displacement. None if it is unknown, and the study sets no limit."""
    limit = preprocessing.max_mean_fd
    try:
        mean_fd = mean_displacement(run, recorded, preprocessing.dummy_frames)
    except UnusableScan:
        if limit is None:
            return None
        raise
    if limit is not None and mean_fd > limit:
        raise UnusableScan(
            run.bold, f"mean framewise displacement is {mean_fd:.3f} mm, above the limit of {limit:g} mm"
        )
    return mean_fd


def checked_signal(run: BoldRun, series: NDArray[np.float64], coverage: float, preprocessing: Preprocessing) -> int:
    """The number of flat regions, in a run that covers enough of the atlas and has some that are not."""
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
    return int(flat.sum())
