"""PERMANOVA with Euclidean distances (Anderson 2001): how much of the variance lies between sites, or diagnoses.

For a term with t degrees of freedom, pseudo-F = (SS_term / t) / (SS_residual / df_residual). An adjusted term's sum
of squares is what it adds to a model of the others. F is exact. The p-value approximates that of all permutations,
of the residuals where the term is adjusted.
"""

from asyncio import gather
from dataclasses import dataclass, replace

import numpy as np

from fedaudit.analyses import covariates
from fedaudit.analyses.base import Degenerate, Finding, analysis, side_by_side
from fedaudit.analyses.dispersion import dispersion
from fedaudit.analyses.harmonization.study import harmonizations, harmonized
from fedaudit.analyses.leverage import products_overall, products_within_sites
from fedaudit.analyses.moments import Centred, OfView, Values, centred, sums
from fedaudit.analyses.permutation import p_value, spectrum
from fedaudit.config.harmonizers import NONE
from fedaudit.config.study import SITE
from fedaudit.core.registry import Query, Release, Rows, statistic
from fedaudit.core.selection import ALL_ROWS, TEST_ROWS, TRAINING_ROWS, Selection
from fedaudit.core.views import View
from fedaudit.core.wire import Array
from fedaudit.federation.federation import Federation


class Permanova(Finding):
    table = "permanova"
    features: str
    harmonization: str
    rows: str
    term: str
    adjusted_for: str
    pseudo_f: float
    r2: float
    """The term's share of the total sum of squares."""
    p_value: float | None
    """None for site after harmonization, where the fit's own error makes chance the wrong null."""
    adjusted_r2: float
    """R² less what t degrees of freedom explain by chance. Unlike F and R², it can be compared between terms."""
    n: int
    df: int
    p_method: str
    adjusted_r2_low: float | None = None
    """In ``dp`` mode, a 95 % interval that covers the noise."""
    adjusted_r2_high: float | None = None


@statistic(Release.POOLED, serves=("permanova",))
def between_sites(rows: Rows, query: OfView) -> Values:
    """n‖site mean‖² of centred features, one number. Summed, it is SS_between, and no site's mean leaves."""
    return Values(values=rows.n * np.square(rows.features(query.view).mean(axis=0)).sum())


class Hats(Query):
    """Two linear models, by the inverses of their covariates' products within sites and around ``centre``."""

    within: Array
    overall: Array
    centre: Array
    n: float | None
    """The consortium's size if the smaller model has one intercept, and None if it has one for each site."""


@statistic(Release.POOLED, serves=("permanova",))
def leverage_squares(rows: Rows, query: Hats) -> Values:
    """Σh², one number, where h is the leverage that a term adds to a model. It involves no features."""
    z = rows.design()
    own, common = z - z.mean(axis=0), z - query.centre
    added = (own @ query.within * own).sum(axis=1) - (common @ query.overall * common).sum(axis=1)
    return Values(values=np.square(added + (1 / rows.n - 1 / query.n if query.n else 0)).sum())


@dataclass(frozen=True)
class _Term:
    residuals: Centred
    """The features, less what the term is adjusted for."""
    left: float
    """Their share of the total sum of squares."""
    share: float
    """The term's share of what is left."""
    t: int
    s: float
    """The sum of the squared diagonal of the term's hat matrix."""
    spent: int = 0
    """The degrees of freedom of what it is adjusted for."""


@analysis
async def permanova(federation: Federation) -> list[Finding]:
    study = federation.study
    terms = list(filter(None, [SITE, study.target]))
    # A harmonizer equalizes its own training rows by construction, so it is judged on test rows, beside raw ones.
    settings = [(NONE, ALL_ROWS), *((name, TEST_ROWS) for name in harmonizations(study))]
    tests: list[tuple[str, Selection, str, tuple[str, ...]]] = [
        (*pair, term, ()) for pair in settings for term in terms
    ]
    if others := tuple(dict.fromkeys([*study.covariates, *terms[1:]])):
        tests.insert(len(terms), (NONE, ALL_ROWS, SITE, others))
    if study.target:
        tests.insert(len(terms) + 1, (NONE, ALL_ROWS, study.target, (SITE,)))
    jobs = {
        f"PERMANOVA of {'adjusted ' * bool(adjust)}{term} in {features} ({name}, {rows.name} rows)": _test(
            federation, features, name, rows, term, adjust
        )
        for features in study.features
        for name, rows, term, adjust in tests
    }
    return await side_by_side(federation, jobs)


