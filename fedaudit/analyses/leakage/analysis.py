"""What the features, and the audit's own releases, give away."""

from asyncio import gather
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from fedaudit.analyses.classifiers import labels
from fedaudit.analyses.classifiers.private_rows import MODELS_BUDGET, require_test_rows
from fedaudit.analyses.leakage import compute, findings, private_rows
from fedaudit.analyses.leakage.attributes import Attribute
from fedaudit.analyses.leakage.biology import Biology
from fedaudit.analyses.leakage.compute import Identifiability, Leakage
from fedaudit.analyses.leakage.demographics import Demographics
from fedaudit.analyses.leakage.membership import Membership
from fedaudit.analyses.leakage.pairs import PairedTest, paired_tests
from fedaudit.analyses.leakage.tradeoff import TradeOff
from fedaudit.analyses.leakage.twins import TwinTest
from fedaudit.analyses.private_form import PrivateAnalysis, PrivateSetting
from fedaudit.disclosure.releases import Entries, Scope
from fedaudit.federation.federation import Federation
from fedaudit.plots.charts import Chart
from fedaudit.results.rows import TableRow
from fedaudit.results.schema import Results
from fedaudit.results.words import joined


class LeakageAnalysis(PrivateAnalysis):
    title = "Leakage"
    tables = (Leakage, Attribute, Identifiability, Demographics, Membership, TradeOff, Biology, TwinTest, PairedTest)
    rules = findings.RULES
    budget = MODELS_BUDGET

    def releases(self, scope: Scope) -> Entries:
        return compute.releases(scope)

    async def compute(self, federation: Federation) -> Sequence[TableRow]:
        compute.require_rows_to_probe(federation)
        rows, tests = await gather(compute.leakage(federation), paired_tests(federation))
        return [*rows, *tests]

    def charts(self, results: Results) -> Iterable[Chart]:
        from fedaudit.analyses.leakage.figures import charts

        return charts(results)

    def check_private(self, federation: Federation) -> None:
        require_test_rows(federation)

    async def compute_privately(self, federation: Federation, setting: PrivateSetting) -> Sequence[TableRow]:
        return await private_rows.leakages(federation, setting)

    def methods(self, results: Results) -> Iterator[str]:
        rows = results.rows(Leakage)
        if rows:
            probes = dict.fromkeys(row.probe.removesuffix(compute.INVERTED) for row in rows)
            protocols = dict.fromkeys(row.protocol for row in rows)
            yield (
                f"Site identifiability is the balanced accuracy of the strongest of the probes {joined(probes)} "
                f"(protocol: {joined(protocols)}), with an interval that allows for that choice."
            )
            if any(row.probe.endswith(compute.INVERTED) for row in rows):
                yield "Each probe was also scored inverted, by the site that it found least likely."
            if any(row.is_estimate for row in rows):
                yield (
                    "The accuracy of the probes on all columns was estimated: each site scored its test participants "
                    "along its own mean, and along synthetic stand-ins for the other sites' means."
                )
            if "disjoint" in protocols and results.study.harmonizers:
                yield (
                    "Under the disjoint protocol, separate participants fitted harmonizers, trained probes and scored "
                    "them."
                )
            if labels.used_stand_ins(results):
                yield labels.STAND_IN_METHODS
        if results.rows(Biology):
            yield (
                "Biological signal is that of the strongest of four linear regressions, one on the components and "
                "three ridge regressions on all columns, by the correlation of its predictions with the test "
                "participants' values."
            )
        if results.rows(PairedTest, is_paired=True):
            yield (
                "Feature sets and harmonizers were compared on the same test participants, by McNemar's test for the "
                "site and by Dunn and Clark's test of dependent correlations for biology. Each test allows for the "
                "choice of the strongest probes, and Holm's method for the number of comparisons."
            )
        if any(row.p_value is not None for row in results.rows(TwinTest)):
            yield (
                "Differences beyond location and scale were tested by standardizing each site's training and test "
                "participants apart, training QDA on the first and scoring it on the second, and permuting whole sites."
            )
        risks = results.rows(Membership)
        if risks and not results.is_held:
            yield (
                "The audit's own disclosure is given as the AUC with which its releases tell participants from others, "
                f"{risks[0].method}."
            )

    def private_methods(self, results: Results) -> Iterator[str]:
        if results.rows(Leakage):
            yield labels.PRIVATE_METHODS
            yield (
                "Site identifiability is the balanced accuracy of the strongest of them, with an interval that allows "
                "for that choice."
            )

    def section_values(self, results: Results) -> Mapping[str, Any]:
        return {"training": labels.training_label(results)}
