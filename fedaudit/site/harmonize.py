"""Applying a saved fit to new participants, offline."""

from collections.abc import Callable, Mapping, Sequence
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedaudit.config.policy import Policy
from fedaudit.config.site import Data
from fedaudit.config.study import SITE
from fedaudit.errors import InputError, listing
from fedaudit.harmonizers.fits import Fit, person_keys, read_fit, write_fit
from fedaudit.harmonizers.registry import HARMONIZERS
from fedaudit.inputs.advice import MAPPING_OPTION
from fedaudit.inputs.feature_tables import FeatureSet, write_features
from fedaudit.inputs.headers import ID
from fedaudit.inputs.joining import BySite, features_by_site, rows_of
from fedaudit.inputs.levels import level_key, levels_in
from fedaudit.inputs.logs import is_logged, logged
from fedaudit.inputs.participants import Participant, ParticipantsFile
from fedaudit.inputs.repeats import repeated
from fedaudit.protocol.wire import Array
from fedaudit.site.arrivals import blended, enrolled_with_reserve
from fedaudit.site.loading import not_features
from fedaudit.site.remarks import Remark, as_notes, constant_among_enough, remarks_on

_ANY_SITE = "any site"
"""Stands for the site of people who need none."""


def apply_fit(
    fit_path: Path,
    data: Data,
    table: Path,
    out: Path,
    *,
    site: str | None,
    enrol: Path | None,
    plugin: str | None,
    say: Callable[[str], None],
) -> None:
    """Harmonize a feature table with a saved fit.

    Parameters
    ----------
    fit_path
        The fit, from a run's ``fits`` folder.
    data
        Names the participants file, and its headers and codes.
    table
        The participants' features.
    out
        Where to write the harmonized table.
    site
        The participants' site, if their file does not say.
    enrol
        Where to write a fit that also has the sites that are new to it. Without this, a new site is an error.
        A fit of ``blend`` also counts its newcomers there.
    plugin
        The one plug-in that may be imported to enrol a site. The fit's own word is not enough for that.
    say
        Receives each message for the operator.

    Raises
    ------
    InputError
        If the inputs do not suit the fit. Nothing is written then.
    """
    fit = read_fit(fit_path)
    variables = list(fit.covariates)
    if enrol and fit.level and fit.about.target:
        variables.append(fit.about.target)
    passed_over = not_features(data, list(fit.about.variables))
    file = ParticipantsFile(with_mappings_of(data, variables), where=MAPPING_OPTION)
    declared = {name: fit.about.variables[name] for name in variables}
    listed = file.read(declared, _sites(fit, file, site), groups=ID)
    n_people = len({(person.values[SITE], person.unit) for person in listed.everyone})
    if fit.keeps_reserve and n_people < len(listed.everyone):
        raise InputError(f"{data.participants} lists several sessions, and blend takes one row of each person.")
    by_site = features_by_site(table, listed.everyone, [*passed_over, *listed.headers], data)
    any_sites = next(iter(by_site.values()), None)
    if any_sites is None:
        raise InputError(f"{data.participants} has no participant with a site.")
    if any_sites.columns_hash != fit.about.columns:
        raise InputError(
            f"The {len(any_sites.columns)} columns of {table} are not the {len(fit.stages[0].model.alpha)} columns of "
            f"{fit.about.features} that {fit_path} was fitted on. Their names must be the same, in any order."
        )
    for sentence in (*listed.account, *any_sites.account):
        say(sentence)
    needed = [SITE, *variables]
    people = complete_cases(listed.everyone, by_site, needed, table, say)
    features = rows_of(people, by_site)
    if repeated(features.ids) and out.suffix == ".npz":
        raise InputError("The sites share ids, so the output needs a column site. Give --out a name that ends in .tsv.")

    x = features.values[:, features.order]
    values = {name: _column(people, name) for name in needed}
    design = fit.design(values, len(x))
    columns = sorted(features.columns)
    ids = np.array(features.ids)
    is_written = np.ones(len(x), bool)
    n_newcomers = 0
    remarks: list[Remark] = []
    for name in dict.fromkeys(values[SITE].tolist()):
        here = np.flatnonzero(values[SITE] == name)
        is_known = fit.is_one_map or name in fit.local
        before = as_in_the_study(fit, FeatureSet(tuple(ids[here]), tuple(columns), x[here]), design[here], is_known)
        keys = person_keys(name, ids[here])
        if not is_known:
            _require_no_second_reserve(fit, fit_path, name)
            if not enrol:
                raise _not_enrolled(fit, fit_path, name)
            _load_plugin(fit, fit_path, plugin)
            learners = _may_be_learnt_from(fit, values)[here]
            fit = _enrolled(fit, name, before[learners], design[here][learners], keys[learners])
            say(f"Enrolled {name}, from {learners.sum()} participants.")
        if fit.keeps_reserve:
            after, is_written[here], fit, n_new = blended(fit, name, before, design[here], keys, say)
            n_newcomers += n_new
        else:
            after = fit.apply(name, before, design[here])
            remarks += remarks_on(fit, fit_path.name, name, columns, before, after, constant_among_enough(before))
        x[here[is_written[here]]] = after
    if not is_written.any():
        raise InputError(f"None of these participants has a row that may be shared after {fit_path}.")

    _write(features, x, is_written, out)
    if enrol:
        write_fit(fit, enrol)
    elif n_newcomers:
        say(
            f"No fit has counted these {n_newcomers} newcomers. The next ones would share an error with them, which "
            "tells the site. If more will come, repeat this with --enrol NEW_FIT, and use that fit next time."
        )
    for note in as_notes(remarks):
        say(note)
    say(f"Wrote {is_written.sum()} participants to {out}.")


