"""The ``leakage`` analysis: how identifiable the site is from the features, raw and after each harmonizer.

The harmonizer, the probe and the score each have their own rows. A harmonizer that was fitted on the probe's rows
would blind it by construction. A probe that succeeds proves a leak; one that fails proves nothing.
"""

import math
from collections.abc import Awaitable, Callable, Sequence

import numpy as np

from fedaudit.analyses.leakage.attributes import attributes, plan_attributes
from fedaudit.analyses.leakage.demographics import demographics, plan_demographics
from fedaudit.analyses.leakage.membership import membership
from fedaudit.analyses.leakage.space import plan_probed, probed
from fedaudit.analyses.leakage.tradeoff import plan_tradeoff, tradeoffs
from fedaudit.config.study import SITE
from fedaudit.disclosure.releases import Entries, Scope
from fedaudit.errors import listing
from fedaudit.federation.federation import Federation
from fedaudit.federation.jobs import Degenerate, side_by_side
from fedaudit.harmonizers.study import harmonizations, spaces
from fedaudit.protocol.selection import TEST_ROWS, disjoint_split
from fedaudit.results.rows import TableRow
from fedaudit.stats.classifiers.classes import Problem
from fedaudit.stats.classifiers.predictions import allow_confusions, balanced, confusions, labels
from fedaudit.stats.classifiers.scoring import Metrics, simultaneous_z
from fedaudit.stats.classifiers.standins import plan_stand_ins
from fedaudit.stats.classifiers.training import TRAINED_ON, trained

_PURPOSE = "probes"


class Leakage(TableRow):
    """One probe, which takes all sites to be equally likely. The interval is at 95 %."""

    table = "leakage"
    features: str
    harmonization: str
    protocol: str
    probe: str
    balanced_accuracy: float
    chance: float
    balanced_accuracy_low: float
    balanced_accuracy_high: float
    n_test: int
    labels: list[str]
    recalls: list[float | None]
    """None for a site without test rows."""
    confusion: list[list[int]]
    trained_on: str | None = None
    """The training rows' ``moments``, ``stand-ins`` that were drawn from those, or the ``rows`` themselves."""


class Identifiability(Leakage):
    """The strongest probe. Its interval allows for having picked it."""

    table = "identifiability"
    probes: int
    """How many it was picked from."""
    bits: float
    """A lower bound on what one person's features tell of their site, at the interval's confidence."""
    most_bits: float
    """What naming the site outright tells."""


def releases(scope: Scope) -> Entries:
    yield from plan_demographics(scope)
    for features, harmonization in spaces(scope.study):
        view = yield from plan_probed(scope, features, harmonization)
        yield from plan_stand_ins(scope, Problem(view, disjoint_split(scope.study).train, SITE))
        yield allow_confusions(scope.study, view, TEST_ROWS, SITE, _PURPOSE, len(TRAINED_ON))
        yield from plan_attributes(scope, view)
        yield from plan_tradeoff(scope, view)


async def leakage(federation: Federation) -> list[TableRow]:
    """Measure what the features tell of a person: their site, their age and sex, and that they took part.

    It also gives what the study's variables alone tell of the site, and what hiding the site would cost in utility.

    Raises
    ------
    Degenerate
        If there are no test rows, or fewer than two sites are large enough to halve their training rows.
    """
    study = federation.study
    tested_sites = federation.sizes(TEST_ROWS)
    probed_sites = federation.sizes(disjoint_split(study).train)
    if not tested_sites:
        raise Degenerate("there are no test rows")
    if len(probed_sites) < 2:
        raise Degenerate("fewer than two sites have enough training rows for the disjoint protocol")
    absent = [site for site in tested_sites if site not in probed_sites]
    if absent:
        federation.note(
            "site_not_probed", f"{listing(absent)} is too small to be a class of the leakage probe.", sites=absent
        )

    jobs: dict[str, Awaitable[Sequence[TableRow]]] = {}
    jobs["what the study's variables tell of the site"] = demographics(federation)
    for features in study.features:
        jobs[f"the membership measure of {features}"] = membership(federation, features)
        jobs[f"the trade-off of {features}"] = tradeoffs(federation, features)
        for harmonization in harmonizations(study):
            space = f"{features} (harmonization {harmonization})"
            jobs[f"the leakage probe of {space}"] = _probes(federation, features, harmonization)
            jobs[f"inferring age and sex from {space}"] = attributes(federation, features, harmonization)
    return await side_by_side(federation, jobs)


