"""The space that the parts of the leakage analysis probe."""

from fedaudit.analyses.harmonization.study import harmonized, plan_harmonized
from fedaudit.analyses.pca import pca, plan_pca
from fedaudit.core.releases import Planning, Scope
from fedaudit.core.selection import TRAINING_ROWS, disjoint_split
from fedaudit.core.views import View
from fedaudit.federation.federation import Federation


async def probed(federation: Federation, features: str, name: str) -> View:
    """The components after a harmonizer that has seen neither the probe's rows nor the test rows."""
    view = await harmonized(federation, features, name, disjoint_split(federation.study).harmonize)
    return (await pca(federation, view, TRAINING_ROWS)).scores


def plan_probed(scope: Scope, features: str, name: str) -> Planning[View]:
    view = yield from plan_harmonized(scope, features, name, disjoint_split(scope.study).harmonize)
    return (yield from plan_pca(scope, view, TRAINING_ROWS))
