"""The permutation distribution of a between-group sum of squares, without permuting anything.

Sums for each permutation would give the rows back. Instead, the distribution's mean and variance are known
exactly from three traces, and its shape is taken from the leading eigenvalues. ``spectrum`` collects those from the
sites, and ``p_value`` turns them into a test.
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
from fedaudit.protocol.wire import Array, Result
from fedaudit.stats.covariates import WithinSite
from fedaudit.stats.krylov import NARROW, SPECTRUM_BLOCK, Krylov, plan_scatter
from fedaudit.stats.moments import Centred, OfView, Values, single_numbers
from fedaudit.stats.pca import pooled_scatter

DRAWS = 99_999
_LEADING = 20
"""How many eigenvalues give the distribution its shape."""
_PRODUCTS = 5
"""For wide features, the rounds: three to build a basis, and two to probe outside it."""
_TOLERANCE = 1e-2
"""The most error in each of those products, as a share of the mean eigenvalue. It averages out over the entries."""


@dataclass(frozen=True)
class Spectrum:
    """What the permutation distribution needs to know of the centred Gram matrix XXᵀ, whose eigenvalues are λ."""

    n: int
    trace: float
    """Σλ, the total sum of squares."""
    squares: float
    """Σλ²: exact for narrow features, and partly estimated for wide ones."""
    diagonal_squares: float
    """Σ‖xᵢ‖⁴."""
    leading: Array
    """The largest λ, largest first."""


@statistic(Release.POOLED)
def fourth_powers(rows: Rows, query: OfView) -> Values:
    """Σ‖x‖⁴, one number. Discloses how heavy the consortium's tails are."""
    x = rows.features(query.view)
    return Values(values=np.square(np.einsum("ij,ij->i", x, x)).sum())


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
    """Whether the training rows lend their eigenvalues. Without ``allow_wide``, no other rows' covariance leaves."""
    return rows != TRAINING_ROWS and not allow_wide


def plan_spectrum(scope: Scope, view: View, rows: Selection) -> Entries:
    """What ``spectrum`` asks for."""
    yield allow(fourth_powers, {"values": ()}, view=view, rows=rows)
    if is_spectrum_borrowed(rows, scope.allow_wide):
        shapes = single_numbers(Norms)
        yield allow(scatter_norms, shapes, view=view, rows=rows)
        if view.parent and isinstance(view.step, WithinSite):
            view = view.parent.planned(WithinSite, rows=TRAINING_ROWS)
        rows = TRAINING_ROWS
        yield allow(scatter_norms, shapes, view=view, rows=rows)
    yield from plan_scatter(view, rows, SPECTRUM_BLOCK, _PRODUCTS)


@once
async def spectrum(federation: Federation, data: Centred) -> Spectrum:
    """Ask the sites for all that ``p_value`` needs to know of these features."""
    if is_spectrum_borrowed(data.rows, federation.allow_wide):
        eigenvalues = _borrowed(federation, data)
    else:
        eigenvalues = _measured(federation, data)
    query = OfView(view=data.view, rows=data.rows)
    fourth, (leading, squares) = await gather(federation.sum(fourth_powers, query), eigenvalues)
    return Spectrum(
        n=data.n,
        trace=data.trace,
        squares=squares,
        diagonal_squares=float(fourth.values),
        leading=leading[: min(_LEADING, data.n - 1)],
    )


async def _measured(federation: Federation, data: Centred) -> tuple[Array, float]:
    """The leading eigenvalues and Σλ², from these rows' covariance."""
    if data.view.width <= NARROW:
        return await _exact(federation, data)
    return await _estimated(federation, data)


