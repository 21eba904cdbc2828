"""From the files that a site file names to that node's cohorts."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from fedaudit.config.base import load
from fedaudit.config.scans import Preprocessing
from fedaudit.config.site import Data, Site, read_study
from fedaudit.config.study import SITE, Study
from fedaudit.embedding.series import ALFF, FNC, series_features
from fedaudit.enrolment.approval import require_approval
from fedaudit.errors import InputError, Problems, listing
from fedaudit.inputs.cohort import Cohort, assemble
from fedaudit.inputs.feature_tables import FeatureSet, read_features
from fedaudit.inputs.ids import find_files
from fedaudit.inputs.participants import Participant
from fedaudit.site.people import gather_people


def load_site(path: Path, device: str | None = None) -> Site:
    site = load(Site, path)
    return (
        site.model_copy(update={"embedding": site.embedding.model_copy(update={"device": device})}) if device else site
    )


def load_study(site: Site) -> Study:
    """The study, for a node that is to serve it."""
    study = read_study(site)
    require_approval(site, study)
    return study


def needs_embedding(site: Site, study: Study) -> bool:
    """Whether the node has scans to read or a model to run, which takes the ``embed`` extra."""
    from_scans = site.scans and {FNC, ALFF} & set(study.features) - set(site.data.features)
    return bool(study.embedding.models or from_scans)


def not_features(data: Data, variables: Sequence[str]) -> list[str]:
    """The columns that a feature table may share with the participants file."""
    files = [data, *map(data.of, data.sites)]
    return [own.columns.get(name, name) for own in files for name in (*variables, SITE, "split", "tr")]


def load_cohorts(
    study: Study, data: Data, sites: Sequence[str], made: Mapping[str, FeatureSet] | None = None
) -> tuple[list[Cohort], list[str]]:
    """One cohort for each site, and notes for the operator. ``made`` holds feature sets that are at hand already."""
    problems = Problems()
    people = gather_people(study, data, sites, problems)
    ids = [person.id for person in people]
    features = dict(made or {})
    notes: list[str] = []
    lacking = [name for name in study.features if name not in (*data.features, *features)]
    from_series = [name for name in (FNC, ALFF) if data.timeseries and name in lacking]
    if absent := [name for name in lacking if name not in from_series]:
        problems.add(
            f"The study needs the feature set {listing(absent)}. Name its table under [data.features] in the site "
            f"file. Scans or time series give {FNC} and {ALFF}."
        )
    if from_series and people:
        with problems.noting():
            by_hand, notes = _from_series(*series_files(study, data, people, from_series), from_series)
            features |= by_hand
    for name in study.features if people else ():
        if name in data.features and name not in features:
            with problems.noting():
                features[name] = read_features(data.features[name], ids, not_features(data, list(study.variables)))
    problems.raise_any()
    notes += [f"Participant {p.id} is left out for lack of a site." for p in people if p.values[SITE] is None]
    cohorts = [assemble(study, site, people, features) for site in sites]
    return cohorts, [note for cohort in cohorts for note in cohort.notes] + notes


def _from_series(
    files: dict[str, list[Path]], trs: dict[str, float], wanted: Sequence[str]
) -> tuple[dict[str, FeatureSet], list[str]]:
    problems = Problems()
    with problems.noting():
        return series_features(files, trs, wanted)
    # That stopped at the first bad file. Each participant is now tried beside one whose files are good.
    good: dict[str, list[Path]] = {}
    for participant, paths in files.items():
        with problems.noting():
            series_features(good | {participant: paths}, trs, wanted)
            good = good or {participant: paths}
    raise problems.error()


def series_files(
    study: Study, data: Data, people: Sequence[Participant], wanted: Sequence[str]
) -> tuple[dict[str, list[Path]], dict[str, float]]:
    """The ready time series of those who have any, and everyone's TR, which is 0 where it is unknown."""
    if study.embedding.preprocessing != Preprocessing():
        raise InputError(
            "The study has [embedding.preprocessing], which cannot be done to ready time series. "
            "Give NIfTI scans, or take that table out of the study."
        )
    ids = [person.id for person in people]
    files = find_files(str(data.timeseries), ids, data.folder)
    if not files:
        raise InputError(f"No file matches {data.timeseries} for any of the participants ({listing(ids, 3)}).")
    trs = {person.id: float(person.values.get("tr") or data.tr or 0) for person in people}
    if ALFF in wanted and not any(trs.values()):
        raise InputError(
            f"{ALFF} needs the seconds between frames. Add a column tr to the participants file, "
            "or set tr under [data] in the site file."
        )
    return files, trs
