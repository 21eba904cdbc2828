"""What BIDS file names say, and which files fMRIPrep and XCP-D put beside a scan."""

import re
from collections.abc import Iterable
from pathlib import Path

REPEATS = frozenset({"run", "dir"})
"""Scans that differ only in these repeat one measurement."""

_KEYS = "ses|task|acq|ce|rec|dir|run|echo|part|space|cohort|res|desc"
_ENTITY = re.compile(rf"(?:^|_)({_KEYS})-([^_.]+)")
_OF_THE_IMAGE = re.compile(r"_(space|cohort|res|desc)-[^_]+")
_DENOISED = re.compile("denoised|residual|interpolated|aroma", re.IGNORECASE)


def is_nifti(path: Path) -> bool:
    """False for CIFTI, and for the ``._`` twins that macOS leaves on shared drives."""
    name = path.name.lower()
    return name.endswith((".nii", ".nii.gz")) and not name.endswith(".dtseries.nii") and name[:2] != "._"


def stem(path: Path) -> str:
    return re.sub(r"\.nii(\.gz)?$", "", path.name, flags=re.IGNORECASE)


def entities(path: Path) -> dict[str, str]:
    """The key-value pairs of a name. The session may instead be in one of the two folders above it."""
    folders = [("ses", part.removeprefix("ses-")) for part in path.parts[-3:-1] if part.startswith("ses-")]
    return dict(folders + _ENTITY.findall(stem(path)))


def is_denoised(path: Path) -> bool:
    return bool(_DENOISED.search(entities(path).get("desc", "")))


def sidecar(bold: Path) -> Path | None:
    return _first_beside(bold, [f"{stem(bold)}.json"])


def brain_mask(bold: Path) -> Path | None:
    start = re.sub(r"(_desc-[^_]+)?_bold$", "", stem(bold))
    return _first_beside(bold, [f"{start}_desc-brain_mask{ending}" for ending in (".nii.gz", ".nii")])


def confounds(bold: Path) -> Path | None:
    """fMRIPrep's confounds under their present or former name, or XCP-D's motion table."""
    start = _OF_THE_IMAGE.sub("", stem(bold)).removesuffix("_bold")
    endings = ("desc-confounds_timeseries", "desc-confounds_regressors", "motion", "desc-filtered_motion")
    return _first_beside(bold, [f"{start}_{ending}.tsv" for ending in endings])


def _first_beside(bold: Path, names: Iterable[str]) -> Path | None:
    """The first of ``names`` that lies beside the scan."""
    # A dangling link (DataLad content not yet fetched) must fail when read, not pass for "no such file".
    return next((path for path in map(bold.with_name, names) if path.exists() or path.is_symlink()), None)
