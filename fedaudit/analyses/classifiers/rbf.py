"""A least-squares machine with a Gaussian kernel, in place of an SVM, whose support vectors would be people."""

import numpy as np

from fedaudit.analyses.classifiers.classes import Problem, class_moments
from fedaudit.analyses.moments import Linear
from fedaudit.core.views import SiteData, Step, View
from fedaudit.core.wire import Array
from fedaudit.federation.federation import Federation

_LANDMARKS = 128
_RIDGES = (0.1, 0.2, 0.5, 1, 2, 5, 10)


class Kernel(Step):
    """exp(−γ‖x − landmark‖²), for each landmark."""

    landmarks: Array
    gamma: float

    def width(self, before: int) -> int:
        return len(self.landmarks)

    def apply(self, x: Array, site: SiteData) -> Array:
        return self.of(x)

    def of(self, x: Array) -> Array:
        distances = np.square(x).sum(axis=1)[:, None] - 2 * x @ self.landmarks.T + np.square(self.landmarks).sum(axis=1)
        return np.exp(-self.gamma * distances)


async def rbf(federation: Federation, problem: Problem) -> View:
    """Ridge regression of class indicators on a Nyström map, whose landmarks are drawn and belong to nobody."""
    inputs, width = await class_moments(federation, problem), problem.view.width
    n = inputs.n.sum()
    centre = inputs.n @ inputs.means / n
    variances = np.diag(inputs.scatter) / n - centre**2
    smallest = min(federation.sizes(problem.view, problem.rows).values())
    count = max(1, min(_LANDMARKS, round(n) // 3, smallest * width))
    draws = np.random.default_rng(federation.study.seed).normal(size=(count, width))
    kernel = Kernel(landmarks=centre + draws * np.sqrt(variances), gamma=1 / variances.sum())

    mapped = problem.view.then(kernel)
    classes = await class_moments(federation, Problem(mapped, problem.rows, problem.target))
    values, vectors = np.linalg.eigh(kernel.of(kernel.landmarks))
    whitening = vectors[:, values > 1e-9 * values[-1]] / np.sqrt(values[values > 1e-9 * values[-1]])
    mean = classes.n @ classes.means / n
    gram = whitening.T @ (classes.scatter - n * np.outer(mean, mean)) @ whitening
    targets = whitening.T @ ((classes.means - mean).T * classes.n)
    weights = whitening @ _ridge(gram, targets, classes.n)
    return mapped.then(Linear(weights=weights, offset=classes.n / n - mean @ weights))


def _ridge(gram: Array, targets: Array, sizes: Array) -> Array:
    """With the penalty that generalized cross-validation prefers, which needs these moments and no further round.

    One fixed penalty cannot serve both: site wants a small one, and a weak diagnosis signal overfits with it.
    """
    values, vectors = np.linalg.eigh(gram)
    rotated, n = vectors.T @ targets, sizes.sum()

    def error(penalty: float) -> float:
        explained = np.square(rotated).sum(axis=1) @ ((values + 2 * penalty) / (values + penalty) ** 2)
        return (n - sizes @ sizes / n - explained) / (n - 1 - np.sum(values / (values + penalty))) ** 2

    return vectors @ (rotated / (values + min(_RIDGES, key=error))[:, None])
