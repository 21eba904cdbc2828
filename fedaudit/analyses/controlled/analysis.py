"""What a classifier learns when site and the target are confounded on purpose, and when they are not."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from fedaudit.analyses.base import BuiltInAnalysis
from fedaudit.analyses.controlled import compute
from fedaudit.analyses.controlled.compute import Controlled, LeftOut
from fedaudit.config.harmonizers import NONE
from fedaudit.disclosure.releases import Entries, Scope
from fedaudit.federation.federation import Federation
from fedaudit.plots.charts import Chart
from fedaudit.results.rows import TableRow
from fedaudit.results.schema import Results


class ControlledAnalysis(BuiltInAnalysis):
    title = "Controlled settings"
    tables = (Controlled, LeftOut)

    def releases(self, scope: Scope) -> Entries:
        return compute.releases(scope)

    async def compute(self, federation: Federation) -> Sequence[TableRow]:
        return await compute.controlled(federation)

    def charts(self, results: Results) -> Iterable[Chart]:
        from fedaudit.analyses.controlled.figures import charts

        return charts(results)

    def methods(self, results: Results) -> Iterator[str]:
        if results.rows(Controlled):
            yield (
                "For pairs of sites, LDA was repeated within sites, across both, with the groups confounded with site, "
                "and between sites within one group, in the consortium's components."
            )

    def section_values(self, results: Results) -> Mapping[str, Any]:
        return {"pair": _largest_pair(results)}


def _largest_pair(results: Results) -> list[Controlled]:
    """The controlled settings of the two sites whose settings hold the most test participants."""
    people: Counter[tuple[str, str]] = Counter()
    for row in results.rows(Controlled, harmonization=NONE):
        people[row.site_a, row.site_b] += row.n_test
    if not people:
        return []
    site_a, site_b = max(people, key=people.__getitem__)
    return results.rows(Controlled, site_a=site_a, site_b=site_b)
