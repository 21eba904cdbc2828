"""HTTP libraries leave each body in a cycle of references, which Python collects by count and not by size."""

import gc


def free_bodies() -> None:
    is_first = not gc.get_freeze_count()
    gc.collect()
    if is_first:
        gc.freeze()  # so that later collections pass over all that was imported
