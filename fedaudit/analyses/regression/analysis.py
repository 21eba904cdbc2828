"""How well a continuous target is predicted from the features."""

from collections.abc import Iterable, Iterator, Sequence

from fedaudit.analyses.base import BuiltInAnalysis
from fedaudit.analyses.regression import compute, findings
from fedaudit.analyses.regression.compute import TargetRegression
from fedaudit.config.study import Study
from fedaudit.disclosure.releases import Entries, Scope
from fedaudit.federation.federation import Federation
from fedaudit.plots.charts import Chart
from fedaudit.results.rows import TableRow
from fedaudit.results.schema import Results


class RegressionAnalysis(BuiltInAnalysis):
    title = "Predicting the target"
    tables = (TargetRegression,)
    rules = findings.RULES
    list_version = 2

    def suits(self, study: Study) -> bool:
        return study.continuous_target is not None

    def releases(self, scope: Scope) -> Entries:
        return compute.releases(scope)

    async def compute(self, federation: Federation) -> Sequence[TableRow]:
        return await compute.regressions(federation)

    def charts(self, results: Results) -> Iterable[Chart]:
        from fedaudit.analyses.regression.figures import charts

        return charts(results)

    def methods(self, results: Results) -> Iterator[str]:
        study = results.study
        yield (
            f"The continuous target, {study.continuous_target}, was predicted by ridge regression from up to "
            f"{study.components} principal components, with the penalty of least generalized cross-validation error. "
            "It was scored on test participants by R², beside each site's training mean as a prediction, and by the "
            "slope and the correlation of prediction and truth within sites, with 95 % intervals that assume normal "
            "errors."
        )
        if any(row.left_out_r2 is not None for row in results.rows(TargetRegression)):
            yield (
                "Each site's training participants were also predicted by a regression without that site, in "
                "components that were fitted on all sites."
            )
