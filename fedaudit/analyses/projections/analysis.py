"""Where the sites and the groups lie in the leading directions of the features."""

from collections.abc import Iterable, Sequence

from fedaudit.analyses.base import BuiltInAnalysis
from fedaudit.analyses.projections import compute, findings
from fedaudit.analyses.projections.compute import ComponentShare, Ellipse, Plane
from fedaudit.analyses.projections.profiles import SiteDistance, SiteProfile
from fedaudit.disclosure.releases import Entries, Scope
from fedaudit.federation.federation import Federation
from fedaudit.plots.charts import Chart
from fedaudit.results.rows import TableRow
from fedaudit.results.schema import Results


class ProjectionsAnalysis(BuiltInAnalysis):
    title = "Projections"
    tables = (Ellipse, Plane, ComponentShare, SiteDistance, SiteProfile)
    rules = findings.RULES

    def releases(self, scope: Scope) -> Entries:
        return compute.releases(scope)

    async def compute(self, federation: Federation) -> Sequence[TableRow]:
        return await compute.projections(federation)

    def charts(self, results: Results) -> Iterable[Chart]:
        from fedaudit.analyses.projections.figures import charts

        return charts(results)
