"""Harmonizers side by side: how well the site is still found, and how much biology is kept.

All that compares two harmonizers is here. They are judged on the same people, but only each one's own interval is
known, so a difference is called clear only if it would be so for separate people.
"""

import math
from dataclasses import dataclass

from fedaudit.analyses.classifiers.shortcut import Shortcut
from fedaudit.analyses.leakage.biology import Biology
from fedaudit.analyses.leakage.compute import Identifiability
from fedaudit.analyses.leakage.identification import Identification, identification
from fedaudit.analyses.permanova.compute import Permanova
from fedaudit.config.harmonizers import NONE
from fedaudit.config.study import SITE
from fedaudit.harmonizers.study import harmonizations
from fedaudit.results.schema import Results

_METRICS = {"auc": "AUC", "r2": "R²"}


@dataclass(frozen=True)
class Kept:
    """How well one variable is told within sites, with a 95 % interval."""

    variable: str
    metric: str
    value: float
    low: float
    high: float
    chance: float
    is_given: bool = False
    """The harmonizer was given each person's value. A gain then means nothing, and a loss still counts."""


@dataclass(frozen=True)
class Candidate:
    """One feature set, raw or after one harmonizer."""

    harmonization: str
    site: Identification
    """By the strongest of all probes, on people whom the harmonizer was not fitted on."""
    site_share: float | None
    """Site's adjusted R² in the test rows."""
    biology: dict[str, Kept]

    @property
    def excess(self) -> float:
        """How far above chance the site is found."""
        return self.site.accuracy - self.site.chance

    def hides_more_than(self, other: "Candidate") -> bool:
        """Whether the site is found clearly less well than in the other."""
        margin = math.hypot(self.site.high - self.site.accuracy, other.site.accuracy - other.site.low)
        return other.excess - self.excess > margin

    def at_stake(self, raw: "Candidate") -> list[Kept]:
        """Its values for the variables that the raw features tell. Only in those could a loss show."""
        told = [variable for variable, kept in raw.biology.items() if kept.low > kept.chance]
        return [self.biology[variable] for variable in told if variable in self.biology]

    def losses(self, raw: "Candidate") -> list[str]:
        """Those of these variables whose value here lies under the raw features' interval."""
        return [kept.variable for kept in self.at_stake(raw) if kept.value < raw.biology[kept.variable].low]


def candidates(results: Results, features: str) -> dict[str, Candidate]:
    """The raw features and each harmonizer that the leakage analysis has probed, which alone judges them fairly."""
    found = {}
    for name in harmonizations(results.study):
        site = identification(results, features, name)
        if site is None or not results.rows(Identifiability, features=features, harmonization=name):
            continue
        shares = results.rows(Permanova, features=features, harmonization=name, rows="test", term=SITE)
        share = shares[0].adjusted_r2 if shares else None
        found[name] = Candidate(name, site, share, biology_kept(results, features, name))
    return found


def biology_kept(results: Results, features: str, harmonization: str = NONE) -> dict[str, Kept]:
    """By the strongest probe of each variable. Without those probes, by LDA's accuracy for the target."""
    kept = {}
    for row in results.rows(Biology, features=features, harmonization=harmonization, within_sites=True):
        metric = _METRICS[row.metric]
        kept[row.variable] = Kept(row.variable, metric, row.value, row.low, row.high, row.chance, row.is_covariate)
    if results.rows(Biology, features=features):
        return kept
    target = str(results.study.target)
    for lda in results.rows(Shortcut, features=features, harmonization=harmonization):
        if lda.within_sites is not None and lda.within_sites_low is not None and lda.within_sites_high is not None:
            kept[target] = Kept(target, "accuracy", lda.within_sites, lda.within_sites_low, lda.within_sites_high, 0.5)
    return kept
