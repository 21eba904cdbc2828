"""The settings of a study that can be read off pooled data: its nodes, variables and feature sets."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain, repeat
from pathlib import Path
from typing import Any

from fedaudit.config.site import UNDECIDED
from fedaudit.config.study import MAX_LEVELS, SCAN_MEASURES, SITE
from fedaudit.embedding.series import ALFF, FNC
from fedaudit.errors import InputError, listing
from fedaudit.inputs.batches import roster_names
from fedaudit.inputs.bids import cifti_kind
from fedaudit.inputs.levels import level_key, levels_in
from fedaudit.inputs.participants import ParticipantsFile
from fedaudit.inputs.tables import folded
from fedaudit.simulation.pooled import Pooled

_MOST_NODES = 1000
_NUMBER = re.compile(r"[-+]?\d*[.,]?\d+([eE][-+]?\d+)?")
_CONTROLS = ("control", "controls", "healthy", "hc", "td")


class _Columns:
    """The columns of the participants files, and the levels that each of them holds once its codes are replaced."""

    def __init__(self, files: Sequence[ParticipantsFile], say: Callable[[str], None]) -> None:
        self.files = files
        self.source = listing((file.table.path for file in files), 2)
        self._say = say

    def has(self, name: str) -> bool:
        """Whether any file has the column, or the user has named one for it."""
        return any(file.data.columns.get(name) or file.column(name) is not None for file in self.files)

    def is_guessed(self, name: str) -> bool:
        """Whether the column is known only by a usual header, such as ``group`` for the diagnosis."""
        return not any(name in file.data.columns or file.table.column(name) is not None for file in self.files)

    def is_measured(self, name: str) -> bool:
        """Whether the column holds more different numbers than a variable may have levels."""
        cells = chain.from_iterable(file.cells(name) for file in self.files if file.column(name) is not None)
        numbers = [level for level in levels_in(cells) if _NUMBER.fullmatch(level)]
        return len(numbers) > MAX_LEVELS

    def levels(self, name: str) -> tuple[str, ...]:
        """The levels in a column. The user is warned of two that differ in punctuation alone."""
        cells = []
        for file in self.files:
            if name == SITE and file.site:
                cells.append(file.site)
            elif file.column(name) is None:
                raise file.lacks([name])
            else:
                _require_meanings(file, name)
                cells += file.cells(name)
        levels = levels_in(cells)
        if not levels:
            raise InputError(f"{self.source} has no participant with a {name}.")
        spellings = Counter(map(folded, levels))
        if alike := [level for level in levels if spellings[folded(level)] > 1]:
            self._say(
                f"In {self.source}, these count as different levels of {name}: {listing(alike)}. Is one misspelt?"
            )
        return levels


def _require_meanings(file: ParticipantsFile, name: str) -> None:
    """Refuse codes that were left undecided, and numbers that were overlooked among codes that have a meaning."""
    codes = file.data.codes.get(name, {})
    unclear = [code for code, meaning in codes.items() if meaning == UNDECIDED]
    if codes and name != SITE:
        meanings = set(map(level_key, codes.values()))
        unclear += [number for number in _numbers_in(file, name) if level_key(number) not in meanings]
    if unclear:
        raise InputError(
            f"{file.table.path} has the codes {listing(unclear, 20)} of {name}, and they have no meaning yet. "
            f"Put a level, or n/a to leave those people out, for each ? {file.asking_for_codes(name, unclear)}"
        )


def _numbers_in(file: ParticipantsFile, name: str) -> list[str]:
    """The levels of a column that are still numbers once its codes are replaced."""
    return [level for level in levels_in(file.cells(name)) if level_key(level).lstrip("-").isdecimal()]


def completed_study(pooled: Pooled, files: Sequence[ParticipantsFile], say: Callable[[str], None]) -> dict[str, Any]:
    """The keys of a study file: those that the user gave, and the rest as the data suggest. The nodes lack keys."""
    settings = pooled.settings()
    source = str(pooled.study or "the study")
    columns = _Columns(files, say)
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

    _declare_nuisance(settings, columns, source)
    _declare_covariates(settings, columns, source)
    _declare_target(settings, columns, say)
    if "features" not in settings:
        settings["features"] = _feature_sets(pooled, columns, say)
    settings.setdefault("name", "pooled data")
    if not settings["nodes"]:
        settings["nodes"] = {site: {"sites": [site]} for site in sites}
    if isinstance(settings.get("batch"), str):
        _divide_into_batches(settings, files, say)
    if pooled.only:
        settings["analyses"] = pooled.only
    return settings


def with_batch_as_site(pooled: Pooled, files: Sequence[ParticipantsFile]) -> Sequence[ParticipantsFile]:
    """The files, read so that the study's batch is the site if they name no other."""
    batch = pooled.settings().get("batch")
    if not isinstance(batch, str) or any(file.site or file.column(SITE) is not None for file in files):
        return files
    mapped = []
    for file in files:
        if file.column(batch) is None:
            raise file.lacks([batch])
        columns = file.data.columns | {SITE: file.data.columns.get(batch, batch)}
        codes = file.data.codes | {SITE: file.data.codes.get(batch, {})}
        mapped.append(replace(file, data=file.data.model_copy(update={"columns": columns, "codes": codes})))
    return mapped


