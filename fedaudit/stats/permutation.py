"""The permutation distribution of a between-group sum of squares, without permuting anything.

Sums for each permutation would give the rows back. Instead, the distribution's mean and variance are known
exactly from three traces (Kazi-Aoual et al. 1995), and its shape is taken from the leading eigenvalues.
"""

from asyncio import gather
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from fedaudit.disclosure.releases import Entries, Scope, allow
from fedaudit.federation.federation import Federation, once
from fedaudit.protocol.registry import Group, Release, Rows, statistic
from fedaudit.protocol.selection import TRAINING_ROWS, Selection
from fedaudit.protocol.views import View
from fedaudit.protocol.wire import Array, Layout, Result
from fedaudit.stats.covariates import WithinSite
from fedaudit.stats.krylov import NARROW, Krylov, plan_scatter
from fedaudit.stats.moments import Centred, OfView, Values
from fedaudit.stats.pca import pooled_scatter

DRAWS = 99_999
_LEADING = 20
_BLOCK, _PRODUCTS = 16, 5
"""For wide features: the directions in a round, and the rounds."""


@dataclass(frozen=True)
class Spectrum:
    """Of the centred Gram matrix."""

    n: int
    trace: float
    squares: float
    """Σλ²: exact for narrow features, and partly estimated for wide ones."""
    diagonal_squares: float
    """Σ‖xᵢ‖⁴."""
    leading: Array


@statistic(Release.POOLED)
def fourth_powers(rows: Rows, query: OfView) -> Values:
    """Σ‖x‖⁴, one number. Discloses how heavy the consortium's tails are."""
    return Values(values=np.square(np.square(rows.features(query.view)).sum(axis=1)).sum())


class Norms(Result):
    trace: float
    squared_trace: float
    squares: float


@statistic(Release.POOLED, multiplies=True)
def scatter_norms(group: Group, query: OfView) -> Norms:
    """tr S, (tr S)² and tr S² of the site's S = Σxxᵀ: three numbers. Discloses how alike people within sites are."""
    x = group.features(query.view)
    trace = x.squares(0).sum()
    return Norms(trace=trace, squared_trace=trace**2, squares=x.scatter_norm())


def is_spectrum_borrowed(rows: Selection, allow_wide: bool) -> bool:
    """Without ``allow_wide``, the covariance leaves for the training rows alone."""
    return rows != TRAINING_ROWS and not allow_wide


def plan_spectrum(scope: Scope, view: View, rows: Selection) -> Entries:
    yield allow(fourth_powers, {"values": ()}, view=view, rows=rows)
    if is_spectrum_borrowed(rows, scope.allow_wide):
        shapes: Layout = dict.fromkeys(Norms.model_fields, ())
        yield allow(scatter_norms, shapes, view=view, rows=rows)
        if view.parent and isinstance(view.step, WithinSite):
            view = view.parent.planned(WithinSite, rows=TRAINING_ROWS)
        rows = TRAINING_ROWS
        yield allow(scatter_norms, shapes, view=view, rows=rows)
    yield from plan_scatter(view, rows, _BLOCK, _PRODUCTS)


@once
async def spectrum(federation: Federation, data: Centred) -> Spectrum:
    is_borrowed = is_spectrum_borrowed(data.rows, federation.allow_wide)
    fourth, (leading, squares) = await gather(
        federation.sum(fourth_powers, OfView(view=data.view, rows=data.rows)),
        (_borrowed if is_borrowed else _measured)(federation, data),
    )
    return Spectrum(data.n, data.trace, squares, float(fourth.values), leading[: min(_LEADING, data.n - 1)])


async def _measured(federation: Federation, data: Centred) -> tuple[Array, float]:
    return await (_exact if data.view.width <= NARROW else _estimated)(federation, data)


async def _borrowed(federation: Federation, data: Centred) -> tuple[Array, float]:
    """Σλ² is the sum of (x·y)² over all pairs of people. It is exact for pairs within a site, which hold the extreme
    terms. Pairs from different sites are taken to have the same mean squared cosine as among the training rows.
    """
    view = data.view
    if view.parent and isinstance(view.step, WithinSite):
        # Around the means of all rows, the training rows' covariance would show each site's mean of its test rows.
        view = view.parent.then(WithinSite(rows=TRAINING_ROWS))
    own, training = await gather(
        federation.sum(scatter_norms, OfView(view=data.view, rows=data.rows)),
        federation.sum(scatter_norms, OfView(view=view, rows=TRAINING_ROWS)),
    )
    n = sum(federation.sizes(TRAINING_ROWS).values())
    leading, squares = await _measured(federation, Centred(view, TRAINING_ROWS, n, training.trace))
    cosine = max(squares - training.squares, 0) / (training.trace**2 - training.squared_trace)
    estimate = own.squares + cosine * (own.trace**2 - own.squared_trace)
    leading = leading[:_LEADING] * np.sqrt(estimate / squares)
    return leading * min(1, own.trace / leading.sum()), estimate


