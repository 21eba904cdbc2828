"""How much of age and of other feature sets can be read from the features."""

from collections.abc import Iterable, Iterator, Sequence

from fedaudit.analyses.base import BuiltInAnalysis
from fedaudit.analyses.decoding import compute
from fedaudit.analyses.decoding.compute import Decoded, Decoding, NetworkDecoding
from fedaudit.disclosure.releases import Entries, Scope
from fedaudit.federation.federation import Federation
from fedaudit.plots.charts import Chart
from fedaudit.results.rows import TableRow
from fedaudit.results.schema import Results
from fedaudit.results.words import joined


class DecodingAnalysis(BuiltInAnalysis):
    title = "Decoding"
    tables = (Decoding, Decoded, NetworkDecoding)

    def releases(self, scope: Scope) -> Entries:
        return compute.releases(scope)

    async def compute(self, federation: Federation) -> Sequence[TableRow]:
        return await compute.decoding(federation)

    def charts(self, results: Results) -> Iterable[Chart]:
        from fedaudit.analyses.decoding.figures import charts

        return charts(results)

    def methods(self, results: Results) -> Iterator[str]:
        targets = dict.fromkeys(row.target for row in results.rows(Decoding))
        if targets:
            yield (
                f"Ridge regression from the principal components decoded {joined(targets)}, with R² taken on test "
                "participants."
            )
