"""Each term's share of the variance, alone and given the others."""

from asyncio import gather
from collections.abc import Iterator, Mapping, Sequence

from fedaudit.analyses.permanova.compute import allowed_rows
from fedaudit.analyses.permanova.partition import one_way
from fedaudit.analyses.permanova.variance.confounds import confounds
from fedaudit.analyses.permanova.variance.gathering import in_order, models_of
from fedaudit.analyses.permanova.variance.models import Left, Models, Share, share_between
from fedaudit.analyses.permanova.variance.tables import Variance
from fedaudit.config.harmonizers import NONE
from fedaudit.config.study import SITE, Study
from fedaudit.federation.federation import Federation
from fedaudit.federation.jobs import if_possible, side_by_side
from fedaudit.protocol.selection import ALL_ROWS
from fedaudit.results.rows import TableRow
from fedaudit.stats.moments import Centred, centred
from fedaudit.stats.permutation import spectrum
from fedaudit.stats.terms import site_and_target


async def variance(federation: Federation) -> list[TableRow]:
    """What site and each variable explain in the raw features, and what each accounts for of site and the target.

    Returns
    -------
    list of TableRow
        For each feature set, two ``Variance`` for each term, and a ``Confound`` for each variable and question.
    """
    jobs = {f"the shares of the variables in {name}": _of(federation, name) for name in federation.study.features}
    return await side_by_side(federation, jobs)


async def _of(federation: Federation, features: str) -> list[TableRow]:
    study = federation.study
    view = federation.view(features)
    data = await centred(federation, view, allowed_rows(federation, view, ALL_ROWS))
    # The groups' sums are PERMANOVA's. They give site and a target with levels even where no products may leave.
    grouped = site_and_target(study)
    models, gram, shares = await gather(
        models_of(federation, data),
        if_possible(spectrum(federation, data)),
        gather(*(if_possible(_of_groups(federation, data, term)) for term in grouped)),
    )
    largest_eigenvalue = float(gram.leading[0]) if gram else data.trace
    return [
        *_rows(study, data, models, dict(zip(grouped, shares, strict=True))),
        *confounds(models, features, study.any_target, largest_eigenvalue),
    ]


async def _of_groups(federation: Federation, data: Centred, term: str) -> Share:
    partition = await one_way(federation, data, term)
    left = Left((1 - partition.partial_r2) * data.trace, data.n - 1 - partition.df)
    return share_between(Left(data.trace, data.n - 1), left, data.trace)


def _rows(study: Study, data: Centred, models: Models, of_groups: Mapping[str, Share | None]) -> Iterator[Variance]:
    def row(term: str, given: Sequence[str], share: Share) -> Variance:
        is_variable_alone = term != SITE and not given
        return Variance(
            features=data.view.features,
            term=term,
            adjusted_for="+".join(given) or NONE,
            adjusted_r2=share.adjusted_r2,
            r2=share.r2,
            df=share.df,
            n=data.n,
            rows=data.rows.name,
            aliased=share.df == 0,
            site_given_term=_given_one(models, SITE, term) if is_variable_alone else None,
            target_given_term=_given_one(models, study.any_target, term) if is_variable_alone else None,
        )

    terms = [SITE, *in_order(study)]
    for term in terms:
        if alone := of_groups.get(term) or models.share_if_known(term):
            yield row(term, (), alone)
        # A variable whose products were withheld is not among the others, and the row says which are.
        others = [other for other in terms if other != term and _can_adjust(models, term, other)]
        if others and (given_others := models.share_if_known(term, others)):
            yield row(term, others, given_others)


def _can_adjust(models: Models, term: str, other: str) -> bool:
    """Site is set against a model without site, which takes the plain products too."""
    return models.can_fit([SITE, other]) and (term != SITE or models.can_fit([other]))


def _given_one(models: Models, term: str | None, variable: str) -> float | None:
    if term is None or term == variable:
        return None
    share = models.share_if_known(term, [variable])
    return share.adjusted_r2 if share else None
