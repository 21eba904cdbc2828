"""What a classifier learns when site and the target are confounded on purpose, and when they are not."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from fedaudit.analyses.base import BuiltInAnalysis
from fedaudit.analyses.controlled import compute
from fedaudit.analyses.controlled.compute import Controlled, LeftOut
from fedaudit.analyses.controlled.confounding import Confounding
from fedaudit.analyses.controlled.unseen import UnseenSite, who_is_scored
from fedaudit.config.harmonizers import NONE
from fedaudit.disclosure.releases import Entries, Scope
from fedaudit.federation.federation import Federation
from fedaudit.plots.charts import Chart
from fedaudit.results.rows import TableRow
from fedaudit.results.schema import Results


class ControlledAnalysis(BuiltInAnalysis):
    title = "Controlled settings"
    tables = (Controlled, LeftOut, UnseenSite, Confounding)

    def releases(self, scope: Scope) -> Entries:
        return compute.releases(scope)

    async def compute(self, federation: Federation) -> Sequence[TableRow]:
        return await compute.controlled(federation)

    def charts(self, results: Results) -> Iterable[Chart]:
        from fedaudit.analyses.controlled.figures import charts
        from fedaudit.analyses.controlled.holding_figures import confounding_charts, unseen_charts

        return [*charts(results), *unseen_charts(results), *confounding_charts(results)]

    def methods(self, results: Results) -> Iterator[str]:
        if results.rows(Controlled):
            yield (
                "For pairs of sites, LDA was repeated within sites, across both, with the groups confounded with site, "
                "and between sites within one group, in the consortium's components."
            )
        forms = {row.form for row in results.rows(UnseenSite)}
        if forms:
            yield f"Each site was also left out in turn, and LDA was scored on {who_is_scored(results)}."
        if "exact" in forms:
            yield (
                "In the exact form, harmonization, scaling, components and LDA were fitted on all participants of the "
                "other sites, and the site was enrolled in the harmonizer from its own rows."
            )
        if "approximate" in forms:
            yield (
                "In the approximate form, LDA was fitted on the other sites' training participants, in the "
                "consortium's harmonization and components."
            )
        if results.rows(Confounding):
            yield (
                f"To confound site with {results.study.target} by degrees, the training moments and the test counts "
                "of two groups of sites were reweighted."
            )

    def section_tables(self) -> Sequence[str]:
        return [Controlled.table, UnseenSite.table]

    def section_values(self, results: Results) -> Mapping[str, Any]:
        return {"pair": _largest_pair(results), "who_is_scored": who_is_scored(results)}


def _largest_pair(results: Results) -> list[Controlled]:
    """The controlled settings of the two sites whose settings hold the most test participants."""
    people: Counter[tuple[str, str]] = Counter()
    for row in results.rows(Controlled, harmonization=NONE):
        people[row.site_a, row.site_b] += row.n_test
    if not people:
        return []
    site_a, site_b = max(people, key=people.__getitem__)
    return results.rows(Controlled, site_a=site_a, site_b=site_b)
