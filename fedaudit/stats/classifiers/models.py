"""Classifiers as plain numbers, which the coordinator fits and the sites apply. Nodes need no scikit-learn."""

from collections.abc import Sequence
from typing import Annotated, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeFloat, NonNegativeInt

from fedaudit.protocol.affine import require_shape
from fedaudit.protocol.views import Numbers
from fedaudit.protocol.wire import Array, Malformed, Matrices, Matrix, Vector

MOST_SUPPORT_VECTORS = 6000


def ranked_classes(classes: Sequence[str]) -> tuple[str, ...]:
    """The classes that are each ranked against the rest. Of two, the first would only mirror the second."""
    return tuple(classes[1:] if len(classes) == 2 else classes)


def gaussian_kernel(x: Array, y: Array, gamma: float) -> Array:
    """exp(−γ‖x − y‖²) for each row of ``x`` and each of ``y``.

    The exponent is −γ(‖x‖² − 2xy + ‖y‖²). With two more columns on each side, it takes a single matrix product.
    """
    left = np.column_stack([np.square(x).sum(axis=1), -2 * x, np.ones(len(x))])
    right = np.column_stack([np.ones(len(y)), y, np.square(y).sum(axis=1)])
    exponents = -gamma * left @ right.T
    return np.exp(exponents, out=exponents)


class _Classifier(Numbers):
    classes: tuple[str, ...] = Field(min_length=1)
    components: NonNegativeInt
    """It sees this many leading columns."""
    noise: NonNegativeFloat = 0
    """The SD of Gaussian noise that the site adds first. It stands for a defence under study, and protects nothing."""
    is_inverted: bool = False
    """It names the class that it finds least likely."""

    def scores(self, x: Array) -> Array:
        """A column for each class. The first of the largest wins."""
        raise NotImplementedError

    def margins(self, x: Array, classes: Sequence[str] | None = None) -> Array:
        """A column for each class, by default the ``ranked_classes``, which rises as a row looks more like it."""
        places = [self.classes.index(name) for name in classes or ranked_classes(self.classes)]
        return self._against_the_rest(self._seen(x))[:, places]

    def _against_the_rest(self, x: Array) -> Array:
        """Each class's log odds, where the scores are logarithms of probabilities up to a common term."""
        scores = self.scores(x)
        rest = [np.logaddexp.reduce(np.delete(scores, place, axis=1), axis=1) for place in range(len(self.classes))]
        return scores - np.transpose(rest)

    def _seen(self, x: Array) -> Array:
        if self.components > x.shape[1]:
            raise Malformed("a classifier has more components than its view")
        return x[:, : self.components]

    def with_noise(self, noise: float) -> Self:
        return self.model_copy(update={"noise": noise})

    def inverted(self) -> Self:
        return self.model_copy(update={"is_inverted": True})

    def predict(self, x: Array, draws: Array) -> NDArray[np.str_]:
        """The class of each row of ``x``. ``draws`` are standard normal, of the same shape, and make the noise."""
        scores = self.scores(self._seen(x + self.noise * draws))
        chosen = scores.argmin(axis=1) if self.is_inverted else scores.argmax(axis=1)
        return np.array(self.classes)[chosen]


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
        whitened = (x - self.means[:, None]) @ self.whitenings  # classes by people by components
        squared_distances = np.square(whitened).sum(axis=2)
        return self.offset - squared_distances.T / 2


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
        votes, _ = self._votes_and_decisions(x)
        return votes

    def _against_the_rest(self, x: Array) -> Array:
        """As scikit-learn's ``decision_function``: the votes, with ties broken by less than a third of a vote."""
        votes, decisions = self._votes_and_decisions(x)
        return votes + decisions / (3 * (np.abs(decisions) + 1))

    def _votes_and_decisions(self, x: Array) -> tuple[Array, Array]:
        """For each class, how many of its pairs it wins, and the sum of their decisions in its favour."""
        self._require_shapes()
        kernel = gaussian_kernel(x, self.vectors, self.gamma)
        n_classes = len(self.classes)

        # For each class, what its vectors add to the decision against each other class.
        contributions = np.empty((len(x), n_classes, n_classes - 1))
        for place, end in enumerate(np.cumsum(self.counts)):
            of_class = slice(end - self.counts[place], end)
            contributions[:, place] = kernel[:, of_class] @ self.coefficients[:, of_class].T

        votes = np.zeros((len(x), n_classes))
        decisions = np.zeros_like(votes)
        intercepts = np.zeros((n_classes, n_classes))
        intercepts[np.triu_indices(n_classes, 1)] = self.intercepts
        for first in range(n_classes - 1):
            later = slice(first + 1, None)
            # A class has no column against itself, so the columns of later classes are one further left.
            decision = contributions[:, first, first:] + contributions[:, later, first] + intercepts[first, later]
            first_wins = decision > 0
            votes[:, first] += first_wins.sum(axis=1)
            votes[:, later] += ~first_wins
            decisions[:, first] += decision.sum(axis=1)
            decisions[:, later] -= decision
        return votes, decisions

    def _require_shapes(self) -> None:
        n_classes = len(self.classes)
        n_vectors = sum(self.counts)
        if len(self.counts) != n_classes or n_vectors > MOST_SUPPORT_VECTORS:
            raise Malformed("a machine has too many support vectors, or none for some class")
        require_shape(self.vectors, n_vectors, self.components)
        require_shape(self.coefficients, n_classes - 1, n_vectors)
        require_shape(self.intercepts, n_classes * (n_classes - 1) // 2)


Classifier = Annotated[LinearScores | QuadraticScores | SupportVectors, Field(discriminator="kind")]
