"""The ``leakage`` analysis: how identifiable the site is from the features, raw and after each harmonizer.

The harmonizer, the probe and the score each have their own rows. A harmonizer that was fitted on the probe's rows
would blind it by construction. A probe that succeeds proves a leak; one that fails proves nothing.
"""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import Any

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
from fedaudit.stats.classifiers.scoring import Metrics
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
    for features, name in spaces(scope.study):
        view = yield from plan_probed(scope, features, name)
        yield from plan_stand_ins(scope, Problem(view, disjoint_split(scope.study).train, SITE))
        yield allow_confusions(scope.study, view, TEST_ROWS, SITE, _PURPOSE, len(TRAINED_ON))
        yield from plan_attributes(scope, view)
        yield from plan_tradeoff(scope, view)


async def leakage(federation: Federation) -> list[TableRow]:
    study, rows = federation.study, disjoint_split(federation.study).train
    if not federation.sizes(TEST_ROWS):
        raise Degenerate("there are no test rows")
    if len(federation.sizes(rows)) < 2:
        raise Degenerate("fewer than two sites have enough training rows for the disjoint protocol")
    if absent := [site for site in federation.sizes(TEST_ROWS) if site not in federation.sizes(rows)]:
        federation.note(
            "site_not_probed", f"{listing(absent)} is too small to be a class of the leakage probe.", sites=absent
        )
    jobs: dict[str, Any] = {"what the study's variables tell of the site": demographics(federation)}
    for features in study.features:
        jobs[f"the membership measure of {features}"] = membership(federation, features)
        jobs[f"the trade-off of {features}"] = tradeoffs(federation, features)
        for name in harmonizations(study):
            jobs[f"the leakage probe of {features} (harmonization {name})"] = _probe(federation, features, name)
            jobs[f"inferring age and sex from {features} (harmonization {name})"] = attributes(
                federation, features, name
            )
    return await side_by_side(federation, jobs)


async def _probe(federation: Federation, features: str, name: str) -> list[TableRow]:
    problem = Problem(await probed(federation, features, name), disjoint_split(federation.study).train, SITE)
    models = await trained(federation, problem, equal_priors=True)
    counts = await confusions(federation, problem.view, TEST_ROWS, SITE, _PURPOSE, models)
    sites = labels(federation.study, SITE, models[0].classes)
    about = {"features": features, "harmonization": name, "protocol": "disjoint"}
    rows = [
        scored(balanced(own, SITE), sites, **about, probe=probe, trained_on=TRAINED_ON[probe])
        for probe, own in zip(TRAINED_ON, counts, strict=True)
    ]
    return [*rows, strongest(rows)]


def scored(metrics: Metrics, labels: Sequence[str], **names: str) -> Leakage:
    """``names`` are the features, the harmonization, the protocol, the probe and what it was trained on."""
    low, high = metrics.balanced_interval
    hits, support = np.diag(metrics.counts), metrics.support
    return Leakage(
        **names,
        balanced_accuracy=metrics.balanced_accuracy,
        chance=1 / len(labels),
        balanced_accuracy_low=low,
        balanced_accuracy_high=high,
        n_test=support.sum(),
        labels=list(labels),
        recalls=[right / n if n else None for right, n in zip(hits, support, strict=True)],
        confusion=metrics.counts.tolist(),
    )


def strongest(probes: Sequence[Leakage]) -> Identifiability:
    """Bonferroni intervals hold for all probes at once, so their largest ends hold for the strongest."""
    z = NormalDist().inv_cdf(1 - 0.025 / len(probes))
    low, high = np.max([Metrics(np.array(row.confusion, float)).balanced_interval_at(z) for row in probes], axis=0)
    return identifiability(max(probes, key=lambda row: row.balanced_accuracy), low, high, len(probes))


def identifiability(best: Leakage, low: float, high: float, probes: int) -> Identifiability:
    sites = sum(recall is not None for recall in best.recalls)
    return Identifiability(
        **best.model_dump() | {"balanced_accuracy_low": low, "balanced_accuracy_high": high},
        probes=probes,
        bits=fano_bits(low, sites),
        most_bits=math.log2(sites),
    )


def fano_bits(accuracy: float, classes: int) -> float:
    """Fano's inequality: the least mutual information with which equally likely classes are told so well."""
    if classes < 2 or accuracy <= 1 / classes:
        return 0.0
    error = 1 - accuracy
    return math.log2(classes * accuracy**accuracy * (error / (classes - 1)) ** error)
