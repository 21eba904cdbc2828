"""Linear models of the features on any of the study's variables, with or without site, from two pooled sums."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedaudit.config.study import SITE
from fedaudit.federation.jobs import Degenerate
from fedaudit.protocol.design import Column
from fedaudit.stats.covariates import Products, generalized_inverse


@dataclass(frozen=True)
class Sums:
    """The products of the features with some variables, around the sites' means or around the overall one."""

    variables: tuple[str, ...]
    columns: Sequence[Column]
    products: Products

    def places(self, variables: Sequence[str]) -> NDArray[np.intp]:
        """The columns of the design that belong to these variables."""
        return np.flatnonzero([name in variables for name, _ in self.columns])

    def of(self, variables: Sequence[str]) -> Products:
        """The products with these variables alone."""
        sums = self.products
        places = self.places(variables)
        zz = sums.zz[np.ix_(places, places)]
        return Products(n=sums.n, x=sums.x, xx=sums.xx, z=sums.z[places], zz=zz, zx=sums.zx[places])


class Left(NamedTuple):
    """What a model leaves unexplained."""

    sum_of_squares: float
    df: int

    @property
    def mean_square(self) -> float:
        return self.sum_of_squares / self.df


class Share(NamedTuple):
    """What a term adds to a model, as a share of the total sum of squares."""

    r2: float
    adjusted_r2: float
    df: int


@dataclass(frozen=True)
class Models:
    """All models that the sums allow. Either of the sums is None if it was withheld."""

    site_sizes: Sequence[int]
    total: float
    """The features' sum of squares around their mean."""
    within: Sums | None
    overall: Sums | None

    @property
    def n(self) -> int:
        return sum(self.site_sizes)

    def can_fit(self, terms: Sequence[str]) -> bool:
        sums = self.within if SITE in terms else self.overall
        return not terms or (sums is not None and set(terms) <= {SITE, *sums.variables})

    def left_by(self, terms: Sequence[str]) -> Left:
        """Fit a model that has an intercept and these terms."""
        if not terms:
            return Left(self.total, self.n - 1)
        sums = self.within if SITE in terms else self.overall
        assert sums
        products = sums.of(terms)
        inverse, rank = generalized_inverse(products)
        intercepts = len(self.site_sizes) if SITE in terms else 1
        sum_of_squares = float((products.xx - products.explained(inverse)).sum())
        return Left(max(sum_of_squares, 0), self.n - intercepts - rank)

    def share(self, term: str, given: Sequence[str] = ()) -> Share:
        return share_between(self.left_by(given), self.left_by([*given, term]), self.total)

    def share_if_known(self, term: str, given: Sequence[str] = ()) -> Share | None:
        """None if the sums lack one of the terms."""
        if self.can_fit(given) and self.can_fit([*given, term]):
            return self.share(term, given)
        return None


def share_between(smaller: Left, larger: Left, total: float) -> Share:
    """The share of a term, from what the models without it and with it leave.

    Its adjusted R² is its sum of squares, less the larger model's mean square for each of its degrees of freedom.

    Examples
    --------
    >>> share_between(Left(100.0, 50), Left(72.0, 48), total=100.0)
    Share(r2=0.28, adjusted_r2=0.25, df=2)
    """
    if larger.df < 2:
        raise Degenerate("there are hardly more participants than sites and variables")
    df = smaller.df - larger.df
    if df < 1:
        return Share(0.0, 0.0, 0)
    explained = smaller.sum_of_squares - larger.sum_of_squares
    return Share(explained / total, (explained - df * larger.mean_square) / total, df)
