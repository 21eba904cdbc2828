"""The ``leakage`` analysis: how identifiable the site is from the features, raw and after each harmonizer.

The harmonizer, the probe and the score each have their own rows. A harmonizer that was fitted on the probe's rows
would blind it by construction. A probe that succeeds proves a leak; one that fails proves nothing.
"""

import math
from asyncio import gather
from collections.abc import Sequence
from statistics import NormalDist
from typing import Any

import numpy as np

from fedaudit.analyses.base import Degenerate, Finding, analysis, side_by_side
from fedaudit.analyses.classifiers.classes import Problem, class_moments
from fedaudit.analyses.classifiers.evaluation import CLASSIFIERS
from fedaudit.analyses.classifiers.scoring import Metrics
from fedaudit.analyses.harmonization.study import harmonizations
from fedaudit.analyses.leakage.attributes import attributes
from fedaudit.analyses.leakage.demographics import demographics
from fedaudit.analyses.leakage.membership import membership
from fedaudit.analyses.leakage.space import balanced_score, probed
from fedaudit.analyses.leakage.tradeoff import tradeoffs
from fedaudit.config.study import SITE
from fedaudit.core.selection import TEST_ROWS, disjoint_split
from fedaudit.errors import listing
from fedaudit.federation.federation import Federation


class Leakage(Finding):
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


class Identifiability(Leakage):
    """The strongest probe. Its interval allows for having picked it."""

    table = "identifiability"
    probes: int
    """How many it was picked from."""
    bits: float
    """A lower bound on what one person's features tell of their site, at the interval's confidence."""
    most_bits: float
    """What naming the site outright tells."""


@analysis
async def leakage(federation: Federation) -> list[Finding]:
    study, rows = federation.study, disjoint_split(federation.study).train
    if not federation.sizes(TEST_ROWS):
        raise Degenerate("there are no test rows")
    if len(federation.sizes(rows)) < 2:
        raise Degenerate("fewer than two sites have enough training rows for the disjoint protocol")
    if absent := [site for site in federation.sizes(TEST_ROWS) if site not in federation.sizes(rows)]:
        federation.notes.add(f"{listing(absent)} is too small to be a class of the leakage probe.")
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


async def _probe(federation: Federation, features: str, name: str) -> list[Finding]:
    problem = Problem(await probed(federation, features, name), disjoint_split(federation.study).train, SITE)
    sites = await class_moments(federation, problem)
    models = await gather(*(fit(federation, problem) for fit in CLASSIFIERS.values()))
    scores = await gather(*(balanced_score(federation, model, SITE, sites) for model in models))
    rows = [
        scored(metrics, sites.names, features=features, harmonization=name, protocol="disjoint", probe=probe)
        for probe, metrics in zip(CLASSIFIERS, scores, strict=True)
    ]
    return [*rows, strongest(rows)]


def scored(metrics: Metrics, labels: Sequence[str], **names: str) -> Leakage:
    """``names`` are the features, the harmonization, the protocol and the probe."""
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
    low, high = np.max([Metrics(np.array(row.confusion, float)).balanced_within(z) for row in probes], axis=0)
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