def _divide_into_batches(
    settings: dict[str, Any], files: Sequence[ParticipantsFile], say: Callable[[str], None]
) -> None:
    """On the roster, put a site's batches in its place if it has several."""
    batch = settings["batch"]
    if all(file.column(batch) is None for file in files):
        raise files[0].lacks([batch])
    cells_at = defaultdict(list)
    for file in files:
        sites = repeat(file.site) if file.site else file.cells(SITE)
        for site, cell in zip(sites, file.cells(batch), strict=False):
            cells_at[level_key(site)].append(cell)
    for node in settings["nodes"].values():
        if isinstance(node.get("sites"), list):
            names = [roster_names(str(site), cells_at[level_key(str(site))]) for site in node["sites"]]
            node["sites"] = list(chain.from_iterable(names))
    is_own_column = any(file.column(batch) != file.column(SITE) for file in files)
    if is_own_column and all(len(levels_in(cells)) < 2 for cells in cells_at.values()):
        say(
            f"No site has more than one {batch}, so batch divides none. For the share of a {batch} that several sites "
            f'have, declare it as a variable. To audit it in the place of site, set site = "{batch}" under '
            f"[data.columns] {files[0].where.phrase}."
        )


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


def _declare_nuisance(settings: dict[str, Any], columns: _Columns, source: str) -> None:
    """Add each nuisance that is plainly continuous to the variables: a measure of scans, or a column of numbers."""
    nuisance = settings.get("nuisance")
    if not isinstance(nuisance, list | tuple):
        return  # checking the study will say what is wrong with it
    for name in map(str, nuisance):
        if name in (*settings["variables"], "age", "sex", settings.get("target", "diagnosis")):
            continue
        if name not in SCAN_MEASURES and not columns.is_measured(name):
            raise InputError(
                f"Declare the nuisance {name} in {source}: [variables.{name}] alone if it is continuous, "
                "and with levels = [...] if it is categorical."
            )
        settings["variables"][name] = {}


def _levels_of_sex(columns: _Columns) -> list[str]:
    found = columns.levels("sex")
    for file in columns.files:
        if codes := _numbers_in(file, "sex"):
            raise InputError(
                f"{file.table.path} gives sex as numbers ({listing(codes)}), whose meaning can differ between sites. "
                f"Put F or M for each ? {file.asking_for_codes('sex', codes)}"
            )
    others = [level for level in found if level_key(level) in ("o", "other")]
    return ["F", "M", *others]


def _declare_target(settings: dict[str, Any], columns: _Columns, say: Callable[[str], None]) -> None:
    """Add the target to the variables, with the levels that the data hold."""
    target = str(settings.get("target", "diagnosis"))
    if "target" not in settings and not columns.has(target):
        say(f"{columns.source} has no column diagnosis, so only site is audited.")
        return
    is_declared = "target" in settings or target in settings["variables"]
    if not is_declared and columns.is_guessed(target):
        count = len(levels_in(chain.from_iterable(file.cells(target) for file in columns.files)))
        if not 2 <= count <= MAX_LEVELS and not any(target in file.data.codes for file in columns.files):
            say(f"What looks like a diagnosis in {columns.source} has {count} levels, so only site is audited.")
            return
    if target in settings["variables"] and not settings["variables"][target].get("levels"):
        return
    if target not in settings["variables"] and "target" in settings and columns.is_measured(target):
        say(f"{target} has over {MAX_LEVELS} different numbers, so it is taken as a continuous target.")
        settings["variables"][target] = {}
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
    if all(level_key(level).isdecimal() for level in levels):
        say(
            f"The numbers {listing(levels)} of {target} are taken as they are: each is a level, and the first stands "
            f"where the controls would. Give meanings under [data.codes.{target}] {columns.files[0].where.phrase}."
        )


def _feature_sets(pooled: Pooled, columns: _Columns, say: Callable[[str], None]) -> list[str]:
    """All that the inputs give: the models' embeddings, FNC and ALFF, and the tables."""
    classical = []
    has_tr = columns.has("tr") or any(file.data.tr for file in columns.files)
    if pooled.timeseries and not has_tr and not cifti_kind(Path(pooled.timeseries)):
        say(f"{columns.source} has no column tr, so the time series give no {ALFF}.")
        classical = [FNC]
    elif pooled.timeseries or pooled.imaging.scans:
        classical = [FNC, ALFF]
    return list(dict.fromkeys([*pooled.embedding().models, *classical, *pooled.features]))
