"""From a node's runs to its feature sets, computing only what the cache lacks."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from fedaudit.config.embedding import REVISION, Embedding
from fedaudit.embedding.ahead import read_ahead
from fedaudit.embedding.cache import key_of
from fedaudit.embedding.encoders import Encoder, embed_scans, encoder, noise_scan
from fedaudit.embedding.records import Record
from fedaudit.embedding.scaling import POOLED_FRAMES, Scaling, pooled_row, scaled_alone
from fedaudit.embedding.scans import Scan
from fedaudit.embedding.scans.volume import STANDARD
from fedaudit.embedding.series import ALFF, FNC, alff, column_names, fnc
from fedaudit.embedding.sources import ScanFiles, Source
from fedaudit.errors import InputError
from fedaudit.inputs.feature_tables import FeatureSet

Progress = Callable[[int, int], None]
"""Told how many runs are done, of how many."""


def survey(source: Source, participants: Sequence[str], length: int | None, progress: Progress) -> list[Record]:
    """A record for each run, with those skipped whose length is unknown or too short."""
    records = [Record(participant, run) for participant in participants for run in source.runs[participant]]
    for number, record in enumerate(records, 1):
        try:
            record.frames = source.length(record.run)
        except InputError as error:
            record.skip(error)
        else:
            if length and record.frames < length:
                record.skipped = f"too short: {record.frames} frames, where the study takes {length}"
        progress(number, len(records))
    return records


class Extraction:
    """``by_hand`` names those of FNC and ALFF that are wanted. They see whole runs, and encoders the study's length."""

    def __init__(
        self,
        source: Source,
        records: Sequence[Record],
        settings: Embedding,
        encoders: Mapping[str, Encoder],
        by_hand: Collection[str],
    ) -> None:
        self._source, self._records, self._settings = source, records, settings
        self._encoders, self._by_hand = encoders, by_hand
        self._scaling: Scaling | None = None
        self._queues: dict[str, list[tuple[Record, encoder.Scan]]] = defaultdict(list)
        self._facts = source.facts | {"frames": str(settings.frames)}
        self.embedded: set[Record] = set()
        """The runs of which an encoder has computed something that the cache lacked."""

    @property
    def waiting(self) -> list[str]:
        """The embeddings that cannot be made until the consortium has its scaling."""
        lacks_scaling = self._settings.scaling == "consortium" and self._scaling is None
        return [name for name in self._encoders if lacks_scaling and self._is_scaled(name)]

    def adopt(self, scaling: Scaling) -> None:
        theirs = scaling.made_from | {"number of regions": str(len(scaling.median))}
        for fact, value in (self._facts | {"number of regions": str(len(self._source.regions))}).items():
            if theirs.get(fact) != value:
                raise InputError(
                    f"The scaling was made from other series: its {fact} is {theirs.get(fact, 'absent')}, and here "
                    f"it is {value}. Take scaling_file out of the study, so that the next run makes a new one."
                )
        self._scaling = scaling

    def compute(self, progress: Progress) -> None:
        usable = [record for record in self._records if not record.skipped]
        place = {record: number for number, record in enumerate(usable)}

        def use(record: Record, scan: Scan | None) -> None:
            if scan:
                self._use(record, scan)
            progress(place[record] + 1, len(usable))

        def memory(record: Record) -> int:
            return self._source.memory(record.run, self._volume_frames(record))

        read_ahead(usable, memory, self._read, use)
        for name in self._encoders:
            self._embed_queue(name)

    def features(self) -> dict[str, FeatureSet]:
        """Each person's mean over their runs. Embeddings that are ``waiting`` have no rows yet."""
        regions = self._source.regions
        # Ready series are taken on trust, like a table of FNC that another site brings in their place.
        facts = self._source.facts | {"code revision": REVISION} if isinstance(self._source, ScanFiles) else {}
        features = {name: self._mean(name, column_names(name, regions), facts) for name in self._by_hand}
        for name, model in self._encoders.items():
            columns = tuple(f"e{number:04d}" for number in range(model.width))
            features[name] = self._mean(name, columns, self._fingerprint(name))
        return features

    def series(self) -> FeatureSet:
        """What each person's first usable run adds to the consortium's scaling."""
        first = {record.participant: record.run for record in reversed(self._records) if not record.skipped}
        # Views sort columns by name, and these names keep their order.
        columns = tuple(f"{number:09d}" for number in range(POOLED_FRAMES * len(self._source.regions)))
        values = np.empty((len(first), len(columns)))
        for row, run in zip(values, first.values(), strict=True):
            row[:] = pooled_row(self._source.read(run).series[: self._settings.length])
        return FeatureSet(tuple(first), columns, values, self._facts)

    def _mean(self, name: str, columns: tuple[str, ...], fingerprint: dict[str, str]) -> FeatureSet:
        rows, lengths = defaultdict(list), defaultdict(list)
        for record in self._records:
            if not record.skipped and name in record.rows:
                rows[record.participant].append(record.rows[name])
                lengths[record.participant].append(record.frames)
        values = np.array([np.mean(own, axis=0, dtype=np.float64) for own in rows.values()])
        is_whole = name in self._by_hand or self._settings.length is None
        frames = np.array([np.mean(own) for own in lengths.values()]) if is_whole else None
        return FeatureSet(tuple(rows), columns, values.reshape(len(rows), len(columns)), fingerprint, frames)

    def _is_scaled(self, name: str) -> bool:
        return self._encoders[name].input == "regions" and not self._settings.models[name].noise

    def _fingerprint(self, name: str) -> dict[str, str]:
        scaling: str = self._settings.scaling if self._is_scaled(name) else "none"
        if scaling == "consortium":
            scaling += f", sha256:{self._scaling.sha256}" if self._scaling else ", pooled in this run"
        return self._encoders[name].fingerprint | self._facts | {"scaling": scaling}

    def _key(self, name: str, record: Record) -> str:
        return key_of(self._source.key(record.run), self._fingerprint(name))

    def _volume_frames(self, record: Record) -> int | None:
        needs_volume = any(
            model.input == "volume" and not self._settings.models[name].noise and name not in record.rows
            for name, model in self._encoders.items()
        )
        return (self._settings.length or record.frames) if needs_volume else None

    def _read(self, record: Record) -> Scan | None:
        """This runs in a reader's thread."""
        for name in self._encoders.keys() - self.waiting:
            if kept := self._source.cache.get(self._key(name, record)):
                record.rows[name] = kept["embedding"]
        try:
            return self._source.read(record.run, self._volume_frames(record))
        except InputError as error:
            record.skip(error)
            return None

    def _use(self, record: Record, scan: Scan) -> None:
        record.quality = scan.quality
        try:
            if FNC in self._by_hand:
                record.rows[FNC] = fnc(scan.series)
            if ALFF in self._by_hand and scan.quality.tr:
                record.rows[ALFF] = alff(scan.series, scan.quality.tr)
            for name in self.waiting:
                # A run that the encoder will refuse must go now, before its owner is counted.
                list(self._encoders[name].windows(scan.series[: self._settings.length].astype(np.float32)))
        except InputError as error:
            record.skip(error)
            return
        for name, model in self._encoders.items():
            if name not in record.rows and name not in self.waiting:
                self._queues[name].append((record, self._input(name, record, scan)))
                # Series are small enough to wait for a full batch. A volume is not, and fills batches by itself.
                if model.input == "volume" or len(self._queues[name]) >= model.batch_size:
                    self._embed_queue(name)

    def _input(self, name: str, record: Record, scan: Scan) -> encoder.Scan:
        series, is_volume = scan.series[: self._settings.length], self._encoders[name].input == "volume"
        if self._settings.models[name].noise:
            seed = int(str(self._source.cache.content(record.run.bold)), 16)
            return noise_scan((len(series), *STANDARD.shape) if is_volume else series.shape, seed)
        if is_volume:
            assert scan.volume is not None
            return scan.volume
        if self._scaling:
            series = self._scaling.apply(series)
        elif self._settings.scaling == "scan":
            series = scaled_alone(series)
        return series.astype(np.float32)

    def _embed_queue(self, name: str) -> None:
        for record, outcome in embed_scans(self._encoders[name], self._queues.pop(name, [])):
            if isinstance(outcome, InputError):
                record.skipped = f"{name}: {outcome}"
            else:
                self._source.cache.put(self._key(name, record), embedding=outcome)
                record.rows[name] = outcome
                self.embedded.add(record)
