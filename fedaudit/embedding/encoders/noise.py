"""The noise control: an input that keeps nothing of a scan but its shape."""

from dataclasses import dataclass

import numpy as np

from fedaudit.embedding.encoders.encoder import Array, Scan


@dataclass(frozen=True)
class _Noise:
    shape: tuple[int, ...]
    seed: int

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, frames: slice, /) -> Array:
        numbers = range(len(self))[frames]
        values = np.empty((len(numbers), *self.shape[1:]), np.float32)
        for frame, number in zip(values, numbers, strict=True):
            # A stream for each frame, so that any slicing reads the same scan.
            stream = np.random.SeedSequence(self.seed, spawn_key=(number,))
            np.random.default_rng(stream).standard_normal(dtype=np.float32, out=frame)
        return values


def noise_scan(shape: tuple[int, ...], seed: int) -> Scan:
    """Standard normal noise, drawn only when sliced; ``[:]`` gives all of it as an array.

    Give each run its own non-negative seed: runs that share one get the same noise. A volume has no
    brain mask, since the mask is more than the shape.
    """
    return _Noise(tuple(shape), seed)
