"""Holds the arrays of one file to the limits, by the sizes that they declare."""

import math
from collections.abc import Sequence
from pathlib import Path

from fedaudit.inputs.limits import check_bytes, check_shape


class Allowance:
    """Adds up what a file would take in memory. A reader claims each array before it reads it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._on_disk = path.stat().st_size
        self._claimed = 0

    def claim(self, shape: Sequence[int], item_bytes: int) -> None:
        """Refuse the file if an array of this shape takes it past a limit."""
        if len(shape) > 2:  # the people of a stack may be along any axis
            shape = sorted(shape, reverse=True)
        check_shape(self.path, shape[0] if shape else 1, math.prod(shape[1:]))
        self.claim_bytes(math.prod(shape) * item_bytes)

    def claim_bytes(self, count: int) -> None:
        """Refuse the file if so many more bytes take it past a limit."""
        self._claimed += count
        check_bytes(self.path, self._claimed, self._on_disk)
