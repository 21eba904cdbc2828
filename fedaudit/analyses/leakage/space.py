"""The space that the parts of the leakage analysis probe."""

from typing import NamedTuple

from fedaudit.config.harmonizers import NONE
from fedaudit.config.study import SITE, Study
from fedaudit.disclosure.releases import Planning, Scope
from fedaudit.federation.federation import Federation, once
from fedaudit.harmonizers.study import harmonized, plan_harmonized, spaces
from fedaudit.protocol.selection import TRAINING_ROWS, disjoint_split
from fedaudit.protocol.views import View
from fedaudit.results.words import after
from fedaudit.stats.classifiers.classes import Problem
from fedaudit.stats.classifiers.models import Classifier
from fedaudit.stats.classifiers.training import trained
from fedaudit.stats.pca import Components, pca, plan_pca


class Space(NamedTuple):
    """A feature set, raw or after one harmonizer."""

    features: str
    harmonization: str

    @property
    def raw(self) -> "Space":
        return Space(self.features, NONE)

    def __str__(self) -> str:
        return self.features + after(self.harmonization)


def all_spaces(study: Study) -> list[Space]:
    return [Space(*space) for space in spaces(study)]


async def probed_components(federation: Federation, features: str, harmonization: str) -> Components:
    """The components after a harmonizer that has seen neither the probe's rows nor the test rows."""
    view = await harmonized(federation, features, harmonization, disjoint_split(federation.study).harmonize)
    return await pca(federation, view, TRAINING_ROWS)


async def probed(federation: Federation, features: str, harmonization: str) -> View:
    """The view of their scores."""
    components = await probed_components(federation, features, harmonization)
    return components.scores


@once
async def narrow_probes(federation: Federation, features: str, harmonization: str) -> dict[str, Classifier]:
    """The classifiers of the site on those scores, which take all sites to be equally likely."""
    view = await probed(federation, features, harmonization)
    return await trained(federation, Problem(view, disjoint_split(federation.study).train, SITE), equal_priors=True)


def plan_probed(scope: Scope, features: str, harmonization: str) -> Planning[View]:
    """What ``probed`` asks for."""
    view = yield from plan_harmonized(scope, features, harmonization, disjoint_split(scope.study).harmonize)
    return (yield from plan_pca(scope, view, TRAINING_ROWS))
