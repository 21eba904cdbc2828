"""The consortium's figures, by the section of the report that shows them. No participant is a point in them."""

from dataclasses import dataclass

from fedaudit.analyses.classifiers import figures as classifiers
from fedaudit.analyses.cohort import figures as cohort
from fedaudit.analyses.controlled import figures as controlled
from fedaudit.analyses.decoding import figures as decoding
from fedaudit.analyses.leakage import figures as leakage
from fedaudit.analyses.permanova import figures as permanova
from fedaudit.analyses.projections import figures as projections
from fedaudit.plots.charts import to_svg
from fedaudit.results.labels import stamp
from fedaudit.results.schema import Results


@dataclass(frozen=True)
class Figure:
    section: str
    subject: str
    """Empty if the section has one figure."""
    svg: str

    @property
    def name(self) -> str:
        return "_".join(filter(None, [self.section, self.subject]))


def figures(results: Results) -> list[Figure]:
    return [
        Figure(chart.group, chart.subject, to_svg(chart.figure, stamp(results.study)))
        for module in (cohort, projections, permanova, classifiers, controlled, decoding, leakage)
        for chart in module.charts(results)
    ]
