"""From the scans or series that a site file names to that node's embeddings, FNC and ALFF."""

from collections.abc import Sequence
from functools import cached_property, partial

from fedaudit.config.embedding import A424
from fedaudit.config.site import Site
from fedaudit.config.study import SITE, Study
from fedaudit.embedding.cache import Cache
from fedaudit.embedding.encoders import Encoder, fetch, load_encoder
from fedaudit.embedding.extraction import Extraction, survey
from fedaudit.embedding.records import length_costs, write_quality
from fedaudit.embedding.scaling import Scaling
from fedaudit.embedding.scans import Atlas, load_atlas
from fedaudit.embedding.series import ALFF, FNC
from fedaudit.embedding.sources import ScanFiles, SeriesFiles, Source
from fedaudit.errors import InputError, listing
from fedaudit.inputs.ids import canonical
from fedaudit.inputs.participants import read_participants
from fedaudit.inputs.scans import BoldRun, find_runs
from fedaudit.site.loading import series_files
from fedaudit.terminal import Terminal


class SiteRuns:
    """Finds the runs and their lengths. No scan is read, and no model loaded, until ``extraction`` is used.

    ``shard`` is (I, N): every Nth participant, from the Ith on.
    """

    def __init__(
        self, site: Site, study: Study, terminal: Terminal, *, shard: tuple[int, int] = (1, 1), dry_run: bool = False
    ) -> None:
        self._site, self._settings, self._terminal = site, study.embedding, terminal
        self._by_hand = [name for name in (FNC, ALFF) if name in study.features and name not in site.data.features]
        self._check_settings()
        cache = Cache(site.embedding.cache or site.out / "cache", read_only=dry_run)
        self._source = self._find(study, cache)
        self.participants = sorted(self._source.runs, key=canonical)[shard[0] - 1 :: shard[1]]
        self.without_runs = [person for person in self.participants if not self._source.runs[person]]
        # A scan's header gives its length at once, but a ready series must be parsed for it.
        progress = (lambda *_: None) if site.scans else partial(terminal.progress, f"{site.name}: reading series")
        self.records = survey(self._source, self.participants, self._settings.length, progress)
        self.quality_file = site.out / ("qc.tsv" if shard[1] == 1 else f"qc-shard-{shard[0]}-of-{shard[1]}.tsv")
        if self._settings.models:
            terminal.say(f"{site.name}: {length_costs(self.records, self._settings.length)}")

    @cached_property
    def extraction(self) -> Extraction:
        settings = self._settings
        scaling = Scaling.read(self._site.study.with_name(settings.scaling_file)) if settings.scaling_file else None
        encoders = {name: self._encoder(name) for name in settings.models}
        extraction = Extraction(self._source, self.records, settings, encoders, self._by_hand)
        if scaling:
            extraction.adopt(scaling)
        return extraction

    def compute(self) -> list[str]:
        """Compute all that can be, write the QC table, and return notes for the operator."""
        self.extraction.compute(partial(self._terminal.progress, f"{self._site.name}: runs"))
        write_quality(self.records, self.without_runs, self.quality_file)
        notes = []
        if skipped := [record for record in self.records if record.skipped]:
            reasons = listing((f"{record.run.bold.name} ({record.skipped})" for record in skipped), 3, "; ")
            notes.append(f"{len(skipped)} of {len(self.records)} runs are skipped: {reasons}.")
        if flat := {r.participant: None for r in self.records if r.quality and r.quality.flat_regions}:
            notes.append(f"Participants with no signal in some regions: {listing(flat)}.")
        return notes

    def _check_settings(self) -> None:
        site, models = self._site, self._settings.models
        if not models and not self._by_hand:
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
                f"The study needs {listing([*models, *self._by_hand])}. Add [scans] to the site file, "
                "or timeseries under [data]."
            )
        for name, model in models.items():
            self._check_input(name, model.name == "swift")

    def _check_input(self, name: str, reads_volumes: bool) -> None:
        if reads_volumes and not self._site.scans:
            raise InputError(
                f"Ready time series cannot feed {name}: SwiFT and models like it read whole volumes. "
                "Give NIfTI scans, or take that model out of the study."
            )

    def _find(self, study: Study, cache: Cache) -> Source:
        site = self._site
        everyone = read_participants(site.data, study.variables, study.nodes[site.name].sites)
        people = [person for person in everyone if person.values[SITE] is not None]
        if site.scans:
            runs = find_runs(site.scans, [person.id for person in people])
            return ScanFiles(runs, self._atlas, self._settings.preprocessing, cache)
        files, trs = series_files(study, site.data, people, self._by_hand)
        source = SeriesFiles(
            {p: [BoldRun(path, "", tr=tr or None) for path in files.get(p, [])] for p, tr in trs.items()}, cache
        )
        if self._settings.models:
            self._check_regions(source.regions)
        return source

    def _check_regions(self, regions: Sequence[str]) -> None:
        if len(regions) != len(self._atlas.labels):
            raise InputError(
                f"The time series have {len(regions)} regions, and the study's atlas, {self._settings.atlas}, has "
                f"{len(self._atlas.labels)}. Give series of that atlas, with the columns in the order of its labels."
            )

    @cached_property
    def _atlas(self) -> Atlas:
        name, local = self._settings.atlas, self._site.embedding
        if name != A424:
            if local.atlas is None:
                raise InputError(
                    f"The study's atlas is {name}. Set atlas under [embedding] in the site file to its image."
                )
            return load_atlas(local.atlas, local.coordinates)
        if local.atlas or local.coordinates:
            raise InputError(
                f"The study's atlas is {A424}, which `fedaudit fetch atlas` provides. Take atlas and coordinates "
                "out of the site file, or name the other atlas in the study."
            )
        folder = fetch.locate("atlas", local.fetched)
        return load_atlas(folder / fetch.ATLAS_IMAGE, folder / fetch.ATLAS_COORDINATES)

    def _encoder(self, name: str) -> Encoder:
        local = self._site.embedding
        self._terminal.status(f"{self._site.name}: loading {name}")
        encoder = load_encoder(
            self._settings.models[name],
            local.models.get(name),
            coordinates=self._atlas.coordinates,
            device=local.device,
            folder=local.fetched,
        )
        self._check_input(name, encoder.input == "volume")
        return encoder
