"""What the audit asks of a model. Built-in models and plug-ins meet the same protocol."""

from collections.abc import Iterable
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.floating[Any]]
Input = Literal["regions", "volume"]


class Scan(Protocol):
    """One run in float32, frames first: an array, a memory map, or anything that slices like one.

    ``regions``
        Shape (frames, regions), already scaled.
    ``volume``
        Shape (frames, 91, 109, 91) on the 2 mm LAS grid, exactly 0 outside the brain. A long one does
        not fit in memory, so read a few frames at a time.
    """

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __len__(self) -> int: ...

    def __getitem__(self, frames: slice, /) -> Array: ...


class Encoder(Protocol):
    """A frozen model. The embedding of a run is the mean of its windows' embeddings."""

    @property
    def input(self) -> Input:
        """The kind of `Scan` that the model reads."""

    @property
    def width(self) -> int:
        """The length of an embedding."""

    @property
    def batch_size(self) -> int:
        """The most windows worth encoding at once."""

    @property
    def fingerprint(self) -> dict[str, str]:
        """All that decides the embedding of a given scan. It leaves the site: no paths, no device."""

    def windows(self, scan: Scan) -> Iterable[Array]:
        """Cut and prepare a run, leaving it unchanged. Raise `InputError` if it cannot be used."""

    def encode(self, windows: Array) -> Array:
        """Map stacked windows of one shape to (windows, width). Raise `MemoryError` if they are too many."""
