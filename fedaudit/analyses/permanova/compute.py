"""PERMANOVA with Euclidean distances (Anderson 2001): how much of the variance lies between sites, or diagnoses.

For a term with t degrees of freedom, pseudo-F = (SS_term / t) / (SS_residual / df_residual). An adjusted term's sum
of squares is what it adds to a model of the others. F is exact. The p-value approximates that of all permutations,
of the residuals where the term is adjusted.
"""

from asyncio import gather
from dataclasses import dataclass, replace

import numpy as np
from pydantic import Field

from fedaudit.analyses.permanova.dispersion import Distances, dispersion, distances_to_own_mean
from fedaudit.config.harmonizers import NONE
from fedaudit.config.study import SITE, Study
from fedaudit.disclosure.refusals import Withheld
from fedaudit.disclosure.releases import Entries, Planning, Scope, allow
from fedaudit.federation.federation import Federation
from fedaudit.federation.jobs import Degenerate, side_by_side
from fedaudit.harmonizers.study import harmonizations, harmonized, plan_harmonized
from fedaudit.protocol.affine import require_shape
from fedaudit.protocol.design import Design
from fedaudit.protocol.registry import Group, Query, Release, Rows, statistic
from fedaudit.protocol.selection import ALL_ROWS, TEST_ROWS, TRAINING_ROWS, Selection
from fedaudit.protocol.views import Numbers, View
from fedaudit.protocol.wire import Matrix, Vector
from fedaudit.results.rows import TableRow
from fedaudit.stats import covariates
from fedaudit.stats.moments import Centred, OfView, Scale, Values, allow_sums, centred, plan_scaling, sums
from fedaudit.stats.permutation import is_spectrum_borrowed, p_value, plan_spectrum, spectrum

BORROWED_SPECTRUM = "moment-matched approximation, with a spectrum estimated from the training rows"


class Permanova(TableRow):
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


@statistic(Release.POOLED, multiplies=True)
def between_sites(group: Group, query: OfView) -> Values:
    """n‖site mean‖² of centred features, one number. Summed, it is SS_between, and no site's mean leaves."""
    return Values(values=group.n * np.square(group.features(query.view).mean).sum())


class TwoModels(Numbers):
    """Two linear models, by the inverses of their covariates' products within sites and around ``centre``."""

    within: Matrix
    overall: Matrix
    centre: Vector
    n: float | None = Field(ge=1)
    """The consortium's size if the smaller model has one intercept, and None if it has one for each site."""


class Leverages(Query):
    features: str
    """Whose PERMANOVA it is for."""
    term: str
    models: TwoModels


@statistic(Release.POOLED)
def leverage_squares(rows: Rows, query: Leverages) -> Values:
    """Σh², one number, where h is the leverage that a term adds to a model. It involves no features."""
    z, models = rows.design(), query.models
    require_shape(models.centre, z.shape[1])
    require_shape(models.within, z.shape[1], z.shape[1])
    require_shape(models.overall, z.shape[1], z.shape[1])
    own, common = z - z.mean(axis=0), z - models.centre
    added = (own @ models.within * own).sum(axis=1) - (common @ models.overall * common).sum(axis=1)
    return Values(values=np.square(added + (1 / rows.n - 1 / models.n if models.n else 0)).sum())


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


def _tests(study: Study) -> list[tuple[str, Selection, str, tuple[str, ...]]]:
    """Each one's harmonization, rows, term, and what that is adjusted for."""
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
    return tests


def releases(scope: Scope) -> Entries:
    for features in scope.study.features:
        for name, rows, term, adjust in _tests(scope.study):
            view = yield from plan_harmonized(scope, features, name)
            # The training rows stand in where the cells do not allow all rows.
            for each in (rows, TRAINING_ROWS) if rows == ALL_ROWS else (rows,):
                residuals = yield from _plan_term(scope, view, each, term, adjust)
                if name == NONE or term != SITE:
                    yield from plan_spectrum(scope, residuals, each)


def _plan_term(scope: Scope, view: View, rows: Selection, term: str, adjust: tuple[str, ...]) -> Planning[View]:
    study = scope.study
    data = yield from plan_scaling(view, rows, each_column=False)
    if not adjust:
        if term == SITE:
            yield allow(between_sites, {"values": ()}, view=data, rows=rows)
            yield allow(distances_to_own_mean, {**dict.fromkeys(Distances.model_fields, ())}, view=data, rows=rows)
        else:
            yield from (allow_sums(data, rows.where(level)) for level in study.levels(term))
        return data
    others = adjust if term == SITE else (term,)
    yield covariates.allow_within_site_products(study, data, rows, Design(others))
    yield allow(leverage_squares, {"values": ()}, rows=rows, covariates=others, features=view.features, term=term)
    if term == SITE:
        yield covariates.allow_plain_products(study, data, rows, others)
        return covariates.planned_residual(data, rows, Design(others))
    return data.planned(covariates.WithinSite, rows=rows)


