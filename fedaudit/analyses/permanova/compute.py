"""The ``permanova`` analysis: how much of the features' variance lies between sites, or between diagnoses."""

from asyncio import gather
from dataclasses import dataclass, replace

from fedaudit.analyses.permanova.dispersion import Distances, dispersion, distances_to_own_mean
from fedaudit.analyses.permanova.partition import (
    Partition,
    one_way,
    plan_partition,
    site_after_variables,
    variable_after_site,
)
from fedaudit.analyses.permanova.trend import trend_alone
from fedaudit.config.harmonizers import NONE
from fedaudit.config.study import SITE, Study
from fedaudit.disclosure.refusals import Withheld
from fedaudit.disclosure.releases import Entries, Scope, allow
from fedaudit.federation.federation import Federation
from fedaudit.federation.jobs import Degenerate, side_by_side
from fedaudit.harmonizers.study import harmonizations, harmonized, plan_harmonized
from fedaudit.protocol.selection import ALL_ROWS, TEST_ROWS, TRAINING_ROWS, Selection
from fedaudit.protocol.views import View
from fedaudit.results.rows import TableRow
from fedaudit.stats.moments import Centred, OfView, Scale, centred, plan_scaling, single_numbers, sums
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
    """R² less what its degrees of freedom explain by chance. Unlike F and R², it can be compared between terms."""
    n: int
    df: int
    p_method: str
    adjusted_r2_low: float | None = None
    """In ``dp`` mode, a 95 % interval that covers the noise."""
    adjusted_r2_high: float | None = None


@dataclass(frozen=True)
class _Test:
    """One row of the table, for any feature set."""

    harmonization: str
    rows: Selection
    term: str
    adjusted_for: tuple[str, ...] = ()

    @property
    def has_p_value(self) -> bool:
        """After harmonization, the fit's own error makes chance the wrong null for the site."""
        return self.harmonization == NONE or self.term != SITE

    @property
    def has_dispersion(self) -> bool:
        return self.term == SITE and not self.adjusted_for

    def describe(self, features: str) -> str:
        term = f"adjusted {self.term}" if self.adjusted_for else self.term
        return f"PERMANOVA of {term} in {features} ({self.harmonization}, {self.rows.name} rows)"


def _tests(study: Study) -> list[_Test]:
    target = study.any_target
    terms = [SITE, target] if target else [SITE]
    tests = [_Test(NONE, ALL_ROWS, term) for term in terms]

    variables = list(study.covariates)
    if target and target not in variables:
        variables.append(target)
    if variables:
        tests.append(_Test(NONE, ALL_ROWS, SITE, adjusted_for=tuple(variables)))
    if target:
        tests.append(_Test(NONE, ALL_ROWS, target, adjusted_for=(SITE,)))

    # A harmonizer equalizes its own training rows by construction, so it is judged on test rows, beside raw ones.
    for harmonization in harmonizations(study):
        tests += [_Test(harmonization, TEST_ROWS, term) for term in terms]
    return tests


def releases(scope: Scope) -> Entries:
    for features in scope.study.features:
        for test in _tests(scope.study):
            view = yield from plan_harmonized(scope, features, test.harmonization)
            yield from _plan_test(scope, view, test, test.rows)
            if test.rows == ALL_ROWS:
                # The training rows stand in where the cells do not allow all rows.
                yield from _plan_test(scope, view, test, TRAINING_ROWS)


def _plan_test(scope: Scope, view: View, test: _Test, rows: Selection) -> Entries:
    scaled = yield from plan_scaling(view, rows, each_column=False)
    residuals = yield from plan_partition(scope, scaled, rows, test.term, test.adjusted_for)
    if test.has_dispersion:
        shapes = single_numbers(Distances)
        yield allow(distances_to_own_mean, shapes, view=scaled, rows=rows)
    if test.has_p_value:
        yield from plan_spectrum(scope, residuals, rows)


async def permanova(federation: Federation) -> list[TableRow]:
    """PERMANOVA with Euclidean distances, of the site and of the target, raw and after each harmonizer.

    With Euclidean distances, its sums of squares are those of the features, added up over all columns. So they follow
    from moments, and no distance between two people is needed::

        pseudo-F = (SS_term / df_term) / (SS_residual / df_residual)
        R²       = SS_term / SS_total

    An adjusted term's sum of squares is what it adds to a model of the others. F and R² are exact. The p-value
    approximates that of all permutations, of the residuals where the term is adjusted.

    Returns
    -------
    list of TableRow
        A ``Permanova`` for each test, and a ``Dispersion`` beside each unadjusted test of the site.

    References
    ----------
    Anderson (2001). A new method for non-parametric multivariate analysis of variance. Austral Ecology 26, 32–46.
    """
    jobs = {}
    for features in federation.study.features:
        for test in _tests(federation.study):
            jobs[test.describe(features)] = _run_test(federation, features, test)
    return await side_by_side(federation, jobs)


