"""The harmonizations that a study compares."""

from fedaudit.analyses.combat import combat
from fedaudit.config.study import Study
from fedaudit.core.selection import TRAINING_ROWS
from fedaudit.core.views import View
from fedaudit.federation.federation import Federation, once

NONE = "none"


def harmonizations(study: Study) -> list[str]:
    return [NONE, "combat"]


@once
async def harmonized(federation: Federation, features: str, name: str) -> View:
    """The features after a harmonizer that was fitted on the training rows."""
    view = federation.view(features)
    return view if name == NONE else await combat(federation, view, TRAINING_ROWS)
