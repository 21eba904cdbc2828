"""The classifiers of ``dp`` mode, before and after a location harmonization, under the disjoint protocol."""

from asyncio import gather

from fedaudit.config.harmonizers import LOCATION, NONE
from fedaudit.config.study import SITE
from fedaudit.federation.federation import Federation
from fedaudit.inputs.parts import FIT, PROBE
from fedaudit.protocol.selection import TEST_ROWS, TRAINING_ROWS, disjoint_split
from fedaudit.protocol.wire import Array
from fedaudit.stats.private import discriminants, groups
from fedaudit.stats.private.discriminants import Linear
from fedaudit.stats.private.groups import Noisy
from fedaudit.stats.private.scoring import Classifier, Score, private_hits
from fedaudit.stats.private.sgd import logistic
from fedaudit.stats.private.sizes import Sizes
from fedaudit.stats.private.sketch import Centre

Name = tuple[str, str, str]
"""A harmonization, a target and a classifier."""


async def scores(
    federation: Federation, space: Centre, sizes: Sizes, train_share: float, test_share: float
) -> dict[Name, Score]:
    """Training and test rows are different people, so each has a share of its own to spend."""
    target, sites, split = federation.study.target, federation.sites, disjoint_split(federation.study)
    each = train_share / (8 if target else 6)
    fit, probe, scatter = await gather(
        groups.sums(federation, space, split.harmonize, 4 * each, by_level=False),
        groups.sums(federation, space, split.train, 4 * each, by_level=False),
        groups.scatter(federation, space, TRAINING_ROWS, each),
    )
    n, fitted, probed = sizes.training(1), sizes.of(FIT, 1)[0], sizes.of(PROBE, 1)[0]
    means = discriminants.shrunk_means(Noisy(fit.values + probe.values, 2 * fit.variance).sum(1), n)
    common = n @ means / n.sum()
    total = discriminants.covariance(scatter, n.sum(), common)
    # The location harmonization: each site's offset, learnt from the half that trains no probe.
    shifts = discriminants.shrunk_means(fit.sum(1), fitted) - common
    within = total - discriminants.between(means, n)
    left = discriminants.shrunk_means(Noisy(probe.values[:, 0] - probed[:, None] * shifts, probe.variance), probed)
    evened = within + discriminants.between(left, n)

    classes = {SITE: (n, means, left)}
    if target:
        by_level = await groups.sums(federation, space, TRAINING_ROWS, each, by_level=True)
        levels = discriminants.shrunk_means(by_level.sum(0), sizes.training(0))
        classes[target] = sizes.training(0), levels, levels - sizes.mixture().T @ shifts

    async def score(term: str, model: Linear, shift: Array) -> Score:
        query = Classifier(
            **vars(space),
            rows=TEST_ROWS,
            share=test_share / (3 * len(classes)),
            weights=model.weights,
            offsets=dict(zip(sites, model.offset - shift @ model.weights, strict=True)),
            of_site=term == SITE,
        )
        axis = int(term == SITE)
        return Score((await groups.by_site(federation, private_hits, query)).sum(axis), *sizes.tested(axis))

    async def tell(term: str, members: Array, raw: Array, harmonized: Array) -> dict[Name, Score]:
        lda = discriminants.discriminant(raw, members, total)
        models = {
            (NONE, term, "lda"): lda,
            (NONE, term, "logistic"): await logistic(
                federation, space, lda, members, total, each, of_site=term == SITE
            ),
            (LOCATION, term, "lda"): discriminants.discriminant(harmonized, members, evened),
        }
        found = await gather(*(score(term, model, shifts * (name[0] == LOCATION)) for name, model in models.items()))
        return dict(zip(models, found, strict=True))

    told = await gather(*(tell(term, *moments) for term, moments in classes.items()))
    return {name: own for part in told for name, own in part.items()}
