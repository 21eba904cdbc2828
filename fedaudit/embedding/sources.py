"""Where region series come from. `SeriesFiles` hold them already, and `scans.ScanFiles` makes them from NIfTI scans."""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from itertools import chain

from fedaudit.config.embedding import REVISION
from fedaudit.embedding.cache import Cache, key_of
from fedaudit.embedding.scan_data import Quality, ScanData
from fedaudit.embedding.series import flat_regions
from fedaudit.inputs.patterns import files_account
from fedaudit.inputs.scans import BoldRun
from fedaudit.inputs.timeseries import RegionOrder, read_series


class Source(ABC):
    """A node's BOLD runs. Each is read once, and then comes from the cache."""

    runs: Mapping[str, Sequence[BoldRun]]
    """By participant."""
    regions: tuple[str, ...]
    facts: dict[str, str]
    """How the series are made. These go into the fingerprint of each embedding."""
    classical_fingerprint: dict[str, str]
    """The fingerprint of FNC and ALFF."""
    cache: Cache
    tr_origin: str
    """Where the seconds between frames come from, such as "the participants' column tr"."""

    def read(self, run: BoldRun, volume_frames: int | None = None) -> ScanData:
        """The whole series and, if asked for, the first frames as a volume. Raises ``InputError``."""
        key = self.key(run)
        if not volume_frames:  # volumes are too large to cache
            cached = self.cache.get(key)
            if cached:
                quality = Quality(**json.loads(str(cached["quality"])))
                return ScanData(cached["series"], None, quality)
        data = self._read(run, volume_frames)
        self.cache.put(key, series=data.series, quality=json.dumps(asdict(data.quality)))
        return data

    def account(self) -> list[str]:
        """Sentences on which files there are, and on how those that were read were laid out."""
        files = {participant: [run.bold for run in runs] for participant, runs in self.runs.items()}
        return [files_account(files)]

    @abstractmethod
    def key(self, run: BoldRun) -> str:
        """A hash of all that decides what ``read`` returns."""

    @abstractmethod
    def length(self, run: BoldRun) -> int:
        """In frames, found as cheaply as can be. Raises ``InputError``."""

    def memory(self, run: BoldRun, volume_frames: int | None) -> int:
        """About how many bytes ``read`` takes. A series alone is too small to count."""
        return 0

    @abstractmethod
    def _read(self, run: BoldRun, volume_frames: int | None) -> ScanData: ...


class SeriesFiles(Source):
    """Ready time series. The first readable file gives the order of the regions.

    For a model, that must be the order of the atlas's labels.
    """

    def __init__(self, runs: Mapping[str, Sequence[BoldRun]], cache: Cache, tr_origin: str = "") -> None:
        self.runs = runs
        self.tr_origin = tr_origin
        self.cache = cache
        self._order = RegionOrder.of_first_readable(run.bold for run in chain.from_iterable(runs.values()))
        self.regions = self._order.names
        self._layouts = {self._order.account}
        self.facts = {"input": "ready time series", "order of regions": key_of(self.regions)[:16]}
        # Ready series are taken on trust, like a table of FNC that another site brings in their place.
        self.classical_fingerprint = {}

    def account(self) -> list[str]:
        return [*super().account(), *sorted(self._layouts)]

    def key(self, run: BoldRun) -> str:
        return key_of(self.cache.content(run.bold), run.tr, self.facts, REVISION)

    def length(self, run: BoldRun) -> int:
        return self.read(run).quality.frames

    def _read(self, run: BoldRun, volume_frames: int | None) -> ScanData:
        as_read = read_series(run.bold)
        series = self._order.align(as_read, run.bold)
        self._layouts.add(as_read.account)
        flat = int(flat_regions(series).sum())
        quality = Quality(frames=len(series), tr=run.tr, coverage=None, flat_regions=flat, mean_fd=None)
        return ScanData(series, None, quality)
