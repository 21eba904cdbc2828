"""From a node's BOLD runs to its feature sets, computing only what the cache lacks.

Every run takes one path, `Extraction`, whether it is a scan or a ready time series. A run that cannot be used is
marked as skipped in its `Record`, and the others go on. A node with scans or models lists the skipped runs in its
quality table. A node with neither has no such table, so `series_features` reports them as errors.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from fedaudit.config.embedding import Embedding
from fedaudit.config.models import METHODS_FACT
from fedaudit.embedding import resampling
from fedaudit.embedding.ahead import read_ahead
from fedaudit.embedding.cache import NoCache, key_of
from fedaudit.embedding.encoders import LoadedEncoder, Scan, embed_scans, noise_scan
from fedaudit.embedding.encoders.embed import windows_of
from fedaudit.embedding.feeding import frames_on_offer, series_for
from fedaudit.embedding.measures import MeasuredFeatures, measures_of_runs
from fedaudit.embedding.records import Record, by_participant
from fedaudit.embedding.scaling import POOLED_FRAMES, Scaling, pooled_row, scaled_alone
from fedaudit.embedding.scan_data import ScanData
from fedaudit.embedding.series import ALFF, FNC, alff, column_names, flat_regions, fnc
from fedaudit.embedding.sources import SeriesFiles, Source
from fedaudit.errors import InputError, Problems
from fedaudit.inputs.feature_tables import FeatureSet
from fedaudit.inputs.scans import BoldRun

Progress = Callable[[int, int], None]
"""Is told how many runs are done, and how many there are."""


def survey(source: Source, participants: Sequence[str], settings: Embedding, progress: Progress) -> list[Record]:
    """Make a record for each run, and skip those that cannot be opened or are shorter than the study's length."""
    records = _new_records(source, participants)
    for number, record in enumerate(records, 1):
        try:
            record.frames = source.length(record.run)
            tr = source.tr(record.run) if settings.resamples else None
            record.frames_on_offer = frames_on_offer(settings, record.frames, tr)
        except InputError as error:
            record.skip(error)
        else:
            if settings.length and record.frames_on_offer < settings.length:
                when = " once resampled" if record.frames_on_offer != record.frames else ""
                record.skipped = (
                    f"too short: {record.frames_on_offer} frames{when}, where the study takes {settings.length}"
                )
        progress(number, len(records))
    return records


def _new_records(source: Source, participants: Sequence[str]) -> list[Record]:
    records = []
    for participant in participants:
        records += [Record(participant, run) for run in source.runs[participant]]
    return records


def series_features(
    files: Mapping[str, Sequence[Path]], trs: Mapping[str, float | None], wanted: Collection[str], tr_origin: str = ""
) -> tuple[dict[str, FeatureSet], list[str]]:
    """Compute FNC and ALFF from ready time series, with no model, cache or quality table.

    Parameters
    ----------
    files
        Each participant's runs.
    trs
        Each participant's seconds between frames. Someone without them gets no ALFF.
    wanted
        ``"fnc"``, ``"alff"`` or both.
    tr_origin
        Where ``trs`` come from, for the account.

    Returns
    -------
    features : dict
        Each participant's mean over their runs, by feature set.
    notes : list of str
        For the operator. They name participants.

    Raises
    ------
    InputError
        Some files cannot be used. It lists them all.
    """
    runs = {}
    for participant, paths in files.items():
        runs[participant] = [BoldRun(path, space="", tr=trs.get(participant) or None) for path in paths]
    source = SeriesFiles(runs, NoCache(), tr_origin)
    records = _new_records(source, list(files))
    extraction = Extraction(source, records, Embedding(), encoders={}, classical=wanted)
    extraction.compute(progress=lambda done, total: None)

    problems = Problems()
    for record in records:
        if record.skipped:
            problems.add(f"Participant {record.participant}: {record.skipped}")
    problems.raise_any()

    notes = []
    for participant, theirs in by_participant(records).items():
        flat = frozenset().union(*(record.flat_regions for record in theirs))
        if flat:
            notes.append(f"Participant {participant} has no signal in {len(flat)} of {len(source.regions)} regions.")
    return extraction.features(), notes


def _span(numbers: Iterable[float]) -> str:
    """Such as "120 to 260", or "120" if all are the same."""
    ordered = sorted(set(numbers))
    return f"{ordered[0]:g} to {ordered[-1]:g}" if len(ordered) > 1 else f"{ordered[0]:g}"


