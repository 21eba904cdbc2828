"""NIfTI scans and dense CIFTI series as sources of region series, and of what larger models read."""

from collections.abc import Mapping, Sequence
from itertools import chain

from fedaudit.config.embedding import REVISION
from fedaudit.config.scans import Preprocessing
from fedaudit.embedding.cache import Cache, key_of
from fedaudit.embedding.scan_data import ScanData
from fedaudit.embedding.scans.atlas import Atlas
from fedaudit.embedding.scans.dense import read_dense_run
from fedaudit.embedding.scans.grayordinates import DenseAtlas
from fedaudit.embedding.scans.nifti import Bold
from fedaudit.embedding.scans.reading import count_frames, fingerprint_facts, read_run
from fedaudit.embedding.scans.volume import STANDARD
from fedaudit.embedding.sources import TR_OF_CIFTI, Source
from fedaudit.inputs.cifti import open_cifti
from fedaudit.inputs.scans import BoldRun

Runs = Mapping[str, Sequence[BoldRun]]

# Measured on 2 mm scans: a frame of the brain's voxels, and the sparse matrices that a reader builds.
_FRAME_BYTES = 1_000_000
_READER_BYTES = 300_000_000
_FLOAT32_BYTES = 4


class _Scans(Source):
    """Runs that are parcellated and denoised here."""

    def __init__(self, runs: Runs, atlas: Atlas | DenseAtlas, preprocessing: Preprocessing, cache: Cache) -> None:
        super().__init__(runs, cache, preprocessing.dummy_frames)
        self._preprocessing = preprocessing
        self._settings = (atlas.sha256, preprocessing.model_dump(), REVISION)
        self.facts = fingerprint_facts(chain.from_iterable(runs.values()), atlas, preprocessing)
        self.classical_fingerprint = self.facts | {"code revision": REVISION} | self.recorded

    def key(self, run: BoldRun) -> str:
        files = [self.cache.content(path) if path else None for path in (run.bold, run.mask, run.confounds)]
        return key_of(files, bool(run.mask), run.tr, run.denoised, self._settings)


class ScanFiles(_Scans):
    """4D NIfTI scans."""

    frame_shape = STANDARD.shape
    tr_origin = "each scan's sidecar, or else the site file, or else the scan's header"

    def __init__(self, runs: Runs, atlas: Atlas, preprocessing: Preprocessing, cache: Cache) -> None:
        super().__init__(runs, atlas, preprocessing, cache)
        self._atlas = atlas
        self.regions = tuple(map(str, atlas.labels))

    def length(self, run: BoldRun) -> int:
        return count_frames(run, self._preprocessing)

    def tr(self, run: BoldRun) -> float:
        return run.tr or Bold(run.bold).tr()

    def memory(self, run: BoldRun, volume_frames: int | None) -> int:
        if not volume_frames:
            return _READER_BYTES
        if self._preprocessing.confounds == "none":
            return _READER_BYTES + _FRAME_BYTES * volume_frames
        # Confounds are fitted to the whole volume before it is cut.
        return _READER_BYTES + _FRAME_BYTES * self.length(run)

    def _read(self, run: BoldRun, volume_frames: int | None) -> ScanData:
        return read_run(run, self._atlas, self._preprocessing, frames=volume_frames, volume=bool(volume_frames))


class DenseFiles(_Scans):
    """Dense CIFTI series. Their grayordinates take the place of the volume."""

    tr_origin = TR_OF_CIFTI

    def __init__(self, runs: Runs, atlas: DenseAtlas, preprocessing: Preprocessing, cache: Cache) -> None:
        super().__init__(runs, atlas, preprocessing, cache)
        self._atlas = atlas
        self.regions = atlas.names
        self.frame_shape = (len(atlas.regions),)

    def length(self, run: BoldRun) -> int:
        with open_cifti(run.bold, "dtseries") as cifti:
            return max(len(cifti.rows) - self._preprocessing.dummy_frames, 0)

    def tr(self, run: BoldRun) -> float:
        with open_cifti(run.bold, "dtseries") as cifti:
            return cifti.tr(run.tr)

    def memory(self, run: BoldRun, volume_frames: int | None) -> int:
        return _READER_BYTES + (volume_frames or 0) * len(self._atlas.regions) * _FLOAT32_BYTES

    def _read(self, run: BoldRun, volume_frames: int | None) -> ScanData:
        return read_dense_run(run, self._atlas, self._preprocessing, volume_frames)
