"""From a BOLD run's NIfTI or dense CIFTI file to clean region series and, for larger models, the whole brain."""

from fedaudit.embedding.scans.atlas import Atlas, load_atlas
from fedaudit.embedding.scans.grayordinates import DenseAtlas, load_dense_atlas
from fedaudit.embedding.scans.reading import count_frames, fingerprint_facts, read_run
from fedaudit.embedding.scans.source import DenseFiles, ScanFiles

__all__ = [
    "Atlas",
    "DenseAtlas",
    "DenseFiles",
    "ScanFiles",
    "count_frames",
    "fingerprint_facts",
    "load_atlas",
    "load_dense_atlas",
    "read_run",
]
