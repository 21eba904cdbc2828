"""Applying saved classifiers to participants, offline."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from fedaudit.config.policy import Policy
from fedaudit.config.site import Data
from fedaudit.config.study import SITE
from fedaudit.errors import InputError, listing
from fedaudit.files import file_name
from fedaudit.harmonizers.fits import Fit, read_fit
from fedaudit.inputs.advice import MappingPlace
from fedaudit.inputs.feature_tables import FeatureSet
from fedaudit.inputs.headers import ID
from fedaudit.inputs.in_memory import FeaturesInMemory, TableInMemory
from fedaudit.inputs.joining import features_by_site, rows_of
from fedaudit.inputs.levels import level_key, levels_in
from fedaudit.inputs.logs import is_logged, logged
from fedaudit.inputs.participants import Participant, ParticipantsFile
from fedaudit.protocol.wire import Array
from fedaudit.site.harmonize import as_in_the_study, complete_cases, with_mappings_of
from fedaudit.site.loading import not_features
from fedaudit.stats.classifiers.models import ranked_classes
from fedaudit.stats.classifiers.saved import SavedClassifiers, digest_of, read_classifiers

_UNNAMED = "the unnamed site"
"""The site of people whose file names none."""


@dataclass(frozen=True)
class Newcomers:
    """The people to classify."""

    data: Data
    """Their headers and codes, and their participants file unless that is ``in_memory``."""
    where: MappingPlace
    features: Path | FeaturesInMemory
    in_memory: TableInMemory | None = None


def predictions(
    path: Path, newcomers: Newcomers, *, classifier: str, fits: Sequence[Path], say: Callable[[str], None]
) -> dict[str, Sequence[Any]]:
    """Classify people as the audit classified its test rows.

    Parameters
    ----------
    path
        A file of a run's ``fits/classifiers``.
    newcomers
        The people, with their features as they came: neither harmonized nor logged.
    classifier
        The name of one of the file's classifiers.
    fits
        The harmonizer's fits, with the local parts of the study's sites. By default, those in the run's folder.
    say
        Receives each message for the user.

    Returns
    -------
    dict
        Columns by name: each person's id, site and predicted level, and a score for each ranked level.

    Raises
    ------
    InputError
        If the inputs do not suit the classifier.
    """
    saved = read_classifiers(path)
    if classifier not in saved.models:
        raise InputError(f"{path} has no classifier {classifier!r}. Choose among {listing(saved.models)}.")
    fit = _fit_for(saved, path, fits)
    people, features = _read(saved, path, fit, newcomers, say)

    sites = np.array(features.labels[SITE])
    x = features.values[:, features.order]
    for site in dict.fromkeys(sites.tolist()):
        here = np.flatnonzero(sites == site)
        rows = FeatureSet(tuple(features.ids[place] for place in here), tuple(sorted(features.columns)), x[here])
        if fit:
            x[here] = _harmonized(fit, site, rows, [people[place] for place in here], say)
        elif is_logged(saved.about.fingerprint):
            x[here] = logged(rows, saved.about.features).values

    model = saved.models[classifier]
    components = saved.components(x)
    columns: dict[str, Sequence[Any]] = {
        ID: features.ids,
        SITE: [None if site == _UNNAMED else site for site in sites.tolist()],
        "predicted": model.predict(components, np.zeros_like(components)).tolist(),
    }
    ranked = ranked_classes([level for level in saved.about.levels if level in model.classes])
    for level, margins in zip(ranked, model.margins(components, ranked).T, strict=True):
        columns[f"score_{level}"] = margins.tolist()
    return columns


def _fit_for(saved: SavedClassifiers, path: Path, given: Sequence[Path]) -> Fit | None:
    """The harmonizer that the classifiers were trained after, with the local parts of all the files."""
    about = saved.about
    if about.fit is None:
        if given:
            raise InputError(f"{path} was trained on {about.features} without a harmonizer, and takes no fit.")
        return None
    name = file_name(f"{about.features}_{about.harmonization}.npz")
    files = given or _in_the_runs_folder(path, name)
    if not files:
        raise InputError(
            f"{path} was trained after {about.harmonization}, and needs its fit. Give the file fits/{name} of the same "
            "run: a site's own if the people are from that site, or else the coordinator's."
        )
    local: dict[str, Any] = {}
    for file in files:
        fit = read_fit(file)
        if digest_of(fit.stages) != about.fit:
            raise InputError(f"{file} is not the fit that {path} was trained after. Give fits/{name} of the same run.")
        local |= fit.local
    return replace(fit, local=local)


def _in_the_runs_folder(path: Path, name: str) -> list[Path]:
    """The coordinator's fit, and those of the sites if the run was a simulation."""
    fits = path.absolute().parent.parent
    folders = [fits, *sorted(fits.parent.glob("sites/*/fits"))]
    return [folder / name for folder in folders if (folder / name).is_file()]