async def _probes(federation: Federation, features: str, harmonization: str) -> list[TableRow]:
    """A row for each classifier of the site, and one for the strongest."""
    view = await probed(federation, features, harmonization)
    problem = Problem(view, disjoint_split(federation.study).train, SITE)
    models = await trained(federation, problem, equal_priors=True)
    counts = await confusions(federation, view, TEST_ROWS, SITE, _PURPOSE, models)
    sites = labels(federation.study, SITE, models[0].classes)
    rows = [
        scored(
            balanced(confusion, SITE),
            sites,
            features=features,
            harmonization=harmonization,
            protocol="disjoint",
            probe=probe,
            trained_on=TRAINED_ON[probe],
        )
        for probe, confusion in zip(TRAINED_ON, counts, strict=True)
    ]
    return [*rows, strongest(rows)]


def scored(metrics: Metrics, labels: Sequence[str], **names: str) -> Leakage:
    """The row of one probe, from its confusion matrix over the sites ``labels``.

    ``names`` are the row's ``features``, ``harmonization``, ``protocol``, ``probe`` and ``trained_on``.
    """
    low, high = metrics.balanced_interval
    recalls = [hits / n if n else None for hits, n in zip(metrics.hits, metrics.support, strict=True)]
    return Leakage(
        **names,
        balanced_accuracy=metrics.balanced_accuracy,
        chance=1 / len(labels),
        balanced_accuracy_low=low,
        balanced_accuracy_high=high,
        n_test=metrics.support.sum(),
        labels=list(labels),
        recalls=recalls,
        confusion=metrics.counts.tolist(),
    )


def _interval_from_counts(probe: Leakage, z: float) -> tuple[float, float]:
    return Metrics(np.array(probe.confusion, float)).balanced_interval_at(z)


def strongest(
    probes: Sequence[Leakage], interval_at: Callable[[Leakage, float], tuple[float, float]] = _interval_from_counts
) -> Identifiability:
    """The probe with the highest balanced accuracy, with an interval that allows for having picked it.

    The best of several probes looks better than it is. Bonferroni's intervals hold for all probes at once, so the
    largest of their lower ends and the largest of their upper ends enclose the true accuracy of the strongest.

    Parameters
    ----------
    probes
        Classifiers of the same sites from the same features. The first of equally good ones is picked.
    interval_at
        Gives a probe's interval at a normal quantile. By default it is the score interval from the confusion matrix.
        ``dp`` mode has no such matrix, and passes an interval that covers the noise.
    """
    best = max(probes, key=lambda probe: probe.balanced_accuracy)
    z = simultaneous_z(len(probes))
    low, high = np.max([interval_at(probe, z) for probe in probes], axis=0)
    scored_sites = round(1 / best.chance)
    return Identifiability(
        **best.model_dump(exclude={"balanced_accuracy_low", "balanced_accuracy_high"}),
        balanced_accuracy_low=low,
        balanced_accuracy_high=high,
        probes=len(probes),
        bits=fano_bits(low, scored_sites),
        most_bits=math.log2(scored_sites),
    )


def fano_bits(accuracy: float, classes: int) -> float:
    """The least mutual information, in bits, with which equally likely classes can be told apart so accurately.

    For k classes and the accuracy a, Fano's inequality gives log₂ k + a log₂ a + (1 − a) log₂((1 − a) / (k − 1)).

    Examples
    --------
    >>> fano_bits(1.0, 4)
    2.0
    >>> fano_bits(0.25, 4)
    0.0

    References
    ----------
    Cover and Thomas (2006). Elements of Information Theory, 2nd edition, section 2.10.
    """
    if classes < 2 or accuracy <= 1 / classes:
        return 0.0
    error = 1 - accuracy
    return math.log2(classes * accuracy**accuracy * (error / (classes - 1)) ** error)
