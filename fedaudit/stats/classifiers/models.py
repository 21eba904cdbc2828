"""Classifiers as plain numbers, which the coordinator fits and the sites apply. Nodes need no scikit-learn."""

from itertools import combinations
from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeFloat, NonNegativeInt

from fedaudit.protocol.affine import require_shape
from fedaudit.protocol.views import Numbers
from fedaudit.protocol.wire import Array, Malformed, Matrices, Matrix, Vector

MOST_SUPPORT_VECTORS = 6000


class _Classifier(Numbers):
    classes: tuple[str, ...] = Field(min_length=1)
    components: NonNegativeInt
    """It sees this many leading columns."""
    noise: NonNegativeFloat = 0
    """The SD of Gaussian noise that the site adds first. It stands for a defence under study, and protects nothing."""

    def scores(self, x: Array) -> Array:
        """A column for each class. The first of the largest wins."""
        raise NotImplementedError

    def predict(self, x: Array, draws: Array) -> NDArray[np.str_]:
        if self.components > x.shape[1]:
            raise Malformed("a classifier has more components than its view")
        seen = (x + self.noise * draws)[:, : self.components]
        return np.array(self.classes)[self.scores(seen).argmax(axis=1)]


class LinearScores(_Classifier):
    """x · weights + offset."""

    kind: Literal["linear"] = "linear"
    weights: Matrix
    offset: Vector

    def scores(self, x: Array) -> Array:
        require_shape(self.weights, self.components, len(self.classes))
        require_shape(self.offset, len(self.classes))
        return x @ self.weights + self.offset


class QuadraticScores(_Classifier):
    """offset − ‖(x − mean) · whitening‖² / 2, for each class."""

    kind: Literal["quadratic"] = "quadratic"
    means: Matrix
    whitenings: Matrices
    offset: Vector

    def scores(self, x: Array) -> Array:
        require_shape(self.means, len(self.classes), self.components)
        require_shape(self.whitenings, len(self.classes), self.components, self.components)
        require_shape(self.offset, len(self.classes))
        return self.offset - np.square((x - self.means[:, None]) @ self.whitenings).sum(axis=2).T / 2


class SupportVectors(_Classifier):
    """A machine with a Gaussian kernel for each pair of classes, in libsvm's layout. The scores are their votes."""

    kind: Literal["support vectors"] = "support vectors"
    gamma: NonNegativeFloat
    counts: tuple[NonNegativeInt, ...]
    """How many of the vectors, in turn, belong to each class."""
    vectors: Matrix
    coefficients: Matrix
    """A row for each class but a vector's own."""
    intercepts: Vector

    def scores(self, x: Array) -> Array:
        count, total = len(self.classes), sum(self.counts)
        if len(self.counts) != count or total > MOST_SUPPORT_VECTORS:
            raise Malformed("a machine has too many support vectors, or none for some class")
        require_shape(self.vectors, total, self.components)
        require_shape(self.coefficients, count - 1, total)
        require_shape(self.intercepts, count * (count - 1) // 2)
        distances = np.square(x).sum(axis=1)[:, None] - 2 * x @ self.vectors.T + np.square(self.vectors).sum(axis=1)
        kernel, ends = np.exp(-self.gamma * distances), np.cumsum(self.counts)
        # For each class, what its vectors add to the decision against each other class.
        pulls = [
            kernel[:, end - n : end] @ self.coefficients[:, end - n : end].T
            for n, end in zip(self.counts, ends, strict=True)
        ]
        votes = np.zeros((len(x), count))
        for intercept, (first, second) in zip(self.intercepts, combinations(range(count), 2), strict=True):
            first_wins = pulls[first][:, second - 1] + pulls[second][:, first] + intercept > 0
            votes[:, first] += first_wins
            votes[:, second] += ~first_wins
        return votes


Classifier = Annotated[LinearScores | QuadraticScores | SupportVectors, Field(discriminator="kind")]
