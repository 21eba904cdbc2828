"""Feature sets and harmonizers side by side. The ranking and the choice of a harmonizer both judge by this alone."""

from dataclasses import dataclass, replace
from enum import IntEnum

from fedaudit.analyses.classifiers.compute import Classification
from fedaudit.analyses.leakage.biology import biological_variables
from fedaudit.analyses.leakage.identification import Identification, identification
from fedaudit.analyses.leakage.space import Space
from fedaudit.analyses.permanova.compute import Permanova
from fedaudit.analyses.permanova.significance import ALPHA, is_significant
from fedaudit.analyses.permanova.variance.findings import confounds_of
from fedaudit.analyses.permanova.variance.tables import Variance
from fedaudit.config.harmonizers import NONE
from fedaudit.config.study import SITE
from fedaudit.results.schema import Results
from fedaudit.verdicts.differences import Difference, differences
from fedaudit.verdicts.holding import holding
from fedaudit.verdicts.scores import Score, Source, scores, site_source


class Signs(IntEnum):
    """How sure it is that a space holds any biology."""

    NONE = 0
    WEAK = 1
    """One sign, such as chance gives noise now and then: a probe's narrow lead, or a share of the raw variance."""
    FIRM = 2
    """A probe tells some variable within sites surely, or narrowly and with a share of the variance to back it."""


class Evidence:
    """The scores of all spaces of a run, and which of them differ.

    Attributes
    ----------
    source : Source
        Where the site's scores come from.
    scores : dict
        For each space whose site was measured, its scores by the name of what is told.
    all_scores : list of Score
        The same, as one list.
    metrics : dict
        For the site and each variable, the name of its scores' metric.
    variables : list of str
        The biological variables that have any score: the target, then age, then sex.
    differences : list of Difference
        The tests between each two spaces.
    with_nuisance : list of str
        The feature sets in which a nuisance variable accounts for much of the target. Harmonizers are meant to remove
        that part, so it is no merit of the raw features.
    """

    def __init__(self, results: Results) -> None:
        self.source = site_source(results)
        self.scores = scores(results)
        self.all_scores = [score for told in self.scores.values() for score in told.values()]
        self.metrics = {score.variable: score.metric for score in self.all_scores}
        self.variables = [name for name in biological_variables(results.study) if name in self.metrics]
        self.differences = differences(results, self.scores)
        self._leads: dict[tuple[str, Space, Space], Difference] = {}
        for row in self.differences:
            if row.is_clear and row.is_large:
                self._leads[row.measure, *row.higher_first] = row
        self._target = results.study.any_target
        features = results.study.features
        self.with_nuisance = [name for name in features if _has_nuisance(results, name)]
        self._with_share = {name for name in features if _has_share_of_biology(results, name)}
        self._with_told_target = {name for name in features if holding(results, name).is_told}

    def lead(self, measure: str, space: Space, other: Space) -> Difference | None:
        """The test that shows that the space tells the site, or a variable, clearly better than the other does."""
        return self._leads.get((measure, space, other))

    def keeps_more(self, variable: str, space: Space, other: Space) -> bool:
        """Whether it clearly keeps more of a variable, both being taken as ``_counted_as`` says."""
        for claimant in self._counted_as(variable, space):
            if not any(self.lead(variable, claimant, rival) for rival in self._counted_as(variable, other)):
                return False
        return True

    def counted(self, space: Space) -> dict[str, Score]:
        """Its scores as the ranking counts them, which is without what ``_counted_as`` discounts."""
        counted = {}
        for name, score in self.scores.get(space, {}).items():
            lowest = min((self.scores[one][name] for one in self._counted_as(name, space)), key=lambda one: one.value)
            counted[name] = replace(lowest, is_given=score.is_given)
        return counted

    def signs(self, space: Space) -> Signs:
        told = self._told(space)
        has_share = space.features in self._with_share
        if any(score.surely_beats_chance or has_share for score in told):
            return Signs.FIRM
        # Where only another model tells the target, these scores cannot show that a harmonizer has lost it.
        is_told_otherwise = space.features in self._with_told_target and not self._told(space.raw)
        return Signs.WEAK if told or has_share or is_told_otherwise else Signs.NONE

    def _told(self, space: Space) -> list[Score]:
        return [score for name, score in self.counted(space).items() if name != SITE and score.beats_chance]

    def at_stake(self, space: Space) -> list[Score]:
        """Its scores for the variables that the raw features tell. Only in those could a loss show."""
        raw = self.biology(space.raw)
        if space.features in self.with_nuisance:
            raw.pop(str(self._target), None)
        return [score for name, score in self.biology(space).items() if name in raw and raw[name].beats_chance]

    def losses(self, space: Space) -> list[str]:
        """Those of these variables that the raw features clearly tell better, or whose whole interval lies above it."""
        lost = []
        for score in self.at_stake(space):
            raw = self.scores[space.raw][score.variable]
            if score.value < raw.low or self.lead(score.variable, space.raw, space):
                lost.append(score.variable)
        return lost

    def biology(self, space: Space) -> dict[str, Score]:
        """Its scores for all but the site."""
        return {name: score for name, score in self.scores.get(space, {}).items() if name != SITE}

    def _counted_as(self, variable: str, space: Space) -> list[Space]:
        """The space counts as the worst of these.

        A harmonizer that was given the variable counts as no better than the raw features. Raw features whose target
        goes with a nuisance count as no better than their best harmonizer, which has removed it.
        """
        score = self.biology(space).get(variable)
        if score and score.is_given and variable in self.biology(space.raw):
            return [space, space.raw]
        if variable == self._target and space == space.raw and space.features in self.with_nuisance:
            cleaned = [one for one in self.scores if one != space and one.raw == space and variable in self.scores[one]]
            if cleaned:
                return [space, max(cleaned, key=lambda one: self.scores[one][variable].value)]
        return [space]


