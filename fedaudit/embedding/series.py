"""The classical feature sets, which region time series give without a model: FNC and ALFF."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from fedaudit.errors import InputError
from fedaudit.inputs.connectivity import pair_names

FNC = "fnc"
ALFF = "alff"
LOWEST_HZ = 0.01
HIGHEST_HZ = 0.08

Floats = NDArray[np.float64]


def flat_regions(series: Floats) -> NDArray[np.bool_]:
    """Which regions of a (frames, regions) series never change."""
    return (series == series[0]).all(axis=0)


def fnc(series: Floats) -> Floats:
    """Functional network connectivity: Pearson's r for each pair of regions.

    Parameters
    ----------
    series
        Shape (frames, regions).

    Returns
    -------
    ndarray
        The upper triangle of the correlation matrix, row by row. A pair with a flat region gives 0.
    """
    return correlations(series).take(_upper_triangle(series.shape[1]))


def correlations(series: Floats) -> Floats:
    """The matrix of Pearson's r between regions. A flat region has 0 throughout, also with itself."""
    centred = series - series.mean(axis=0)
    products = centred.T @ centred
    scale = 1 / np.where(flat_regions(series), np.inf, np.sqrt(products.diagonal()))
    return products * scale * scale[:, None]


@lru_cache(maxsize=2)
def _upper_triangle(width: int) -> NDArray[np.intp]:
    return np.flatnonzero(~np.tri(width, dtype=bool))


def alff(series: Floats, tr: float) -> Floats:
    """Amplitude of low-frequency fluctuations: the mean over 0.01–0.08 Hz of the root of the power spectral density.

    A density is used because it does not grow with the length of the scan.

    Parameters
    ----------
    series
        Shape (frames, regions).
    tr
        Seconds between frames.

    Returns
    -------
    ndarray
        One value for each region.

    Raises
    ------
    InputError
        The series is too short to hold a frequency of the band.
    """
    cosine, sine = _band_transform(len(series), tr) @ (series - series.mean(axis=0))
    return np.sqrt(cosine**2 + sine**2).mean(axis=0)


@lru_cache(maxsize=16)
def _band_transform(frames: int, tr: float) -> Floats:
    """The band's rows of the Fourier transform, scaled to a density, as (cosine and sine, bins, frames).

    `scipy.signal.periodogram` agrees with this to rounding, but not to the last bit. A site's secret random draws are
    seeded by the bits of its features (see `Cohort.secret_seed`), so with it a repeated study would give other results.
    """
    bins = np.arange(frames // 2 + 1)
    frequencies = bins / (frames * tr)
    # A bin that lies on an edge counts, whichever way its frequency was rounded.
    band = bins[(frequencies >= LOWEST_HZ - 1e-12) & (frequencies <= HIGHEST_HZ + 1e-12)]
    if not len(band):
        raise InputError(f"{frames} frames at a TR of {tr:g} s hold no frequency from {LOWEST_HZ} to {HIGHEST_HZ} Hz.")
    angles = 2 * np.pi / frames * (np.outer(band, np.arange(frames)) % frames)
    # Each bin also stands for its negative frequency, except the one at the Nyquist frequency.
    sides = np.where(2 * band == frames, 1, 2)
    return np.array([np.cos(angles), np.sin(angles)]) * np.sqrt(sides * tr / frames)[:, None]


def column_names(feature_set: str, regions: Sequence[str]) -> tuple[str, ...]:
    """The regions for ALFF, and their pairs for FNC.

    A pair has one name, such as ``2~10``, in whichever order a site's files hold the regions.
    """
    if feature_set != FNC:
        return tuple(regions)
    return pair_names(tuple(regions))
