"""From a BOLD run's NIfTI file to clean region series and, for SwiFT, a masked volume."""

from fedaudit.embedding.scans.atlas import Atlas, load_atlas
from fedaudit.embedding.scans.reading import count_frames, fingerprint_facts, read_run
from fedaudit.embedding.scans.source import ScanFiles

__all__ = ["Atlas", "ScanFiles", "count_frames", "fingerprint_facts", "load_atlas", "read_run"]