async def _test(
    federation: Federation, features: str, name: str, rows: Selection, term: str, adjust: tuple[str, ...]
) -> list[Finding]:
    view = await harmonized(federation, features, name)
    if (
        rows == ALL_ROWS
        and (reason := _refusal(federation, view, rows))
        and not _refusal(federation, view, TRAINING_ROWS)
    ):
        # All terms move together, so that they stay comparable.
        federation.notes.add(f"PERMANOVA uses training rows instead of all rows: {reason}.")
        rows = TRAINING_ROWS
    data = await centred(federation, view, rows)
    if not adjust:
        found = await _one_way(federation, data, term)
    else:
        found = await (_site_given(federation, data, adjust) if term == SITE else _given_site(federation, data, term))
    t, freedom = found.t, data.n - 1 - found.spent
    if t < 1 or freedom < t + 2:
        raise Degenerate(f"{term} has {t} degrees of freedom of the {freedom} among these participants")

    p, is_tested = None, name == NONE or term != SITE
    if is_tested:
        # Residuals of n people span fewer dimensions, and behave as that many people with larger values would.
        gram, growth = await spectrum(federation, found.residuals), data.n / (freedom + 1)
        gram = replace(
            gram, n=freedom + 1, diagonal_squares=gram.diagonal_squares * growth, leading=gram.leading[:freedom]
        )
        p = p_value(gram, found.share * gram.trace, t, found.s * growth, federation.study.seed)
    share = min(found.share, 1 - 1e-15)
    row = Permanova(
        features=features,
        harmonization=name,
        rows=rows.name,
        term=term,
        adjusted_for="+".join(adjust) or NONE,
        pseudo_f=share / t / ((1 - share) / (freedom - t)),
        r2=share * found.left,
        p_value=p,
        adjusted_r2=(1 - (1 - share) * freedom / (freedom - t)) * found.left,
        n=data.n,
        df=t,
        p_method="moment-matched approximation" if is_tested else "not tested after harmonization",
    )
    return [row, *(await dispersion(federation, data, name) if term == SITE and not adjust else [])]


async def _one_way(federation: Federation, data: Centred, term: str) -> _Term:
    if term == SITE:
        between = float((await federation.sum(between_sites, OfView(view=data.view, rows=data.rows))).values)
        sizes = list(federation.sizes(data.rows).values())
    else:
        queries = [OfView(view=data.view, rows=data.rows.where(level)) for level in federation.levels(data.rows)]
        groups = await gather(*(federation.sum(sums, query) for query in queries))
        between, sizes = float(sum(group.total @ group.mean for group in groups)), [round(group.n) for group in groups]
    s = sum(size * (1 / size - 1 / data.n) ** 2 for size in sorted(sizes))
    return _Term(data, 1, between / data.trace, len(sizes) - 1, s)


async def _site_given(federation: Federation, data: Centred, others: tuple[str, ...]) -> _Term:
    query = covariates.Regression(view=data.view, rows=data.rows, covariates=others)
    # This one first: if it is withheld, the other would have left for nothing.
    overall = covariates.around_the_mean(
        await products_overall(federation, OfView(view=data.view, rows=data.rows, covariates=others))
    )
    within = await products_within_sites(federation, query)
    (inverse, rank), (inverse_within, rank_within) = map(covariates.generalized_inverse, (overall, within))
    hats = Hats(
        rows=data.rows, covariates=others, within=inverse_within, overall=inverse, centre=overall.z / data.n, n=data.n
    )
    residuals, s = await gather(
        centred(federation, data.view.then(covariates.least_squares(overall, others)), data.rows),
        federation.sum(leverage_squares, hats),
    )
    without, with_site = (
        (overall.xx - overall.explained(inverse)).sum(),
        (within.xx - within.explained(inverse_within)).sum(),
    )
    t = len(federation.sizes(data.rows)) - 1 + rank_within - rank
    return _Term(residuals, without / data.trace, 1 - with_site / without, t, float(s.values), rank)


async def _given_site(federation: Federation, data: Centred, term: str) -> _Term:
    query = covariates.Regression(view=data.view, rows=data.rows, covariates=(term,))
    within = await products_within_sites(federation, query)
    inverse, t = covariates.generalized_inverse(within)
    hats = Hats(rows=data.rows, covariates=(term,), within=inverse, overall=0 * inverse, centre=within.z, n=None)
    residuals, s = await gather(
        centred(federation, data.view.then(covariates.WithinSite(rows=data.rows)), data.rows),
        federation.sum(leverage_squares, hats),
    )
    left, spent = within.xx.sum(), len(federation.sizes(data.rows)) - 1
    return _Term(residuals, left / data.trace, within.explained(inverse).sum() / left, t, float(s.values), spent)


def _refusal(federation: Federation, view: View, rows: Selection) -> str | None:
    groups = [rows, *map(rows.where, federation.levels(rows))]
    return next(filter(None, (federation.refusal(sums, OfView(view=view, rows=group)) for group in groups)), None)
