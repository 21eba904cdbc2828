"""The harmonizations that a study compares, and the reduced space of each."""

from fedaudit.config.harmonizers import LOCATION, NONE
from fedaudit.config.study import Study
from fedaudit.disclosure.releases import Entries, Planning, Scope, releases_of
from fedaudit.federation.federation import Federation, once
from fedaudit.harmonizers.method import Method
from fedaudit.harmonizers.nuisance import planned_without_nuisance, without_nuisance
from fedaudit.harmonizers.plugin import PluginMethod
from fedaudit.harmonizers.registry import HARMONIZERS, check_options
from fedaudit.protocol.selection import ALL_ROWS, TRAINING_ROWS, Selection, splits
from fedaudit.protocol.views import View
from fedaudit.stats.pca import Components, pca, plan_pca


def harmonizations(study: Study) -> list[str]:
    """The names under which results appear: "none" for the features as they came, and then each harmonizer's."""
    if study.dp:
        return [NONE, LOCATION]
    return [NONE, *study.harmonizers]


def method_of(study: Study, name: str) -> Method:
    """The method of the study's harmonizer of this name. It imports nothing.

    Raises
    ------
    InputError
        If the method is neither built in nor a plug-in that has been loaded, or has an option that it would ignore.
    """
    settings = study.harmonizers[name]
    found = HARMONIZERS.get(settings.method)
    method = found if isinstance(found, Method) else PluginMethod(settings.method)
    check_options(study, name)
    return method


def kept_fits(study: Study) -> dict[str, tuple[str, Selection]]:
    """The fits that are saved, by the name of their files: each one's harmonizer, and the rows that fit it."""
    kept = {name: (name, splits(study)[0].harmonize) for name in study.harmonizers}
    if study.final_fit:
        kept |= {f"{name}_final": (name, ALL_ROWS) for name in study.harmonizers}
    return kept


async def harmonized(federation: Federation, features: str, name: str, rows: Selection | None = None) -> View:
    """The features after a harmonizer that was fitted on ``rows``, by default those of the study's protocol."""
    view = federation.view(features)
    if name == NONE:
        return view
    return await _fit(federation, view, name, _fitted_rows(federation.study, name, rows))


@once
async def _fit(federation: Federation, view: View, name: str, rows: Selection) -> View:
    method = method_of(federation.study, name)
    federation.require_approval(method.list_version)
    refusal = federation.refusal_to_fit(rows)
    if refusal:
        raise refusal
    return await fit_stages(federation, view, rows, name)


async def fit_stages(federation: Federation, view: View, rows: Selection, name: str) -> View:
    """The view after all stages of a harmonizer: those of its method, and the one that removes the nuisance."""
    after_method = await method_of(federation.study, name).fit(federation, view, rows, name)
    return await without_nuisance(federation, after_method, rows, name)


def plan_harmonized(scope: Scope, features: str, name: str, rows: Selection | None = None) -> Planning[View]:
    """Yield what `harmonized` asks for, and return its view without the numbers."""
    view = scope.view(features)
    if name == NONE:
        return view
    method = method_of(scope.study, name)
    fitted_rows = _fitted_rows(scope.study, name, rows)
    after_method = yield from method.plan(scope, view, fitted_rows, name)
    return planned_without_nuisance(scope.study, after_method, fitted_rows)


def _fitted_rows(study: Study, name: str, rows: Selection | None) -> Selection:
    rows = rows or splits(study)[0].harmonize
    return rows.where(study.harmonizers[name].fit_on)


@releases_of(None)
def _for_the_kept_fits(scope: Scope) -> Entries:
    for features in scope.study.features:
        for name, rows in kept_fits(scope.study).values():
            yield from plan_harmonized(scope, features, name, rows)


async def reduced(federation: Federation, features: str, name: str) -> Components:
    """The components, fitted on the training rows, in which the analyses other than PERMANOVA work."""
    return await pca(federation, await harmonized(federation, features, name), TRAINING_ROWS)


def plan_reduced(scope: Scope, features: str, name: str) -> Planning[View]:
    """Yield what `reduced` asks for, and return the view of its scores without the numbers."""
    view = yield from plan_harmonized(scope, features, name)
    return (yield from plan_pca(scope, view, TRAINING_ROWS))


def spaces(study: Study) -> list[tuple[str, str]]:
    """Each feature set with each harmonization."""
    return [(features, name) for features in study.features for name in harmonizations(study)]
