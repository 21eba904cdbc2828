"""What is read from one BOLD run, whether its file is a NIfTI scan, a dense CIFTI series or a ready time series."""

from dataclasses import dataclass

from fedaudit.embedding.encoders.encoder import Scan
from fedaudit.embedding.series import Floats


@dataclass(frozen=True)
class Quality:
    """What a site checks of a run. It describes one person, so it stays at the site."""

    frames: int
    """After the dummies."""
    tr: float | None
    coverage: float | None
    """The share of the atlas's voxels in which the scan has signal. None for a ready series."""
    flat_regions: int
    mean_fd: float | None
    """Millimetres. None without a table of motion that fits the scan."""


@dataclass(frozen=True, eq=False)
class ScanData:
    series: Floats
    """(frames, regions): every frame after the dummies, and every region of the atlas."""
    volume: Scan | None
    """The whole brain, as voxels or as grayordinates, if it was asked for."""
    quality: Quality
