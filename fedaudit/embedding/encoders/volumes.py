"""SwiFT's input: a brain-masked scan, z-scored as a whole and fitted into a cube."""

import math
from collections.abc import Iterator

import numpy as np
import torch

from fedaudit.embedding.encoders.encoder import VOLUME_SHAPE, Array, Scan
from fedaudit.embedding.encoders.threads import workers
from fedaudit.errors import InputError

CUBE = (96, 96, 96)
# SwiFT's own placement of the 2 mm grid in the cube: x and z are padded, y is cropped.
_KEPT = np.s_[:, 7:103, :]
_PLACED = np.s_[3:94, :, 3:94]
_CHUNK_FRAMES = 8


def cube_windows(scan: Scan, frames: int) -> Iterator[Array]:
    """Yield consecutive windows of shape (frames, 96, 96, 96), in float16 as SwiFT's training data were."""
    if tuple(scan.shape[1:]) != VOLUME_SHAPE:
        raise InputError(
            f"SwiFT needs a volume of shape (frames, 91, 109, 91), not {scan.shape}. Give it NIfTI scans "
            "in MNI space; region time series cannot feed it."
        )
    if len(scan) < frames:
        raise InputError(f"The scan has {len(scan)} frames, and SwiFT needs at least {frames}. Leave it out.")
    mean, std, least = (np.float32(value) for value in _brain_statistics(scan))

    def place(frame: Array, cube: torch.Tensor) -> None:
        scores = np.where(frame[_KEPT] == 0, least, frame[_KEPT])
        scores -= mean
        scores /= std
        # torch rounds to float16 much faster than NumPy.
        cube.fill_(float((least - mean) / std))
        cube[_PLACED] = torch.from_numpy(scores)

    for start in range(0, len(scan) - frames + 1, frames):
        window = np.empty((frames, *CUBE), np.float16)
        with workers() as pool:
            list(pool.map(place, scan[start : start + frames], torch.from_numpy(window)))
        yield window


def _brain_statistics(scan: Scan) -> tuple[float, float, float]:
    """The mean, standard deviation and minimum of all entries that are not 0, in one pass."""
    frames: list[tuple[int, float, float, float]] = []
    with workers() as pool:
        for start in range(0, len(scan), _CHUNK_FRAMES):
            frames += pool.map(_frame_statistics, scan[start : start + _CHUNK_FRAMES])
    counts, means, within, minima = np.array(frames).T
    mean = counts @ means / max(counts.sum(), 1)
    # Squares within frames plus those between them keep their precision, however large the mean.
    squares = within.sum() + counts @ (means - mean) ** 2
    if not squares:
        raise InputError("The scan is empty or constant inside the brain. Check the scan and its mask.")
    return mean, math.sqrt(squares / (counts.sum() - 1)), minima.min()


def _frame_statistics(frame: Array) -> tuple[int, float, float, float]:
    brain = frame[frame != 0]
    if not brain.size:
        return 0, 0.0, 0.0, math.inf
    if not np.isfinite(brain).all():
        raise InputError("The scan holds NaN or infinite values. Set them to 0, as background.")
    values = brain.astype(np.float64)
    mean = values.mean()
    values -= mean
    return brain.size, mean, np.einsum("i,i->", values, values), float(brain.min())