async def _borrowed(federation: Federation, data: Centred) -> tuple[Array, float]:
    """The leading eigenvalues and Σλ², estimated with the help of the training rows' covariance.

    Σλ² is the sum of (x·y)² over all pairs of people. It is exact for pairs within a site, which hold the extreme
    terms. Pairs from different sites are taken to have the same mean squared cosine as among the training rows.
    """
    view = data.view
    if view.parent and isinstance(view.step, WithinSite):
        # Around the means of all rows, the training rows' covariance would show each site's mean of its test rows.
        view = view.parent.then(WithinSite(rows=TRAINING_ROWS))
    tested, training = await gather(
        federation.sum(scatter_norms, OfView(view=data.view, rows=data.rows)),
        federation.sum(scatter_norms, OfView(view=view, rows=TRAINING_ROWS)),
    )
    n_training = sum(federation.sizes(TRAINING_ROWS).values())
    training_data = Centred(view, TRAINING_ROWS, n_training, training.trace)
    training_leading, training_squares = await _measured(federation, training_data)

    # Over the pairs from different sites, Σ‖x‖²‖y‖² is trace² − squared_trace.
    across_training_sites = max(training_squares - training.squares, 0)
    squared_cosine = across_training_sites / (training.trace**2 - training.squared_trace)
    squares = tested.squares + squared_cosine * (tested.trace**2 - tested.squared_trace)

    # The eigenvalues are scaled to that Σλ², but may not add up to more than the trace.
    leading = training_leading[:_LEADING] * np.sqrt(squares / training_squares)
    return leading * min(1, tested.trace / leading.sum()), squares


async def _exact(federation: Federation, data: Centred) -> tuple[Array, float]:
    values = np.linalg.eigvalsh(await pooled_scatter(federation, data))[::-1].astype(np.float64)
    return values, float(values @ values)


async def _estimated(federation: Federation, data: Centred) -> tuple[Array, float]:
    """The leading eigenvalues, and Σλ²: exactly within a small Krylov basis, and from random probes outside it."""
    krylov = Krylov(federation, data, block=SPECTRUM_BLOCK)
    # In the flattest spectrum, Σλ² exceeds its least possible value by a share of n/p. With few people to very many
    # columns that is so little that products must be finer, or their error would be more than a hundredth of it.
    for_a_flat_spectrum = 0.2 * data.n / data.view.width * np.sqrt(data.n / SPECTRUM_BLOCK)
    tolerance = min(_TOLERANCE, for_a_flat_spectrum) * krylov.mean_eigenvalue
    await krylov.begin(tolerance)
    for _ in range(2):
        if not krylov.exhausted:
            await krylov.extend(tolerance)
    leading, _, _ = krylov.eigen(_LEADING)
    squares = float(np.square(krylov.projected).sum() + 2 * np.square(krylov.coupling).sum())
    if krylov.exhausted:
        # Either nothing is left outside the basis, or what is left has equal eigenvalues.
        trace, dimensions = _rest(krylov, data)
        return leading, squares + trace**2 / dimensions
    return leading, squares + await _squares_outside(krylov, data, tolerance)


def _rest(krylov: Krylov, data: Centred) -> tuple[float, int]:
    """The sum of the eigenvalues outside the basis, and their number, or 1 if there are none."""
    dimensions = min(data.n - 1, data.view.width) - len(krylov.projected)
    return data.trace - float(np.trace(krylov.projected)), max(dimensions, 1)


async def _squares_outside(krylov: Krylov, data: Centred, tolerance: float) -> float:
    """An estimate of tr B², where B is the part of the scatter matrix outside the basis.

    tr B is known, and tr B² / tr B is the mean of B's eigenvalues weighted by themselves. For random signs p,
    pᵀBᵏp estimates tr Bᵏ, which gives that weighted mean and the weighted variance.
    """
    probes, image = await krylov.probe(tolerance)
    image = krylov.outside(image)
    first_power = np.vdot(probes, image)
    second_power = np.vdot(image, image)
    length = np.sqrt(second_power / image.shape[1])
    sent, second_image = await krylov.times(image / length, tolerance)
    third_power = length**2 * np.vdot(2 * image / length - sent, second_image)  # without the rounding, to first order
    mean = float(second_power / first_power)
    variance = max(third_power / first_power - mean**2, 0)

    # The permutation variance rests on how far Σλ² exceeds its least possible value. In an almost flat spectrum
    # the probes' error in the mean swamps that excess, while their variance measures it directly.
    trace, dimensions = _rest(krylov, data)
    plain_mean = trace / dimensions
    mean_from_variance = plain_mean + variance / plain_mean
    is_almost_flat = variance < (0.3 * mean) ** 2
    if is_almost_flat and abs(mean - mean_from_variance) < 0.5 * np.sqrt(variance):
        mean = mean_from_variance
    return float(trace * mean)


