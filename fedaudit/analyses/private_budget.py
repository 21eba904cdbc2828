"""How a private run's budget is divided among its head counts, its centres and its analyses."""

from collections.abc import Iterable

from fedaudit.analyses.private_form import BudgetItem, PrivateAnalysis
from fedaudit.config.study import Study
from fedaudit.disclosure.dp.calibration import run_strength
from fedaudit.protocol.wire import Array
from fedaudit.stats.private.forecast import Forecast

_WEIGHT_OF_COUNTS = 5
"""Each site's people at each level. Every analysis needs them."""
_WEIGHT_OF_CENTRES = 12
"""The centre of each feature set, which every analysis needs too."""


class Division:
    """The shares of a run's μ². They add up to 1.

    Parameters
    ----------
    study, analyses
        What the run does.
    saving
        The factor by which sharing lowers the variance of the noise on a total. It is 1 with local noise.

    Attributes
    ----------
    counts : float
        For counting everyone.
    part_counts : dict
        For counting each part of the split. These come out of the items' shares.
    centre : float
        For finding one feature set's centre.
    items : dict
        For each item that the analyses need, its share for one feature set.
    """

    def __init__(self, study: Study, analyses: Iterable[PrivateAnalysis], saving: float) -> None:
        self._study = study
        self._saving = saving
        weights = {}
        for item in (analysis.budget for analysis in analyses):
            # What gains nothing from sharing takes a part of what the others gain.
            weights[item] = item.weight * saving ** (1 / 3) if item.rests_on_own_answers else item.weight
        total = _WEIGHT_OF_COUNTS + _WEIGHT_OF_CENTRES + sum(weights.values())
        feature_sets = len(study.features)
        self.counts = _WEIGHT_OF_COUNTS / total
        self.centre = _WEIGHT_OF_CENTRES / total / feature_sets
        self.items = {item: weight / total / feature_sets for item, weight in weights.items()}
        self.part_counts: dict[str, float] = {}
        for item, weight in weights.items():
            for part, fraction in item.part_counts.items():
                self.part_counts[part] = self.part_counts.get(part, 0) + fraction * weight / total

    def after_centre(self, spent: float) -> dict[BudgetItem, float]:
        """The items' shares for a feature set whose centre has cost this much. They make up for the difference."""
        factor = 1 + (self.centre - spent) / sum(self.items.values())
        return {item: factor * share for item, share in self.items.items()}

    def forecast(self, sizes: Array) -> Forecast:
        """What to expect of sites of these sizes."""
        study = self._study
        assert study.dp
        levels = len(study.levels(study.target)) or 1
        return Forecast(sizes, levels, run_strength(study.dp), self._saving, self.counts, self.centre)
