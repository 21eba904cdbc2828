"""Synthetic images. A grid is a shape and an affine."""

import nibabel as nib
import numpy as np
from nilearn.image import resample_to_img
from nilearn.regions import img_to_signals_labels

SPACE = "MNI152NLin6Asym"


def grid_of(shape, steps, origin):
    return shape, nib.affines.from_matvec(np.diag(steps).astype(float), origin)


SMALL = grid_of((12, 14, 12), (-4, 4, 4), (22, -26, -22))
GRIDS = {
    "2 mm LAS": grid_of((91, 109, 91), (-2, 2, 2), (90, -126, -72)),
    "2 mm RAS": grid_of((97, 115, 97), (2, 2, 2), (-96.5, -132.5, -78.5)),
    "3 mm LAS": grid_of((53, 63, 52), (-3, 3, 3), (78, -112, -70)),
    "3 mm RAS": grid_of((65, 77, 65), (3, 3, 3), (-96, -132, -78)),
}


def noise(rng, grid, frames):
    return 1000 + 100 * rng.standard_normal((*grid[0], frames), np.float32)


def ball(grid, radius):
    points = nib.affines.apply_affine(grid[1], np.moveaxis(np.indices(grid[0]), 0, -1))
    return np.linalg.norm(points - (5, -3, 2), axis=-1) < radius


def save(path, data, grid):
    nib.Nifti1Image(data, grid[1]).to_filename(path)
    return path


def nilearn_series(scan, atlas):
    return img_to_signals_labels(resample_to_img(scan, atlas, interpolation="linear"), atlas)[0]
