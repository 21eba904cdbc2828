"""From the files that a site file names to that node's cohorts."""

from collections.abc import Sequence

from fedaudit.config.site import Data
from fedaudit.config.study import SITE, Study
from fedaudit.data.cohort import Cohort, assemble
from fedaudit.data.feature_tables import FeatureSet, read_features
from fedaudit.data.ids import find_files
from fedaudit.data.participants import Participant, read_participants
from fedaudit.errors import InputError, listing
from fedaudit.features.series import ALFF, FNC, series_features


def not_features(data: Data, variables: Sequence[str]) -> list[str]:
    """The columns that a feature table may share with the participants file."""
    return [data.columns.get(name, name) for name in (*variables, SITE, "split", "tr")]


def load_cohorts(study: Study, data: Data, sites: Sequence[str]) -> tuple[list[Cohort], list[str]]:
    """One cohort for each site, and notes for the operator."""
    people = read_participants(data, study.variables, sites)
    ids = [person.id for person in people]
    from_series = [
        name for name in (FNC, ALFF) if data.timeseries and name in study.features and name not in data.features
    ]
    if absent := [name for name in study.features if name not in (*data.features, *from_series)]:
        raise InputError(
            f"The study needs the feature set {listing(absent)}. Name its table under [data.features] in the site "
            f"file. Time series give {FNC} and {ALFF}."
        )
    features, notes = _from_series(data, people, from_series) if from_series else ({}, [])
    for name in study.features:
        if name not in features:
            features[name] = read_features(data.features[name], ids, not_features(data, list(study.variables)))
    notes += [f"Participant {p.id} is left out for lack of a site." for p in people if p.values[SITE] is None]
    cohorts = [assemble(study, site, people, features) for site in sites]
    return cohorts, [note for cohort in cohorts for note in cohort.notes] + notes


def _from_series(
    data: Data, people: Sequence[Participant], wanted: list[str]
) -> tuple[dict[str, FeatureSet], list[str]]:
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
    return series_features(files, trs, wanted)
