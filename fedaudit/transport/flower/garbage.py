"""HTTP libraries leave each body in a cycle of references, which Python collects by count and not by size."""

import gc

_BYTES_WORTH_A_COLLECTION = 16_000_000


class _Bodies:
    """The bodies that have passed through this process."""

    def __init__(self) -> None:
        self._uncollected_bytes = 0
        self._has_collected = False

    def note(self, size: int) -> None:
        """Count one, and free all that are no longer in use once they are large together."""
        self._uncollected_bytes += size
        if self._uncollected_bytes < _BYTES_WORTH_A_COLLECTION:
            return
        self._uncollected_bytes = 0
        gc.collect()
        if not self._has_collected:
            gc.freeze()  # so that later collections pass over all that was imported
            self._has_collected = True


BODIES = _Bodies()