async def permanova(federation: Federation) -> list[TableRow]:
    study = federation.study
    jobs = {
        f"PERMANOVA of {'adjusted ' * bool(adjust)}{term} in {features} ({name}, {rows.name} rows)": _test(
            federation, features, name, rows, term, adjust
        )
        for features in study.features
        for name, rows, term, adjust in _tests(study)
    }
    return await side_by_side(federation, jobs)


async def _test(
    federation: Federation, features: str, name: str, rows: Selection, term: str, adjust: tuple[str, ...]
) -> list[TableRow]:
    view = await harmonized(federation, features, name)
    if (
        rows == ALL_ROWS
        and (reason := _refusal(federation, view, rows))
        and not _refusal(federation, view, TRAINING_ROWS)
    ):
        # All terms move together, so that they stay comparable.
        federation.note(
            "permanova_on_training_rows", f"PERMANOVA uses training rows instead of all rows: {reason}.", reason=reason
        )
        rows = TRAINING_ROWS
    data = await centred(federation, view, rows)
    p, is_tested = None, name == NONE or term != SITE
    if not adjust and is_tested:
        found, _ = await gather(_one_way(federation, data, term), spectrum(federation, data))
    elif not adjust:
        found = await _one_way(federation, data, term)
    else:
        found = await (_site_given(federation, data, adjust) if term == SITE else _given_site(federation, data, term))
    t, freedom = found.t, data.n - 1 - found.spent
    if t < 1 or freedom < t + 2:
        raise Degenerate(f"{term} has {t} degrees of freedom of the {freedom} among these participants")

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
        p_method=_p_method(federation, rows) if is_tested else "not tested after harmonization",
    )
    return [row, *(await dispersion(federation, data, name) if term == SITE and not adjust else [])]


def _p_method(federation: Federation, rows: Selection) -> str:
    if is_spectrum_borrowed(rows, federation.allow_wide):
        return BORROWED_SPECTRUM
    return "moment-matched approximation"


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
    plain_query = OfView(view=data.view, rows=data.rows, covariates=others)
    within_query = covariates.Regression(view=data.view, rows=data.rows, covariates=others)
    # If this one is withheld, the other would leave for nothing.
    if reason := federation.refusal(covariates.plain_products, plain_query):
        raise reason
    plain, within = await gather(
        federation.sum(covariates.plain_products, plain_query),
        federation.sum(covariates.within_site_products, within_query),
    )
    overall = covariates.around_the_mean(plain)
    (inverse, rank), (inverse_within, rank_within) = map(covariates.generalized_inverse, (overall, within))
    models = TwoModels(within=inverse_within, overall=inverse, centre=overall.z / data.n, n=data.n)
    leverages = Leverages(rows=data.rows, covariates=others, features=data.view.features, term=SITE, models=models)
    step = covariates.Residual(rows=data.rows, model=covariates.least_squares(overall, Design(others)))
    without, with_site = (
        (overall.xx - overall.explained(inverse)).sum(),
        (within.xx - within.explained(inverse_within)).sum(),
    )
    residuals = Centred(data.view.then(step), data.rows, data.n, _positive(without, data))
    s, _ = await gather(federation.sum(leverage_squares, leverages), spectrum(federation, residuals))
    t = len(federation.sizes(data.rows)) - 1 + rank_within - rank
    return _Term(residuals, without / data.trace, 1 - with_site / without, t, float(s.values), rank)


async def _given_site(federation: Federation, data: Centred, term: str) -> _Term:
    query = covariates.Regression(view=data.view, rows=data.rows, covariates=(term,))
    within = await federation.sum(covariates.within_site_products, query)
    inverse, t = covariates.generalized_inverse(within)
    models = TwoModels(within=inverse, overall=0 * inverse, centre=within.z, n=None)
    leverages = Leverages(rows=data.rows, covariates=(term,), features=data.view.features, term=term, models=models)
    left, spent = within.xx.sum(), len(federation.sizes(data.rows)) - 1
    residuals = Centred(data.view.then(covariates.WithinSite(rows=data.rows)), data.rows, data.n, _positive(left, data))
    s, _ = await gather(federation.sum(leverage_squares, leverages), spectrum(federation, residuals))
    return _Term(residuals, left / data.trace, within.explained(inverse).sum() / left, t, float(s.values), spent)


def _positive(residual_squares: float, data: Centred) -> float:
    if residual_squares <= 1e-12 * data.trace:
        raise Degenerate("nothing varies once the other terms are taken out")
    return float(residual_squares)


def _refusal(federation: Federation, view: View, rows: Selection) -> Withheld | None:
    """Why the sums of these rows, in all or by level, would be withheld."""
    scaled = view.planned(Scale, rows=rows, each_column=False)
    queries = [OfView(view=view, rows=rows)]
    queries += [OfView(view=scaled, rows=rows.where(level)) for level in federation.levels(rows)]
    return next(filter(None, (federation.refusal(sums, query) for query in queries)), None)
