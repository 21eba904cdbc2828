"""The consortium's figures, by the section of the report that shows them. No participant is a point in them."""

from collections.abc import Callable
from dataclasses import dataclass

from fedaudit.report.drawing.canvas import Charts
from fedaudit.report.figures import cohort, leakage, prediction, projections, sites
from fedaudit.report.labels import stamp
from fedaudit.report.results import Results

_SECTIONS: dict[str, Callable[[Results], Charts]] = {
    "cohort": cohort.cohort_chart,
    "pairs": cohort.pair_chart,
    "projections": projections.projection_charts,
    "variance": sites.variance_chart,
    "classifiers": prediction.accuracy_chart,
    "confusion": prediction.confusion_charts,
    "controlled": prediction.controlled_chart,
    "networks": prediction.network_charts,
    "leakage": leakage.probe_chart,
    "recall": leakage.recall_charts,
    "tradeoff": leakage.tradeoff_charts,
    "sites": sites.profile_charts,
}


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
        Figure(section, subject, canvas.svg(stamp(results.study)))
        for section, charts in _SECTIONS.items()
        for subject, canvas in charts(results)
    ]
