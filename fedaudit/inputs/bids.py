"""What BIDS file names say, and which files fMRIPrep and XCP-D put beside a scan."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from fedaudit.errors import InputError
from fedaudit.inputs.numbers import is_value
from fedaudit.inputs.rows import read_rows

REPEATS = frozenset({"run", "dir"})
"""Scans that differ only in these repeat one measurement."""
DENSE = ".dtseries.nii"
"""How the name of a dense CIFTI series ends."""

_KEYS = "ses|hash|task|acq|ce|rec|dir|run|echo|part|space|cohort|res|den|desc"
_ENTITY = re.compile(rf"(?:^|_)({_KEYS})-([^_.]+)")
_OF_THE_DERIVATIVE = re.compile(r"_(space|cohort|res|den|seg|atlas|stat|desc)-[^_]+|_(bold|timeseries|relmat)$")
_EXTENSION = re.compile(r"(\.[dp]tseries)?\.(nii|tsv|json)(\.gz)?$", re.IGNORECASE)
_CIFTI = re.compile(r"\.([dp](tseries|scalar|label|conn))\.nii(\.gz)?$", re.IGNORECASE)
_DENOISED = re.compile("denoised|residual|interpolated|aroma", re.IGNORECASE)
_CLEANED_BY_THE_HCP = re.compile(r"_hp\d+_clean")


def is_nifti(path: Path) -> bool:
    """False for CIFTI, and for the ``._`` twins that macOS leaves on shared drives."""
    name = path.name.lower()
    return name.endswith((".nii", ".nii.gz")) and not _CIFTI.search(name) and name[:2] != "._"


def cifti_kind(path: Path) -> str | None:
    """Such as "dtseries", "ptseries" or "dlabel". None if the name is not that of a CIFTI file."""
    match = _CIFTI.search(path.name)
    return match[1].lower() if match and not path.name.startswith("._") else None


def is_dense(path: Path) -> bool:
    return cifti_kind(path) == "dtseries"


def is_dense_atlas(path: Path | None) -> bool:
    """Whether a site's atlas is a CIFTI file, so that its scans are dense series."""
    return path is not None and cifti_kind(path) is not None


def stem(path: Path) -> str:
    return _EXTENSION.sub("", path.name)


def acquisition(path: Path) -> str:
    """The start of the name that all derivatives of one recording share, such as ``sub-01_task-rest_run-2``."""
    return _OF_THE_DERIVATIVE.sub("", stem(path))


def entities(path: Path) -> dict[str, str]:
    """The key-value pairs of a name. The session may instead be in one of the two folders above it."""
    folders = [("ses", part.removeprefix("ses-")) for part in path.parts[-3:-1] if part.startswith("ses-")]
    return dict(folders + _ENTITY.findall(stem(path)))


def denoising(path: Path) -> str | None:
    """The words by which a scan's name says that it is denoised, if it does."""
    description = entities(path).get("desc", "")
    if _DENOISED.search(description):
        return f"desc-{description}"
    if is_dense(path) and _CLEANED_BY_THE_HCP.search(path.name):
        return "ICA-FIX"
    return None


def sidecar(bold: Path) -> Path | None:
    """The JSON file with the scan's name. Older releases of fMRIPrep keep ``.dtseries`` in it."""
    names = [f"{stem(bold)}.json"]
    if kind := cifti_kind(bold):
        names.append(f"{stem(bold)}.{kind}.json")
    return _first_beside(bold, names)


def read_sidecar(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read the sidecar {path} ({error}). Repair or remove it.") from None
    if not isinstance(content, dict):
        raise InputError(f"Cannot read the sidecar {path}, which holds no JSON object. Repair or remove it.")
    return content


def brain_mask(bold: Path) -> Path | None:
    start = re.sub(r"(_desc-[^_]+)?_bold$", "", stem(bold))
    return _first_beside(bold, [f"{start}_desc-brain_mask{ending}" for ending in (".nii.gz", ".nii")])


def confounds(bold: Path) -> Path | None:
    """fMRIPrep's confounds under their present or former name, or XCP-D's motion table."""
    endings = ("desc-confounds_timeseries", "desc-confounds_regressors", "motion", "desc-filtered_motion")
    return _first_beside(bold, [f"{acquisition(bold)}_{ending}.tsv" for ending in endings])


def recorded_frames(path: Path) -> int | None:
    """How many frames the run had before any were cut out, by its table of motion. None without a readable one."""
    table = confounds(path)
    if table is None:
        return None
    try:
        rows = list(read_rows(table))
    except (OSError, InputError):
        return None
    return sum(any(cell.strip() and is_value(cell) for cell in row.cells) for row in rows)


def _first_beside(bold: Path, names: Iterable[str]) -> Path | None:
    """The first of ``names`` that lies beside the scan."""
    # A dangling link (DataLad content not yet fetched) must fail when read, not pass for "no such file".
    return next((path for path in map(bold.with_name, names) if path.exists() or path.is_symlink()), None)
