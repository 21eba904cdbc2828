"""Who took part, and how the sites differ in them."""

from collections.abc import Iterable, Iterator, Sequence

from fedaudit.analyses.base import BuiltInAnalysis
from fedaudit.analyses.cohort import compute, findings
from fedaudit.analyses.cohort.compute import CohortEntry, CohortPair, CohortTest
from fedaudit.analyses.cohort.lengths import ScanLength
from fedaudit.disclosure.releases import Entries, Scope
from fedaudit.federation.federation import Federation
from fedaudit.plots.charts import Chart
from fedaudit.results.rows import TableRow
from fedaudit.results.schema import Results


class CohortAnalysis(BuiltInAnalysis):
    title = "Cohort"
    tables = (CohortEntry, CohortTest, CohortPair, ScanLength)
    rules = findings.RULES

    def releases(self, scope: Scope) -> Entries:
        return compute.releases(scope)

    async def compute(self, federation: Federation) -> Sequence[TableRow]:
        return await compute.cohort(federation)

    def charts(self, results: Results) -> Iterable[Chart]:
        from fedaudit.analyses.cohort.figures import charts

        return charts(results)

    def methods(self, results: Results) -> Iterator[str]:
        if results.rows(CohortTest):
            yield "Sites were compared by ANOVA and χ² tests, and in pairs by Welch's t and χ², Bonferroni-corrected."