def as_in_the_study(fit: Fit, features: FeatureSet, design: Array, is_known: bool) -> Array:
    """One site's values, as logarithms if the study took those.

    A site that enrols fills its zeros from its own people, as in a run. Later people may be few, and so have theirs
    filled from what the fit expects of them.
    """
    if not is_logged(fit.about.fingerprint):
        return features.values
    first = fit.stages[0]
    expected = first.model.alpha + fit.design_of(first, design).mean(axis=0) @ first.model.beta
    return logged(features, fit.about.features, expected if is_known else None).values


def _write(features: FeatureSet, x: Array, is_written: NDArray[np.bool_], out: Path) -> None:
    """Write some rows of ``x``, whose columns are sorted by name, with the ids and columns of ``features``."""
    ids = tuple(compress(features.ids, is_written))
    in_input_order = x[np.ix_(is_written, np.argsort(features.order))]
    beside = None
    if repeated(features.ids):
        beside = {name: tuple(compress(cells, is_written)) for name, cells in features.labels.items()}
    write_features(FeatureSet(ids, features.columns, in_input_order), out, beside)


def with_mappings_of(data: Data, variables: Sequence[str]) -> Data:
    """Drop the headers and codes of other variables, which the file of new participants need not have."""
    kept = {"participant_id", SITE, *variables}
    columns = {name: header for name, header in data.columns.items() if name in kept}
    codes = {name: meanings for name, meanings in data.codes.items() if name in kept}
    return data.model_copy(update={"columns": columns, "codes": codes})


def _sites(fit: Fit, file: ParticipantsFile, site: str | None) -> list[str]:
    """The sites that the participants file may name, in the fit's spelling where it has one."""
    table = file.table
    if site:
        names = [site]
    elif file.column(SITE) is not None:
        names = list(levels_in(file.cells(SITE)))
    elif len(fit.local) == 1:
        names = list(fit.local)
    elif fit.is_one_map:
        names = [_ANY_SITE]
    else:
        raise InputError(f"{table.path} has no column site. Add one, or give --site NAME.")
    if not names:
        raise InputError(f"{table.path} has no participant with a site.")
    spelling = {level_key(name): name for name in (*fit.about.sites, *fit.local)}
    return [spelling.get(level_key(name), name) for name in names]


def complete_cases(
    people: Sequence[Participant], features: BySite, needed: Sequence[str], table: object, say: Callable[[str], None]
) -> list[Participant]:
    """Those who have features and all the needed variables. The others are named to the operator."""
    with_features = {site: set(rows.ids) for site, rows in features.items()}
    complete = []
    left_out = []
    for person in people:
        has_variables = all(person.values[name] is not None for name in needed)
        if has_variables and person.id in with_features[str(person.values[SITE])]:
            complete.append(person)
        else:
            left_out.append(person.id)
    if not complete:
        raise InputError(f"No participant has both a row in {table} and {listing(needed)}.")
    if left_out:
        say(f"Left out for lack of features or of {listing(needed)}: {listing(left_out, 50)}.")
    return complete


def _column(people: Sequence[Participant], variable: str) -> NDArray[Any]:
    return np.array([person.values[variable] for person in people])


def _require_no_second_reserve(fit: Fit, fit_path: Path, site: str) -> None:
    """Enrolling draws a new reserve, and would write the rows of the one that the site kept in the run."""
    if fit.keeps_reserve and site in fit.about.sites:
        raise InputError(
            f"{site} is a site of the study, and {fit_path} does not know its reserve. Use the fit in that site's own "
            "output folder. If the site took no part in the run, enrol it under another name."
        )


def _not_enrolled(fit: Fit, fit_path: Path, site: str) -> InputError:
    remedy = "Use the fit in that site's own output folder, or give" if site in fit.about.sites else "Give"
    return InputError(
        f"{fit_path} has no local part for {site}; it has {listing(fit.local) or 'none'}. "
        f"{remedy} --enrol NEW_FIT to learn one from these participants."
    )


def _load_plugin(fit: Fit, fit_path: Path, allowed: str | None) -> None:
    """A fit comes from someone else, so the name in it imports nothing unless the operator gives the same name."""
    for name in fit.plugins:
        if name != allowed:
            raise InputError(
                f"{fit_path} was made with the plug-in {name}, and enrolling a site runs its code. "
                f"If you have installed it and trust it, give --plugin {name}."
            )
        HARMONIZERS.load(name)


def _may_be_learnt_from(fit: Fit, values: Mapping[str, NDArray[Any]]) -> NDArray[np.bool_]:
    """Everyone, unless the harmonizer learns from one level of the target."""
    if fit.level:
        return np.asarray(values[str(fit.about.target)] == fit.level)
    return np.ones(len(values[SITE]), bool)


def _enrolled(fit: Fit, site: str, x: Array, design: Array, keys: NDArray[np.str_]) -> Fit:
    if fit.keeps_reserve:
        return enrolled_with_reserve(fit, site, x, design, keys)
    fewest = Policy().min_cell
    if len(x) < fewest:
        raise InputError(f"Enrolling {site} takes {fewest} participants to learn from, not {len(x)}.")
    return fit.enrolled(site, x, design)
