"""How much of the site's or the target's share a variable accounts for.

A term's share falls given any variable that goes with the term, even one that does nothing to the features. With two
sites, anything that differs between them seems to account for the site. So the variable's effect is measured where the
term cannot lend it any: among people at the same site, given all other variables. That effect is taken out of the
features, and what the term's share loses is what the variable accounts for.

A variable that is nearly constant within sites has no such effect. Of it, one can only ask whether the sites' means
follow it more closely than they would follow any other numbers.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fedaudit.analyses.permanova.variance.models import Models
from fedaudit.analyses.permanova.variance.tables import Confound, Evidence
from fedaudit.config.harmonizers import NONE
from fedaudit.config.study import SITE
from fedaudit.protocol.wire import Array
from fedaudit.stats.covariates import Products, generalized_inverse

_MOSTLY_BETWEEN_SITES = 0.9
"""With this much of its variance between sites, a variable is also judged by the sites' means."""


class _Overlap(NamedTuple):
    """The products of a variable z and the features x, as far as a term explains them."""

    zz: Array
    zx: Array
    whole: Products
    """The variable's products before the term is in the model."""

    @property
    def strength(self) -> float:
        """The sum of the squared canonical correlations between the variable and the term: Pillai's trace."""
        inverse, _ = generalized_inverse(self.whole)
        return float(np.trace(inverse @ self.zz))

    @property
    def df(self) -> int:
        """The variable's degrees of freedom."""
        return generalized_inverse(self.whole)[1]


class _Estimate(NamedTuple):
    accounted: float
    p_value: float
    p_link: float | None = None


def confounds(models: Models, features: str, target: str | None, largest_eigenvalue: float) -> Iterator[Confound]:
    """Set each variable against site, and against the target across sites and within them.

    Parameters
    ----------
    models
        Those of one feature set. A row is left out if the sums that it needs were withheld.
    features, target
        Their names.
    largest_eigenvalue
        That of the features' scatter matrix, in the units of ``models.total``.
    """
    if models.within is None:
        return
    questions: list[tuple[str, tuple[str, ...]]] = [(SITE, ())]
    if target:
        questions += [(target, ()), (target, (SITE,))]
    for term, given in questions:
        for variable in models.within.variables:
            if variable == target:
                continue
            share = models.share_if_known(term, given)
            share_given = models.share_if_known(term, [*given, variable])
            if share is None or share_given is None or share.adjusted_r2 <= 0:
                continue
            overlap = _overlap(models, term, given, variable)
            estimates = {Evidence.WITHIN_SITES: _within(models, term, given, variable, overlap, largest_eigenvalue)}
            if term == SITE:
                estimates[Evidence.BETWEEN_SITES] = _between(models, overlap)
            for evidence, estimate in estimates.items():
                if estimate:
                    yield Confound(
                        features=features,
                        term=term,
                        adjusted_for=SITE if given else NONE,
                        variable=variable,
                        evidence=evidence,
                        share=share.adjusted_r2,
                        share_given=share_given.adjusted_r2,
                        accounted=min(estimate.accounted, 1),
                        p_value=estimate.p_value,
                        p_link=estimate.p_link,
                    )


def _overlap(models: Models, term: str, given: Sequence[str], variable: str) -> _Overlap:
    sums = models.within if given else models.overall
    assert sums and models.within
    whole = sums.of([variable])
    if term == SITE:
        within = models.within.of([variable])
        return _Overlap(whole.zz - within.zz, whole.zx - within.zx, whole)
    of_term = sums.of([term])
    inverse, _ = generalized_inverse(of_term)
    with_term = sums.products.zz[np.ix_(sums.places([variable]), sums.places([term]))]
    slopes = with_term @ inverse
    return _Overlap(slopes @ with_term.T, slopes @ of_term.zx, whole)


def _within(
    models: Models, term: str, given: Sequence[str], variable: str, overlap: _Overlap, largest_eigenvalue: float
) -> _Estimate | None:
    """What the term's sum of squares loses when x becomes x − zβ, where β is the variable's effect within sites."""
    within = models.within
    assert within
    others = [SITE, *(name for name in within.variables if name != variable)]
    effect = models.share(variable, others)
    left = models.left_by([*others, variable])
    if effect.df == 0:
        return None

    inverse, _ = generalized_inverse(within.products)
    places = within.places([variable])
    beta = inverse[places] @ within.products.zx
    # The error of β would add this much to the term's sum of squares, and so hide a part of the loss.
    from_error = left.mean_square * np.trace(inverse[np.ix_(places, places)] @ overlap.zz)
    lost = 2 * np.vdot(beta, overlap.zx) - np.vdot(beta, overlap.zz @ beta) + from_error
    share = models.share(term, given)

    # The features count as the fewest independent columns that the largest eigenvalue allows, which is conservative.
    columns = max(left.sum_of_squares / largest_eigenvalue, 1)
    p_of_effect = _f_test(effect.r2 * models.total, left.sum_of_squares, columns * effect.df, columns * left.df)
    p_of_link = _pillai_test(overlap, share.df, models.left_by([*given, term]).df)
    return _Estimate(float(lost / models.total / share.adjusted_r2), p_of_effect, p_of_link)


def _between(models: Models, overlap: _Overlap) -> _Estimate | None:
    """The R² of the sites' means on the variable's, with each site weighted by its size."""
    df = overlap.df
    site = models.share(SITE)
    if not 0 < df < site.df or overlap.strength < _MOSTLY_BETWEEN_SITES * df:
        return None
    between = overlap.whole.model_copy(update={"zz": overlap.zz, "zx": overlap.zx})
    explained = float(between.explained(generalized_inverse(between)[0]).sum())
    of_site = site.r2 * models.total
    # A variable that sets a large site apart explains much of any differences, so the test allows for unequal sizes.
    sizes = np.array(models.site_sizes)
    inequality = np.mean(sizes**2) / np.mean(sizes) ** 2
    return _Estimate(explained / of_site, _f_test(explained / inequality, of_site - explained, df, site.df - df))


def _pillai_test(overlap: _Overlap, term_df: int, residual_df: int) -> float:
    """Whether the variable differs with the term. For a continuous variable this is its analysis of variance."""
    most = min(overlap.df, term_df)
    strength = overlap.strength
    return _f_test(strength, most - strength, overlap.df * term_df, most * (residual_df - overlap.df + most))


def _f_test(explained: float, left: float, df: float, residual_df: float) -> float:
    """The p-value of F = (explained / df) / (left / residual_df). It holds where nothing is left, too."""
    from scipy.special import betainc  # here, so that nodes start without SciPy

    if explained <= 0 or residual_df <= 0:
        return 1.0
    left = max(left, 0)
    return float(betainc(residual_df / 2, df / 2, left / (left + explained)))
