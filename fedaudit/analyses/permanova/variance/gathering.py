"""The two pooled sums behind the table of variance, with as many variables as the rules of release allow.

One request holds all its variables, so that the rules count what they tell together. If it is withheld, the last
variable is dropped, and so on. Each shorter request is a part of the longer ones, so all that a coordinator can get
from them is what the longest one that passes holds.
"""

from asyncio import gather
from collections.abc import Awaitable, Callable, Iterator

from fedaudit.analyses.permanova.variance.models import Models, Sums
from fedaudit.config.study import Study
from fedaudit.disclosure.refusals import Withheld
from fedaudit.disclosure.releases import Entries, Scope, releases_of
from fedaudit.federation.federation import Federation
from fedaudit.protocol.design import Design, design_columns
from fedaudit.protocol.selection import ALL_ROWS, TRAINING_ROWS
from fedaudit.stats import covariates
from fedaudit.stats.covariates import Products
from fedaudit.stats.moments import Centred, OfView, Scale

_LIST_VERSION = 2
_OF_THE_SCANNER = ("frames", "tr")
"""These are nearly the same for everyone at a site, so their products are the likeliest to be withheld."""


def in_order(study: Study) -> tuple[str, ...]:
    """All variables, with those first that are the last to be dropped."""
    others = sorted([*study.nuisance, *study.variables], key=lambda name: name in _OF_THE_SCANNER)
    return tuple(dict.fromkeys([*_of_permanova(study), *others]))


def _of_permanova(study: Study) -> tuple[str, ...]:
    """The variables for which PERMANOVA adjusts site. It asks for their products anyway."""
    return tuple(dict.fromkeys(name for name in (*study.covariates, study.any_target) if name))


def _longest_first(study: Study) -> Iterator[tuple[str, ...]]:
    variables = in_order(study)
    fewest = max(len(_of_permanova(study)), 1)
    for count in range(len(variables), fewest - 1, -1):
        yield variables[:count]


@releases_of("permanova", version=_LIST_VERSION)
def releases(scope: Scope) -> Entries:
    study = scope.study
    for features in study.features:
        for rows in (ALL_ROWS, TRAINING_ROWS):
            view = scope.view(features).planned(Scale, rows=rows, each_column=False)
            for variables in _longest_first(study):
                yield covariates.allow_within_site_products(study, view, rows, Design(variables))
                yield covariates.allow_plain_products(study, view, rows, variables)


async def models_of(federation: Federation, data: Centred) -> Models:
    """Ask for the products within sites and for the plain ones. What is withheld becomes a note."""

    async def within(variables: tuple[str, ...]) -> Products:
        query = covariates.Regression(view=data.view, rows=data.rows, covariates=variables)
        return await federation.sum(covariates.within_site_products, query)

    async def overall(variables: tuple[str, ...]) -> Products:
        query = OfView(view=data.view, rows=data.rows, covariates=variables)
        return covariates.around_the_mean(await federation.sum(covariates.plain_products, query))

    features = data.view.features
    within_sums, overall_sums = await gather(
        _most_allowed(federation, within, lambda name: f"the share of {name} in {features}, given the others"),
        _most_allowed(federation, overall, lambda name: f"the share of {name} in {features} by itself"),
    )
    return Models(list(federation.sizes(data.rows).values()), data.trace, within_sums, overall_sums)


async def _most_allowed(
    federation: Federation, ask: Callable[[tuple[str, ...]], Awaitable[Products]], describe: Callable[[str], str]
) -> Sums | None:
    study = federation.study
    for variables in _longest_first(study):
        is_last_try = variables == _of_permanova(study)
        try:
            if not is_last_try:
                federation.require_approval(_LIST_VERSION)
            return Sums(variables, design_columns(study.variables, variables), await ask(variables))
        except Withheld as reason:
            for name in variables if is_last_try else variables[-1:]:
                federation.omit(describe(name), reason)
    return None
