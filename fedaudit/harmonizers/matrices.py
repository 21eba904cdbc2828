"""Functions of the small covariance matrices that harmonizers work with at a site."""

import numpy as np

from fedaudit.protocol.wire import Array

_LARGEST_ENTRY = 1e150
_SMALLEST_EIGENVALUE = 1e-12
"""As a share of the largest one."""


def power(matrix: Array, exponent: float) -> Array:
    """A power of a symmetric matrix that never fails, whatever numbers the coordinator chose.

    ``scipy.linalg.fractional_matrix_power`` raises on overflow, and turns complex with a negative eigenvalue. Such an
    error would depend on the site's data, and the coordinator would see it.
    """
    finite = np.clip(np.nan_to_num(matrix), -_LARGEST_ENTRY, _LARGEST_ENTRY)
    values, vectors = np.linalg.eigh(finite)
    values = np.maximum(values, _SMALLEST_EIGENVALUE * values[-1])
    return vectors * values**exponent @ vectors.T


def variances_of(covariance: Array) -> Array:
    """The variances that a site is brought to by a covariance of the coordinator's, as `power` reads it.

    For a true covariance they are its diagonal. A matrix with negative eigenvalues can have a far smaller diagonal,
    beside which any site would seem to keep its weight.
    """
    if not len(covariance):
        return np.zeros(0)
    return np.maximum(np.diag(covariance), np.diag(power(covariance, 1)))
