"""NIfTI scans as a source of region series and volumes."""

from collections.abc import Mapping, Sequence
from itertools import chain

from fedaudit.config.embedding import REVISION
from fedaudit.config.scans import Preprocessing
from fedaudit.embedding.cache import Cache, key_of
from fedaudit.embedding.scan_data import ScanData
from fedaudit.embedding.scans.atlas import Atlas
from fedaudit.embedding.scans.reading import count_frames, fingerprint_facts, read_run
from fedaudit.embedding.sources import Source
from fedaudit.inputs.scans import BoldRun

# Measured on 2 mm scans: a frame of the brain's voxels, and the sparse matrices that a reader builds.
_FRAME_BYTES = 1_000_000
_READER_BYTES = 300_000_000


class ScanFiles(Source):
    def __init__(
        self, runs: Mapping[str, Sequence[BoldRun]], atlas: Atlas, preprocessing: Preprocessing, cache: Cache
    ) -> None:
        self.runs = runs
        self.cache = cache
        self.tr_origin = "each scan's sidecar, or else the site file, or else the scan's header"
        self._atlas = atlas
        self._preprocessing = preprocessing
        self.regions = tuple(map(str, atlas.labels))
        self.facts = fingerprint_facts(chain.from_iterable(runs.values()), atlas, preprocessing)
        self.classical_fingerprint = self.facts | {"code revision": REVISION}

    def key(self, run: BoldRun) -> str:
        files = [self.cache.content(path) if path else None for path in (run.bold, run.mask, run.confounds)]
        settings = (self._atlas.sha256, self._preprocessing.model_dump(), REVISION)
        return key_of(files, bool(run.mask), run.tr, run.denoised, settings)

    def length(self, run: BoldRun) -> int:
        return count_frames(run, self._preprocessing)

    def memory(self, run: BoldRun, volume_frames: int | None) -> int:
        if not volume_frames:
            return _READER_BYTES
        if self._preprocessing.confounds == "none":
            return _READER_BYTES + _FRAME_BYTES * volume_frames
        # Confounds are fitted to the whole volume before it is cut.
        return _READER_BYTES + _FRAME_BYTES * self.length(run)

    def _read(self, run: BoldRun, volume_frames: int | None) -> ScanData:
        return read_run(run, self._atlas, self._preprocessing, frames=volume_frames, volume=bool(volume_frames))
