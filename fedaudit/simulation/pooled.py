"""A pooled data set, and the study that it implies."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from fedaudit.config.base import read_toml, validate
from fedaudit.config.embedding import Embedding
from fedaudit.config.site import Imaging
from fedaudit.config.study import MAX_LEVELS, SITE
from fedaudit.embedding.series import ALFF, FNC
from fedaudit.errors import InputError, listing
from fedaudit.inputs.participants import level_key, levels_in
from fedaudit.inputs.tables import Table, folded

_MOST_NODES = 100
_CONTROLS = ("control", "controls", "healthy", "hc", "td")


@dataclass(frozen=True)
class Pooled:
    participants: Path
    timeseries: str | None = None
    features: Mapping[str, Path] = field(default_factory=dict)
    study: Path | None = None
    """A study file, in which anything that the data can tell may be left out."""
    only: Sequence[str] = ()
    imaging: Imaging = field(default_factory=Imaging)
    overrides: Mapping[str, Any] = field(default_factory=dict)
    """Keys of a study file that take the place of those in ``study``."""

    def settings(self) -> dict[str, Any]:
        return (read_toml(self.study) if self.study else {}) | deepcopy(dict(self.overrides))

    def embedding(self) -> Embedding:
        return validate(Embedding, self.settings().get("embedding", {}), self.study)


def imaging_of(site: Path | None, scans: str | None, cache: Path | None, device: str | None) -> Imaging:
    """The tables of the file ``site``, overridden by the other arguments."""
    tables = read_toml(site) if site else {}
    if not all(isinstance(table, dict) for table in tables.values()):
        raise InputError(f"{site} may hold the tables [scans] and [embedding], and nothing else.")
    if scans:
        folder, pattern = (Path(), scans) if "{id}" in scans else (Path(scans).expanduser(), None)
        tables["scans"] = tables.get("scans", {}) | {"folder": folder.absolute(), "pattern": pattern}
    given = {"cache": cache and cache.absolute(), "device": device}
    tables["embedding"] = tables.get("embedding", {}) | {key: value for key, value in given.items() if value}
    return validate(Imaging, tables, site)


def completed_study(pooled: Pooled, say: Callable[[str], None]) -> dict[str, Any]:
    """The user's study settings, with the rest read off the participants file."""
    settings, source = pooled.settings(), pooled.study or "the study"
    table = Table(pooled.participants)
    rows = [row.cells for _, row in table]

    @cache
    def levels(name: str) -> tuple[str, ...]:
        place = table.column(name)
        if place is None:
            raise InputError(f"{table.path} has no column {name}. Its columns are {listing(table.header, 30)}.")
        if not (found := levels_in(cells[place] for cells in rows)):
            raise InputError(f"{table.path} has no participant with a {name}.")
        keys = Counter(map(folded, found))
        if alike := [level for level in found if keys[folded(level)] > 1]:
            say(f"In {table.path}, these count as different levels of {name}: {listing(alike)}. Is one misspelt?")
        return found

    if len(sites := levels(SITE)) < 2 or len(sites) > _MOST_NODES:
        raise InputError(
            f"A simulation takes 2 to {_MOST_NODES} sites. {table.path} has {len(sites)}: {listing(sites)}."
        )
    has_runs, models = pooled.timeseries or pooled.imaging.scans, pooled.embedding().models
    if not (has_runs or pooled.features):
        raise InputError("There is nothing to audit. Give --scans DIR, --timeseries PATTERN, or --features NAME=FILE.")
    if pooled.timeseries and pooled.imaging.scans:
        raise InputError("Give scans or --timeseries, not both: scans give time series of their own.")
    if models and not has_runs:
        raise InputError(f"The study's models ({listing(models)}) need --scans DIR or --timeseries PATTERN.")
    for key in ("variables", "nodes"):
        tables = settings.setdefault(key, {})
        if not isinstance(tables, dict) or not all(isinstance(inner, dict) for inner in tables.values()):
            raise InputError(f"In {source}, {key} must be tables such as [{key}.NAME].")

    variables = settings["variables"]
    named = settings.get("covariates", ["age", "sex"])
    if table.column("age") is not None or "age" in named:
        variables.setdefault("age", {"range": [0, 120]})
    if "sex" not in variables and (table.column("sex") is not None or "sex" in named):
        if codes := [level for level in levels("sex") if level_key(level).isdecimal()]:
            raise InputError(
                f"{table.path} gives sex as numbers ({listing(codes)}), whose meaning can differ between sites. "
                "Write F and M, or, if all sites code it alike, give a --study file with "
                f"[variables.sex] levels = {codes}."
            )
        variables["sex"] = {"levels": ["F", "M", *(s for s in levels("sex") if level_key(s) in ("o", "other"))]}
    for name in named if isinstance(named, list) else ():
        if str(name) not in variables and name != settings.get("target", "diagnosis"):
            raise InputError(
                f"Declare the covariate {name} in {source}: [variables.{name}] alone if it is continuous, "
                "and with levels = [...] if it is categorical."
            )
    target = str(settings.get("target", "diagnosis"))
    if "target" in settings or table.column(target) is not None:
        if target not in variables and len(levels(target)) > MAX_LEVELS:
            raise InputError(f"{target} may have {MAX_LEVELS} levels, and {table.path} has {listing(levels(target))}.")
        # The first level is the one that the controlled settings set against the others.
        variables.setdefault(target, {"levels": sorted(levels(target), key=lambda at: level_key(at) not in _CONTROLS)})
    else:
        say(f"{table.path} has no column diagnosis, so only site is audited.")

    from_series = [FNC, ALFF] if has_runs else []
    if pooled.timeseries and table.column("tr") is None and "features" not in settings:
        say(f"{table.path} has no column tr, so the time series give no {from_series.pop()}.")
    settings.setdefault("features", list(dict.fromkeys([*models, *from_series, *pooled.features])))
    settings.setdefault("name", "simulated consortium")
    settings["nodes"] = settings["nodes"] or {site: {"sites": [site]} for site in sites}
    return settings | ({"analyses": pooled.only} if pooled.only else {})
