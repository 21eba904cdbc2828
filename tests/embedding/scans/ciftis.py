"""Small synthetic CIFTI files, and region means computed directly from nibabel's axes."""

import nibabel as nib
import numpy as np
from nibabel.cifti2 import BrainModelAxis, LabelAxis, ParcelsAxis, SeriesAxis

VERTICES = 40
SHAPE = (4, 3, 3)
LAS = nib.affines.from_matvec(np.diag([-2.0, 2, 2]), (3, -2, -2))
RAS = nib.affines.from_matvec(np.diag([2.0, 2, 2]), (-3, -2, -2))
OFF_THE_WALL = np.flatnonzero(np.arange(VERTICES) % 5)


def cortex(vertices=OFF_THE_WALL, sides=("left", "right"), size=VERTICES):
    first, second = (BrainModelAxis.from_surface(vertices, size, f"cortex_{side}") for side in sides)
    return first + second


def thalamus(affine=LAS):
    """The same twelve voxels in millimetres, in either orientation."""
    mask = np.zeros(SHAPE, bool)
    mask[:2, :2] = True
    return BrainModelAxis.from_mask(mask if affine[0, 0] < 0 else mask[::-1], "thalamus_right", affine)


def save(path, values, rows, columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.Cifti2Image(np.asarray(values, np.float32), (rows, columns)).to_filename(path)
    return path


def save_series(path, values, columns, step=0.8):
    return save(path, values, SeriesAxis(0, step, len(values)), columns)


def save_atlas(path, keys, brain_models, names=None):
    names = {0: "???"} | (names or {key: f"area {key}" for key in set(keys) - {0}})
    table = {int(key): (name, (1, 1, 1, 1)) for key, name in names.items()}
    return save(path, [keys], LabelAxis(["parcels"], [table]), brain_models)


def parcels(names):
    surface = BrainModelAxis.from_surface(np.arange(len(names)), VERTICES, "cortex_left")
    return ParcelsAxis.from_brain_models([(name, surface[place : place + 1]) for place, name in enumerate(names)])


def by_place(path):
    """Each grayordinate's column of a file, by its structure and its vertex or millimetres."""
    image = nib.load(path)
    axis = image.header.get_axis(1)
    columns = {}
    for column, (kind, where, structure) in zip(
        image.get_fdata().T, map(axis.get_element, range(len(axis))), strict=True
    ):
        place = tuple(nib.affines.apply_affine(axis.affine, where)) if kind.endswith("VOXELS") else int(where)
        columns[structure, place] = column
    return columns


def direct_means(scan, atlas):
    signals = by_place(scan)
    keys = {place: key for place, (key,) in by_place(atlas).items()}
    frames = nib.load(scan).shape[0]
    means = []
    for key in sorted(set(keys.values()) - {0}):
        members = [signal for place, signal in signals.items() if keys.get(place) == key]
        means.append(np.nanmean(members, axis=0) if members else np.zeros(frames))
    return np.column_stack(means)
