"""A label image and the coordinates of its regions."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fedaudit.embedding.scans.grid import Grid
from fedaudit.embedding.scans.nifti import read_volume
from fedaudit.errors import InputError, listing
from fedaudit.inputs.scans import UnusableScan


@dataclass(frozen=True, eq=False)
class Atlas:
    """Regions in ascending order of label, which is the order of the columns of every region series."""

    labels: NDArray[np.int64]
    coordinates: NDArray[np.float64]
    """(regions, 3), in MNI millimetres."""
    sha256: str
    """Of the content and not of the files, so that unzipping one or changing its line ends does not count."""
    grid: Grid
    voxels: NDArray[np.intp]
    """The labelled voxels of the grid."""
    regions: NDArray[np.intp]
    """For each labelled voxel, the position of its label in ``labels``."""


def load_atlas(image: Path, coordinates: Path | None) -> Atlas:
    """Read an atlas in MNI space.

    Parameters
    ----------
    image
        Whole-number labels, with 0 for background.
    coordinates
        Rows of label, X, Y, Z. None takes the centroids, which for A424 are not what BrainLM was trained on.
    """
    values, grid = _read_labels(image)
    voxels = np.flatnonzero(values)
    labels, regions, sizes = np.unique(values[voxels], return_inverse=True, return_counts=True)
    points = grid.millimetres(voxels)
    if coordinates is None:
        xyz = np.column_stack([np.bincount(regions, axis) / sizes for axis in points])
    else:
        xyz = read_coordinates(coordinates, labels)
    digest = hashlib.sha256()
    for part in (values[voxels], points, xyz):
        # In whole micrometres, so that the last bit of one machine's arithmetic does not stop a study.
        digest.update(np.rint(part * 1000).astype("<i8").tobytes())
    return Atlas(labels, xyz, digest.hexdigest(), grid, voxels, regions)


def _read_labels(path: Path) -> tuple[NDArray[np.int64], Grid]:
    try:
        values, grid = read_volume(path)
    except UnusableScan as error:
        raise InputError(f"Cannot use the atlas {error}.") from None
    labels = np.rint(values)
    # Labels saved as scaled integers come back slightly off.
    if not labels.any() or labels.min() < 0 or np.abs(values - labels).max() > 0.01:
        raise InputError(
            f"The atlas {path} must hold positive whole-number labels on a background of 0. "
            "If it was resampled, do that again with nearest-neighbour interpolation."
        )
    return labels.astype(np.int64), grid


def read_coordinates(path: Path, labels: NDArray[np.int64]) -> NDArray[np.float64]:
    try:
        table = np.loadtxt(path, ndmin=2, usecols=range(4), encoding="utf-8-sig")
        table = np.asarray_chkfinite(table[np.argsort(table[:, 0])])
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot read {path} ({error}). It needs rows of label, X, Y, Z, separated by tabs or spaces, "
            "without a header."
        ) from None
    if not np.array_equal(table[:, 0], labels):
        odd = listing(f"{label:g}" for label in np.setxor1d(table[:, 0], labels))
        difference = f", and only one of the two has {odd}" if odd else ""
        raise InputError(
            f"{path} has {len(table)} rows for the {len(labels)} labels of the atlas image{difference}. "
            "Use files of the same atlas; "
            "BrainLM's are A424+2mm.nii.gz and A424_Coordinates.dat."
        )
    return table[:, 1:]
