"""The harmonizations that a study compares, and the reduced space of each."""

from fedaudit.analyses.harmonization.combat import combat
from fedaudit.analyses.harmonization.covariance import rescore
from fedaudit.analyses.moments import OfView, sums
from fedaudit.analyses.pca import Components, pca
from fedaudit.config.harmonizers import LOCATION, NONE
from fedaudit.config.study import Study
from fedaudit.core.selection import ALL_ROWS, TRAINING_ROWS, Selection, splits
from fedaudit.core.views import View
from fedaudit.federation.federation import Federation, Withheld, once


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
    first = await combat(federation, view, rows, settings)
    view = view.then(first)
    if reason := federation.refusal(sums, OfView(view=view, rows=TRAINING_ROWS)):
        raise Withheld(reason)
    return (
        view if settings.method == "combat" else view.then(await rescore(federation, view, rows, first.model, settings))
    )


async def reduced(federation: Federation, features: str, name: str) -> Components:
    """The components, fitted on the training rows, in which the analyses other than PERMANOVA work."""
    return await pca(federation, await harmonized(federation, features, name), TRAINING_ROWS)