def _read(
    saved: SavedClassifiers, path: Path, fit: Fit | None, newcomers: Newcomers, say: Callable[[str], None]
) -> tuple[list[Participant], FeatureSet]:
    """Those who have features and the harmonizer's covariates, and their rows in the same order."""
    declared = {name: fit.about.variables[name] for name in fit.covariates} if fit else {}
    data = newcomers.data
    file = ParticipantsFile(
        with_mappings_of(data, list(declared)), where=newcomers.where, in_memory=newcomers.in_memory
    )
    listed = file.read(declared, _site_names(file, fit), groups=ID)
    passed_over = [*not_features(data, saved.about.variables), *listed.headers]
    by_site = features_by_site(newcomers.features, listed.everyone, passed_over, data)
    people = complete_cases(listed.everyone, by_site, [SITE, *declared], newcomers.features, say)
    features = rows_of(people, by_site)
    if features.columns_hash != saved.about.columns:
        raise InputError(
            f"The {len(features.columns)} columns of {newcomers.features} are not the {len(saved.centre)} columns of "
            f"{saved.about.features} that {path} was trained on. Their names must be the same, in any order."
        )
    return people, features


def _site_names(file: ParticipantsFile, fit: Fit | None) -> list[str]:
    """The sites that the file names, spelt as in the fit. A file without any is of a fit's only site, if it has one."""
    enrolled = list(fit.local) if fit else []
    if file.column(SITE) is None:
        return enrolled if len(enrolled) == 1 else [_UNNAMED]
    known = [*fit.about.sites, *enrolled] if fit else []
    spelling = {level_key(name): name for name in known}
    return [spelling.get(level_key(name), name) for name in levels_in(file.cells(SITE))] or [_UNNAMED]


def _harmonized(
    fit: Fit, site: str, rows: FeatureSet, people: Sequence[Participant], say: Callable[[str], None]
) -> Array:
    """One site's rows after the harmonizer. A site that is new to it enrols from these same rows."""
    values: Mapping[str, Any] = {name: np.array([person.values[name] for person in people]) for name in fit.covariates}
    design = fit.design(values, len(people))
    is_known = fit.is_one_map or site in fit.local
    x = as_in_the_study(fit, rows, design, is_known)
    if not is_known:
        _require_plain_enrolment(fit, site, len(people))
        fit = fit.enrolled(site, x, design)
        say(f"The harmonizer has not seen {site}, and enrolled it from these {len(people)} people, without labels.")
    return fit.apply(site, x, design)


def _require_plain_enrolment(fit: Fit, site: str, n: int) -> None:
    if site in fit.about.sites:
        raise InputError(
            f"{site} is a site of the study, and no fit that was given has its local part. Give the fit from that "
            "site's own output folder."
        )
    if fit.level or fit.keeps_reserve or fit.plugins:
        raise InputError(
            f"This harmonizer needs labels, a reserve or a plug-in to enrol {site}. Do that with "
            "`fedaudit harmonize --enrol NEW_FIT`, and give the new fit here."
        )
    fewest = Policy().min_cell
    if n < fewest:
        raise InputError(f"The harmonizer has not seen {site}. Enrolling it takes {fewest} participants, not {n}.")
