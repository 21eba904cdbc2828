"""From the files that a site file names to that node's cohorts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from fedaudit.analyses.loading import load_site_plugins
from fedaudit.config.base import load
from fedaudit.config.embedding import LocalEmbedding
from fedaudit.config.policy import Policy
from fedaudit.config.scans import RECORDED_DENOISING, Preprocessing, Scans
from fedaudit.config.site import Data, Site, read_study
from fedaudit.config.study import SITE, Study
from fedaudit.disclosure.plan import FEWEST_TO_FIT
from fedaudit.embedding.extraction import series_features
from fedaudit.embedding.measures import offer, with_measures
from fedaudit.embedding.series import ALFF, FNC
from fedaudit.enrolment.approval import require_approval
from fedaudit.errors import InputError, Problems, listing
from fedaudit.inputs import bids
from fedaudit.inputs.account import Account
from fedaudit.inputs.cohort import Cohort, assemble, without_site
from fedaudit.inputs.feature_tables import FeatureSet
from fedaudit.inputs.headers import never_features
from fedaudit.inputs.joining import (
    SITE_PLACE,
    BySite,
    features_by_site,
    ids_by_site,
    pattern_at,
    require_same_columns,
    require_site_in,
)
from fedaudit.inputs.participants import Participant, People
from fedaudit.inputs.patterns import find_files
from fedaudit.inputs.unmatched import no_file_matches
from fedaudit.site.people import gather_people, secret_for_imputing
from fedaudit.terminal import Terminal

if TYPE_CHECKING:
    from fedaudit.site.embedding import SiteRuns


class DataSettings(Protocol):
    """The settings of a site file that say where a node's data are.

    A ``Site`` has them all. So has a simulated node, which has no key file and no coordinator to dial.
    """

    @property
    def name(self) -> str: ...
    @property
    def study(self) -> Path: ...
    @property
    def out(self) -> Path: ...
    @property
    def data(self) -> Data: ...
    @property
    def scans(self) -> Scans | None: ...
    @property
    def embedding(self) -> LocalEmbedding: ...


@dataclass(frozen=True)
class NodeData:
    """All that a node has read before a run."""

    cohorts: list[Cohort]
    """One for each of its sites. Embeddings that wait for the consortium's scaling have columns, and no rows."""
    notes: list[str] = field(default_factory=list)
    """For the operator. They may name participants."""
    waiting: "SiteRuns | None" = None
    """The runs, if some of their embeddings wait for the consortium's scaling."""


@dataclass(frozen=True)
class Extracted:
    """The feature sets that a node made from its runs. It is empty for a node that only brings tables."""

    at_hand: dict[str, FeatureSet] = field(default_factory=dict)
    """Those that decide who takes part. The region series take the place of embeddings that have no rows yet."""
    without_rows: dict[str, FeatureSet] = field(default_factory=dict)
    """The embeddings that wait for the consortium's scaling."""
    notes: list[str] = field(default_factory=list)
    waiting: "SiteRuns | None" = None

    def node_data(self, cohorts: Sequence[Cohort], notes: Sequence[str]) -> NodeData:
        """Give the waiting embeddings their places back, in cohorts that were assembled from ``at_hand``."""
        completed = [replace(cohort, features={**cohort.features, **self.without_rows}) for cohort in cohorts]
        return NodeData(completed, [*self.notes, *notes], self.waiting)


def load_site(path: Path, device: str | None = None) -> Site:
    """Read a site file. A ``device`` from the command line takes the place of the file's."""
    site = load(Site, path)
    if not device:
        return site
    embedding = site.embedding.model_copy(update={"device": device})
    return site.model_copy(update={"embedding": embedding})


def load_study(site: Site) -> Study:
    """Read the study for a node that is to serve it. That needs the operator's approval, and its plug-ins listed."""
    study = read_study(site)
    require_approval(site, study)
    load_site_plugins(study, site.plugins)
    return study


def read_node_data(site: Site, study: Study, terminal: Terminal) -> NodeData:
    """Read, check and embed everything that the site file names."""
    extracted = Extracted()
    if needs_embedding(site, study):
        from fedaudit.site.embedding import SiteRuns  # a node that brings tables may lack the embed extra

        extracted = SiteRuns(site, study, terminal).extract()
    secret = secret_for_imputing(site, study)
    cohorts, notes = load_cohorts(study, site.data, study.nodes[site.name].sites, extracted.at_hand, secret=secret)
    return extracted.node_data(cohorts, notes)


