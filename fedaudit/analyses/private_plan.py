"""What a private study could find, from the sites' sizes alone. It touches no data and spends nothing."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from fedaudit.analyses.classifiers.private_rows import MODELS_BUDGET
from fedaudit.analyses.permanova.private.design import MODEST, Design
from fedaudit.analyses.permanova.private.rows import BUDGET as PERMANOVA_BUDGET
from fedaudit.analyses.permanova.significance import ALPHA
from fedaudit.analyses.private_budget import Division
from fedaudit.analyses.registry import chosen_analyses, private_forms
from fedaudit.config.study import Study
from fedaudit.inputs.participants import TEST
from fedaudit.protocol.wire import Array
from fedaudit.results.words import percent
from fedaudit.stats.classifiers.scoring import Z
from fedaudit.stats.private.forecast import Forecast
from fedaudit.stats.private.groups import OVER_LEVELS, Noisy
from fedaudit.stats.private.models import SAVING_WORTH_THE_RECALLS, Shares
from fedaudit.stats.private.scoring import AnyScore, PooledScore, Score
from fedaudit.stats.private.sizes import Sizes

POWER = 0.8
_EFFECTS = np.geomspace(0.001, 0.9, 120)
"""The values of R² among which the smallest detectable one is sought."""
_WIDEST_USEFUL_MARGIN = 0.15
"""A classifier whose accuracy is less certain than this tells little."""
_LARGEST_USEFUL_EFFECT = 0.25
"""Few features have a larger site effect, so a PERMANOVA that needs one will seldom find anything."""


@dataclass(frozen=True)
class Outlook:
    """The forecast for one feature set. A field is None if the study lacks its analysis."""

    site_effect: float | None
    """The smallest adjusted R² of site that would probably be found to outweigh a target without effect."""
    site_sd: float | None
    """The SD that noise would give the estimate of that effect."""
    probe_margin: float | None
    """How far above chance a probe of the site must score for its interval to clear chance."""


def outlook(study: Study, sizes: Sequence[int], width: int, saving: float) -> Outlook:
    """The forecast for a study with ``[dp]``, whose feature sets have ``width`` columns.

    ``saving`` is the factor by which sharing lowers the variance of the noise on a total.
    """
    division = Division(study, [private_forms()[name] for name in chosen_analyses(study)], saving)
    forecast = division.forecast(np.array(sizes, float))
    effect = sd = margin = None
    if PERMANOVA_BUDGET in division.items:
        effect, sd = _detectable_effect(forecast, division.items[PERMANOVA_BUDGET], width)
    if MODELS_BUDGET in division.items:
        margin = _probe_margin(study, forecast, division)
    return Outlook(effect, sd, margin)


def describe_outlook(study: Study, sizes: Sequence[int], width: int, saving: float) -> Iterator[str]:
    """The forecast in words, with the analyses that are not worth their share."""
    expected = outlook(study, sizes, width, saving)
    if expected.site_effect is not None:
        yield f"permanova: {_describe_effect(expected)}"
        if expected.site_effect > _LARGEST_USEFUL_EFFECT:
            yield "It is hardly worth its share. Raise ε, audit fewer feature sets, or share the noise."
    if expected.probe_margin is None:
        return
    chance = 1 / len(sizes)
    yield (
        f"classifiers and leakage: a probe must tell the site for {percent(min(chance + expected.probe_margin, 1))} of "
        f"people to be sure of beating chance, which is {percent(chance)}. Noise in training lowers its score."
    )
    if expected.probe_margin > _WIDEST_USEFUL_MARGIN:
        yield "They are not worth their share."
        if expected.site_effect is not None:
            alone = outlook(study.model_copy(update={"analyses": ("permanova",)}), sizes, width, saving)
            yield f'With analyses = ["permanova"]: {_describe_effect(alone)}'


def _describe_effect(expected: Outlook) -> str:
    assert expected.site_effect is not None and expected.site_sd is not None
    if math.isinf(expected.site_effect):
        return "the noise could hide a site effect of any size."
    return (
        f"a site effect of {percent(expected.site_effect)} (adjusted R²) or more gets its verdict in about "
        f"{POWER:.0%} of runs, and is estimated to ± {100 * Z * expected.site_sd:.1f} points."
    )


def _detectable_effect(forecast: Forecast, share: float, width: int) -> tuple[float, float]:
    """The smallest effect that is significant and clears the target's interval, and the SD of its estimate."""
    columns = Design.best(forecast, share, width, MODEST).columns
    n = forecast.sizes.sum()
    for r2 in _EFFECTS:
        design = Design.best(forecast, share, width, max(r2, MODEST), columns)
        sd = math.hypot(design.site_sd(r2), r2 * (1 - r2) * design.space_error(r2, rank=4))
        # The null of the p-value is cautious: it allows for about half of the variance in one direction.
        sd_without_effect = math.hypot(design.site_sd(0), 0.5 * math.sqrt(2 * (len(forecast.sizes) - 1)) / n)
        significant = NormalDist().inv_cdf(1 - ALPHA) * sd_without_effect
        above_target = Z * math.hypot(design.site_sd(r2), r2 * (1 - r2) * design.space_error(r2), design.target_sd(0))
        if r2 >= max(significant, above_target) + NormalDist().inv_cdf(POWER) * sd:
            return float(r2), sd
    return math.inf, math.inf


def _probe_margin(study: Study, forecast: Forecast, division: Division) -> float:
    """The upper half of the interval of a probe that scores at chance."""
    by_level: Array = np.outer(forecast.sizes, np.full(forecast.levels, 1 / forecast.levels))
    everyone = Noisy(by_level, forecast.own_noise(division.counts))
    counted = Noisy(study.test_fraction * by_level, forecast.own_noise(division.part_counts[TEST]))
    tested, variances = Sizes(everyone, {TEST: counted}, study.test_fraction).tested(OVER_LEVELS)
    share = (1 - MODELS_BUDGET.part_counts[TEST]) * division.items[MODELS_BUDGET]
    for_hits = Shares.of(share, share, bool(study.target), forecast.saving).site_hits

    chance = 1 / len(tested)
    score: AnyScore
    if forecast.saving < SAVING_WORTH_THE_RECALLS:
        score = Score(Noisy((2 * chance - 1) * tested, forecast.own_noise(for_hits)), tested, variances)
    else:
        score = PooledScore(Noisy(np.zeros(2), forecast.total_noise(for_hits)), tested, variances)
    return score.mean(balanced=True).high - chance