class Extraction:
    """Computes the features of each run, and averages them for each participant.

    Parameters
    ----------
    source
        Reads the runs.
    records
        The runs to compute. Their features, their quality and the reasons for skipping them are written into them.
    settings
        The study's ``[embedding]`` table.
    encoders
        The loaded models, by feature set. They see as many frames of a run as the study takes. Feature sets that are
        layers of one model share its encoder, which then runs once for all of them.
    classical
        Those of FNC and ALFF that are wanted. They see whole runs.
    """

    def __init__(
        self,
        source: Source,
        records: Sequence[Record],
        settings: Embedding,
        encoders: Mapping[str, LoadedEncoder],
        classical: Collection[str],
    ) -> None:
        self._source = source
        self._records = records
        self._settings = settings
        self._encoders = encoders
        self._classical = classical
        self._scaling: Scaling | None = None
        self._queues: dict[LoadedEncoder, list[tuple[Record, Scan]]] = defaultdict(list)
        self._facts = source.facts | {"frames": str(settings.frames)}
        self.embedded: set[Record] = set()
        """The runs of which an encoder has computed something that the cache lacked."""

    @property
    def waiting(self) -> list[str]:
        """The embeddings that cannot be made until the consortium has its scaling."""
        if self._settings.scaling != "consortium" or self._scaling is not None:
            return []
        return [name for name in self._encoders if self._is_scaled(name)]

    def adopt(self, scaling: Scaling) -> None:
        """Use the consortium's scaling from now on, if it was made from series like this node's."""
        theirs = scaling.made_from | {"number of regions": str(len(scaling.median))}
        ours = self._facts | {"number of regions": str(len(self._source.regions))}
        for fact, value in ours.items():
            if theirs.get(fact) != value:
                raise InputError(
                    f"The scaling was made from other series: its {fact} is {theirs.get(fact, 'absent')}, and here "
                    f"it is {value}. Take scaling_file out of the study, so that the next run makes a new one."
                )
        self._scaling = scaling

    def compute(self, progress: Progress) -> None:
        """Fill in every record that is not skipped, with all feature sets but those that are ``waiting``."""
        usable = self._usable()
        numbers = {record: number for number, record in enumerate(usable, 1)}

        def use(record: Record, data: ScanData | None) -> None:
            if data:
                self._use(record, data)
            progress(numbers[record], len(usable))

        def memory(record: Record) -> int:
            return self._source.memory(record.run, self._volume_frames(record))

        read_ahead(usable, memory, self._read, use)
        for encoder in list(self._queues):
            self._embed_queue(encoder)

    def features(self) -> dict[str, FeatureSet]:
        """Each person's mean over their runs. Embeddings that are ``waiting`` have no rows yet."""
        features = {}
        for name in self._classical:
            columns = column_names(name, self._source.regions)
            features[name] = self._mean_over_runs(name, columns, self._source.classical_fingerprint)
        for name, encoder in self._encoders.items():
            place = self._place_in_row(name)
            columns = tuple(f"e{number:04d}" for number in range(place.stop - place.start))
            fingerprint = self._fingerprint(name) | self._source.recorded
            # The sentence is no part of the cache's keys, since rewording it changes no embedding.
            if encoder.methods_sentence:
                fingerprint[METHODS_FACT] = encoder.methods_sentence
            features[name] = self._mean_over_runs(name, columns, fingerprint)
        return features

    def series(self) -> FeatureSet:
        """What each person's first usable run adds to the consortium's scaling."""
        # Going backwards, an earlier run replaces a later one.
        first_runs = {record.participant: record.run for record in reversed(self._usable())}
        # Views sort columns by name, and these names keep their order.
        columns = tuple(f"{number:09d}" for number in range(POOLED_FRAMES * len(self._source.regions)))
        values = np.empty((len(first_runs), len(columns)))
        for row, run in enumerate(first_runs.values()):
            series = self._source.read(run).series
            values[row] = pooled_row(series[: self._settings.length])
        return MeasuredFeatures(
            tuple(first_runs), columns, values, self._facts, measures=measures_of_runs(self._usable())
        )

    def _usable(self) -> list[Record]:
        return [record for record in self._records if not record.skipped]

    def _mean_over_runs(self, name: str, columns: tuple[str, ...], fingerprint: dict[str, str]) -> FeatureSet:
        people = by_participant(record for record in self._usable() if name in record.rows)
        values = np.empty((len(people), len(columns)))
        frames = np.empty(len(people))
        for row, records in enumerate(people.values()):
            values[row] = np.mean([record.rows[name] for record in records], axis=0, dtype=np.float64)
            frames[row] = np.mean([record.frames for record in records])
        saw_whole_runs = name in self._classical or self._settings.length is None
        return MeasuredFeatures(
            ids=tuple(people),
            columns=columns,
            values=values,
            fingerprint=fingerprint,
            frames=frames if saw_whole_runs else None,
            account=self._account(name),
            measures=measures_of_runs(self._usable()),
        )

    def _account(self, name: str) -> tuple[str, ...]:
        account = self._source.account()
        usable = self._usable()
        if usable:
            frames = _span(record.frames for record in usable)
            account.append(f"A run has {frames} frames of {len(self._source.regions)} regions.")
        trs = [record.quality.tr for record in usable if record.quality and record.quality.tr]
        if name == ALFF and trs:
            origin = f", from {self._source.tr_origin}" if self._source.tr_origin else ""
            account.append(f"The TR is {_span(trs)} s{origin}.")
        return tuple(account)

    def _gets_noise(self, name: str) -> bool:
        return self._settings.models[name].noise

    def _is_scaled(self, name: str) -> bool:
        model = self._settings.models[name]
        return self._encoders[name].input == "regions" and not model.noise and not model.reads_correlations

    def _place_in_row(self, name: str) -> slice:
        return self._encoders[name].columns[self._settings.models[name].layer]

    def _fingerprint(self, name: str) -> dict[str, str]:
        if not self._is_scaled(name):
            scaling = "none"
        elif self._settings.scaling != "consortium":
            scaling = self._settings.scaling
        elif self._scaling:
            scaling = f"consortium, sha256:{self._scaling.sha256}"
        else:
            scaling = "consortium, pooled in this run"
        fingerprint = self._encoders[name].fingerprint | self._facts | {"scaling": scaling}
        model = self._settings.models[name]
        if model.layer:
            fingerprint["layer"] = model.layer
        if model.tr:
            fingerprint["resampling"] = f"to a TR of {model.tr:g} s; {resampling.METHOD}"
        return fingerprint

    def _cache_key(self, name: str, record: Record) -> str:
        return key_of(self._source.key(record.run), self._fingerprint(name))

    def _volume_frames(self, record: Record) -> int | None:
        """How many frames to read as a volume. None if no model still needs one."""
        for name, encoder in self._encoders.items():
            if encoder.input != "regions" and not self._gets_noise(name) and name not in record.rows:
                return self._settings.length or record.frames
        return None

    def _read(self, record: Record) -> ScanData | None:
        """Take the run's cached embeddings, and read what the others need. This runs in a reader's thread."""
        for name in self._encoders.keys() - self.waiting:
            cached = self._source.cache.get(self._cache_key(name, record))
            if cached:
                record.rows[name] = cached["embedding"]
        try:
            return self._source.read(record.run, self._volume_frames(record))
        except InputError as error:
            record.skip(error)
            return None

    def _use(self, record: Record, data: ScanData) -> None:
        record.frames = data.quality.frames
        record.quality = data.quality
        record.flat_regions = frozenset(np.flatnonzero(flat_regions(data.series)).tolist())
        try:
            if FNC in self._classical:
                record.rows[FNC] = fnc(data.series)
            if ALFF in self._classical and data.quality.tr:
                record.rows[ALFF] = alff(data.series, data.quality.tr)
            for name in self.waiting:
                # A run that the encoder will refuse must go now, before its owner is counted.
                series = series_for(self._settings.models[name], data.series, data.quality.tr, self._settings.length)
                list(windows_of(self._encoders[name], series.astype(np.float32), self._tr_seen(name, record)))
        except InputError as error:
            record.skip(error)
            return
        lacking = {}
        for name, encoder in self._encoders.items():
            if name not in record.rows and name not in self.waiting:
                lacking[encoder] = name
        for encoder, name in lacking.items():
            self._queues[encoder].append((record, self._encoder_input(name, record, data)))
            # Series are small enough to wait for a full batch. A volume is not, and fills batches by itself.
            if encoder.input != "regions" or len(self._queues[encoder]) >= encoder.batch_size:
                self._embed_queue(encoder)

    def _tr_seen(self, name: str, record: Record) -> float | None:
        """The seconds between the frames that an encoder is given."""
        assert record.quality
        return self._settings.models[name].tr or record.quality.tr

    def _encoder_input(self, name: str, record: Record, data: ScanData) -> Scan:
        model = self._settings.models[name]
        length = self._settings.length
        if self._encoders[name].input != "regions":
            if model.noise:
                return self._noise(record, (len(data.series[:length]), *self._source.frame_shape))
            assert data.volume is not None
            return data.volume
        if model.noise:
            # The noise is resampled like the scan, so it shows what the scan's TR still gives away.
            noise = self._noise(record, data.series.shape)[:].astype(np.float64)
            return series_for(model, noise, data.quality.tr, length).astype(np.float32)

        series = series_for(model, data.series, data.quality.tr, length)
        if model.reads_correlations:
            # In float32, a large baseline would cost the correlations their precision.
            return series
        if self._scaling:
            series = self._scaling.apply(series)
        elif self._settings.scaling == "scan":
            series = scaled_alone(series)
        return series.astype(np.float32)

    def _noise(self, record: Record, shape: tuple[int, ...]) -> Scan:
        """The file's hash gives each run noise of its own, and the same noise every time."""
        return noise_scan(shape, seed=int(str(self._source.cache.content(record.run.bold)), 16))

    def _embed_queue(self, encoder: LoadedEncoder) -> None:
        names = [name for name, its_encoder in self._encoders.items() if its_encoder is encoder]
        scans = self._queues.pop(encoder)
        for record, outcome in embed_scans(encoder, scans, partial(self._tr_seen, names[0])):
            if isinstance(outcome, InputError):
                record.skipped = f"{names[0]}: {outcome}"
                continue
            for name in names:
                record.rows[name] = outcome[self._place_in_row(name)]
                self._source.cache.put(self._cache_key(name, record), embedding=record.rows[name])
            self.embedded.add(record)
