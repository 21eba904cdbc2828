"""The settings of a study that can be read off pooled data: its nodes, variables and feature sets."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from fedaudit.config.study import MAX_LEVELS, SITE
from fedaudit.embedding.series import ALFF, FNC
from fedaudit.errors import InputError, listing
from fedaudit.inputs.in_memory import open_table
from fedaudit.inputs.participants import level_key, levels_in
from fedaudit.inputs.tables import Table, folded
from fedaudit.simulation.pooled import Pooled

_MOST_NODES = 100
_CONTROLS = ("control", "controls", "healthy", "hc", "td")


class _Columns:
    """The columns of the participants' table, and the levels that each of them holds."""

    def __init__(self, table: Table, say: Callable[[str], None]) -> None:
        self.source = table.path
        self._table = table
        self._rows = [row.cells for _, row in table]
        self._say = say

    def has(self, name: str) -> bool:
        return self._table.column(name) is not None

    def levels(self, name: str) -> tuple[str, ...]:
        """The levels in a column. The user is warned of two that differ in punctuation alone."""
        place = self._table.column(name)
        if place is None:
            raise InputError(f"{self.source} has no column {name}. Its columns are {listing(self._table.header, 30)}.")
        levels = levels_in(cells[place] for cells in self._rows)
        if not levels:
            raise InputError(f"{self.source} has no participant with a {name}.")
        spellings = Counter(map(folded, levels))
        if alike := [level for level in levels if spellings[folded(level)] > 1]:
            self._say(
                f"In {self.source}, these count as different levels of {name}: {listing(alike)}. Is one misspelt?"
            )
        return levels


def completed_study(pooled: Pooled, say: Callable[[str], None]) -> dict[str, Any]:
    """The keys of a study file: those that the user gave, and the rest as the data suggest. The nodes lack keys."""
    settings = pooled.settings()
    source = str(pooled.study or "the study")
    columns = _Columns(open_table(pooled.participants), say)
    sites = columns.levels(SITE)
    if not 2 <= len(sites) <= _MOST_NODES:
        raise InputError(
            f"A simulation takes 2 to {_MOST_NODES} sites. {columns.source} has {len(sites)}: {listing(sites)}."
        )
    _check_sources(pooled)
    for key in ("variables", "nodes"):
        tables = settings.setdefault(key, {})
        if not isinstance(tables, dict) or not all(isinstance(table, dict) for table in tables.values()):
            raise InputError(f"In {source}, {key} must be tables such as [{key}.NAME].")

    _declare_covariates(settings, columns, source)
    _declare_target(settings, columns, say)
    if "features" not in settings:
        settings["features"] = _feature_sets(pooled, columns, say)
    settings.setdefault("name", "simulated consortium")
    if not settings["nodes"]:
        settings["nodes"] = {site: {"sites": [site]} for site in sites}
    if pooled.only:
        settings["analyses"] = pooled.only
    return settings


def _check_sources(pooled: Pooled) -> None:
    models = pooled.embedding().models
    has_runs = bool(pooled.timeseries or pooled.imaging.scans)
    if not has_runs and not pooled.features:
        raise InputError("There is nothing to audit. Give --scans DIR, --timeseries PATTERN, or --features NAME=FILE.")
    if pooled.timeseries and pooled.imaging.scans:
        raise InputError("Give scans or --timeseries, not both: scans give time series of their own.")
    if models and not has_runs:
        raise InputError(f"The study's models ({listing(models)}) need --scans DIR or --timeseries PATTERN.")


def _declare_covariates(settings: dict[str, Any], columns: _Columns, source: str) -> None:
    """Add age and sex to the variables. The user must declare any other covariate, since its kind is unknown."""
    variables = settings["variables"]
    covariates = settings.get("covariates", ["age", "sex"])
    if not isinstance(covariates, list | tuple):
        covariates = []  # checking the study will say what is wrong with it
    if "age" not in variables and (columns.has("age") or "age" in covariates):
        variables["age"] = {"range": [0, 120]}
    if "sex" not in variables and (columns.has("sex") or "sex" in covariates):
        variables["sex"] = {"levels": _levels_of_sex(columns)}
    for name in covariates:
        if str(name) not in variables and name != settings.get("target", "diagnosis"):
            raise InputError(
                f"Declare the covariate {name} in {source}: [variables.{name}] alone if it is continuous, "
                "and with levels = [...] if it is categorical."
            )


def _levels_of_sex(columns: _Columns) -> list[str]:
    found = columns.levels("sex")
    if codes := [level for level in found if level_key(level).isdecimal()]:
        raise InputError(
            f"{columns.source} gives sex as numbers ({listing(codes)}), whose meaning can differ between sites. "
            "Write F and M, or, if all sites code it alike, give a --study file with "
            f"[variables.sex] levels = {codes}."
        )
    others = [level for level in found if level_key(level) in ("o", "other")]
    return ["F", "M", *others]


def _declare_target(settings: dict[str, Any], columns: _Columns, say: Callable[[str], None]) -> None:
    """Add the target to the variables, with the levels that the data hold."""
    target = str(settings.get("target", "diagnosis"))
    if "target" not in settings and not columns.has(target):
        say(f"{columns.source} has no column diagnosis, so only site is audited.")
        return
    levels = columns.levels(target)
    if target in settings["variables"]:
        return
    if len(levels) > MAX_LEVELS:
        raise InputError(f"{target} may have {MAX_LEVELS} levels, and {columns.source} has {listing(levels)}.")
    # The first level is the one that the controlled settings set against the others.
    controls = [level for level in levels if level_key(level) in _CONTROLS]
    others = [level for level in levels if level not in controls]
    settings["variables"][target] = {"levels": controls + others}


def _feature_sets(pooled: Pooled, columns: _Columns, say: Callable[[str], None]) -> list[str]:
    """All that the inputs give: the models' embeddings, FNC and ALFF, and the tables."""
    hand_made = []
    if pooled.timeseries and not columns.has("tr"):
        say(f"{columns.source} has no column tr, so the time series give no {ALFF}.")
        hand_made = [FNC]
    elif pooled.timeseries or pooled.imaging.scans:
        hand_made = [FNC, ALFF]
    return list(dict.fromkeys([*pooled.embedding().models, *hand_made, *pooled.features]))
