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
from fedaudit.stats.private.discriminants import Linear
from fedaudit.stats.private.groups import by_site
from fedaudit.stats.private.scoring import MODELS, Classifier
from fedaudit.stats.private.sketch import Centre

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
    layer = torch.nn.Linear(query.view.width + 1, len(truth), bias=False, dtype=torch.float64)
    layer.weight.data = torch.tensor(np.vstack([query.weights, query.offsets[rows.site] / _INTERCEPT]).T)
    model = GradSampleModule(layer, loss_reduction="sum")
    descent = torch.optim.SGD(model.parameters())
    optimizer = DPOptimizer(
        descent, noise_multiplier=0, max_grad_norm=_CLIP, expected_batch_size=None, loss_reduction="sum"
    )
    x = torch.tensor(np.column_stack([query.directions(rows), np.full(rows.n, _INTERCEPT)]))
    with warnings.catch_warnings(action="ignore"):  # that the input has no gradient
        torch.nn.functional.cross_entropy(model(x), torch.tensor(truth.argmax(axis=0)), reduction="sum").backward()
    optimizer.clip_and_accumulate()
    return Values(values=optimizer.params[0].summed_grad.numpy().T)


async def logistic(
    federation: Federation, space: Centre, start: Linear, sizes: Array, total: Array, share: float, *, of_site: bool
) -> Linear:
    """At equal priors, from the LDA solution. Steps are as long as the noise allows: short, with few people."""
    log_priors = np.log(sizes / sizes.sum())
    inverse = np.linalg.inv(np.pad(total, (0, 1)) + np.diag([*[1e-4] * len(total), _INTERCEPT**2]))
    weights = np.vstack([start.weights, (start.offset + log_priors) / _INTERCEPT])
    for _ in range(_STEPS):
        offsets = dict.fromkeys(federation.sites, weights[-1] * _INTERCEPT)
        query = Classifier(
            **vars(space),
            rows=TRAINING_ROWS,
            share=share / _STEPS,
            weights=weights[:-1],
            offsets=offsets,
            of_site=of_site,
        )
        gradient = (await by_site(federation, private_gradient, query)).sum(0)
        # With the covariance as preconditioner, steps up to 2 lower the loss.
        length = min(2 / sizes.sum(), _LOGIT_NOISE / np.sqrt(_STEPS * gradient.variance * np.trace(inverse)))
        weights = weights - length * inverse @ gradient.values
    return Linear(weights=weights[:-1], offset=weights[-1] * _INTERCEPT - log_priors)
