"""The classifiers of ``dp`` mode, before and after a location harmonization, under the disjoint protocol."""

from asyncio import gather
from dataclasses import dataclass

import numpy as np

from fedaudit.config.harmonizers import LOCATION, NONE
from fedaudit.config.study import SITE
from fedaudit.federation.federation import Federation
from fedaudit.inputs.parts import FIT, PROBE
from fedaudit.protocol.selection import TEST_ROWS, TRAINING_ROWS, disjoint_split
from fedaudit.protocol.wire import Array
from fedaudit.stats.gathering import gather_by_key
from fedaudit.stats.private import discriminants, groups
from fedaudit.stats.private.discriminants import Linear
from fedaudit.stats.private.groups import OVER_LEVELS, OVER_SITES, Noisy
from fedaudit.stats.private.scoring import (
    AnyScore,
    Classifier,
    PooledScore,
    Score,
    WeighedClassifier,
    private_gains,
    private_hits,
)
from fedaudit.stats.private.sgd import logistic
from fedaudit.stats.private.sizes import Sizes
from fedaudit.stats.private.space import Ball

Name = tuple[str, str, str]
"""A harmonization, a target and a classifier."""


COLUMNS = 32
"""The most columns of the projection that classifiers work in."""
SAVING_WORTH_THE_RECALLS = 6
"""From about this saving on, one masked total tells a classifier's accuracy better than each site's own count does."""
FOR_THE_HALVES = 0.4
"""Of the sites' sums' budget. The rest is for the sums over both halves at once, which get one noise and not two."""
_MODELS = 3
_TIGHTER = 0.75
"""Classifiers clip at this share of the radius. Longer rows rise further above the noise."""


@dataclass(frozen=True)
class Shares:
    """The part of the run's budget that each kind of question costs."""

    site_sums: float
    total: float
    """For each total over the training rows: the scatter, the levels' sums, and all steps of one regression."""
    site_hits: float
    level_hits: float

    @classmethod
    def of(cls, training: float, test: float, has_target: bool, saving: float) -> "Shares":
        """Divide what a training row and a test row may spend.

        ``saving`` is the factor by which sharing lowers the variance of the noise on a total. Totals then take less,
        and leave more for the answers that are a site's own.
        """
        weight_of_total = saving**-0.5
        totals = 4 if has_target else 2
        unit = training / (4 + totals * weight_of_total)
        site_hits = test / (_MODELS * (1 + weight_of_total if has_target else 1))
        return cls(4 * unit, weight_of_total * unit, site_hits, weight_of_total * site_hits)


@dataclass(frozen=True)
class _Moments:
    """What LDA needs to know of some classes."""

    sizes: Array
    means: Array
    total: Array
    """The covariance of all classes together."""

    def lda(self) -> Linear:
        return discriminants.discriminant(self.means, self.sizes, self.total)


@dataclass(frozen=True)
class _Classes:
    """The sites or the levels of the target, before and after the location harmonization."""

    target: str
    raw: _Moments
    harmonized: _Moments
    shifts: Array
    """What the harmonization takes off each site's rows."""


async def scores(
    federation: Federation, ball: Ball, sizes: Sizes, train_share: float, test_share: float
) -> dict[Name, AnyScore]:
    """Train and score three classifiers of the site, and three of the study's target if it has one.

    The three are LDA, logistic regression, and LDA after the location harmonization.

    Parameters
    ----------
    federation
        The consortium to ask.
    ball
        Where rows are clipped.
    sizes
        The noisy head counts.
    train_share, test_share
        The parts of the run's budget that a training row and a test row pay. They are different people, so each has
        a share of its own to spend.
    """
    target = federation.study.target
    ball = ball.narrowed(COLUMNS).scaled(_TIGHTER)
    shares = Shares.of(train_share, test_share, bool(target), federation.noise_saving)
    sites = await _site_classes(federation, ball, sizes, sums_share=shares.site_sums, scatter_share=shares.total)
    jobs = [_train_and_score(federation, ball, sizes, sites, shares.total, shares.site_hits)]
    if target:
        levels = await _level_classes(federation, ball, sizes, target, sites, shares.total)
        jobs.append(_train_and_score(federation, ball, sizes, levels, shares.total, shares.level_hits))
    scored: dict[Name, AnyScore] = {}
    for of_problem in await gather(*jobs):
        scored.update(of_problem)
    return scored


