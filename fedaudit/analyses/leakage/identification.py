"""How well the site can be told from one feature set, by the strongest classifier that a run tried."""

from dataclasses import dataclass
from statistics import NormalDist

from fedaudit.analyses.classifiers.compute import Classification
from fedaudit.analyses.leakage.compute import Identifiability
from fedaudit.config.study import SITE
from fedaudit.results.schema import Results
from fedaudit.results.words import between, percent


@dataclass(frozen=True)
class Identification:
    """A balanced accuracy. Its 95 % interval allows for having picked the best of several."""

    probe: str
    protocol: str
    accuracy: float
    low: float
    high: float
    chance: float

    @property
    def succeeds(self) -> bool:
        return self.low > self.chance

    def __str__(self) -> str:
        return f"{percent(self.accuracy)} ({between(self.low, self.high)}; chance {percent(self.chance)})"


def identification(results: Results, features: str, harmonization: str) -> Identification | None:
    """By the leakage analysis, which alone judges harmonizers fairly, or else by the classifiers."""
    space = {"features": features, "harmonization": harmonization}
    if probes := results.rows(Identifiability, **space):
        row = max(probes, key=lambda row: row.balanced_accuracy_low)
        interval = row.balanced_accuracy_low, row.balanced_accuracy_high
        return Identification(row.probe, row.protocol, row.balanced_accuracy, *interval, row.chance)
    if not (rows := results.rows(Classification, **space, target=SITE)):
        return None
    best = max(rows, key=lambda row: row.balanced_accuracy)
    bonferroni = NormalDist().inv_cdf(0.025 / len(rows)) / NormalDist().inv_cdf(0.025)
    low, high = (
        min(max(best.balanced_accuracy + bonferroni * (end - best.balanced_accuracy), 0), 1)
        for end in (best.balanced_accuracy_low, best.balanced_accuracy_high)
    )
    return Identification(best.classifier, best.protocol, best.balanced_accuracy, low, high, best.chance)