def needs_embedding(site: DataSettings, study: Study) -> bool:
    """Whether the node has scans to read or a model to run, which takes the ``embed`` extra."""
    if study.embedding.models:
        return True
    return bool(scans_of(site) and classical_features(site.data, study))


def scans_of(site: DataSettings) -> Scans | None:
    """Where the node's scans are, if it has any. Dense CIFTI series count as scans, also when given as timeseries."""
    pattern = site.data.timeseries
    if pattern and "{id}" in pattern and bids.is_dense(Path(pattern)):
        return Scans(folder=site.data.folder.absolute(), pattern=pattern)
    return site.scans


def classical_features(data: Data, study: Study) -> list[str]:
    """Those of FNC and ALFF that the study needs and no table brings."""
    return [name for name in (FNC, ALFF) if name in study.features and name not in data.features]


def as_served(cohorts: Sequence[Cohort], study: Study, policy: Policy) -> list[Cohort]:
    """The cohorts as a node serves them, held to the larger of the study's and the policy's ``min_cell``."""
    min_cell = max(study.min_cell, policy.min_cell, FEWEST_TO_FIT)
    return [cohort.held_to(min_cell) for cohort in cohorts]


def not_features(data: Data, variables: Sequence[str]) -> list[str]:
    """The columns that a feature table may share with a participants file, under its own or usual headers."""
    headers = never_features()
    for settings in (data, *map(data.of, data.sites)):
        headers += [settings.columns.get(name, name) for name in (*variables, SITE, "split", "tr", "participant_id")]
    return headers


def load_cohorts(
    study: Study,
    data: Data,
    sites: Sequence[str],
    made: Mapping[str, FeatureSet] | None = None,
    people: Sequence[Participant] | None = None,
    tables: Mapping[str, BySite] | None = None,
    secret: bytes = b"",
) -> tuple[list[Cohort], list[str]]:
    """Join a node's participants to their features.

    Parameters
    ----------
    study
        It names the variables and the feature sets.
    data
        Where the files are.
    sites
        The sites that the node hosts.
    made
        Feature sets that are at hand already, and so are not read.
    people
        The participants, if they are at hand already.
    tables
        Feature sets that are at hand already for each site.
    secret
        What `secret_for_imputing` gives. Only a simulation goes without.

    Returns
    -------
    cohorts : list of Cohort
        One for each site.
    notes : list of str
        For the operator, such as who is left out.

    Raises
    ------
    InputError
        With every problem of every file, so that the operator can mend them all at once.
    """
    problems = Problems()
    listed = gather_people(study, data, sites, problems) if people is None else People(list(people))
    people = listed.everyone
    at_hand = {name: dict.fromkeys(sites, feature_set) for name, feature_set in (made or {}).items()}
    features, series_notes = _gather_features(study, data, listed, {**at_hand, **(tables or {})}, problems)
    problems.raise_any()
    if not ids_by_site(people):
        raise InputError(f"No participant is from {listing(sites)}: the column of the site is empty.")

    people = with_measures(study, people, features, data.tr)
    cohorts = [assemble(study, site, people, _features_at(site, features), secret) for site in sites]
    # What concerns the whole node is said once, with its first site.
    sentences = (*listed.account, *offer(study, people, features))
    of_the_node = Account(participants=sentences, left_out=without_site(people), cautions=listed.cautions)
    cohorts[0] = cohorts[0].told(of_the_node)
    notes = [note for cohort in cohorts for note in cohort.notes]
    notes += series_notes
    for person in people:
        if person.values[SITE] is None:
            notes.append(f"Participant {person.id} is left out for lack of a site.")
    return cohorts, notes


def _features_at(site: str, features: Mapping[str, BySite]) -> dict[str, FeatureSet]:
    """One site's feature sets. A site that has no people needs only their columns, and takes another site's."""
    return {name: by_site.get(site) or next(iter(by_site.values())) for name, by_site in features.items()}


