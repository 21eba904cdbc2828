"""A run in ``dp`` mode: how its budget is divided, and its results as rows of the usual tables."""

from asyncio import gather
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from fedaudit.analyses.classifiers.compute import Classification
from fedaudit.analyses.leakage.compute import Leakage, identifiability
from fedaudit.analyses.permanova.private import private_permanova
from fedaudit.analyses.registry import PRIVATE_FORMS, chosen_analyses
from fedaudit.config.harmonizers import LOCATION, NONE
from fedaudit.config.study import SITE
from fedaudit.disclosure.refusals import Withheld
from fedaudit.errors import PolicyError, listing
from fedaudit.federation.federation import Federation
from fedaudit.federation.jobs import Degenerate, side_by_side
from fedaudit.inputs.participants import TEST
from fedaudit.inputs.parts import FIT, PROBE
from fedaudit.protocol.selection import ALL_ROWS
from fedaudit.results.rows import TableRow
from fedaudit.stats.private import groups
from fedaudit.stats.private.models import Name, scores
from fedaudit.stats.private.scoring import MODELS, Score
from fedaudit.stats.private.sizes import Sizes, count
from fedaudit.stats.private.sketch import Centre, centred_sketch

_PART_COUNTS = {FIT: 0.05, PROBE: 0.05, TEST: 0.15}
"""Of the models' share."""
_SCATTER = 0.15
"""Of PERMANOVA's share. It bounds the covariance under the null, which gains more power than it costs."""


@dataclass(frozen=True)
class _Shares:
    """Of the run's μ². All but the first are divided among the feature sets."""

    counts: float
    centres: float
    permanova: float
    models: float

    @classmethod
    def of(cls, analyses: Collection[str]) -> "_Shares":
        weights = np.array([5, 12, 43 * ("permanova" in analyses), 40 * any(name in analyses for name in MODELS)])
        return cls(*(weights / weights.sum()).tolist())


def _possible(federation: Federation) -> list[str]:
    """The analyses that can be done. It raises if there are none, before anything is spent."""
    study, possible = federation.study, []
    reasons: dict[str, None] = {}
    for name in chosen_analyses(study):
        try:
            federation.require(name)
            if name in MODELS and not study.test_fraction:
                raise Degenerate("there are no test rows")
            possible.append(name)
        except (Withheld, Degenerate) as reason:
            federation.omit(f"the analysis {name}", reason)
            reasons[str(reason)] = None
    if not possible:
        raise PolicyError(f"No analysis can be done, because {listing(reasons)}.")
    return possible


async def audit_privately(federation: Federation) -> tuple[list[TableRow], Sizes]:
    study, analyses = federation.study, _possible(federation)
    shares = _Shares.of(analyses)
    part_shares = {part: own * shares.models for part, own in _PART_COUNTS.items() if shares.models}
    sizes = await count(federation, shares.counts, part_shares)
    everyone, sets = sizes.everyone, len(study.features)

    async def variance(space: Centre) -> list[TableRow]:
        cells, scatter = await gather(
            groups.sums(federation, space, ALL_ROWS, (1 - _SCATTER) * shares.permanova / sets, by_level=True),
            groups.scatter(federation, space, ALL_ROWS, _SCATTER * shares.permanova / sets),
        )
        terms = [(SITE, 1), *([(study.target, 0)] if study.target else [])]
        features = space.view.features
        return [
            private_permanova(features, term, cells.sum(axis), everyone.sum(axis), scatter, study.seed)
            for term, axis in terms
        ]

    async def models(space: Centre) -> list[TableRow]:
        training, test = ((shares.models - part_shares[part]) / sets for part in (FIT, TEST))
        found = await scores(federation, space, sizes, training, test)
        tables = {"classifiers": _classifications, "leakage": _leakage}
        return [
            row
            for name in analyses
            if name in tables
            for row in tables[name](federation, space.view.features, found, sizes)
        ]

    async def audit(features: str) -> list[TableRow]:
        space = await centred_sketch(federation, features, everyone.sum(1).sizes.sum(), shares.centres / sets)
        jobs = {f"R² in {features}": variance(space)} if shares.permanova else {}
        return await side_by_side(
            federation, jobs | ({f"classifying from {features}": models(space)} if shares.models else {})
        )

    federation.note(
        "noise",
        "Every number, counts included, carries noise. Analyses see each feature set as unit vectors in at most 32 "
        f"dimensions, so R² and accuracies are not those of an exact run. Only {', '.join(PRIVATE_FORMS)} have a "
        "private form.",
    )
    return await side_by_side(federation, {f"the audit of {name}": audit(name) for name in study.features}), sizes


def _labels(federation: Federation, target: str) -> list[str]:
    return list(federation.sites if target == SITE else federation.study.levels(target))


def _classifications(
    federation: Federation, features: str, found: Mapping[Name, Score], sizes: Sizes
) -> list[TableRow]:
    table, rows = np.maximum(sizes.everyone.values, 1e-9), []
    commonest = table * (table == table.max(axis=1, keepdims=True))
    for (harmonization, target, classifier), score in found.items():
        plain, balanced = score.mean(balanced=False), score.mean(balanced=True)
        rows.append(
            Classification(
                features=features,
                harmonization=harmonization,
                target=target,
                classifier=classifier,
                accuracy=plain[0],
                balanced_accuracy=balanced[0],
                precision=None,
                recall=plain[0],
                f1=None,
                accuracy_low=plain[1],
                accuracy_high=plain[2],
                balanced_accuracy_low=balanced[1],
                balanced_accuracy_high=balanced[2],
                chance=1 / len(score.sizes),
                majority=score.sizes.max() / score.sizes.sum(),
                site_only=None if target == SITE else min(commonest.sum() / table.sum(), 1),
                site_only_balanced=None if target == SITE else np.mean(commonest.sum(axis=0) / table.sum(axis=0)),
                n_test=round(score.sizes.sum()),
                protocol="disjoint",
                folds=1,
                artefact=False,
                labels=_labels(federation, target),
                confusion=[],
            )
        )
    return [*rows]


def _leakage(federation: Federation, features: str, found: Mapping[Name, Score], sizes: Sizes) -> list[TableRow]:
    findings: list[TableRow] = []
    for harmonization in (NONE, LOCATION):
        probes = {name[2]: score for name, score in found.items() if name[:2] == (harmonization, SITE)}
        rows = []
        for probe, score in probes.items():
            value, low, high = score.mean(balanced=True)
            rows.append(
                Leakage(
                    features=features,
                    harmonization=harmonization,
                    protocol="disjoint",
                    probe=probe,
                    balanced_accuracy=value,
                    chance=1 / len(score.sizes),
                    balanced_accuracy_low=low,
                    balanced_accuracy_high=high,
                    n_test=round(score.sizes.sum()),
                    labels=_labels(federation, SITE),
                    recalls=np.clip(score.recalls, 0, 1).tolist(),
                    confusion=[],
                )
            )
        z = NormalDist().inv_cdf(1 - 0.025 / len(probes))
        _, low, high = np.max([score.mean(balanced=True, z=z) for score in probes.values()], axis=0)
        findings += [*rows, identifiability(max(rows, key=lambda row: row.balanced_accuracy), low, high, len(rows))]
    return findings
