"""How well the site can be told from one feature set, by the strongest classifier that a run tried."""

from collections.abc import Sequence
from dataclasses import dataclass

from fedaudit.analyses.classifiers.compute import Classification
from fedaudit.analyses.leakage.compute import Identifiability
from fedaudit.config.study import SITE
from fedaudit.results.schema import Results
from fedaudit.results.words import between, percent
from fedaudit.stats.classifiers.scoring import Z, strongest_of

_CLEARLY = 0.05
"""How far above chance a probe's interval must lie to succeed clearly."""


@dataclass(frozen=True)
class Identification:
    """A balanced accuracy. Its 95 % interval allows for having picked the best of several."""

    probe: str
    accuracy: float
    low: float
    high: float
    chance: float
    probes: int
    """How many it was picked from."""
    is_estimate: bool = False
    """No site's mean could leave in all columns, so stand-ins took their place."""

    @property
    def succeeds(self) -> bool:
        return self.low > self.chance

    @property
    def succeeds_clearly(self) -> bool:
        """Whether it does so by enough to overrule a test that found nothing."""
        return self.low > self.chance + _CLEARLY

    def __str__(self) -> str:
        label = "estimated; " if self.is_estimate else ""
        return f"{percent(self.accuracy)} ({label}{between(self.low, self.high)}; chance {percent(self.chance)})"


def identification(results: Results, features: str, harmonization: str) -> Identification | None:
    """By the leakage analysis, which alone judges harmonizers fairly, or else by the classifiers."""
    probes = results.rows(Identifiability, features=features, harmonization=harmonization)
    if probes:
        row = max(probes, key=lambda row: row.balanced_accuracy_low)
        return Identification(
            probe=row.probe,
            accuracy=row.balanced_accuracy,
            low=row.balanced_accuracy_low,
            high=row.balanced_accuracy_high,
            chance=row.chance,
            probes=row.probes,
            is_estimate=row.is_estimate,
        )
    classifiers = results.rows(Classification, features=features, harmonization=harmonization, target=SITE)
    if classifiers:
        return _by_best_classifier(classifiers)
    return None


def _by_best_classifier(classifiers: Sequence[Classification]) -> Identification:
    """The strongest of the classifiers. Their stored 95 % intervals are stretched, which is an approximation."""

    def interval_at(row: Classification, z: float) -> tuple[float, float]:
        accuracy = row.balanced_accuracy
        low = accuracy - z / Z * (accuracy - row.balanced_accuracy_low)
        high = accuracy + z / Z * (row.balanced_accuracy_high - accuracy)
        return max(low, 0), min(high, 1)

    best, low, high = strongest_of(classifiers, lambda row: row.balanced_accuracy, interval_at)
    return Identification(
        probe=best.classifier,
        accuracy=best.balanced_accuracy,
        low=low,
        high=high,
        chance=best.chance,
        probes=len(classifiers),
    )
