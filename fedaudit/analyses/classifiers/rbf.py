"""A least-squares machine with a Gaussian kernel, in place of an SVM, whose support vectors would be people."""

import numpy as np

from fedaudit.analyses.classifiers.classes import Problem, class_moments
from fedaudit.analyses.moments import Linear
from fedaudit.analyses.ridge import best_penalty
from fedaudit.core.views import SiteData, Step, View
from fedaudit.core.wire import Array
from fedaudit.federation.federation import UNKNOWNS_PER_SUM, Federation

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
    """Ridge regression of class indicators on a Nyström map, whose landmarks are drawn and belong to nobody.

    It decides by Fisher's rule in the fitted space. The largest fitted indicator would mask small classes.
    """
    inputs, width = await class_moments(federation, problem), problem.view.width
    n = inputs.n.sum()
    centre = inputs.n @ inputs.means / n
    variances = np.diag(inputs.scatter) / n - centre**2
    # Class sums of the map may be attributable to a site, so its size follows the smallest class or site.
    smallest = min(round(inputs.n.min()), *federation.sizes(problem.rows).values())
    count = max(1, min(_LANDMARKS, round(n) // 3, smallest * width // UNKNOWNS_PER_SUM))
    draws = np.random.default_rng(federation.study.seed).normal(size=(count, width))
    kernel = Kernel(landmarks=centre + draws * np.sqrt(variances), gamma=1 / variances.sum())

    mapped = problem.view.then(kernel)
    classes = await class_moments(federation, Problem(mapped, problem.rows, problem.target))
    values, vectors = np.linalg.eigh(kernel.of(kernel.landmarks))
    whitening = vectors[:, values > 1e-9 * values[-1]] / np.sqrt(values[values > 1e-9 * values[-1]])
    mean = classes.n @ classes.means / n
    means = (classes.means - mean) @ whitening
    within = n * whitening.T @ classes.within @ whitening
    # One fixed penalty cannot serve both targets: site wants a small one, with which a weak diagnosis overfits.
    values, vectors = np.linalg.eigh(within + means.T * classes.n @ means)
    strength = np.square(classes.n[:, None] * means @ vectors).sum(axis=0)
    penalty = best_penalty(_RIDGES, values, strength, n - classes.n @ classes.n / n, n)
    weights = n * np.linalg.solve(within + penalty * np.eye(len(within)), means.T)
    offset = classes.log_priors - (means * weights.T).sum(axis=1) / 2
    return mapped.then(Linear(weights=whitening @ weights, offset=offset - mean @ whitening @ weights))
