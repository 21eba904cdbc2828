"""What the parts of the leakage analysis share: the space that they probe, and their score."""

import numpy as np

from fedaudit.analyses.base import Degenerate
from fedaudit.analyses.classifiers.classes import Classes
from fedaudit.analyses.classifiers.scoring import Metrics, Predicting, confusion
from fedaudit.analyses.harmonization.study import harmonized
from fedaudit.analyses.moments import Linear
from fedaudit.analyses.pca import pca
from fedaudit.config.study import SITE
from fedaudit.core.selection import TEST_ROWS, TRAINING_ROWS, disjoint_split
from fedaudit.core.views import View
from fedaudit.federation.federation import Federation


async def probed(federation: Federation, features: str, name: str) -> View:
    """The components after a harmonizer that has seen neither the probe's rows nor the test rows."""
    view = await harmonized(federation, features, name, disjoint_split(federation.study).harmonize)
    return (await pca(federation, view, TRAINING_ROWS)).scores


async def balanced_score(federation: Federation, model: View, target: str, classes: Classes) -> Metrics:
    """Of a model whose scores are log posteriors, with equal priors in the place of the training rows' shares."""
    evened = model.then(Linear(weights=np.eye(model.width), offset=-classes.log_priors))
    return await score_on_test_rows(federation, evened, target, classes.names)


async def score_on_test_rows(federation: Federation, model: View, target: str, classes: tuple[str, ...]) -> Metrics:
    labels = classes if target == SITE else federation.study.levels(target)
    query = Predicting(view=model, rows=TEST_ROWS, target=target, classes=classes, labels=labels)
    metrics = Metrics((await federation.sum(confusion, query, sites=classes if target == SITE else None)).values)
    if len(metrics.recalls) < 2:
        raise Degenerate(f"the test rows have only one {target}")
    return metrics
