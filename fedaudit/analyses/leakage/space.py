"""The space that the parts of the leakage analysis probe."""

from fedaudit.disclosure.releases import Planning, Scope
from fedaudit.federation.federation import Federation
from fedaudit.harmonizers.study import harmonized, plan_harmonized
from fedaudit.protocol.selection import TRAINING_ROWS, disjoint_split
from fedaudit.protocol.views import View
from fedaudit.stats.pca import Components, pca, plan_pca


async def probed_components(federation: Federation, features: str, harmonization: str) -> Components:
    """The components after a harmonizer that has seen neither the probe's rows nor the test rows."""
    view = await harmonized(federation, features, harmonization, disjoint_split(federation.study).harmonize)
    return await pca(federation, view, TRAINING_ROWS)


async def probed(federation: Federation, features: str, harmonization: str) -> View:
    """The view of their scores."""
    components = await probed_components(federation, features, harmonization)
    return components.scores


def plan_probed(scope: Scope, features: str, harmonization: str) -> Planning[View]:
    """What ``probed`` asks for."""
    view = yield from plan_harmonized(scope, features, harmonization, disjoint_split(scope.study).harmonize)
    return (yield from plan_pca(scope, view, TRAINING_ROWS))
