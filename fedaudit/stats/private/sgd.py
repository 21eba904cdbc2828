"""Logistic regression by federated DP-SGD. Opacus clips each person's gradient, and the gate adds the noise.

Every step takes all training rows: at a site of tens of people, sampling them would save no noise.
"""

import warnings

import numpy as np

from fedaudit.federation.federation import Federation
from fedaudit.protocol.registry import Release, Rows, statistic
from fedaudit.protocol.selection import TRAINING_ROWS
from fedaudit.protocol.wire import Array
from fedaudit.stats.moments import Values
from fedaudit.stats.private import groups
from fedaudit.stats.private.discriminants import Linear
from fedaudit.stats.private.scoring import MODELS, Classifier
from fedaudit.stats.private.space import Ball

_STEPS = 15
_CLIP = 1.0
_INTERCEPT = 0.25
"""The constant column. A larger one would take more of the clipped length from the features."""
_LOGIT_NOISE = 0.3
"""The most that the noise of all steps together may move a logit."""


@statistic(Release.PRIVATE, sensitivity=_CLIP, serves=MODELS)
def private_gradient(rows: Rows, query: Classifier) -> Values:
    """The sum of each person's gradient of the logistic loss, clipped to length 1."""
    import torch  # here, so that only a node of a private study needs it
    from opacus import GradSampleModule
    from opacus.optimizers import DPOptimizer

    truth = query.truth(rows)
    layer = torch.nn.Linear(len(query.centre) + 1, len(truth), bias=False, dtype=torch.float64)
    weights = np.vstack([query.weights, query.offsets[rows.site] / _INTERCEPT])
    layer.weight.data = torch.tensor(weights.T)
    model = GradSampleModule(layer, loss_reduction="sum")
    descent = torch.optim.SGD(model.parameters())
    optimizer = DPOptimizer(
        descent, noise_multiplier=0, max_grad_norm=_CLIP, expected_batch_size=None, loss_reduction="sum"
    )
    x = torch.tensor(np.column_stack([query.clipped(rows), np.full(rows.n, _INTERCEPT)]))
    labels = torch.tensor(truth.argmax(axis=0))
    with warnings.catch_warnings(action="ignore"):  # that the input has no gradient
        loss = torch.nn.functional.cross_entropy(model(x), labels, reduction="sum")
        loss.backward()
    optimizer.clip_and_accumulate()
    return Values(values=optimizer.params[0].summed_grad.numpy().T)


async def logistic(
    federation: Federation, ball: Ball, start: Linear, sizes: Array, total: Array, share: float, *, of_site: bool
) -> Linear:
    """Logistic regression at equal priors, by noisy gradient descent.

    Steps are as long as the noise allows. With few people they are short, and the result stays near ``start``.

    Parameters
    ----------
    federation
        The consortium to ask.
    ball
        Where rows are clipped.
    start
        The LDA solution at equal priors.
    sizes
        The training rows of each class.
    total
        The covariance of all classes together. Its inverse preconditions the steps.
    share
        The part of the run's budget that all steps together cost.
    of_site
        Whether the classes are the sites, and not the levels of the target.

    References
    ----------
    Abadi et al. (2016). Deep learning with differential privacy. ACM Conference on Computer and Communications
    Security, 308–318.
    """
    log_priors = np.log(sizes / sizes.sum())
    # The last row and column belong to the intercept. The others get a small ridge.
    diagonal = np.append(np.full(len(total), 1e-4), _INTERCEPT**2)
    preconditioner = np.linalg.inv(np.pad(total, (0, 1)) + np.diag(diagonal))
    weights = np.vstack([start.weights, (start.offset + log_priors) / _INTERCEPT])
    for _ in range(_STEPS):
        offsets = dict.fromkeys(federation.sites, weights[-1] * _INTERCEPT)
        query = Classifier(
            **vars(ball),
            rows=TRAINING_ROWS,
            share=share / _STEPS,
            weights=weights[:-1],
            offsets=offsets,
            of_site=of_site,
        )
        gradient = await groups.total(federation, private_gradient, query)
        # With the covariance as preconditioner, steps up to 2 lower the mean loss.
        longest_that_descends = 2 / sizes.sum()
        longest_within_noise = _LOGIT_NOISE / np.sqrt(_STEPS * gradient.variance * np.trace(preconditioner))
        length = min(longest_that_descends, longest_within_noise)
        weights = weights - length * preconditioner @ gradient.values
    return Linear(weights=weights[:-1], offset=weights[-1] * _INTERCEPT - log_priors)
