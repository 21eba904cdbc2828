"""Linear and quadratic discriminant analysis, from class moments."""

import numpy as np

from fedaudit.protocol.wire import Array
from fedaudit.stats.classifiers.classes import Classes, regular
from fedaudit.stats.classifiers.models import LinearScores, QuadraticScores


def linear_discriminant(classes: Classes, *, equal_priors: bool = False) -> LinearScores:
    weights = np.linalg.pinv(regular(classes.within), rcond=1e-9, hermitian=True) @ classes.means.T
    offset = classes.log_priors(equal_priors) - (classes.means * weights.T).sum(axis=1) / 2
    return LinearScores(classes=classes.names, components=len(weights), weights=weights, offset=offset)


def quadratic_discriminant(classes: Classes, covariances: Array, *, equal_priors: bool = False) -> QuadraticScores:
    """It sees the differences in spread that a linear classifier cannot."""
    values, vectors = np.linalg.eigh(covariances)
    values = np.maximum(values, 1e-12 * values.max())
    return QuadraticScores(
        classes=classes.names,
        components=classes.means.shape[1],
        means=classes.means,
        whitenings=vectors / np.sqrt(values)[:, None],
        offset=classes.log_priors(equal_priors) - np.log(values).sum(axis=1) / 2,
    )
