"""AFNI's files of named matrices: the ``.netcc`` of 3dNetCorr, and the ``.grid`` of 3dTrackID."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fedaudit.errors import InputError, listing
from fedaudit.inputs.connectivity import FEWEST_REGIONS, pairs_of
from fedaudit.inputs.profiles import Profile
from fedaudit.inputs.square_text import read_numbers
from fedaudit.inputs.tables import label

NETCC = (".netcc", ".grid")
_CORRELATIONS = "CC"
"""3dNetCorr always writes this matrix, and derives its others from it."""

Rows = list[list[str]]


def is_netcc(first_row: Sequence[str]) -> bool:
    """Whether a file starts as AFNI's do, whatever it is called."""
    return " ".join(first_row).rstrip().endswith("# Number of network ROIs")


def read_netcc(rows: Rows, choice: str | None, path: Path) -> Profile:
    """The features of the matrix named ``choice``. Without a choice, those of the correlations or the only matrix."""
    regions, matrices = _sections(rows)
    if not matrices or len(regions) < FEWEST_REGIONS:
        raise InputError(f"{path} starts like AFNI's .netcc, but has no matrix of {FEWEST_REGIONS} or more regions.")
    name = choice or (next(iter(matrices)) if len(matrices) == 1 else _CORRELATIONS)
    if name not in matrices:
        raise InputError(
            f"{path} holds AFNI's matrices {listing(matrices)}. "
            f"Choose one by its name after the path, as in {path.name}:{next(iter(matrices))}."
        )
    if [len(row) for row in matrices[name]] != [len(regions)] * len(regions):
        raise InputError(
            f"{path} lists {len(regions)} regions, but its matrix {name} has another size, or is cut short."
        )
    profile = pairs_of(read_numbers(matrices[name], len(regions), path), regions, path)
    origin = f"Of AFNI's matrices in a file ({listing(matrices)}), {name} is read."
    return replace(profile, account=(origin, *profile.account))


def _sections(rows: Rows) -> tuple[list[str], dict[str, Rows]]:
    """The regions, and the rows under each line such as ``# CC``.

    The first rows that are no comments list the regions: by name if the atlas has names, and then by number.
    """
    regions: list[str] = []
    matrices: dict[str, Rows] = {}
    section: Rows = []
    for row in rows:
        if row[0].startswith("#"):
            if regions:
                section = matrices.setdefault(" ".join(row).strip("# "), [])
        elif regions:
            section.append(row)
        else:
            regions = [label(cell) for cell in row]
    return regions, matrices
