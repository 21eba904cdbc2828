"""SwiFT's input: a brain-masked scan, z-scored as a whole and fitted into a cube."""

import math
from collections.abc import Iterator

import numpy as np
import torch

from fedaudit.errors import InputError
from fedaudit.models.encoder import Array, Scan

GRID = (91, 109, 91)
CUBE = (96, 96, 96)
# SwiFT's own placement of the 2 mm grid in the cube: x and z are padded, y is cropped.
_KEPT = np.s_[:, 7:103, :]
_PLACED = np.s_[3:94, :, 3:94]
_CHUNK_FRAMES = 10


def cube_windows(scan: Scan, frames: int) -> Iterator[Array]:
    """Yield consecutive windows of shape (frames, 96, 96, 96), in float16 as SwiFT's training data were."""
    if tuple(scan.shape[1:]) != GRID:
        raise InputError(
            f"SwiFT needs a volume of shape (frames, 91, 109, 91), not {scan.shape}. Give it NIfTI scans "
            "in MNI space; region time series cannot feed it."
        )
    if len(scan) < frames:
        raise InputError(f"The scan has {len(scan)} frames, and SwiFT needs at least {frames}. Leave it out.")
    mean, std, least = (np.float32(value) for value in _brain_statistics(scan))
    background = float((least - mean) / std)
    for start in range(0, len(scan) - frames + 1, frames):
        # Frame by frame the work stays in the cache; torch rounds to float16 much faster than NumPy.
        window = torch.empty((frames, *CUBE), dtype=torch.float16)
        for cube, frame in zip(window, scan[start : start + frames], strict=True):
            scores = np.where(frame[_KEPT] == 0, least, frame[_KEPT])
            scores -= mean
            scores /= std
            cube.fill_(background)[_PLACED] = torch.from_numpy(scores)
        yield window.numpy()


def _brain_statistics(scan: Scan) -> tuple[float, float, float]:
    """The mean, standard deviation and minimum of all entries that are not 0, in one pass."""
    count, mean, squares, least = 0, 0.0, 0.0, math.inf
    for start in range(0, len(scan), _CHUNK_FRAMES):
        for frame in scan[start : start + _CHUNK_FRAMES]:
            brain = frame[frame != 0]
            if not brain.size:
                continue
            if not np.isfinite(brain).all():
                raise InputError("The scan holds NaN or infinite values. Set them to 0, as background.")
            least = min(least, float(brain.min()))
            values = brain.astype(np.float64)
            centre = values.mean()
            values -= centre
            # Chan's update, which keeps its precision when the spread is small beside the mean.
            gap, share = centre - mean, brain.size / (count + brain.size)
            squares += np.einsum("i,i->", values, values) + gap**2 * count * share
            mean += gap * share
            count += brain.size
    if not squares:
        raise InputError("The scan is empty or constant inside the brain. Check the scan and its mask.")
    return mean, math.sqrt(squares / (count - 1)), least
