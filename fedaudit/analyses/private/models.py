"""The classifiers of ``dp`` mode, before and after a location harmonization, under the disjoint protocol."""

from asyncio import gather
from dataclasses import dataclass

import numpy as np

from fedaudit.analyses.moments import Linear
from fedaudit.analyses.private import discriminants, groups
from fedaudit.analyses.private.groups import Noisy
from fedaudit.analyses.private.scoring import Classifier, Score, private_hits
from fedaudit.analyses.private.sgd import logistic
from fedaudit.analyses.private.sketch import Centre, Space
from fedaudit.config.harmonizers import LOCATION, NONE
from fedaudit.config.study import SITE
from fedaudit.core.selection import TEST_ROWS, TRAINING_ROWS, disjoint_split
from fedaudit.core.wire import Array
from fedaudit.data.parts import PROBE_SHARE
from fedaudit.federation.federation import Federation

Name = tuple[str, str, str]
"""A harmonization, a target and a classifier."""


@dataclass(frozen=True)
class Sizes:
    """Noisy counts, as sites by levels."""

    everyone: Noisy
    test: Noisy
    test_fraction: float

    def training(self, axis: int) -> Array:
        return self.everyone.sum(axis).sizes * (1 - self.test_fraction)

    def tested(self, axis: int) -> tuple[Array, Array]:
        """Each class's test rows and their variance, from their own count and from the share that a hash picks."""
        everyone, own, f = self.everyone.sum(axis), self.test.sum(axis), self.test_fraction
        doubt = f**2 * everyone.variance + f * (1 - f) * everyone.sizes
        weight = doubt / (doubt + own.variance)
        variances = weight * own.variance
        return np.maximum(weight * own.values + (1 - weight) * f * everyone.sizes, np.sqrt(variances) + 0.5), variances


async def scores(
    federation: Federation, space: Centre, sizes: Sizes, train_share: float, test_share: float
) -> dict[Name, Score]:
    """Training and test rows are different people, so each has a share of its own to spend."""
    target, sites, split = federation.study.target, federation.sites, disjoint_split(federation.study)
    each = train_share / (8 if target else 6)
    fit, probe, scatter = await gather(
        groups.sums(federation, space, split.harmonize, 4 * each, by_level=False),
        groups.sums(federation, space, split.train, 4 * each, by_level=False),
        groups.by_site(federation, discriminants.private_scatter, Space(**vars(space), rows=TRAINING_ROWS, share=each)),
    )
    n = sizes.training(1)
    means = discriminants.shrunk_means(Noisy(fit.values + probe.values, 2 * fit.variance).sum(1), n)
    common = n @ means / n.sum()
    total = discriminants.covariance(scatter.sum(0), n.sum(), common)
    # The location harmonization: each site's offset, learnt from the half that trains no probe.
    shifts = discriminants.shrunk_means(fit.sum(1), n * (1 - PROBE_SHARE)) - common
    within = total - discriminants.between(means, n)
    left = discriminants.shrunk_means(
        Noisy(probe.values[:, 0] - (n * PROBE_SHARE)[:, None] * shifts, probe.variance), n * PROBE_SHARE
    )
    evened = within + discriminants.between(left, n)

    classes = {SITE: (n, means, left)}
    if target:
        by_level = await groups.sums(federation, space, TRAINING_ROWS, each, by_level=True)
        levels = discriminants.shrunk_means(by_level.sum(0), sizes.training(0))
        mixture = sizes.everyone.sizes / sizes.everyone.sizes.sum(axis=0)
        classes[target] = sizes.training(0), levels, levels - mixture.T @ shifts

    async def score(term: str, model: Linear, shift: Array) -> Score:
        query = Classifier(
            **vars(space),
            rows=TEST_ROWS,
            share=test_share / (3 * len(classes)),
            weights=model.weights,
            offsets=dict(zip(sites, model.offset - shift @ model.weights, strict=True)),
            sites=sites if term == SITE else None,
        )
        axis = int(term == SITE)
        return Score((await groups.by_site(federation, private_hits, query)).sum(axis), *sizes.tested(axis))

    async def tell(term: str, members: Array, raw: Array, harmonized: Array) -> dict[Name, Score]:
        lda = discriminants.discriminant(raw, members, total)
        models = {
            (NONE, term, "lda"): lda,
            (NONE, term, "logistic"): await logistic(
                federation, space, sites if term == SITE else None, lda, members, total, each
            ),
            (LOCATION, term, "lda"): discriminants.discriminant(harmonized, members, evened),
        }
        found = await gather(*(score(term, model, shifts * (name[0] == LOCATION)) for name, model in models.items()))
        return dict(zip(models, found, strict=True))

    told = await gather(*(tell(term, *moments) for term, moments in classes.items()))
    return {name: own for part in told for name, own in part.items()}
