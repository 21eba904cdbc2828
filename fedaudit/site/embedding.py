"""From the scans or series that a site file names to that node's embeddings, FNC and ALFF."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property, partial
from itertools import chain

import numpy as np

from fedaudit.config.embedding import A424, SERIES
from fedaudit.config.models import ACTION_MODELS, ACTION_REGIONS, BRAINLM_MODELS, LocalModel, Model
from fedaudit.config.study import SITE, Study
from fedaudit.embedding.cache import Cache
from fedaudit.embedding.encoders import LoadedEncoder, fetch, load_encoder
from fedaudit.embedding.extraction import Extraction, survey
from fedaudit.embedding.records import length_costs, write_quality
from fedaudit.embedding.scaling import Scaling
from fedaudit.embedding.scans import Atlas, DenseAtlas, load_atlas
from fedaudit.embedding.series import ALFF, FNC
from fedaudit.embedding.sources import SeriesFiles, Source
from fedaudit.errors import InputError, listing
from fedaudit.inputs.bids import cifti_kind
from fedaudit.inputs.ids import canonical
from fedaudit.inputs.participants import Participant
from fedaudit.inputs.scans import BoldRun
from fedaudit.site.loading import DataSettings, Extracted, classical_features, scans_of, series_files, tr_origin
from fedaudit.site.people import load_people
from fedaudit.site.scan_source import load_own_atlas, open_scans, require_input
from fedaudit.terminal import Terminal


class SiteRuns:
    """A node's runs, and the features that are made from them.

    Making one finds the runs and their lengths. No scan is read, and no model loaded, until ``extraction`` is used.

    Parameters
    ----------
    site
        Where the data are.
    study
        It names the models and the length of a run.
    terminal
        It is told the progress.
    shard
        (I, N) takes every Nth participant, from the Ith on.
    dry_run
        Read the cache, and add nothing to it.
    people
        The node's participants, if they are at hand already.
    """

    def __init__(
        self,
        site: DataSettings,
        study: Study,
        terminal: Terminal,
        *,
        shard: tuple[int, int] = (1, 1),
        dry_run: bool = False,
        people: Sequence[Participant] | None = None,
    ) -> None:
        self._site = site
        self._scans = scans_of(site)
        self._settings = study.embedding
        self._terminal = terminal
        self._classical = classical_features(site.data, study)
        self._check_settings()

        if people is None:
            people = load_people(study, site.data, study.nodes[site.name].sites)
        cache = Cache(site.embedding.cache or site.out / "cache", read_only=dry_run)
        self._source = self._find_runs(study, people, cache)
        self._check_source()

        number, shards = shard
        self.participants = sorted(self._source.runs, key=canonical)[number - 1 :: shards]
        self.without_runs = [person for person in self.participants if not self._source.runs[person]]
        self.quality_file = site.out / ("qc.tsv" if shards == 1 else f"qc-shard-{number}-of-{shards}.tsv")
        self.records = survey(self._source, self.participants, self._settings, self._show_survey)
        if self._settings.models:
            terminal.say(f"{site.name}: {length_costs(self.records, self._settings.length)}")

    @cached_property
    def extraction(self) -> Extraction:
        """The way from the runs to their features. The models are loaded at its first use."""
        settings = self._settings
        scaling = None
        if settings.scaling_file:
            scaling = Scaling.read(self._site.study.with_name(settings.scaling_file))
        extraction = Extraction(self._source, self.records, settings, self._encoders(), self._classical)
        if scaling:
            extraction.adopt(scaling)
        return extraction

    def compute(self) -> list[str]:
        """Compute all that can be, write the QC table, and return notes for the operator."""
        self.extraction.compute(partial(self._terminal.progress, f"{self._site.name}: runs"))
        write_quality(self.records, self.without_runs, self.quality_file)
        notes = self._source.warnings()
        if skipped := [record for record in self.records if record.skipped]:
            reasons = listing((f"{record.run.bold.name} ({record.skipped})" for record in skipped), 3, "; ")
            notes.append(f"{len(skipped)} of {len(self.records)} runs are skipped: {reasons}.")
        if flat := [record.participant for record in self.records if record.quality and record.quality.flat_regions]:
            notes.append(f"Participants with no signal in some regions: {listing(dict.fromkeys(flat))}.")
        return notes

    def extract(self) -> Extracted:
        """Compute all that can be, and return the feature sets that cohorts are assembled from."""
        notes = self.compute()
        features = self.extraction.features()
        waiting = self.extraction.waiting
        if not waiting:
            return Extracted(features, notes=notes)
        series = dict.fromkeys([SERIES, *waiting], self.extraction.series())
        without_rows = {name: features[name] for name in waiting}
        return Extracted(features | series, without_rows, notes, waiting=self)

    def _show_survey(self, done: int, total: int) -> None:
        # A scan's header gives its length at once, but a ready series must be parsed for it.
        if not self._scans:
            self._terminal.progress(f"{self._site.name}: reading series", done, total)

    def _check_settings(self) -> None:
        site = self._site
        models = self._settings.models
        if not models and not self._classical:
            raise InputError(f"The study has no [embedding.models], and needs no {FNC} or {ALFF} from scans.")
        if reserved := [name for name in models if name in (FNC, ALFF)]:
            raise InputError(f"{listing(reserved)} is made without a model. Give the study's model another name.")
        if tables := [name for name in models if name in site.data.features]:
            raise InputError(
                f"The study makes {listing(tables)} with a model, so that sites can compare fingerprints. "
                "It cannot come from a table as well."
            )
        if unknown := [name for name in site.embedding.models if name not in models]:
            raise InputError(
                f"The site file has [embedding.models.{unknown[0]}], but the study's models are "
                f"{listing(models) or 'none'}. Use the study's name for it."
            )
        if not (site.scans or site.data.timeseries):
            raise InputError(
                f"The study needs {listing([*models, *self._classical])}. Add [scans] to the site file, "
                "or timeseries under [data]."
            )
        for name, model in models.items():
            if model.name == "swift":
                require_input(site, name, "volume")

    def _find_runs(self, study: Study, everyone: Sequence[Participant], cache: Cache) -> Source:
        site = self._site
        people = [person for person in everyone if person.values[SITE] is not None]
        if self._scans:
            return open_scans(site, self._scans, people, lambda: self._atlas, self._settings.preprocessing, cache)

        files, trs = series_files(study, site.data, people, self._classical)
        series_runs = {}
        for participant, tr in trs.items():
            series_runs[participant] = [BoldRun(path, "", tr=tr or None) for path in files.get(participant, [])]
        source = SeriesFiles(series_runs, cache, tr_origin(site.data, people))
        if self._settings.models and self._uses_an_atlas_image:
            self._check_regions(source.regions)
        return source

    def _check_source(self) -> None:
        """Stop at what would otherwise skip every run, one by one."""
        regions = len(self._source.regions)
        for name, model in self._settings.models.items():
            if model.name in ACTION_MODELS and regions != ACTION_REGIONS:
                raise InputError(
                    f"The time series have {regions} regions, and {name} ({model.name}) reads the {ACTION_REGIONS} "
                    "regions of the AAL atlas, in the order of their labels. Use that atlas, or another model."
                )
            if model.name in BRAINLM_MODELS and np.isnan(self._atlas.coordinates).any():
                raise InputError(
                    f"{name} needs each region's place, which a CIFTI atlas does not hold. Set coordinates under "
                    "[embedding] in the site file to a file with rows of label, X, Y, Z."
                )
            if model.tr:
                self._require_trs(f"{name} is resampled to a TR of {model.tr:g} s, which")

    def _require_trs(self, who: str) -> None:
        """A scan or a CIFTI file holds its TR, and any other ready series does not."""
        runs = chain.from_iterable(self._source.runs.values())
        if not self._scans and not any(run.tr or cifti_kind(run.bold) for run in runs):
            raise InputError(
                f"{who} needs the seconds between frames. Add a column tr to the participants file, "
                "or set tr under [data] in the site file."
            )

    @property
    def _uses_an_atlas_image(self) -> bool:
        """Ready series need no image, unless a model needs their regions' coordinates."""
        if self._settings.atlas == A424 or self._site.embedding.atlas:
            return True
        return any(model.name in BRAINLM_MODELS for model in self._settings.models.values())

    def _check_regions(self, regions: Sequence[str]) -> None:
        if len(regions) != len(self._atlas.labels):
            raise InputError(
                f"The time series have {len(regions)} regions, and the study's atlas, {self._settings.atlas}, has "
                f"{len(self._atlas.labels)}. Give series of that atlas, with the columns in the order of its labels."
            )

    @cached_property
    def _atlas(self) -> Atlas | DenseAtlas:
        name = self._settings.atlas
        local = self._site.embedding
        if name != A424:
            if local.atlas is None:
                raise InputError(
                    f"The study's atlas is {name}. Set atlas under [embedding] in the site file to its image."
                )
            return load_own_atlas(local.atlas, local.coordinates)
        if local.atlas or local.coordinates:
            raise InputError(
                f"The study's atlas is {A424}, which `fedaudit fetch atlas` provides. Take atlas and coordinates "
                "out of the site file, or name the other atlas in the study."
            )
        folder = fetch.locate("atlas", local.fetched)
        return load_atlas(folder / fetch.ATLAS_IMAGE, folder / fetch.ATLAS_COORDINATES)

    def _encoders(self) -> dict[str, LoadedEncoder]:
        """Each feature set's encoder. Those that differ only in their layer share one."""
        alike: dict[tuple[Model, LocalModel], list[str]] = defaultdict(list)
        for name, model in self._settings.models.items():
            local = self._site.embedding.models.get(name, LocalModel())
            alike[model.model_copy(update={"layer": None}), local].append(name)
        loaded: dict[str, LoadedEncoder] = {}
        for (model, local), names in alike.items():
            loaded |= dict.fromkeys(names, self._load(model, local, names))

        encoders = {name: loaded[name] for name in self._settings.models}
        for device in dict.fromkeys(encoder.device for encoder in encoders.values()):
            names = [name for name, encoder in encoders.items() if encoder.device == device]
            self._terminal.say(f"{self._site.name}: the device for {listing(names)} is {device}.")
        return encoders

    def _load(self, model: Model, local: LocalModel, names: Sequence[str]) -> LoadedEncoder:
        name = listing(names)
        self._terminal.status(f"{self._site.name}: loading {name}")
        encoder = load_encoder(
            model,
            local,
            coordinates=self._atlas.coordinates if self._uses_an_atlas_image else None,
            device=self._site.embedding.device,
            folder=self._site.embedding.fetched,
            layers=[self._settings.models[each].layer for each in names],
        )
        require_input(self._site, name, encoder.input)
        if model.tr and encoder.input != "regions":
            raise InputError(f"Only region series are resampled, and {name} reads none. Remove its tr from the study.")
        if encoder.needs_tr:
            self._require_trs(name)
        return encoder