def _gather_features(
    study: Study, data: Data, listed: People, made: Mapping[str, BySite], problems: Problems
) -> tuple[dict[str, BySite], list[str]]:
    """Add to ``made`` what ready time series and tables give. Return all feature sets, and notes on the series."""
    features = dict(made)
    notes: list[str] = []
    lacking = [name for name in study.features if name not in made and name not in data.features]
    from_series = [name for name in (FNC, ALFF) if data.timeseries and name in lacking]
    if absent := [name for name in lacking if name not in from_series]:
        problems.add(
            f"The study needs the feature set {listing(absent)}. Name its table under [data.features] in the site "
            f"file. Scans or time series give {FNC} and {ALFF}."
        )
    people = listed.everyone
    if not people:
        return features, notes

    if from_series:
        with problems.noting():
            classical, notes = _from_series(study, data, people, from_series)
            features |= classical
    passed_over = [*not_features(data, list(study.variables)), *listed.headers]
    for name in study.features:
        if name in data.features and name not in features:
            with problems.noting():
                features[name] = features_by_site(data.features[name], people, passed_over, data)
    return features, notes


def _from_series(
    study: Study, data: Data, people: Sequence[Participant], wanted: Sequence[str]
) -> tuple[dict[str, BySite], list[str]]:
    """The ``wanted`` feature sets from ready time series, and notes on those. With ``{site}``, site by site."""
    pattern = str(data.timeseries)
    sites = ids_by_site(people)
    require_site_in(pattern, people)
    if SITE_PLACE not in pattern:
        files, trs = series_files(study, data, people, wanted)
        made, notes = series_features(files, trs, wanted, tr_origin(data, people))
        return {name: dict.fromkeys(sites, feature_set) for name, feature_set in made.items()}, notes

    features: dict[str, BySite] = {name: {} for name in wanted}
    all_notes = []
    for site in sites:
        here = [person for person in people if person.values[SITE] == site]
        own_data = data.model_copy(update={"timeseries": pattern_at(pattern, site)})
        at_site, notes = _from_series(study, own_data, here, wanted)
        all_notes += [f"{site}: {note}" for note in notes]
        for name in wanted:
            features[name] |= at_site[name]
    for by_site in features.values():
        require_same_columns(by_site, pattern)
        _require_same_denoising(by_site)
    return features, all_notes


def _require_same_denoising(by_site: BySite) -> None:
    """A node has one fingerprint for all its sites, so the handshake cannot compare those."""
    site_with = {made.fingerprint.get(RECORDED_DENOISING, "not recorded"): site for site, made in by_site.items()}
    if len(site_with) > 1:
        kinds = [f"{denoising} at {site}" for denoising, site in site_with.items()]
        raise InputError(f"By the sidecars, the denoising is {', but '.join(kinds)}. Denoise all sites alike.")


def tr_origin(data: Data, people: Sequence[Participant]) -> str:
    """Where the seconds between the frames of ready time series come from."""
    listed = [bool(person.values.get("tr")) for person in people]
    if not any(listed):
        return "the site file"
    if all(listed) or not data.tr:
        return "the participants' column tr"
    return "the participants' column tr, or else the site file"


def stated_trs(data: Data, people: Sequence[Participant]) -> dict[str, float]:
    """Everyone's TR by the participants' column, or else by the site file. It is 0 where neither tells."""
    return {person.id: float(person.values.get("tr") or data.tr or 0) for person in people}


def series_files(
    study: Study, data: Data, people: Sequence[Participant], wanted: Sequence[str]
) -> tuple[dict[str, list[Path]], dict[str, float]]:
    """Find the ready time series of those who have any. Also return everyone's TR, which is 0 where it is unknown."""
    if study.embedding.preprocessing != Preprocessing():
        raise InputError(
            "The study has [embedding.preprocessing], which cannot be done to ready time series. "
            "Give NIfTI scans, or take that table out of the study."
        )
    ids = [person.id for person in people]
    files = find_files(str(data.timeseries), ids, data.folder)
    if not files:
        raise no_file_matches(str(data.timeseries), ids, data.folder)
    trs = stated_trs(data, people)
    hold_their_tr = any(bids.cifti_kind(paths[0]) for paths in files.values())
    if ALFF in wanted and not any(trs.values()) and not hold_their_tr:
        raise InputError(
            f"{ALFF} needs the seconds between frames. Add a column tr to the participants file, "
            "or set tr under [data] in the site file."
        )
    return files, trs
