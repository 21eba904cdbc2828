"""Where region series come from. `SeriesFiles` hold them already, and the package `scans` makes them from scans."""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from itertools import chain
from pathlib import Path

from fedaudit.config.embedding import REVISION
from fedaudit.embedding.cache import Cache, key_of
from fedaudit.embedding.motion import motion_beside
from fedaudit.embedding.scan_data import Quality, ScanData
from fedaudit.embedding.series import flat_regions
from fedaudit.errors import listing
from fedaudit.inputs import bids
from fedaudit.inputs.patterns import files_account
from fedaudit.inputs.region_order import RegionOrder
from fedaudit.inputs.scans import BoldRun
from fedaudit.inputs.timeseries import read_series
from fedaudit.inputs.xcp_d import recorded_denoising

TR_OF_CIFTI = "each file's series axis, or as stated where the axis has none"


class Source(ABC):
    """A node's BOLD runs. Each is read once, and then comes from the cache."""

    regions: tuple[str, ...]
    facts: dict[str, str]
    """How the series are made. These go into the fingerprint of each embedding."""
    classical_fingerprint: dict[str, str]
    """The fingerprint of FNC and ALFF."""
    tr_origin: str
    """Where the seconds between frames come from, such as "the participants' column tr"."""
    frame_shape: tuple[int, ...] = ()
    """The shape of one frame of the whole brain, if the runs have that."""

    def __init__(self, runs: Mapping[str, Sequence[BoldRun]], cache: Cache, dummy_frames: int = 0) -> None:
        self.runs = runs
        """By participant."""
        self.cache = cache
        self.recorded = recorded_denoising(run.bold for run in chain.from_iterable(runs.values()))
        """What the sidecars say was done beforehand. It goes into every fingerprint, and into no key of the cache."""
        self._dummy_frames = dummy_frames
        self._censored: dict[Path, str] = {}

    def read(self, run: BoldRun, volume_frames: int | None = None) -> ScanData:
        """The whole series and, if asked for, the first frames of the whole brain. Raises ``InputError``."""
        data = self._read_through_cache(run, volume_frames)
        frames = data.quality.frames + self._dummy_frames
        recorded = bids.recorded_frames(run.bold)
        if recorded and frames < recorded:
            self._censored[run.bold] = f"{run.bold.name} has {frames} of {recorded} frames"
        return data

    def _read_through_cache(self, run: BoldRun, volume_frames: int | None) -> ScanData:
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
        denoising = [f"The sidecars give the denoising as {description}." for description in self.recorded.values()]
        return [files_account(files), *denoising, *self.warnings()]

    def warnings(self) -> list[str]:
        """What the operator should know of the runs that were read. It names participants."""
        if not self._censored:
            return []
        examples = listing((self._censored[path] for path in sorted(self._censored)), 3, "; ")
        return [
            f"Warning: {len(self._censored)} of the runs look censored, having fewer frames than their tables of "
            f"motion have rows ({examples}). ALFF and the encoders take frames to be evenly spaced, so a site's motion "
            "can pass for a site effect. Use XCP-D's interpolated output, or run it with --fd-thresh 0."
        ]

    def tr(self, run: BoldRun) -> float | None:
        """The seconds between frames, found as cheaply as can be. Raises ``InputError``."""
        return self.read(run).quality.tr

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
        super().__init__(runs, cache)
        every_run = list(chain.from_iterable(runs.values()))
        are_cifti = any(bids.cifti_kind(run.bold) for run in every_run)
        self.tr_origin = TR_OF_CIFTI if are_cifti else tr_origin
        self._order = RegionOrder.of_first_readable(every_run)
        self.regions = self._order.names
        self._layouts = {self._order.account}
        self.facts = {"input": "ready time series", "order of regions": key_of(self.regions)[:16]}
        # Ready series are taken on trust, like a table of FNC that another site brings in their place.
        self.classical_fingerprint = self.recorded

    def account(self) -> list[str]:
        return [*super().account(), *sorted(self._layouts)]

    def read(self, run: BoldRun, volume_frames: int | None = None) -> ScanData:
        """The table of motion is no part of the cache's key, so it is read anew."""
        data = super().read(run, volume_frames)
        return replace(data, quality=replace(data.quality, mean_fd=motion_beside(run.bold)))

    def key(self, run: BoldRun) -> str:
        return key_of(self.cache.content(run.bold), run.tr, self.facts, REVISION)

    def length(self, run: BoldRun) -> int:
        return self.read(run).quality.frames

    def _read(self, run: BoldRun, volume_frames: int | None) -> ScanData:
        as_read = read_series(run.bold, run.tr)
        series = self._order.align(as_read, run.bold)
        self._layouts.add(as_read.account)
        flat = int(flat_regions(series).sum())
        tr = as_read.tr or run.tr
        quality = Quality(frames=len(series), tr=tr, coverage=None, flat_regions=flat, mean_fd=None)
        return ScanData(series, None, quality)