async def _exact(federation: Federation, data: Centred) -> tuple[Array, float]:
    values = np.linalg.eigvalsh(await pooled_scatter(federation, data))[::-1].astype(np.float64)
    return values, float(values @ values)


async def _estimated(federation: Federation, data: Centred) -> tuple[Array, float]:
    """Σλ² exactly within a small Krylov basis, and from random probes outside it."""
    krylov = Krylov(federation, data, block=_BLOCK)
    for _ in range(2):
        if not krylov.exhausted:
            await krylov.extend()
    leading = krylov.eigen(_LEADING)[0]
    known = float(np.square(krylov.projected).sum() + 2 * np.square(krylov.coupling).sum())
    if krylov.exhausted:
        return leading, known

    # With B the part of A outside the basis, tr B² / tr B is the mean of B's eigenvalues weighted by themselves.
    probes = krylov.outside(krylov.signs())
    once_ = krylov.outside(await krylov.times(probes))
    first, second, third = (
        np.vdot(probes, once_),
        np.vdot(once_, once_),
        np.vdot(once_, await krylov.times(once_)),
    )
    mean, trace = second / first, data.trace - np.trace(krylov.projected)
    variance = max(third / first - mean**2, 0)
    # The permutation variance rests on how far Σλ² exceeds its least possible value. In an almost flat spectrum
    # the probes' error in the mean swamps that excess, while their variance measures it directly.
    level = trace / max(min(data.n - 1, data.view.width) - len(krylov.projected), 1)
    if variance < (0.3 * mean) ** 2 and abs(mean - level - variance / level) < 0.5 * np.sqrt(variance):
        mean = level + variance / level
    return leading, known + float(trace * mean)


def permutation_moments(gram: Spectrum, t: int, s: float) -> tuple[float, float]:
    """The exact mean and variance of SS_between over all permutations.

    ``t`` is the term's degrees of freedom, and ``s`` the sum of the squared diagonal of its centred hat matrix.
    """
    n, T, T2, S2 = gram.n, gram.trace, gram.squares, gram.diagonal_squares
    mean = T * t / (n - 1)
    variance = 2 * ((n - 1) * T2 - T**2) * ((n - 1) * t - t**2) / ((n - 1) ** 2 * (n + 1) * (n - 2)) + (
        (n * (n + 1) * S2 - (n - 1) * (T**2 + 2 * T2)) * (n * (n + 1) * s - (n - 1) * (t**2 + 2 * t))
    ) / ((n + 1) * n * (n - 1) * (n - 2) * (n - 3))
    return mean, variance


@lru_cache(2)
def _leading_draws(t: int, seed: int) -> Array:
    return np.random.default_rng(seed).standard_gamma(t / 2, (_LEADING, DRAWS))


def p_value(gram: Spectrum, between: float, t: int, s: float, seed: int) -> float:
    """P(SS_between ≥ ``between``) over all permutations, approximately."""
    mean, variance = permutation_moments(gram, t, s)
    if variance <= (1e-7 * mean) ** 2:
        return 1.0  # every permutation gives the same sum

    # The other eigenvalues act as `count` equal ones with the same sum and sum of squares, and then zeros.
    leading, others = gram.leading, gram.n - 1 - len(gram.leading)
    rest, rest_squares = max(gram.trace - leading.sum(), 0), gram.squares - leading @ leading
    count = min(rest**2 / rest_squares, others) if rest_squares > 1e-12 * gram.squares else 0
    chi, rng = _leading_draws(t, seed)[: len(leading)], np.random.default_rng([seed, 1])
    equal, zeros = (rng.standard_gamma(t * size / 2, DRAWS) for size in (count, others - count))
    draws = (leading @ chi + (rest / count if count else 0) * equal) / (chi.sum(axis=0) + equal + zeros)
    draws = mean + (draws - draws.mean()) * np.sqrt(variance) / draws.std()
    return (1 + int(np.sum(draws >= between))) / (1 + DRAWS)