def _has_nuisance(results: Results, features: str) -> bool:
    named = confounds_of(results, features, results.study.any_target)
    return any(row.variable in results.study.nuisance for row in named)


def _has_share_of_biology(results: Results, features: str) -> bool:
    """In the raw features' variance within sites. ``dp`` mode has nothing within sites, so any sign there counts."""
    target = results.study.any_target
    raw = {"features": features, "harmonization": NONE}
    if results.study.dp:
        accuracies = results.rows(Classification, **raw, target=target)
        is_told = any(row.balanced_accuracy_low > row.chance for row in accuracies)
        return is_told or any(map(is_significant, results.rows(Permanova, **raw, term=target)))
    if any(map(is_significant, results.rows(Permanova, **raw, term=target, adjusted_for=SITE))):
        return True
    shares = [row for row in results.rows(Variance, features=features) if SITE in row.adjusted_for.split("+")]
    return any(_is_beyond_chance(row) for row in shares if row.term in biological_variables(results.study))


def _is_beyond_chance(row: Variance) -> bool:
    """As if all columns were copies of one, in which a share varies most by chance. So the test is conservative."""
    from scipy.special import chdtrc  # here, so that nodes start without SciPy

    return bool(row.df and row.r2 and chdtrc(row.df, row.n * row.r2) <= ALPHA)


@dataclass(frozen=True)
class Candidate:
    """One feature set, raw or after one harmonizer, as the choice of a harmonizer sees it."""

    space: Space
    site: Identification
    """By the strongest of all probes, on people whom the harmonizer was not fitted on."""
    site_share: float | None
    """Site's adjusted R² in the test rows."""
    evidence: Evidence

    @property
    def harmonization(self) -> str:
        return self.space.harmonization

    @property
    def biology(self) -> dict[str, Score]:
        return self.evidence.biology(self.space)

    @property
    def excess(self) -> float:
        """How far above chance the site is found."""
        return self.site.accuracy - self.site.chance

    @property
    def losses(self) -> list[str]:
        return self.evidence.losses(self.space)

    def hides_more_than(self, other: "Candidate") -> bool:
        """Whether the site is found clearly less well than in the other."""
        return self.evidence.lead(SITE, other.space, self.space) is not None


def candidates(results: Results, features: str, evidence: Evidence) -> dict[str, Candidate]:
    """The raw features and each harmonizer that the leakage analysis has probed, which alone judges them fairly."""
    if evidence.source is not Source.LEAKAGE:
        return {}
    found = {}
    for space in evidence.scores:
        site = identification(results, *space) if space.features == features else None
        if site:
            shares = results.rows(Permanova, **space._asdict(), rows="test", term=SITE)
            found[space.harmonization] = Candidate(space, site, shares[0].adjusted_r2 if shares else None, evidence)
    return found
