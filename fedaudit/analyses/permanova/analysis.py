"""How much of the features' variance site and the target explain."""

from asyncio import gather
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from fedaudit.analyses.permanova import compute, findings
from fedaudit.analyses.permanova.compute import Permanova
from fedaudit.analyses.permanova.dispersion import Dispersion
from fedaudit.analyses.permanova.health import findings as health_findings
from fedaudit.analyses.permanova.health.compute import health
from fedaudit.analyses.permanova.health.tables import Flagged, Form, Health, PermanovaOfForm
from fedaudit.analyses.permanova.pretraining import findings as pretraining_findings
from fedaudit.analyses.permanova.pretraining.comparison import comparisons
from fedaudit.analyses.permanova.pretraining.rank import EffectiveRank, effective_ranks
from fedaudit.analyses.permanova.private import rows as private_rows
from fedaudit.analyses.permanova.private.design import MODEST, Design
from fedaudit.analyses.permanova.shares.sums import RADIUS
from fedaudit.analyses.permanova.significance import ALPHA
from fedaudit.analyses.permanova.variance import findings as variance_findings
from fedaudit.analyses.permanova.variance.compute import variance
from fedaudit.analyses.permanova.variance.tables import Confound, Variance
from fedaudit.analyses.private_form import PrivateAnalysis, PrivateSetting
from fedaudit.config.study import SCAN_MEASURES, Study
from fedaudit.disclosure.releases import Entries, Scope
from fedaudit.embedding.series import ALFF, FNC
from fedaudit.federation.federation import Federation
from fedaudit.plots.charts import Chart
from fedaudit.results.rows import TableRow
from fedaudit.results.schema import Results
from fedaudit.results.words import joined, terms_of
from fedaudit.stats.private.forecast import Forecast

_REFERENCES = {
    "Anderson 2001": "Anderson, M. J. (2001). A new method for non-parametric multivariate analysis of variance. "
    "Austral Ecology, 26, 32–46.",
    "Anderson 2006": "Anderson, M. J. (2006). Distance-based tests for homogeneity of multivariate dispersions. "
    "Biometrics, 62, 245–253.",
    "Kazi-Aoual et al. 1995": "Kazi-Aoual, F., et al. (1995). Refined approximations to permutation tests for "
    "multivariate inference. Computational Statistics & Data Analysis, 20, 643–656.",
}


class PermanovaAnalysis(PrivateAnalysis):
    title = "Variance explained"
    tables = (Permanova, Variance, Confound, Dispersion, Health, Flagged, PermanovaOfForm, EffectiveRank)
    rules = (*findings.RULES, *variance_findings.RULES, *health_findings.RULES, *pretraining_findings.RULES)
    references = _REFERENCES
    budget = private_rows.BUDGET

    def releases(self, scope: Scope) -> Entries:
        return compute.releases(scope)

    async def compute(self, federation: Federation) -> Sequence[TableRow]:
        jobs = (compute.permanova(federation), variance(federation), health(federation), effective_ranks(federation))
        tests, shares, checks, ranks = await gather(*jobs)
        return [*tests, *shares, *checks, *ranks] if tests else []

    def charts(self, results: Results) -> Iterable[Chart]:
        from fedaudit.analyses.permanova import figures
        from fedaudit.analyses.permanova.variance import figures as variance_figures

        return [*figures.charts(results), *variance_figures.charts(results)]

    def private_columns(self, forecast: Forecast, share: float, width: int) -> int:
        return Design.best(forecast, share, width, MODEST).columns

    async def compute_privately(self, federation: Federation, setting: PrivateSetting) -> Sequence[TableRow]:
        return await private_rows.permanovas(federation, setting)

    def methods(self, results: Results) -> Iterator[str]:
        if results.rows(Permanova):
            yield (
                f"The variance explained by {terms_of(results.study)} was measured by PERMANOVA on Euclidean distances "
                "(Anderson 2001), and compared by adjusted R². P-values were approximated from the exact moments of "
                f"the permutation distribution (Kazi-Aoual et al. 1995), and judged at α = {ALPHA}."
            )
        if results.rows(Permanova, p_method=compute.BORROWED_SPECTRUM):
            yield "The eigenvalues that enter those moments were estimated from the training participants."
        if results.rows(Variance) and results.study.variables:
            yield (
                f"The shares of site and of {joined(results.study.variables)} were estimated alone and given the "
                "others, in linear models of all columns."
            )
        if results.rows(Dispersion):
            yield "Unequal spread was tested by an ANOVA of distances from each site's mean (Anderson 2006)."
        forms = {row.form for row in results.rows(PermanovaOfForm)}
        if Form.RAW in forms:
            yield (
                "Approximate 95 % intervals of these shares cover the sampling of participants at these sites. They "
                "rest on the jackknife variance of an estimate that is unbiased under unequal spreads."
            )
        if forms - {Form.RAW, Form.CLIPPED}:
            yield (
                "The features were checked for columns or participants that hold most of the variance, and for columns "
                "that some sites lack. The test of site was repeated without the latter, and on standardized columns."
            )
        if Form.CLIPPED in forms:
            yield (
                "It was also repeated with each participant's deviation from their site's median features shortened to "
                f"at most {RADIUS} times that site's median distance."
            )
        if results.rows(EffectiveRank):
            yield "Effective rank was the participation ratio of the eigenvalues of the features' covariance."

    def private_methods(self, results: Results) -> Iterator[str]:
        if results.rows(Permanova):
            yield (
                f"The variance of these rows explained by {terms_of(results.study)} was measured by PERMANOVA "
                "(Anderson 2001), less the known contribution of the noise, and compared by 95 % intervals of adjusted "
                "R² that cover the noise and the projection. P-values were simulated under a conservative null that "
                f"includes the noise, and judged at α = {ALPHA}."
            )

    def section_values(self, results: Results) -> Mapping[str, Any]:
        return {
            "alpha": ALPHA,
            "radius": RADIUS,
            "much": variance_findings.MUCH,
            "undeclared_measures": _undeclared_measures(results.study),
            "pretraining": comparisons(results),
        }


def _undeclared_measures(study: Study) -> list[str]:
    """The measures of scans that a study could declare, if its sites may have scans. It goes by the study alone."""
    if study.simulated or not {FNC, ALFF, *study.embedding.models}.intersection(study.features):
        return []
    return [name for name in SCAN_MEASURES if name not in study.variables]
