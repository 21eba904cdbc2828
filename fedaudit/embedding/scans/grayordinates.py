"""A CIFTI atlas, and which of a dense scan's grayordinates are which of the atlas's.

The two files need not list the same grayordinates, nor in the same order. An atlas often covers the cortex alone, or
includes the medial wall, which scans leave out.
"""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from nibabel.affines import apply_affine, voxel_sizes
from numpy.typing import NDArray

from fedaudit.embedding.scans.atlas import read_coordinates
from fedaudit.errors import InputError, listing
from fedaudit.inputs.cifti import open_cifti
from fedaudit.inputs.scans import UnusableScan
from fedaudit.inputs.tables import label

_UNLABELLED = "???"
"""Workbench's name for the label of grayordinates that are in no region."""


@dataclass(frozen=True, eq=False)
class DenseAtlas:
    """Regions in ascending order of label, which is the order of the columns of every region series."""

    labels: NDArray[np.int64]
    names: tuple[str, ...]
    """From the label table, or the labels' numbers if it does not name each region differently."""
    coordinates: NDArray[np.float64]
    """(regions, 3), in MNI millimetres. NaN unless the site gives them: CIFTI does not say where a vertex lies."""
    sha256: str
    """Of the grayordinates, their labels and the coordinates, and not of the file."""
    brain_models: Any
    """nibabel's ``BrainModelAxis``."""
    places: pd.MultiIndex
    """What each grayordinate is known by in any file."""
    regions: NDArray[np.intp]
    """For each grayordinate, the position of its label in ``labels``, or -1."""

    def positions_of(self, brain_models: Any, scan: Path) -> NDArray[np.intp]:
        """For each grayordinate of a scan, its position in the atlas, or -1. Raises ``UnusableScan``."""
        for structure, vertices in brain_models.nvertices.items():
            in_atlas = self.brain_models.nvertices.get(structure, vertices)
            if vertices != in_atlas:
                raise UnusableScan(
                    scan,
                    f"its mesh of {structure} has {vertices:,} vertices, and the atlas's has {in_atlas:,}; "
                    "use an atlas of the scans' density",
                )
        positions = self.places.get_indexer(_places(brain_models, scan))
        if brain_models.volume_mask.any() and self.brain_models.volume_mask.any():
            same_size = np.allclose(voxel_sizes(brain_models.affine), voxel_sizes(self.brain_models.affine), atol=0.01)
            in_both = brain_models.volume_mask & np.isin(brain_models.name, np.unique(self.brain_models.name))
            if in_both.any() and not (same_size and (positions[in_both] >= 0).any()):
                raise UnusableScan(scan, "its voxels lie on another grid than the atlas's; use an atlas of its density")
        return np.asarray(positions, np.intp)


def load_dense_atlas(image: Path, coordinates: Path | None) -> DenseAtlas:
    """Read a ``.dlabel.nii`` file with one map, and optionally rows of label, X, Y, Z."""
    try:
        with open_cifti(image, "dlabel") as cifti:
            maps = cifti.rows
            brain_models = cifti.columns
            if len(maps) != 1:
                raise UnusableScan(
                    image, f"it has {len(maps)} maps ({listing(maps.name)}); save one with wb_command -cifti-merge"
                )
            values = np.nan_to_num(cifti.values()[0])
        places = _places(brain_models, image)
    except UnusableScan as error:
        raise InputError(f"Cannot use the atlas {error}.") from None

    name_of = {key: label(str(name)) for key, (name, _) in maps.label[0].items()}
    keys = np.rint(values).astype(np.int64)
    unlabelled = [key for key, name in name_of.items() if name == _UNLABELLED]
    is_labelled = (keys > 0) & ~np.isin(keys, unlabelled)
    if not is_labelled.any() or np.abs(values - keys).max() > 0.01:
        raise InputError(f"The atlas {image} must hold positive whole-number labels on a background of 0.")
    labels = np.unique(keys[is_labelled])
    regions = np.where(is_labelled, np.searchsorted(labels, keys), -1)
    names = tuple(name_of.get(key, "") for key in labels.tolist())
    if not all(names) or len(set(names)) < len(names):
        names = tuple(map(str, labels))

    xyz = np.full((len(labels), 3), np.nan) if coordinates is None else read_coordinates(coordinates, labels)
    digest = hashlib.sha256(places.to_frame().assign(label=keys * is_labelled).to_csv(index=False).encode())
    digest.update(np.rint(np.nan_to_num(xyz) * 1000).astype("<i8").tobytes())
    return DenseAtlas(labels, names, xyz, digest.hexdigest(), brain_models, places, regions)


def _places(brain_models: Any, path: Path) -> pd.MultiIndex:
    """A vertex is known by its structure and number, and a voxel by its structure and where it lies.

    A voxel's indices would not do, since files store the same grid from left to right or from right to left.
    """
    is_voxel = brain_models.volume_mask
    hundredths_of_mm = np.zeros((len(brain_models), 3), np.int64)
    if is_voxel.any():
        hundredths_of_mm[is_voxel] = np.rint(100 * apply_affine(brain_models.affine, brain_models.voxel[is_voxel]))
    places = pd.MultiIndex.from_arrays(
        [brain_models.name, brain_models.vertex, *hundredths_of_mm.T], names=["structure", "vertex", "x", "y", "z"]
    )
    if not places.is_unique:
        raise UnusableScan(path, "it lists a vertex or a voxel twice")
    return places