def permutation_moments(gram: Spectrum, df: int, leverage_squares: float) -> tuple[float, float]:
    """The exact mean and variance of SS_between = tr(HG) over all permutations of the people.

    G is the centred Gram matrix, and H is the centred hat matrix of the term. The variance has two parts. One comes
    from how unequal the eigenvalues of each matrix are, and one from how unequal their diagonal entries are.

    Parameters
    ----------
    gram
        The traces of G.
    df
        The term's degrees of freedom, which is both tr H and tr H².
    leverage_squares
        The sum of the squared diagonal entries of H.

    References
    ----------
    Kazi-Aoual, Hitier, Sabatier and Lebreton (1995). Refined approximations to permutation tests for multivariate
    inference. Computational Statistics & Data Analysis 20, 643–656.
    """
    n = gram.n
    mean = gram.trace * df / (n - 1)

    gram_eigenvalues = (n - 1) * gram.squares - gram.trace**2
    hat_eigenvalues = (n - 1) * df - df**2
    from_eigenvalues = 2 * gram_eigenvalues * hat_eigenvalues / ((n - 1) ** 2 * (n + 1) * (n - 2))

    gram_diagonal = n * (n + 1) * gram.diagonal_squares - (n - 1) * (gram.trace**2 + 2 * gram.squares)
    hat_diagonal = n * (n + 1) * leverage_squares - (n - 1) * (df**2 + 2 * df)
    from_diagonals = gram_diagonal * hat_diagonal / ((n + 1) * n * (n - 1) * (n - 2) * (n - 3))
    return mean, from_eigenvalues + from_diagonals


@lru_cache(2)
def _leading_draws(df: int, seed: int) -> Array:
    """Half a χ² with ``df`` degrees of freedom, for each leading eigenvalue and each draw."""
    return np.random.default_rng(seed).standard_gamma(df / 2, (_LEADING, DRAWS))


def _null_shape(gram: Spectrum, df: int, seed: int) -> Array:
    """Draws of Σλχ² / Σχ² over all n − 1 eigenvalues, with an independent χ² for each."""
    # Only the leading eigenvalues are known. The others act as some equal ones with the same sum and the same sum of
    # squares, and then zeros.
    n_others = gram.n - 1 - len(gram.leading)
    other_sum = max(gram.trace - gram.leading.sum(), 0)
    other_squares = gram.squares - float(gram.leading @ gram.leading)
    n_equal = 0.0
    if other_squares > 1e-12 * gram.squares:
        n_equal = min(other_sum**2 / other_squares, n_others)
    equal_value = other_sum / n_equal if n_equal else 0

    rng = np.random.default_rng([seed, 1])
    of_leading = _leading_draws(df, seed)[: len(gram.leading)]
    of_equal = rng.standard_gamma(df * n_equal / 2, DRAWS)
    of_zeros = rng.standard_gamma(df * (n_others - n_equal) / 2, DRAWS)
    weighted = gram.leading @ of_leading + equal_value * of_equal
    return weighted / (of_leading.sum(axis=0) + of_equal + of_zeros)


def p_value(gram: Spectrum, between: float, df: int, leverage_squares: float, seed: int) -> float:
    """Approximate P(SS_between ≥ ``between``) over all permutations of the people.

    Draws with about the shape of the permutation distribution are shifted and scaled to its exact mean and variance.

    Parameters
    ----------
    gram
        What is known of the features.
    between
        The observed sum of squares between the groups.
    df, leverage_squares
        What is known of the groups, as in ``permutation_moments``.
    seed
        Of the draws.

    Returns
    -------
    float
        At least 1 / (1 + ``DRAWS``), as from a test with that many permutations.
    """
    mean, variance = permutation_moments(gram, df, leverage_squares)
    if variance <= (1e-7 * mean) ** 2:
        return 1.0  # every permutation gives the same sum
    shape = _null_shape(gram, df, seed)
    null = mean + (shape - shape.mean()) * np.sqrt(variance) / shape.std()
    return simulated_p_value(null, between)


def simulated_p_value(null: Array, observed: float) -> float:
    """The share of draws that reach ``observed``. It counts as one of them, so the p-value is never 0."""
    return (1 + int(np.sum(null >= observed))) / (1 + len(null))
