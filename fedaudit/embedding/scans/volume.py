"""SwiFT's input: a scan on the standard 2 mm grid, with everything outside the brain exactly 0."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fedaudit.embedding.encoders.encoder import VOLUME_SHAPE
from fedaudit.embedding.scans.grid import Grid
from fedaudit.inputs.scans import UnusableScan

STANDARD = Grid(VOLUME_SHAPE, ((-2, 0, 0, 90), (0, 2, 0, -126), (0, 0, 2, -72), (0, 0, 0, 1)))
# The template's brain is under 2 litres, and the grid 7.2. The limit leaves room for a dilated mask.
_MOST_LITRES = 3.0
_LITRES_A_VOXEL = 8e-6


@dataclass(frozen=True, eq=False)
class Volume:
    """Slices by frame like a (frames, 91, 109, 91) float32 array, but holds only the brain's voxels."""

    values: NDArray[np.float32]
    """(frames, voxels in the brain), in the order in which ``mask`` selects them."""
    mask: NDArray[np.bool_]

    def __len__(self) -> int:
        return len(self.values)

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self), *self.mask.shape)

    def __getitem__(self, frames: slice) -> NDArray[np.float32]:
        values = self.values[frames]
        voxels = np.flatnonzero(self.mask)
        dense = np.zeros((len(values), self.mask.size), np.float32)
        for row, frame in zip(dense, values, strict=True):
            row[voxels] = frame
        return dense.reshape(len(values), *self.mask.shape)


class Resampling:
    """Maps a scan's frames to the brain's voxels on the standard grid.

    ``brain`` is a mask on that grid. Without one, the brain is wherever ``first_frames`` have signal.
    """

    def __init__(
        self,
        path: Path,
        grid: Grid,
        brain: NDArray[np.bool_] | None,
        first_frames: Sequence[NDArray[np.floating]],
    ) -> None:
        cause = "its mask covers more than a brain"
        if brain is None:
            cause = "it has neither a brain mask nor a background of zeros"
            signal = np.any([np.isfinite(frame) & (frame != 0) for frame in first_frames], axis=0)
            if signal.all():
                raise UnusableScan(path, f"the scan cannot feed SwiFT: {cause}; set mask in the site file")
            brain = grid.resample_mask(signal, STANDARD)
        litres = brain.sum() * _LITRES_A_VOXEL
        if litres > _MOST_LITRES:
            raise UnusableScan(
                path,
                f"the scan cannot feed SwiFT: {cause} ({litres:.1f} litres, where at most {_MOST_LITRES:g} "
                "are expected); set mask in the site file to a brain mask",
            )
        self.mask = np.ascontiguousarray(brain.reshape(STANDARD.shape, order="F"))
        voxels = np.ravel_multi_index(np.nonzero(self.mask), STANDARD.shape, order="F")
        self._weights = grid.linear(STANDARD, voxels)
        self._check_anatomy(path, np.array([self.brain_values(frame) for frame in first_frames]))

    def brain_values(self, frame: NDArray[np.floating]) -> NDArray[np.float64]:
        """NaN voxels count as background."""
        values = self._weights @ frame
        if np.isfinite(values).all():
            return values
        return self._weights @ np.where(np.isfinite(frame), frame, 0)

    @staticmethod
    def _check_anatomy(path: Path, values: NDArray[np.float64]) -> None:
        if not values.any():
            raise UnusableScan(path, "the scan cannot feed SwiFT: its first frames are empty in the brain")
        # Raw intensities are positive but for some ringing at the edge; half of demeaned ones are negative.
        negative = np.count_nonzero(values < 0) / np.count_nonzero(values)
        if negative > 0.2:
            raise UnusableScan(
                path,
                f"the scan cannot feed SwiFT: it is demeaned, as XCP-D's output is ({negative:.0%} of its "
                "values are negative), and so lacks the anatomy that the model expects; use fMRIPrep's "
                "desc-preproc scans, or leave SwiFT out of the study",
            )
