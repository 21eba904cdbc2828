"""How well the site can be told from one feature set, by the strongest classifier that a run tried."""

from collections.abc import Sequence
from dataclasses import dataclass

from fedaudit.analyses.classifiers.compute import Classification
from fedaudit.analyses.leakage.compute import Identifiability
from fedaudit.config.study import SITE
from fedaudit.results.schema import Results
from fedaudit.results.words import between, percent
from fedaudit.stats.classifiers.scoring import Z, simultaneous_z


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
    probes = results.rows(Identifiability, features=features, harmonization=harmonization)
    if probes:
        row = max(probes, key=lambda row: row.balanced_accuracy_low)
        return Identification(
            probe=row.probe,
            protocol=row.protocol,
            accuracy=row.balanced_accuracy,
            low=row.balanced_accuracy_low,
            high=row.balanced_accuracy_high,
            chance=row.chance,
        )
    classifiers = results.rows(Classification, features=features, harmonization=harmonization, target=SITE)
    if classifiers:
        return _by_best_classifier(classifiers)
    return None


def _by_best_classifier(classifiers: Sequence[Classification]) -> Identification:
    """An approximation to ``strongest`` from stored rows: the best one's interval, stretched to Bonferroni's width."""
    best = max(classifiers, key=lambda row: row.balanced_accuracy)
    accuracy = best.balanced_accuracy
    stretch = simultaneous_z(len(classifiers)) / Z
    return Identification(
        probe=best.classifier,
        protocol=best.protocol,
        accuracy=accuracy,
        low=max(accuracy - stretch * (accuracy - best.balanced_accuracy_low), 0),
        high=min(accuracy + stretch * (best.balanced_accuracy_high - accuracy), 1),
        chance=best.chance,
    )
