"""From a run's NIfTI file to clean region series and, for SwiFT, a masked volume."""

from fedaudit.embedding.scans.atlas import Atlas, load_atlas
from fedaudit.embedding.scans.reading import Quality, Scan, count_frames, fingerprint_facts, read_run
from fedaudit.embedding.scans.volume import Volume

__all__ = [
    "Atlas",
    "Quality",
    "Scan",
    "Volume",
    "count_frames",
    "fingerprint_facts",
    "load_atlas",
    "read_run",
]
