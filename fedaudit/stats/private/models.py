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
from fedaudit.stats.private.scoring import Classifier, Score, private_hits
from fedaudit.stats.private.sgd import logistic
from fedaudit.stats.private.sizes import Sizes
from fedaudit.stats.private.sketch import Centre

Name = tuple[str, str, str]
"""A harmonization, a target and a classifier."""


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
    federation: Federation, space: Centre, sizes: Sizes, train_share: float, test_share: float
) -> dict[Name, Score]:
    """Train and score three classifiers of the site, and three of the study's target if it has one.

    The three are LDA, logistic regression, and LDA after the location harmonization.

    Parameters
    ----------
    federation
        The consortium to ask.
    space
        Where people are unit vectors.
    sizes
        The noisy head counts.
    train_share, test_share
        The parts of the run's budget that a training row and a test row pay. They are different people, so each has
        a share of its own to spend.
    """
    target = federation.study.target
    # A training row pays four units for its site's mean, one for the scatter, and one for the regression of the site.
    # With a target, it also pays one for its level's mean, and one for the regression of the target.
    unit = train_share / (8 if target else 6)
    sites = await _site_classes(federation, space, sizes, sums_share=4 * unit, scatter_share=unit)
    problems = [sites]
    if target:
        problems.append(await _level_classes(federation, space, sizes, target, sites, unit))

    scoring_share = test_share / (3 * len(problems))
    jobs = [_train_and_score(federation, space, sizes, classes, unit, scoring_share) for classes in problems]
    scored: dict[Name, Score] = {}
    for of_problem in await gather(*jobs):
        scored.update(of_problem)
    return scored


async def _site_classes(
    federation: Federation, space: Centre, sizes: Sizes, *, sums_share: float, scatter_share: float
) -> _Classes:
    split = disjoint_split(federation.study)
    fit_sums, probe_sums, scatter = await gather(
        groups.sums(federation, space, split.harmonize, sums_share, by_level=False),
        groups.sums(federation, space, split.train, sums_share, by_level=False),
        groups.scatter(federation, space, TRAINING_ROWS, scatter_share),
    )
    fit_sums = fit_sums.sum(OVER_LEVELS)
    probe_sums = probe_sums.sum(OVER_LEVELS)
    n = sizes.training(OVER_LEVELS)
    n_fit, _ = sizes.of(FIT, OVER_LEVELS)
    n_probe, _ = sizes.of(PROBE, OVER_LEVELS)

    training_sums = Noisy(fit_sums.values + probe_sums.values, fit_sums.variance + probe_sums.variance)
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


async def _level_classes(
    federation: Federation, space: Centre, sizes: Sizes, target: str, sites: _Classes, share: float
) -> _Classes:
    sums = await groups.sums(federation, space, TRAINING_ROWS, share, by_level=True)
    n = sizes.training(OVER_SITES)
    means = discriminants.shrunk_means(sums.sum(OVER_SITES), n)
    # A level's mean moves by the shifts of the sites that its people are at.
    harmonized_means = means - sizes.mixture().T @ sites.shifts
    raw = _Moments(n, means, sites.raw.total)
    harmonized = _Moments(n, harmonized_means, sites.harmonized.total)
    return _Classes(target, raw, harmonized, sites.shifts)


async def _train_and_score(
    federation: Federation, space: Centre, sizes: Sizes, classes: _Classes, descent_share: float, scoring_share: float
) -> dict[Name, Score]:
    of_site = classes.target == SITE
    axis = OVER_LEVELS if of_site else OVER_SITES

    async def score(model: Linear, shifts: Array) -> Score:
        # Taking a site's shift off its rows is the same as taking the shift's score off its intercepts.
        offsets = model.offset - shifts @ model.weights
        query = Classifier(
            **vars(space),
            rows=TEST_ROWS,
            share=scoring_share,
            weights=model.weights,
            offsets=dict(zip(federation.sites, offsets, strict=True)),
            of_site=of_site,
        )
        hits = await groups.by_site(federation, private_hits, query)
        return Score(hits.sum(axis), *sizes.tested(axis))

    raw = classes.raw
    lda = raw.lda()
    regression = await logistic(federation, space, lda, raw.sizes, raw.total, descent_share, of_site=of_site)
    no_shifts = np.zeros_like(classes.shifts)
    return await gather_by_key(
        {
            (NONE, classes.target, "lda"): score(lda, no_shifts),
            (NONE, classes.target, "logistic"): score(regression, no_shifts),
            (LOCATION, classes.target, "lda"): score(classes.harmonized.lda(), classes.shifts),
        }
    )
