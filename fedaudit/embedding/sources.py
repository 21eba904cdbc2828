"""Where region series come from: NIfTI scans, or files that hold them already. Each is read once, and then cached."""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict

from fedaudit.config.embedding import REVISION
from fedaudit.config.scans import Preprocessing
from fedaudit.embedding.cache import Cache, key_of
from fedaudit.embedding.scans import Atlas, Quality, Scan, count_frames, fingerprint_facts, read_run
from fedaudit.embedding.series import Regions, flat_regions
from fedaudit.errors import InputError
from fedaudit.inputs.scans import BoldRun
from fedaudit.inputs.timeseries import read_series

# Measured on 2 mm scans: a frame of the brain's voxels, and the sparse matrices that a reader builds.
_FRAME_BYTES, _READER_BYTES = 1_000_000, 300_000_000


class Source(ABC):
    runs: Mapping[str, Sequence[BoldRun]]
    """By participant."""
    regions: tuple[str, ...]
    facts: dict[str, str]
    """How the series are made, for sites to compare."""
    cache: Cache

    def read(self, run: BoldRun, volume_frames: int | None = None) -> Scan:
        """The whole series and, if asked for, the first frames as a volume. Raises ``InputError``."""
        key = self.key(run)
        if not volume_frames and (kept := self.cache.get(key)):
            return Scan(kept["series"], None, Quality(**json.loads(str(kept["quality"]))))
        scan = self._read(run, volume_frames)
        self.cache.put(key, series=scan.series, quality=json.dumps(asdict(scan.quality)))
        return scan

    @abstractmethod
    def key(self, run: BoldRun) -> str:
        """A hash of all that decides what ``read`` returns."""

    @abstractmethod
    def length(self, run: BoldRun) -> int:
        """In frames, found as cheaply as can be. Raises ``InputError``."""

    def memory(self, run: BoldRun, volume_frames: int | None) -> int:
        """About how many bytes ``read`` takes."""
        return 0

    @abstractmethod
    def _read(self, run: BoldRun, volume_frames: int | None) -> Scan: ...


class ScanFiles(Source):
    def __init__(
        self, runs: Mapping[str, Sequence[BoldRun]], atlas: Atlas, preprocessing: Preprocessing, cache: Cache
    ) -> None:
        self.runs, self.cache, self._atlas, self._preprocessing = runs, cache, atlas, preprocessing
        self.regions = tuple(map(str, atlas.labels))
        self.facts = fingerprint_facts((run for own in runs.values() for run in own), atlas, preprocessing)

    def key(self, run: BoldRun) -> str:
        files = [path and self.cache.content(path) for path in (run.bold, run.mask, run.confounds)]
        settings = self._atlas.sha256, self._preprocessing.model_dump(), REVISION
        return key_of(files, bool(run.mask), run.tr, run.denoised, settings)

    def length(self, run: BoldRun) -> int:
        return count_frames(run, self._preprocessing)

    def memory(self, run: BoldRun, volume_frames: int | None) -> int:
        # Confounds are fitted to the whole volume before it is cut.
        is_whole = volume_frames and self._preprocessing.confounds != "none"
        return _READER_BYTES + _FRAME_BYTES * (self.length(run) if is_whole else volume_frames or 0)

    def _read(self, run: BoldRun, volume_frames: int | None) -> Scan:
        return read_run(run, self._atlas, self._preprocessing, frames=volume_frames, volume=bool(volume_frames))


class SeriesFiles(Source):
    """The first readable file gives the order of the regions, which must be that of the atlas's labels."""

    def __init__(self, runs: Mapping[str, Sequence[BoldRun]], cache: Cache) -> None:
        self.runs, self.cache, self._regions = runs, cache, Regions()
        first, *_ = paths = [run.bold for own in runs.values() for run in own]
        for path in paths:
            with suppress(InputError):
                self._regions.align(read_series(path), path)
                break
        else:
            self._regions.align(read_series(first), first)  # for the reason why none can be read
        self.regions = self._regions.names
        self.facts = {"input": "ready time series", "order of regions": key_of(self.regions)[:16]}

    def key(self, run: BoldRun) -> str:
        return key_of(self.cache.content(run.bold), run.tr, self.facts, REVISION)

    def length(self, run: BoldRun) -> int:
        return self.read(run).quality.frames

    def _read(self, run: BoldRun, volume_frames: int | None) -> Scan:
        series = self._regions.align(read_series(run.bold), run.bold)
        return Scan(series, None, Quality(len(series), run.tr, None, int(flat_regions(series).sum()), None))
