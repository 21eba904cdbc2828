"""One pass over a run's file, for everything that the encoders, FNC and ALFF need of it."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np
from numpy.typing import NDArray

from fedaudit.config.scans import Preprocessing
from fedaudit.embedding.scans.atlas import Atlas
from fedaudit.embedding.scans.denoising import load_regressors, mean_displacement, remove_confounds
from fedaudit.embedding.scans.nifti import Bold, read_volume
from fedaudit.embedding.scans.parcellation import Parcellation
from fedaudit.embedding.scans.volume import STANDARD, Resampling, Volume
from fedaudit.inputs import bids
from fedaudit.inputs.scans import BoldRun, UnusableScan

_FEWEST_FRAMES = 2
_FRAMES_TO_INSPECT = 10


@dataclass(frozen=True)
class Quality:
    """What a site checks of a run. It describes one person, so it stays at the site."""

    frames: int
    """After the dummies."""
    tr: float | None
    coverage: float | None
    """The share of the atlas's voxels in which the scan has signal. None for a ready series."""
    flat_regions: int
    mean_fd: float | None
    """Millimetres. None without a table of motion that fits the scan."""


@dataclass(frozen=True, eq=False)
class Scan:
    series: NDArray[np.float64]
    """(frames, regions): every frame after the dummies, and every region of the atlas."""
    volume: Volume | None
    quality: Quality


def read_run(
    run: BoldRun, atlas: Atlas, preprocessing: Preprocessing, *, frames: int | None = None, volume: bool = False
) -> Scan:
    """Read, mask, parcellate and denoise one run.

    Parameters
    ----------
    frames
        The study's length. A shorter run is excluded, and the volume holds this many frames from the
        start. The series stays whole.
    volume
        Also keep SwiFT's input, which takes about 0.9 MB a frame.

    Raises
    ------
    UnusableScan
        The run is damaged, excluded for its motion, coverage or length, or cannot give the volume.
    """
    bold = Bold(run.bold)
    length = bold.length - preprocessing.dummy_frames
    if length < (needed := max(frames or 0, _FEWEST_FRAMES)):
        raise UnusableScan(
            run.bold,
            f"too short: {max(length, 0)} frames after {preprocessing.dummy_frames} dummies, where {needed} are needed",
        )
    tr = run.tr or bold.tr()
    mean_fd = _check_motion(run, bold, preprocessing)
    denoise = preprocessing.confounds != "none" and not run.denoised
    regressors = load_regressors(run, bold.length, preprocessing) if denoise else None

    # Confounds are fitted to the whole run, also when the study takes only its start.
    stored = (length if denoise else frames or length) if volume else 0
    series, coverage, store = _one_pass(run, bold, atlas, preprocessing.dummy_frames, stored)
    if coverage == 0:
        raise UnusableScan(run.bold, "no signal anywhere in the atlas; check the mask and the template space")
    if coverage < preprocessing.min_coverage:
        raise UnusableScan(
            run.bold,
            f"it covers {coverage:.1%} of the atlas, below the {preprocessing.min_coverage:.1%} needed",
        )
    if (flat := (series == series[0]).all(axis=0)).all():
        raise UnusableScan(run.bold, "no region's signal changes over time")

    if regressors is not None:
        remove_confounds(series, regressors)
        if store is not None:
            remove_confounds(store.values, regressors)
            store = Volume(store.values[:frames], store.mask)
    return Scan(series, store, Quality(length, tr, coverage, int(flat.sum()), mean_fd))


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
        return preprocessing.confounds + (" with global signal" if preprocessing.global_signal else "")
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
    run: BoldRun, bold: Bold, atlas: Atlas, skip: int, stored: int
) -> tuple[NDArray[np.float64], float, Volume | None]:
    """The region series, the coverage, and the first ``stored`` frames as a volume."""
    in_scan = in_standard = None
    if run.mask is not None:
        try:
            values, grid = read_volume(run.mask)
        except UnusableScan as error:
            raise UnusableScan(run.bold, f"its mask {error}") from None
        in_scan = grid.resample_mask(values > 0, bold.grid)
        in_standard = grid.resample_mask(values > 0, STANDARD) if stored else None
    parcellation = Parcellation(atlas, bold.grid, in_scan)
    stream = bold.frames(skip)
    series, store = [], None
    if stored:
        first = list(islice(stream, _FRAMES_TO_INSPECT))
        resampling = Resampling(run.bold, bold.grid, in_standard, first)
        store = Volume(np.empty((stored, int(resampling.mask.sum())), np.float32), resampling.mask)
        stream = chain(first, stream)
        for row, frame in zip(store.values, stream, strict=False):
            row[:] = resampling.brain_values(frame)
            series.append(parcellation.means(frame))
    series.extend(map(parcellation.means, stream))
    return np.array(series), parcellation.coverage(), store
