"""HTTP libraries leave each body in a cycle of references, which Python collects by count and not by size."""

import gc

LARGE = 2_000_000
"""Bytes of bodies that are worth a collection."""


def free_bodies() -> None:
    is_first = not gc.get_freeze_count()
    gc.collect()
    if is_first:
        gc.freeze()  # so that later collections pass over all that was imported
