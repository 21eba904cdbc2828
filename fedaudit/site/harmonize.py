"""Applying a saved fit to new participants, offline."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from fedaudit.config.policy import Policy
from fedaudit.config.site import Data
from fedaudit.config.study import SITE
from fedaudit.errors import InputError, listing
from fedaudit.harmonizers.fits import Fit, read_fit, write_fit
from fedaudit.inputs.feature_tables import FeatureSet, read_features, write_features
from fedaudit.inputs.numbers import is_missing
from fedaudit.inputs.participants import Participant, level_key, levels_in, read_participants
from fedaudit.inputs.tables import Table
from fedaudit.site.loading import not_features


def apply_fit(
    fit_path: Path, data: Data, table: Path, out: Path, site: str | None, enrol: Path | None, say: Callable[[str], None]
) -> None:
    """Write the harmonized table and, with ``enrol``, a fit that also knows the sites that are new."""
    fit = read_fit(fit_path)
    about = fit.about
    needed = [*fit.covariates, *([about.target] if enrol and fit.level and about.target else [])]
    data = data.model_copy(update={key: _only(getattr(data, key), needed) for key in ("columns", "codes")})
    people = read_participants(data, {name: about.variables[name] for name in needed}, _sites(fit, data, site))
    features = read_features(table, [person.id for person in people], not_features(data, list(about.variables)))
    if features.columns_hash != about.columns:
        raise InputError(
            f"The {len(features.columns)} columns of {table} are not the {len(fit.stages[0].model.alpha)} columns of "
            f"{about.features} that {fit_path} was fitted on. Their names must be the same, in any order."
        )
    held = set(features.ids)
    complete = [p for p in people if p.id in held and all(p.values[name] is not None for name in (SITE, *needed))]
    if not complete:
        raise InputError(f"No participant has both a row in {table} and {listing([SITE, *needed])}.")
    if lacking := [person.id for person in people if person not in complete]:
        say(f"Left out for lack of features or of {listing([SITE, *needed])}: {listing(lacking, 50)}.")

    features = features.of([person.id for person in complete])
    x, values = features.values[:, features.order], _columns(complete, [SITE, *needed])
    design = fit.design(values, len(x))
    for name in map(str, dict.fromkeys(values[SITE])):
        here = values[SITE] == name
        if name not in fit.local:
            if not enrol:
                raise InputError(
                    f"{fit_path} has no local part for {name}; it has {listing(fit.local) or 'none'}. "
                    + ("Use the fit in that site's own output folder, or give" if name in about.sites else "Give")
                    + " --enrol NEW_FIT to learn one from these participants."
                )
            learners = here & (values[str(about.target)] == fit.level if fit.level else True)
            if (n := learners.sum()) < Policy().min_cell:
                raise InputError(f"Enrolling {name} takes {Policy().min_cell} participants to learn from, not {n}.")
            fit = fit.enrolled(name, x[learners], design[learners])
            say(f"Enrolled {name}, from {n} participants.")
        x[here] = fit.apply(name, x[here], design[here])
    if enrol:
        write_fit(fit, enrol)
    write_features(FeatureSet(features.ids, features.columns, x[:, np.argsort(features.order)]), out)
    say(f"Wrote {len(x)} participants to {out}.")


def _only(mapping: dict[str, object], variables: list[str]) -> dict[str, object]:
    return {name: value for name, value in mapping.items() if name in ("participant_id", SITE, *variables)}


def _columns(people: list[Participant], names: list[str]) -> dict[str, np.ndarray]:
    return {name: np.array([person.values[name] for person in people]) for name in names}


def _sites(fit: Fit, data: Data, site: str | None) -> list[str]:
    """The sites that the participants file may name, in the fit's spelling where it has one."""
    table = Table(data.participants, data.columns.get("participant_id"))
    column = table.column(data.columns.get(SITE, SITE))
    if site or column is None:
        if not site and len(fit.local) != 1:
            raise InputError(f"{table.path} has no column site. Add one, or give --site NAME.")
        names = [site] if site else list(fit.local)
    else:
        codes = {level_key(code): name for code, name in data.codes.get(SITE, {}).items()}
        cells = (row.cells[column] for _, row in table)
        names = list(levels_in(codes.get(level_key(cell), cell) for cell in cells if not is_missing(cell)))
    if not names:
        raise InputError(f"{table.path} has no participant with a site.")
    spelling = {level_key(name): name for name in (*fit.about.sites, *fit.local)}
    return [spelling.get(level_key(name), name) for name in names]