async def _site_classes(
    federation: Federation, ball: Ball, sizes: Sizes, *, sums_share: float, scatter_share: float
) -> _Classes:
    split = disjoint_split(federation.study)
    whole_sums, fit_sums, probe_sums, scatter = await gather(
        groups.site_sums(federation, ball, TRAINING_ROWS, (1 - FOR_THE_HALVES) * sums_share, by_level=False),
        groups.site_sums(federation, ball, split.harmonize, FOR_THE_HALVES * sums_share, by_level=False),
        groups.site_sums(federation, ball, split.train, FOR_THE_HALVES * sums_share, by_level=False),
        groups.scatter(federation, ball, TRAINING_ROWS, scatter_share),
    )
    # The halves must add up to the whole. Each of the three gives way by its share of the noise.
    whole_sums, fit_sums, probe_sums = (sums.sum(OVER_LEVELS) for sums in (whole_sums, fit_sums, probe_sums))
    gap = whole_sums.values - fit_sums.values - probe_sums.values
    noise_on_gap = whole_sums.variance + fit_sums.variance + probe_sums.variance
    training_sums = _moved(whole_sums, -gap, noise_on_gap)
    fit_sums = _moved(fit_sums, gap, noise_on_gap)
    probe_sums = _moved(probe_sums, gap, noise_on_gap)
    n = sizes.training(OVER_LEVELS)
    n_fit, _ = sizes.of(FIT, OVER_LEVELS)
    n_probe, _ = sizes.of(PROBE, OVER_LEVELS)

    means = discriminants.shrunk_means(training_sums, n)
    common = n @ means / n.sum()
    total = discriminants.covariance(scatter, n.sum(), common)

    # The harmonization learns each site's offset from one half of the training rows. The probe learns from the other
    # half what is left of the sites' differences.
    shifts = discriminants.shrunk_means(fit_sums, n_fit) - common
    harmonized_sums = Noisy(probe_sums.values - n_probe[:, None] * shifts, probe_sums.variance)
    harmonized_means = discriminants.shrunk_means(harmonized_sums, n_probe)
    within = total - discriminants.between(means, n)
    harmonized_total = within + discriminants.between(harmonized_means, n)
    return _Classes(SITE, _Moments(n, means, total), _Moments(n, harmonized_means, harmonized_total), shifts)


def _moved(sums: Noisy, gap: Array, noise_on_gap: float) -> Noisy:
    weight = sums.variance / noise_on_gap
    return Noisy(sums.values + weight * gap, (1 - weight) * sums.variance)


async def _level_classes(
    federation: Federation, ball: Ball, sizes: Sizes, target: str, sites: _Classes, share: float
) -> _Classes:
    sums = await groups.level_sums(federation, ball, TRAINING_ROWS, share)
    n = sizes.training(OVER_SITES)
    means = discriminants.shrunk_means(sums, n)
    # A level's mean moves by the shifts of the sites that its people are at.
    harmonized_means = means - sizes.mixture().T @ sites.shifts
    raw = _Moments(n, means, sites.raw.total)
    harmonized = _Moments(n, harmonized_means, sites.harmonized.total)
    return _Classes(target, raw, harmonized, sites.shifts)


async def _train_and_score(
    federation: Federation, ball: Ball, sizes: Sizes, classes: _Classes, descent_share: float, scoring_share: float
) -> dict[Name, AnyScore]:
    of_site = classes.target == SITE

    async def score(model: Linear, shifts: Array) -> AnyScore:
        # Taking a site's shift off its rows is the same as taking the shift's score off its intercepts.
        offsets = model.offset - shifts @ model.weights
        query = Classifier(
            **vars(ball),
            rows=TEST_ROWS,
            share=scoring_share,
            weights=model.weights,
            offsets=dict(zip(federation.sites, offsets, strict=True)),
            of_site=of_site,
        )
        return await _score(federation, query, sizes)

    raw = classes.raw
    lda = raw.lda()
    regression = await logistic(federation, ball, lda, raw.sizes, raw.total, descent_share, of_site=of_site)
    no_shifts = np.zeros_like(classes.shifts)
    return await gather_by_key(
        {
            (NONE, classes.target, "lda"): score(lda, no_shifts),
            (NONE, classes.target, "logistic"): score(regression, no_shifts),
            (LOCATION, classes.target, "lda"): score(classes.harmonized.lda(), classes.shifts),
        }
    )


async def _score(federation: Federation, query: Classifier, sizes: Sizes) -> AnyScore:
    """Score one classifier on the test rows. Sites give up their own recalls where a total has much less noise."""
    if not query.of_site:
        return Score(await groups.total(federation, private_hits, query), *sizes.tested(OVER_SITES))
    tested, variances = sizes.tested(OVER_LEVELS)
    if federation.noise_saving < SAVING_WORTH_THE_RECALLS:
        hits = await groups.by_site(federation, private_hits, query)
        return Score(hits.sum(OVER_LEVELS), tested, variances)
    weights = dict(zip(federation.sites, PooledScore.site_weights(tested).tolist(), strict=True))
    weighed = WeighedClassifier(**vars(query), site_weights=weights)
    return PooledScore(await groups.total(federation, private_gains, weighed), tested, variances)
