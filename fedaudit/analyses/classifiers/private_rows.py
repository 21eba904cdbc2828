"""The private form of the classifiers. The leakage analysis reads the same models' scores."""

from collections.abc import Mapping

import numpy as np

from fedaudit.analyses.classifiers.compute import Classification
from fedaudit.analyses.private_form import BudgetItem, PrivateSetting
from fedaudit.config.study import SITE
from fedaudit.federation.federation import Federation, once
from fedaudit.federation.jobs import Degenerate
from fedaudit.inputs.participants import TEST
from fedaudit.inputs.parts import FIT, PROBE
from fedaudit.results.rows import TableRow
from fedaudit.stats.private.models import Name, scores
from fedaudit.stats.private.scoring import AnyScore

MODELS_BUDGET = BudgetItem(weight=40, part_counts={FIT: 0.05, PROBE: 0.05, TEST: 0.15}, rests_on_own_answers=True)


def require_test_rows(federation: Federation) -> None:
    if not federation.study.test_fraction:
        raise Degenerate("there are no test rows")


@once
async def model_scores(federation: Federation, setting: PrivateSetting) -> Mapping[Name, AnyScore]:
    """Train and score all models of one feature set.

    Nobody is in two parts of the split, so each part can spend all of the share that counting it has left.
    """
    training_share = setting.share - MODELS_BUDGET.part_counts[FIT] * setting.planned_share
    test_share = setting.share - MODELS_BUDGET.part_counts[TEST] * setting.planned_share
    return await scores(federation, setting.ball, setting.sizes, training_share, test_share)


async def classifications(federation: Federation, setting: PrivateSetting) -> list[TableRow]:
    site_only, site_only_balanced = _accuracy_of_the_site_label(setting)
    rows: list[TableRow] = []
    for (harmonization, target, classifier), score in (await model_scores(federation, setting)).items():
        accuracy, low, high = score.mean(balanced=False)
        balanced, balanced_low, balanced_high = score.mean(balanced=True)
        is_site = target == SITE
        rows.append(
            Classification(
                features=setting.ball.view.features,
                harmonization=harmonization,
                target=target,
                classifier=classifier,
                accuracy=accuracy,
                balanced_accuracy=balanced,
                precision=None,
                recall=accuracy,
                f1=None,
                accuracy_low=low,
                accuracy_high=high,
                balanced_accuracy_low=balanced_low,
                balanced_accuracy_high=balanced_high,
                chance=1 / len(score.sizes),
                majority=score.sizes.max() / score.sizes.sum(),
                site_only=None if is_site else site_only,
                site_only_balanced=None if is_site else site_only_balanced,
                n_test=round(score.sizes.sum()),
                protocol="disjoint",
                folds=1,
                artefact=False,
                labels=list(federation.sites if is_site else federation.study.levels(target)),
                confusion=[],
            )
        )
    return rows


def _accuracy_of_the_site_label(setting: PrivateSetting) -> tuple[float, float]:
    """The plain and the balanced accuracy of guessing, for everyone, the commonest level at their site."""
    counts = np.maximum(setting.sizes.everyone.values, 1e-9)  # sites by levels
    is_commonest = counts == counts.max(axis=1, keepdims=True)
    right = np.where(is_commonest, counts, 0)
    plain = min(right.sum() / counts.sum(), 1)
    balanced = np.mean(right.sum(axis=0) / counts.sum(axis=0))
    return float(plain), float(balanced)
