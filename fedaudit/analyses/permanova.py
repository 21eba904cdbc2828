"""PERMANOVA with Euclidean distances (Anderson 2001): how much of the variance lies between sites, or diagnoses.

For g groups among n people, pseudo-F = [SS_between / (g − 1)] / [SS_within / (n − g)]. It is exact. The p-value
approximates that of all permutations.
"""

from asyncio import gather

import numpy as np

from fedaudit.analyses.base import Degenerate, Finding, analysis, side_by_side
from fedaudit.analyses.harmonizers import NONE, harmonizations, harmonized
from fedaudit.analyses.moments import Centred, OfView, Values, centred, sums
from fedaudit.analyses.permutation import p_value, spectrum
from fedaudit.config.study import SITE
from fedaudit.core.registry import Release, Rows, statistic
from fedaudit.core.selection import ALL_ROWS, TEST_ROWS, TRAINING_ROWS, Selection
from fedaudit.core.views import View
from fedaudit.federation.federation import Federation


class Permanova(Finding):
    table = "permanova"
    features: str
    harmonization: str
    rows: str
    term: str
    adjusted_for: str
    pseudo_f: float
    r2: float
    p_value: float | None
    """None for site after harmonization, where the fit's own error makes chance the wrong null."""
    adjusted_r2: float
    """1 − (1 − R²)(n − 1)/(n − g). Unlike F and R², it can be compared between terms."""
    n: int
    df: int
    p_method: str


@statistic(Release.POOLED)
def between_sites(rows: Rows, query: OfView) -> Values:
    """n‖site mean‖² of centred features, one number. Summed, it is SS_between, and no site's mean leaves."""
    return Values(values=rows.n * np.square(rows.features(query.view).mean(axis=0)).sum())


@analysis
async def permanova(federation: Federation) -> list[Finding]:
    study = federation.study
    # A harmonizer equalizes its own training rows by construction, so it is judged on test rows, beside raw ones.
    settings = [(NONE, ALL_ROWS), *((name, TEST_ROWS) for name in harmonizations(study))]
    jobs = {
        f"PERMANOVA of {term} in {features} (harmonization {name}, {rows.name} rows)": _one_way(
            federation, features, name, rows, term
        )
        for features in study.features
        for name, rows in settings
        for term in filter(None, [SITE, study.target])
    }
    return await side_by_side(federation, jobs)


async def _one_way(federation: Federation, features: str, name: str, rows: Selection, term: str) -> list[Permanova]:
    view = await harmonized(federation, features, name)
    if (
        rows == ALL_ROWS
        and (reason := _refusal(federation, view, rows))
        and not _refusal(federation, view, TRAINING_ROWS)
    ):
        # Both terms move together, so that they stay comparable.
        federation.notes.add(f"PERMANOVA uses training rows instead of all rows: {reason}.")
        rows = TRAINING_ROWS
    data = await centred(federation, view, rows)
    is_tested = name == NONE or term != SITE
    between, sizes = await _between(federation, data, term)
    n, t = data.n, len(sizes) - 1
    if t < 1 or n < t + 3:
        raise Degenerate(f"there are {n} participants in {len(sizes)} group(s)")
    r2 = min(between / data.trace, 1 - 1e-15)
    s = sum(size * (1 / size - 1 / n) ** 2 for size in sorted(sizes))
    p = p_value(await spectrum(federation, data), between, t, s, federation.study.seed) if is_tested else None
    return [
        Permanova(
            features=features,
            harmonization=name,
            rows=rows.name,
            term=term,
            adjusted_for=NONE,
            pseudo_f=r2 / t / ((1 - r2) / (n - t - 1)),
            r2=r2,
            p_value=p,
            adjusted_r2=1 - (1 - r2) * (n - 1) / (n - t - 1),
            n=n,
            df=t,
            p_method="moment-matched approximation" if is_tested else "not tested after harmonization",
        )
    ]


async def _between(federation: Federation, data: Centred, term: str) -> tuple[float, list[int]]:
    """SS_between, and the size of each group."""
    if term == SITE:
        total = await federation.sum(between_sites, OfView(view=data.view, rows=data.rows))
        return float(total.values), list(federation.sizes(data.rows).values())
    levels = federation.levels(data.rows)
    groups = await gather(
        *(federation.sum(sums, OfView(view=data.view, rows=data.rows.where(level))) for level in levels)
    )
    return float(sum(group.total @ group.mean for group in groups)), [round(group.n) for group in groups]


def _refusal(federation: Federation, view: View, rows: Selection) -> str | None:
    groups = [rows, *map(rows.where, federation.levels(rows))]
    return next(filter(None, (federation.refusal(sums, OfView(view=view, rows=group)) for group in groups)), None)
