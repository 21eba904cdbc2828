"""The ``leakage`` analysis: how identifiable the site is from the features, raw and after each harmonizer.

The harmonizer, the probe and the score each have their own rows. A harmonizer that was fitted on the probe's rows
would blind it by construction. A probe that succeeds proves a leak; one that fails proves nothing.
"""

import math
from asyncio import gather
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

import numpy as np
from pydantic import Field

from fedaudit.analyses.leakage.attributes import attributes, plan_attributes
from fedaudit.analyses.leakage.biology import biology, plan_biology
from fedaudit.analyses.leakage.demographics import demographics, plan_demographics
from fedaudit.analyses.leakage.membership import membership
from fedaudit.analyses.leakage.space import narrow_probes, plan_probed, probed
from fedaudit.analyses.leakage.tradeoff import plan_tradeoff, tradeoffs
from fedaudit.analyses.leakage.twins import plan_twin_test, twin_test
from fedaudit.analyses.leakage.wide import WIDE_PROBES, plan_wide_probes, wide_probes
from fedaudit.config.study import SITE
from fedaudit.disclosure.releases import Entries, Scope, allow, releases_of
from fedaudit.errors import listing
from fedaudit.federation.federation import Federation, once
from fedaudit.federation.jobs import Degenerate, side_by_side
from fedaudit.harmonizers.study import harmonizations, spaces
from fedaudit.protocol.selection import TEST_ROWS, disjoint_split
from fedaudit.protocol.wire import Array
from fedaudit.results.rows import TableRow
from fedaudit.stats.classifiers.classes import Problem, require_means
from fedaudit.stats.classifiers.models import Classifier
from fedaudit.stats.classifiers.predictions import (
    Predicting,
    allow_confusions,
    balanced,
    confusions,
    kept_confusion,
    labels,
    scored_sites,
    site_hits,
)
from fedaudit.stats.classifiers.scoring import Metrics, mean_recall, score_interval, strongest_of
from fedaudit.stats.classifiers.standins import plan_stand_ins
from fedaudit.stats.classifiers.training import MOMENTS, TRAINED_ON

INVERTED = "_inverted"
"""Ends the name of a probe that names the site which it finds least likely."""
_PURPOSE = "probes"
_INVERTED_PURPOSE = "inverted probes"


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
    """Empty where the sites counted only the people who were traced to them, or where they are very many."""
    trained_on: str | None = None
    """The training rows' ``moments``, ``stand-ins`` that were drawn from those, or the ``rows`` themselves."""
    is_estimate: bool = False
    """Stand-ins took the place of the other sites' means, so the accuracy is not that of a real classifier."""
    sizes: list[int] = Field(default_factory=list)
    """Each site's test rows."""

    def hits_and_sizes(self) -> tuple[Array, Array]:
        """For each site that was scored, the people who were traced to it, and its test rows."""
        sizes = np.array([n for n in self.sizes if n], float)
        recalls = np.array([recall for recall in self.recalls if recall is not None])
        return np.rint(recalls * sizes), sizes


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


@releases_of("leakage", version=2)
def _releases_of_version_2(scope: Scope) -> Entries:
    """The inverted probes, those on all columns, and the twin test."""
    for features in scope.study.features:
        yield from plan_twin_test(scope, features)
    for features, harmonization in spaces(scope.study):
        view = yield from plan_probed(scope, features, harmonization)
        query = {"view": view, "rows": TEST_ROWS, "purpose": _INVERTED_PURPOSE}
        yield allow(site_hits, {"values": (len(TRAINED_ON),)}, separately=True, times=1, **query)
        yield from plan_wide_probes(scope, view, harmonization)
        yield from plan_biology(scope, view)


async def leakage(federation: Federation) -> list[TableRow]:
    """Measure what the features tell of a person: their site, their biology, and that they took part.

    It also gives what the study's variables alone tell of the site, what hiding the site would cost in utility, and
    whether the sites differ in more than location and scale.
    """
    study = federation.study
    jobs: dict[str, Awaitable[Sequence[TableRow]]] = {}
    jobs["what the study's variables tell of the site"] = demographics(federation)
    for features in study.features:
        jobs[f"the membership measure of {features}"] = membership(federation, features)
        jobs[f"the trade-off of {features}"] = tradeoffs(federation, features)
        jobs[f"the twin test of {features}"] = twin_test(federation, features)
        for harmonization in harmonizations(study):
            space = f"{features} (harmonization {harmonization})"
            jobs[f"the leakage probe of {space}"] = site_probes(federation, features, harmonization)
            jobs[f"inferring age and sex from {space}"] = attributes(federation, features, harmonization)
            jobs[f"inferring biology from all columns of {space}"] = biology(federation, features, harmonization)
    return await side_by_side(federation, jobs)


def require_rows_to_probe(federation: Federation) -> None:
    """Raise ``Degenerate`` without test rows, or unless two sites are large enough to halve their training rows."""
    tested_sites = federation.sizes(TEST_ROWS)
    probed_sites = federation.sizes(disjoint_split(federation.study).train)
    if not tested_sites:
        raise Degenerate("there are no test rows")
    if len(probed_sites) < 2:
        raise Degenerate("fewer than two sites have enough training rows for the disjoint protocol")
    absent = [site for site in tested_sites if site not in probed_sites]
    if absent:
        federation.note(
            "site_not_probed", f"{listing(absent)} is too small to be a class of the leakage probe.", sites=absent
        )


