"""What each feature set, raw or harmonized, was measured to hold of the site and of biology."""

from dataclasses import dataclass
from enum import Enum

from fedaudit.analyses.classifiers.compute import Classification
from fedaudit.analyses.classifiers.shortcut import Shortcut
from fedaudit.analyses.leakage.biology import Biology
from fedaudit.analyses.leakage.compute import Identifiability
from fedaudit.analyses.leakage.identification import identification
from fedaudit.analyses.leakage.space import Space, all_spaces
from fedaudit.analyses.permanova.significance import with_interval
from fedaudit.analyses.regression.compute import TargetRegression
from fedaudit.config.harmonizers import NONE
from fedaudit.config.study import SITE
from fedaudit.results.schema import Results
from fedaudit.stats.classifiers.scoring import simultaneous_z

_METRICS = {"auc": "AUC", "r2": "R²"}


@dataclass(frozen=True)
class Score:
    """How well the site is told, or one variable within sites, with a 95 % interval."""

    variable: str
    metric: str
    value: float
    low: float
    high: float
    chance: float
    is_given: bool = False
    """The harmonizer was given each person's value. A gain then means nothing, and a loss still counts."""
    probes: int = 1
    """It is the strongest of so many, and its interval allows for that."""
    is_estimate: bool = False

    @property
    def beats_chance(self) -> bool:
        return self.low > self.chance

    @property
    def surely_beats_chance(self) -> bool:
        """Whether it would still do so with the interval stretched to 99.75 %. That of an R² is stretched as r."""
        power = 0.5 if self.metric == _METRICS["r2"] else 1
        value, low = (max(end, 0) ** power for end in (self.value, self.low))
        stretch = simultaneous_z(20 * self.probes) / simultaneous_z(self.probes)
        return self.beats_chance and value - stretch * (value - low) > self.chance


class Source(Enum):
    """Where the site's scores come from. All spaces are judged by the same, the first of these that a run has."""

    LEAKAGE = "leakage"
    CLASSIFIERS = "classifiers"
    PERMANOVA = "permanova"


def site_source(results: Results) -> Source:
    if results.rows(Identifiability):
        return Source.LEAKAGE
    return Source.CLASSIFIERS if results.rows(Classification, target=SITE) else Source.PERMANOVA


def scores(results: Results) -> dict[Space, dict[str, Score]]:
    """For each space whose site was measured, its scores by the name of what is told."""
    source = site_source(results)
    found = {}
    for space in all_spaces(results.study):
        if site := _site_found(results, space, source):
            found[space] = {SITE: site, **biology_kept(results, *space)}
    return found


def _site_found(results: Results, space: Space, source: Source) -> Score | None:
    if source is Source.PERMANOVA:
        return _share_of_site(results, space)
    probe = identification(results, *space)
    if probe is None or (source is Source.LEAKAGE and not results.rows(Identifiability, **space._asdict())):
        return None
    limits = (probe.low, probe.high, probe.chance)
    return Score(SITE, "accuracy", probe.accuracy, *limits, probes=probe.probes, is_estimate=probe.is_estimate)


def _share_of_site(results: Results, space: Space) -> Score | None:
    """Only the raw features' share has an interval. One without any could be anything from 0 to 1."""
    row = with_interval(results, space.features, SITE)
    if row is None or space.harmonization != NONE:
        return None
    low = 0 if row.adjusted_r2_low is None else row.adjusted_r2_low
    high = 1 if row.adjusted_r2_high is None else row.adjusted_r2_high
    return Score(SITE, "adjusted R²", row.adjusted_r2, low, high, chance=0)


def biology_kept(results: Results, features: str, harmonization: str = NONE) -> dict[str, Score]:
    """By the strongest probe of each variable. Without those probes, by LDA or the regression for the target."""
    kept = {}
    for row in results.rows(Biology, features=features, harmonization=harmonization, within_sites=True):
        limits = (row.low, row.high, row.chance)
        kept[row.variable] = Score(row.variable, _METRICS[row.metric], row.value, *limits, row.is_covariate, row.probes)
    if results.rows(Biology, features=features):
        return kept
    target = str(results.study.target)
    for lda in results.rows(Shortcut, features=features, harmonization=harmonization):
        if lda.within_sites is not None and lda.within_sites_low is not None and lda.within_sites_high is not None:
            kept[target] = Score(target, "accuracy", lda.within_sites, lda.within_sites_low, lda.within_sites_high, 0.5)
    for fit in results.rows(TargetRegression, features=features, harmonization=harmonization):
        r, low, high = fit.r_within_sites, fit.r_within_sites_low, fit.r_within_sites_high
        if r is not None and low is not None and high is not None:
            kept[fit.target] = Score(fit.target, "correlation", r, low, high, chance=0)
    return kept
