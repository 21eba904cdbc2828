"""Logistic regression with C = 1, as in scikit-learn, from pooled losses and gradients.

No Hessian leaves a site, since one person can make up most of a block of it. The coordinator works one out on
Gaussian stand-ins for the classes, and uses it to precondition L-BFGS.
"""

from asyncio import gather

import numpy as np

from fedaudit.analyses.classifiers.classes import Classes, Problem, class_covariances, class_moments
from fedaudit.analyses.moments import Linear, OfView
from fedaudit.core.registry import Release, Rows, statistic
from fedaudit.core.views import View
from fedaudit.core.wire import Array, Model
from fedaudit.federation.federation import Federation

_MOST_ROUNDS = 28
_CLOSE = 1e-5
"""How far the summed loss may lie above its minimum, by the optimizer's own estimate."""
_STAND_INS = 6000


class AtWeights(OfView):
    weights: Array
    """A row for each class, with the intercept last."""


class Softmax(Model):
    normalizers: float
    gradient: Array


def _with_ones(x: Array) -> Array:
    return np.column_stack([x, np.ones(len(x))])


def _softmax(scores: Array) -> tuple[Array, Array]:
    normalizers = np.logaddexp.reduce(scores, axis=1)
    return normalizers, np.exp(scores - normalizers[:, None])


@statistic(Release.POOLED, serves=("classifiers", "leakage"))
def softmax_sums(rows: Rows, query: AtWeights) -> Softmax:
    """Σ log Σ exp(Wx), and its gradient Σ pxᵀ.

    With the class means it discloses means weighted by each person's error, in which the few worst-classified
    people can weigh heavily.
    """
    x = _with_ones(rows.features(query.view))
    normalizers, p = _softmax(x @ query.weights.T)
    return Softmax(normalizers=normalizers.sum(), gradient=p.T @ x)


class _StandIns:
    def __init__(self, classes: Classes, covariances: Array, penalty: Array, seed: int) -> None:
        # Every class gets the same draws, so that the order of the classes does not matter.
        each = 2 * min(256, _STAND_INS // (2 * len(classes.n)))
        draws = np.random.default_rng(seed).normal(size=(each // 2, classes.means.shape[1]))
        values, vectors = np.linalg.eigh(covariances)
        roots = vectors * np.sqrt(np.maximum(values, 0))[:, None] @ vectors.mT
        self._x = _with_ones(np.vstack(classes.means[:, None] + np.vstack([draws, -draws]) @ roots))
        self._share = np.repeat(classes.n / each, each)[:, None]
        self._penalty, self._class_sums = penalty, classes.n[:, None] * _with_ones(classes.means)

    def penalized(self, weights: Array, total: Softmax) -> tuple[float, Array]:
        """The loss and its gradient. The labels enter through the class sums, which are known already."""
        loss = total.normalizers - np.vdot(weights, self._class_sums) + np.vdot(weights, self._penalty * weights) / 2
        return float(loss), total.gradient - self._class_sums + self._penalty * weights

    def optimum(self) -> Array:
        """By damped Newton steps."""

        def objective(weights: Array) -> tuple[float, Array]:
            normalizers, p = _softmax(self._x @ weights.T)
            total = Softmax(normalizers=np.vdot(self._share, normalizers), gradient=(self._share * p).T @ self._x)
            return self.penalized(weights, total)

        weights = np.zeros_like(self._class_sums)
        for _ in range(12):
            gradient = objective(weights)[1]
            step = _direction(gradient, self.inverse_hessian(weights), [])
            if -np.vdot(gradient, step) < 0.1:
                break
            weights = min((weights + length * step for length in (0.1, 0.4, 1, 2)), key=lambda w: objective(w)[0])
        return weights

    def inverse_hessian(self, weights: Array) -> Array:
        x, (_, p) = self._x, _softmax(self._x @ weights.T)
        spread = ((np.sqrt(self._share) * p)[:, :, None] * x[:, None]).reshape(len(x), -1)
        hessian = -spread.T @ spread
        for number, column in enumerate((self._share * p).T):
            block = slice(number * x.shape[1], (number + 1) * x.shape[1])
            # The intercepts are not penalized and may all shift together, hence the small constant.
            hessian[block, block] += x.T * column @ x + np.diag(self._penalty + 1e-2)
        return np.linalg.inv(hessian).astype(np.float64)


def _direction(gradient: Array, inverse: Array, history: list[tuple[Array, Array]]) -> Array:
    """The two-loop recursion of L-BFGS."""
    direction, shares = -gradient.ravel(), []
    for step, change in reversed(history):
        shares.append(step @ direction / (step @ change))
        direction = direction - shares[-1] * change
    direction = inverse @ direction
    if history:
        step, change = history[-1]
        direction *= step @ change / (change @ inverse @ change)
    for (step, change), share in zip(history, reversed(shares), strict=True):
        direction = direction + (share - change @ direction / (step @ change)) * step
    return direction.reshape(gradient.shape)


async def logistic(federation: Federation, problem: Problem) -> View:
    covariances, classes = (
        await class_covariances(federation, problem),
        await class_moments(federation, problem),
    )
    # With two classes scikit-learn fits one weight vector, the difference of our two, which doubles the penalty.
    penalty = np.append(np.full(problem.view.width, 2.0 if len(classes.n) == 2 else 1.0), 0)
    stand_ins = _StandIns(classes, covariances, penalty, federation.study.seed)

    async def objective(weights: Array) -> tuple[float, Array]:
        total = await federation.sum(softmax_sums, AtWeights(view=problem.view, rows=problem.rows, weights=weights))
        return stand_ins.penalized(weights, total)

    # Not the LDA solution: where classes separate well it is so sure of itself that one misclassified person
    # makes up the whole gradient. The penalized optimum spreads the gradient over many.
    weights = stand_ins.optimum()
    loss, gradient = await objective(weights)
    history: list[tuple[Array, Array]] = []
    reach = 1.0
    for rounds in range(1, _MOST_ROUNDS + 1):
        if rounds < 4 or rounds % 3 == 0:
            inverse = stand_ins.inverse_hessian(weights)
        direction = _direction(gradient, inverse, history)
        if (gap := -np.vdot(gradient, direction) / 2) < _CLOSE or rounds == _MOST_ROUNDS:
            break
        # Rounds are dear and these sums are small, so the whole line search travels at once.
        trials = [weights + reach * length * direction for length in (0.35, 1, 2.5)]
        outcomes = await gather(*map(objective, trials))
        best = int(np.argmin([loss for loss, _ in outcomes]))
        step, change = (trials[best] - weights).ravel(), (outcomes[best][1] - gradient).ravel()
        if step @ change > 0:
            history.append((step, change))
        if outcomes[best][0] < loss:
            weights, (loss, gradient), reach = trials[best], outcomes[best], min(1.0, 2 * reach)
        else:
            reach /= 4
    if gap > 1e-3 * loss:
        federation.notes.add(
            f"A logistic regression of {problem.target} on {problem.view.features} stopped after "
            f"{_MOST_ROUNDS} rounds, with its loss about {gap / loss:.1%} above the minimum."
        )
    return problem.view.then(Linear(weights=weights[:, :-1].T, offset=weights[:, -1]))
