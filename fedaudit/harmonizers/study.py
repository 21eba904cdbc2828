"""The harmonizations that a study compares, and the reduced space of each."""

from fedaudit.config.harmonizers import LOCATION, NONE
from fedaudit.config.study import Study
from fedaudit.disclosure.releases import Entries, Planning, Scope, releases_of
from fedaudit.federation.federation import Federation, once
from fedaudit.harmonizers.combat import combat, plan_combat
from fedaudit.harmonizers.covariance import plan_rescore, rescore
from fedaudit.protocol.selection import ALL_ROWS, TRAINING_ROWS, Selection, splits
from fedaudit.protocol.views import View
from fedaudit.stats.pca import Components, pca, plan_pca


def harmonizations(study: Study) -> list[str]:
    return [NONE, LOCATION] if study.dp else [NONE, *study.harmonizers]


def kept_fits(study: Study) -> dict[str, tuple[str, Selection]]:
    """The fits that are saved, by the name of their files: each one's harmonizer, and the rows that fit it."""
    kept = {name: (name, splits(study)[0].harmonize) for name in study.harmonizers}
    return kept | {f"{name}_final": (name, ALL_ROWS) for name in study.harmonizers if study.final_fit}


async def harmonized(federation: Federation, features: str, name: str, rows: Selection | None = None) -> View:
    """The features after a harmonizer that was fitted on ``rows``, by default those of the study's protocol."""
    view = federation.view(features)
    return view if name == NONE else await _fit(federation, view, name, rows or splits(federation.study)[0].harmonize)


@once
async def _fit(federation: Federation, view: View, name: str, rows: Selection) -> View:
    settings = federation.study.harmonizers[name]
    rows = rows.where(settings.fit_on)
    if reason := federation.refusal_to_fit(rows):
        raise reason
    first = await combat(federation, view, rows, name)
    view = view.then(first)
    return view if settings.method == "combat" else view.then(await rescore(federation, view, rows, first.model, name))


def plan_harmonized(scope: Scope, features: str, name: str, rows: Selection | None = None) -> Planning[View]:
    view = scope.view(features)
    if name == NONE:
        return view
    settings = scope.study.harmonizers[name]
    rows = (rows or splits(scope.study)[0].harmonize).where(settings.fit_on)
    view = yield from plan_combat(scope, view, rows, name)
    return view if settings.method == "combat" else (yield from plan_rescore(scope, view, rows, name))


@releases_of(None)
def _for_the_kept_fits(scope: Scope) -> Entries:
    for features in scope.study.features:
        for name, rows in kept_fits(scope.study).values():
            yield from plan_harmonized(scope, features, name, rows)


async def reduced(federation: Federation, features: str, name: str) -> Components:
    """The components, fitted on the training rows, in which the analyses other than PERMANOVA work."""
    return await pca(federation, await harmonized(federation, features, name), TRAINING_ROWS)


def plan_reduced(scope: Scope, features: str, name: str) -> Planning[View]:
    view = yield from plan_harmonized(scope, features, name)
    return (yield from plan_pca(scope, view, TRAINING_ROWS))


def spaces(study: Study) -> list[tuple[str, str]]:
    """Each feature set with each harmonization."""
    return [(features, name) for features in study.features for name in harmonizations(study)]
