"""HTTP libraries leave each body in a cycle of references, which Python collects by count and not by size."""

import gc
import sys

_BYTES_WORTH_A_COLLECTION = 16_000_000


class _Bodies:
    """The bodies that have passed through this process."""

    def __init__(self) -> None:
        self._uncollected_bytes = 0
        self._frozen_modules = 0

    def note(self, size: int) -> None:
        """Count one, and free all that are no longer in use once they are large together."""
        self._uncollected_bytes += size
        if self._uncollected_bytes < _BYTES_WORTH_A_COLLECTION:
            return
        self._uncollected_bytes = 0
        gc.collect()
        if len(sys.modules) > self._frozen_modules:
            gc.freeze()  # so that later collections pass over all that was imported
            self._frozen_modules = len(sys.modules)


BODIES = _Bodies()
