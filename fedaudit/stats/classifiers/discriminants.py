"""Linear and quadratic discriminant analysis, from class moments."""

import numpy as np

from fedaudit.protocol.wire import Array
from fedaudit.stats.classifiers.classes import Classes, regular
from fedaudit.stats.classifiers.models import LinearScores, QuadraticScores


def precision_of(covariance: Array) -> Array:
    """The inverse of a covariance, or of each of a stack, in the directions in which anything varies."""
    return np.asarray(np.linalg.pinv(regular(covariance), rcond=1e-9, hermitian=True))


def linear_discriminant(classes: Classes, *, equal_priors: bool = False) -> LinearScores:
    """LDA. A class with the mean m scores xᵀΣ⁻¹m − mᵀΣ⁻¹m / 2 + log prior, for the covariance Σ within classes.

    Parameters
    ----------
    classes
        The moments of the training rows.
    equal_priors
        Take all classes to be equally likely, which aims at balanced accuracy.

    References
    ----------
    Hastie, Tibshirani and Friedman (2009). The Elements of Statistical Learning, 2nd edition, section 4.3.
    """
    weights = precision_of(classes.within) @ classes.means.T
    offset = classes.log_priors(equal_priors) - (classes.means * weights.T).sum(axis=1) / 2
    return LinearScores(classes=classes.names, components=len(weights), weights=weights, offset=offset)


def quadratic_discriminant(classes: Classes, covariances: Array, *, equal_priors: bool = False) -> QuadraticScores:
    """QDA, which sees the differences in spread that a linear classifier cannot.

    A class with the mean m and the covariance Σ scores −(x − m)ᵀΣ⁻¹(x − m) / 2 − log det Σ / 2 + log prior.
    ``covariances`` has a Σ for each class, and the other parameters are those of ``linear_discriminant``.
    """
    values, vectors = np.linalg.eigh(covariances)
    values = np.maximum(values, 1e-12 * values.max())
    return QuadraticScores(
        classes=classes.names,
        components=classes.means.shape[1],
        means=classes.means,
        whitenings=vectors / np.sqrt(values)[:, None],
        offset=classes.log_priors(equal_priors) - np.log(values).sum(axis=1) / 2,
    )
