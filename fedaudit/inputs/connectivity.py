"""A symmetric matrix of regions by regions as features: one for each pair of regions."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedaudit.errors import InputError, listing
from fedaudit.inputs.numbers import codes_as_nan
from fedaudit.inputs.profiles import Profile

FEWEST_REGIONS = 3
_FEWEST_IN_A_BLOCK = 4
"""The first three frames of three regions may be symmetric by chance."""
_ROUNDING = 0.02
"""The two halves may differ by this share of the values' spread, as correlations do in a third decimal."""


@lru_cache(maxsize=8)  # every matrix of a site has the same regions
def pair_names(regions: tuple[str, ...]) -> tuple[str, ...]:
    """The upper triangle, row by row. A pair has one name, such as ``2~10``, in whichever order the regions come."""
    return tuple("~".join(sorted(pair, key=_numbers_by_size)) for pair in combinations(regions, 2))


def _numbers_by_size(region: str) -> tuple[int, str]:
    """A sort key that puts names first, and then 2 before 10."""
    digits = len(region) if region.isdecimal() else 0
    return digits, region


def is_square(shape: Sequence[int]) -> bool:
    """Whether an array of this shape could be a connectivity matrix."""
    return len(shape) == 2 and shape[0] == shape[1] >= FEWEST_REGIONS


def is_connectivity(matrix: NDArray[Any]) -> bool:
    """Whether a matrix is symmetric up to rounding, or has only one triangle filled."""
    return is_square(matrix.shape) and _filled_half(*_halves(matrix)) is not None


def starts_with_block(matrix: NDArray[Any]) -> bool:
    """Whether a matrix is a symmetric square with further columns or rows, as CONN's sources by targets are."""
    if matrix.ndim != 2 or is_square(matrix.shape) or min(matrix.shape) < _FEWEST_IN_A_BLOCK:
        return False
    size = min(matrix.shape)
    upper, lower = _halves(matrix[:size, :size])
    varies = len(np.unique(upper[np.isfinite(upper)])) > 1
    return varies and not _differ(upper, lower).any()


def pairs_of_block(matrix: NDArray[Any], regions: Sequence[str] | None, source: object) -> Profile:
    """Do what `pairs_of` does, to the square of ``regions`` that a matrix starts with."""
    size = min(matrix.shape)
    profile = pairs_of(matrix[:size, :size], regions, source)
    further = "columns" if len(matrix) == size else "rows"
    remark = f"Further {further} beside the symmetric block, such as CONN's other targets, are passed over."
    return replace(profile, account=(*profile.account, remark))


def pairs_of(matrix: NDArray[Any], regions: Sequence[str] | None, source: object) -> Profile:
    """The features of one square matrix.

    Parameters
    ----------
    matrix
        Regions by regions, with NaN where a value is missing. The diagonal is not used.
    regions
        Their names. Without any they are called 1, 2 and so on, as those of a time series are.
    source
        What messages call the matrix.

    Raises
    ------
    InputError
        The matrix is not symmetric, or two regions have one name.
    """
    names = tuple(regions or map(str, range(1, len(matrix) + 1)))
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{source} has more than one region named {listing(twice)}.")
    upper, lower = _halves(matrix)
    half = _filled_half(upper, lower)
    if half is None:
        place = int(np.argmax(_differ(upper, lower)))
        raise InputError(
            f"{source} is square but not symmetric: the pair {pair_names(names)[place]} is {upper[place]:g} above the "
            f"diagonal and {lower[place]:g} below it. If it is directed connectivity, flatten it into one vector, "
            "or average it with its transpose. If its rows are tokens or windows, pool them into one vector."
        )
    form, values = half
    naming = "named in the input" if regions else "numbered from 1 in their order"
    account = (
        f"A participant has {form} of {len(names):,} regions, which are {naming}.",
        f"Each pair of regions is a feature. The diagonal, which {_diagonal(matrix)}, is passed over.",
    )
    is_known = _known_regions(values, len(names))
    if is_known.all():
        return Profile(pair_names(names), values, account)
    rows, columns = np.triu_indices(len(names), 1)
    absent = tuple(names[region] for region in np.flatnonzero(~is_known))
    return Profile(pair_names(names), values, account, absent, ~(is_known[rows] & is_known[columns]))


def _halves(matrix: NDArray[Any]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Each pair's value above the diagonal, and its value below."""
    values = codes_as_nan(matrix.astype(np.float64))
    above = ~np.tri(len(matrix), dtype=bool)
    return values[above], values.T[above]


def _filled_half(upper: NDArray[np.float64], lower: NDArray[np.float64]) -> tuple[str, NDArray[np.float64]] | None:
    """What the matrix is in words, and the half that holds its values. None if the two halves hold different ones."""
    if _is_blank(lower) and not _is_blank(upper):
        return "the upper triangle of a matrix", upper
    if _is_blank(upper) and not _is_blank(lower):
        return "the lower triangle of a matrix", lower
    if _differ(upper, lower).any():
        return None
    return "a symmetric matrix", upper


def _is_blank(half: NDArray[np.float64]) -> bool:
    return bool(((half == 0) | np.isnan(half)).all())


def _differ(upper: NDArray[np.float64], lower: NDArray[np.float64]) -> NDArray[np.bool_]:
    finite = upper[np.isfinite(upper)]
    spread = np.abs(finite - finite.mean()).mean() if len(finite) else 0
    return ~np.isclose(upper, lower, atol=_ROUNDING * spread, equal_nan=True)


def _known_regions(values: NDArray[np.float64], n_regions: int) -> NDArray[np.bool_]:
    """Which regions have a value in any of their pairs."""
    has_value = np.zeros((n_regions, n_regions), bool)
    has_value[~np.tri(n_regions, dtype=bool)] = ~np.isnan(values)
    return np.asarray(has_value.any(axis=0) | has_value.any(axis=1))


def _diagonal(matrix: NDArray[Any]) -> str:
    """The diagonal hints at the measure: it is 1 for correlations, and infinite after Fisher's transform."""
    diagonal = np.diagonal(matrix).astype(np.float64)
    known = diagonal[~np.isnan(diagonal)]
    if not len(known):
        return "is n/a"
    if np.isinf(known).any():
        return "is infinite"
    for usual in (0, 1):
        if np.allclose(known, usual):
            return f"is {usual}"
    return "is neither 0 nor 1"