@once
async def site_probes(federation: Federation, features: str, harmonization: str) -> list[Leakage]:
    """A row for each probe of the site, and last one for the strongest."""
    view = await probed(federation, features, harmonization)
    problem = Problem(view, disjoint_split(federation.study).train, SITE)
    require_means(federation, problem)
    about = {"features": features, "harmonization": harmonization, "protocol": "disjoint"}
    space = f"{features} (harmonization {harmonization})"
    wide_job = {f"the probes on all columns of {space}": _wide_rows(federation, problem, about)}
    narrow, wide = await gather(_narrow_rows(federation, problem, about, space), side_by_side(federation, wide_job))
    rows = [row for row in [*narrow, *wide] if isinstance(row, Leakage)]
    return [*rows, strongest(rows)]


async def _narrow_rows(
    federation: Federation, problem: Problem, about: Mapping[str, str], space: str
) -> list[TableRow]:
    """The classifiers on the components, as they are and inverted."""
    models = await narrow_probes(federation, about["features"], about["harmonization"])
    inverted_job = {f"the inverted probes of {space}": _inverted_rows(federation, problem, models, about)}
    counts, inverted = await gather(
        confusions(federation, problem.view, TEST_ROWS, SITE, _PURPOSE, list(models.values())),
        side_by_side(federation, inverted_job),
    )
    sites = labels(federation.study, SITE, models["lda"].classes)
    rows = [
        scored(balanced(confusion, SITE), sites, **about, probe=probe, trained_on=TRAINED_ON[probe])
        for probe, confusion in zip(models, counts, strict=True)
    ]
    return [*rows, *inverted]


async def _inverted_rows(
    federation: Federation, problem: Problem, models: Mapping[str, Classifier], about: Mapping[str, str]
) -> list[Leakage]:
    federation.require_approval(2)
    inverted = tuple(model.inverted() for model in models.values())
    query = Predicting(view=problem.view, rows=TEST_ROWS, purpose=_INVERTED_PURPOSE, models=inverted)
    answers = await federation.each(site_hits, query, sites=scored_sites(federation, TEST_ROWS, models["lda"].classes))
    rows = []
    for number, probe in enumerate(models):
        hits = {site: answer.values[number] for site, answer in answers.items()}
        names = {"probe": probe + INVERTED, "trained_on": TRAINED_ON[probe]}
        rows.append(_from_hits(federation, problem, hits, **about, **names))
    return rows


async def _wide_rows(federation: Federation, problem: Problem, about: Mapping[str, str]) -> list[Leakage]:
    found = await wide_probes(federation, about["features"], about["harmonization"])
    if found is None:
        return []
    rows = []
    for column, ending in enumerate(["", INVERTED]):
        for number, probe in enumerate(WIDE_PROBES):
            hits = {site: counts[number, column] for site, counts in found.by_site.items()}
            name = f"{probe}_estimate{ending}" if found.is_estimate else probe + ending
            row = _from_hits(federation, problem, hits, **about, probe=name, trained_on=MOMENTS)
            rows.append(row.model_copy(update={"is_estimate": found.is_estimate}))
    return rows


def _from_hits(federation: Federation, problem: Problem, hits: Mapping[str, float], **names: str) -> Leakage:
    """The row of one probe, from the people that it traced to their site at each site that was scored."""
    sites = labels(federation.study, SITE, list(federation.sizes(problem.rows)))
    tested = federation.sizes(TEST_ROWS)
    sizes = np.array([tested[site] if site in hits else 0 for site in sites])
    return _row(np.array([hits.get(site, 0) for site in sites]), sizes, sites, confusion=[], **names)


def scored(metrics: Metrics, labels: Sequence[str], **names: str) -> Leakage:
    """The row of one probe, from its confusion matrix over the sites ``labels``.

    ``names`` are the row's ``features``, ``harmonization``, ``protocol``, ``probe`` and ``trained_on``.
    """
    return _row(metrics.hits, metrics.support, labels, confusion=kept_confusion(SITE, metrics.counts), **names)


def _row(hits: Array, sizes: Array, labels: Sequence[str], **fields: Any) -> Leakage:
    is_tested = sizes > 0
    low, high = score_interval(hits[is_tested], sizes[is_tested])
    return Leakage(
        **fields,
        balanced_accuracy=mean_recall(hits[is_tested] / sizes[is_tested]),
        chance=1 / len(labels),
        balanced_accuracy_low=low,
        balanced_accuracy_high=high,
        n_test=sizes.sum(),
        labels=list(labels),
        recalls=[right / n if n else None for right, n in zip(hits, sizes, strict=True)],
        sizes=sizes.tolist(),
    )


def _interval_from_counts(probe: Leakage, z: float) -> tuple[float, float]:
    hits, sizes = probe.hits_and_sizes()
    return score_interval(hits, sizes, z)


def strongest(
    probes: Sequence[Leakage], interval_at: Callable[[Leakage, float], tuple[float, float]] = _interval_from_counts
) -> Identifiability:
    """The probe of the site with the highest balanced accuracy, with the interval of ``strongest_of``.

    Parameters
    ----------
    probes
        Classifiers of the same sites from the same features.
    interval_at
        Gives a probe's interval at a normal quantile. By default it is the score interval from each site's counts.
        ``dp`` mode has no such counts, and passes an interval that covers the noise.
    """
    best, low, high = strongest_of(probes, lambda probe: probe.balanced_accuracy, interval_at)
    # With shared noise, ``dp`` mode has only the mean of the recalls, and scores all sites.
    tested_sites = sum(recall is not None for recall in best.recalls) or len(best.labels)
    return Identifiability(
        **best.model_dump(exclude={"balanced_accuracy_low", "balanced_accuracy_high"}),
        balanced_accuracy_low=low,
        balanced_accuracy_high=high,
        probes=len(probes),
        bits=fano_bits(low, tested_sites),
        most_bits=math.log2(tested_sites),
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