async def _run_test(federation: Federation, features: str, test: _Test) -> list[TableRow]:
    view = await harmonized(federation, features, test.harmonization)
    data = await centred(federation, view, allowed_rows(federation, view, test.rows))
    partition = await _partition(federation, data, test)

    df = partition.df
    total_df = data.n - 1 - partition.adjustment_df
    residual_df = total_df - df
    if df < 1 or residual_df < 2:
        raise Degenerate(f"{test.term} has {df} degrees of freedom of the {total_df} among these participants")

    partial_r2 = min(partition.partial_r2, 1 - 1e-15)  # keeps F finite when the term explains everything
    adjusted_partial_r2 = 1 - (1 - partial_r2) * total_df / residual_df
    row = Permanova(
        features=features,
        harmonization=test.harmonization,
        rows=data.rows.name,
        term=test.term,
        adjusted_for="+".join(test.adjusted_for) or NONE,
        pseudo_f=partial_r2 / df / ((1 - partial_r2) / residual_df),
        r2=partial_r2 * partition.residual_share,
        p_value=await _p_value(federation, partition, total_df) if test.has_p_value else None,
        adjusted_r2=adjusted_partial_r2 * partition.residual_share,
        n=data.n,
        df=df,
        p_method=_p_method(federation, test, data.rows),
    )
    if test.has_dispersion:
        return [row, *await dispersion(federation, data, test.harmonization)]
    return [row]


async def _partition(federation: Federation, data: Centred, test: _Test) -> Partition:
    if test.adjusted_for and test.term == SITE:
        return await site_after_variables(federation, data, test.adjusted_for)
    if test.adjusted_for:
        return await variable_after_site(federation, data, test.term)
    is_continuous = test.term == federation.study.continuous_target
    alone = trend_alone(federation, data) if is_continuous else one_way(federation, data, test.term)
    if not test.has_p_value:
        return await alone
    # The p-value will need the spectrum, and asking for it now saves a round.
    partition, _ = await gather(alone, spectrum(federation, data))
    return partition


async def _p_value(federation: Federation, partition: Partition, total_df: int) -> float:
    gram = await spectrum(federation, partition.residuals)
    # The residuals of n people span only total_df dimensions. They behave as total_df + 1 people with larger values.
    effective_n = total_df + 1
    growth = gram.n / effective_n
    gram = replace(
        gram, n=effective_n, diagonal_squares=gram.diagonal_squares * growth, leading=gram.leading[:total_df]
    )
    between = partition.partial_r2 * gram.trace
    return p_value(gram, between, partition.df, partition.leverage_squares * growth, federation.study.seed)


def _p_method(federation: Federation, test: _Test, rows: Selection) -> str:
    if not test.has_p_value:
        return "not tested after harmonization"
    if is_spectrum_borrowed(rows, federation.allow_wide):
        return BORROWED_SPECTRUM
    return "moment-matched approximation"


def allowed_rows(federation: Federation, view: View, wanted: Selection) -> Selection:
    """The training rows in place of all rows, if only their sums may leave.

    The choice does not depend on the term, so that all terms stay comparable.
    """
    if wanted != ALL_ROWS:
        return wanted
    reason = _refusal(federation, view, ALL_ROWS)
    if reason is None or _refusal(federation, view, TRAINING_ROWS):
        return ALL_ROWS
    federation.note(
        "permanova_on_training_rows", f"PERMANOVA uses training rows instead of all rows: {reason}.", reason=reason
    )
    return TRAINING_ROWS


def _refusal(federation: Federation, view: View, rows: Selection) -> Withheld | None:
    """Why the sums of these rows, in all or by level, would be withheld."""
    scaled = view.planned(Scale, rows=rows, each_column=False)
    queries = [OfView(view=view, rows=rows)]
    queries += [OfView(view=scaled, rows=rows.where(level)) for level in federation.levels(rows)]
    for query in queries:
        if refusal := federation.refusal(sums, query):
            return refusal
    return None
