"""Linear and quadratic discriminant analysis, from class moments."""

import numpy as np

from fedaudit.analyses.classifiers.classes import Classes, Problem, class_covariances, class_moments, regular
from fedaudit.analyses.moments import Linear
from fedaudit.core.views import SiteData, Step, View
from fedaudit.core.wire import Array
from fedaudit.federation.federation import Federation


def linear_discriminant(classes: Classes) -> Linear:
    weights = np.linalg.pinv(regular(classes.within), rcond=1e-9, hermitian=True) @ classes.means.T
    return Linear(weights=weights, offset=classes.log_priors - (classes.means * weights.T).sum(axis=1) / 2)


async def lda(federation: Federation, problem: Problem) -> View:
    return problem.view.then(linear_discriminant(await class_moments(federation, problem)))


class Quadratic(Step):
    """offset − ‖(x − mean) · whitening‖² / 2, for each class."""

    means: Array
    whitenings: Array
    offsets: Array

    def width(self, before: int) -> int:
        return len(self.means)

    def apply(self, x: Array, site: SiteData) -> Array:
        return self.offsets - np.square((x - self.means[:, None]) @ self.whitenings).sum(axis=2).T / 2


def quadratic_discriminant(classes: Classes, covariances: Array) -> Quadratic:
    values, vectors = np.linalg.eigh(covariances)
    values = np.maximum(values, 1e-12 * values.max())
    offsets = classes.log_priors - np.log(values).sum(axis=1) / 2
    return Quadratic(means=classes.means, whitenings=vectors / np.sqrt(values)[:, None], offsets=offsets)


async def qda(federation: Federation, problem: Problem) -> View:
    """It sees the differences in spread that a linear classifier cannot."""
    covariances = await class_covariances(federation, problem)
    return problem.view.then(quadratic_discriminant(await class_moments(federation, problem), covariances))
