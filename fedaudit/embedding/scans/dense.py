"""One pass over a dense CIFTI series, for its region series and for encoders that read grayordinates."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fedaudit.config.scans import Preprocessing
from fedaudit.embedding.scan_data import Quality, ScanData
from fedaudit.embedding.scans.denoising import regressors_for, remove_confounds
from fedaudit.embedding.scans.exclusion import checked_length, checked_motion, checked_signal
from fedaudit.embedding.scans.grayordinates import DenseAtlas
from fedaudit.inputs.cifti import open_cifti
from fedaudit.inputs.scans import BoldRun

# CIFTI stores each grayordinate's frames together, so a file is read by grayordinates and not by frames.
_COLUMNS_AT_ONCE = 2048


def read_dense_run(
    run: BoldRun, atlas: DenseAtlas, preprocessing: Preprocessing, dense_frames: int | None = None
) -> ScanData:
    """Read, parcellate and denoise one run, as `read_run` does for a NIfTI scan.

    With ``dense_frames``, so many frames of the dense series are kept too, with a column for each of the atlas's
    grayordinates. Those that the scan lacks are 0, and so is any value that is not finite.

    Raises ``InputError`` if the run is damaged, does not fit the atlas, or is excluded by the study's limits.
    """
    with open_cifti(run.bold, "dtseries") as cifti:
        recorded = len(cifti.rows)
        length = checked_length(run, recorded, preprocessing, dense_frames)
        tr = cifti.tr(run.tr)
        mean_fd = checked_motion(run, recorded, preprocessing)
        regressors = regressors_for(run, recorded, preprocessing)
        positions = atlas.positions_of(cifti.columns, run.bold)

        means = _RegionMeans(atlas, length)
        dense = np.zeros((dense_frames, len(atlas.regions)), np.float32) if dense_frames else None
        for start in range(0, len(positions), _COLUMNS_AT_ONCE):
            block = slice(start, start + _COLUMNS_AT_ONCE)
            is_in_atlas = positions[block] >= 0
            in_atlas = positions[block][is_in_atlas]
            values = cifti.values(block)[preprocessing.dummy_frames :, is_in_atlas]
            is_finite = np.isfinite(values)
            values[~is_finite] = 0
            means.add(values, is_finite, atlas.regions[in_atlas])
            if dense is not None:
                if regressors is not None:
                    remove_confounds(values, regressors)
                dense[:, in_atlas] = values[:dense_frames]

    series = means.series()
    coverage = means.coverage()
    flat_regions = checked_signal(run, series, coverage, preprocessing)
    if regressors is not None:
        remove_confounds(series, regressors)
    return ScanData(series, dense, Quality(length, tr, coverage, flat_regions, mean_fd))


class _RegionMeans:
    """Each region's mean over those of its grayordinates that the scan has, and that are finite in the frame."""

    def __init__(self, atlas: DenseAtlas, frames: int) -> None:
        self._sums = np.zeros((frames, len(atlas.labels)))
        self._counts = np.zeros_like(self._sums)
        self._labelled = np.count_nonzero(atlas.regions >= 0)
        self._with_signal = 0

    def add(self, values: NDArray[np.float64], is_finite: NDArray[np.bool_], regions: NDArray[np.intp]) -> None:
        """Take some columns of the scan, and the region of each."""
        labelled = np.flatnonzero(regions >= 0)
        shape = (len(regions), self._sums.shape[1])
        membership = sparse.csr_array((np.ones(len(labelled)), (labelled, regions[labelled])), shape)
        self._sums += values @ membership
        self._counts += is_finite @ membership
        self._with_signal += int(np.count_nonzero(values[:, labelled].any(axis=0)))

    def series(self) -> NDArray[np.float64]:
        """A region with nothing to average is 0."""
        return np.divide(self._sums, self._counts, out=np.zeros_like(self._sums), where=self._counts > 0)

    def coverage(self) -> float:
        """The share of the atlas's labelled grayordinates that have signal in any frame."""
        return round(float(self._with_signal / self._labelled), 6)
