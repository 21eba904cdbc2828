"""What a harmonizer from another package implements. ``fedaudit.extend.harmonizers`` makes these names public."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray


@dataclass(frozen=True, kw_only=True)
class SiteMoments:
    """All that a harmonizer is told about one site: moments of its standardized residuals.

    A standardized residual is (x − α − zβ) / σ, where x is a feature, z the covariates that the study preserves, and
    α, β and σ² the consortium's intercept, covariate effects and variance within sites. So a site that is like the
    others has means near 0 and variances near 1.

    Features that are constant at this site, or at any site of the study, are left out and pass unchanged.

    Attributes
    ----------
    n : int
        How many of the site's participants the harmonizer is fitted on.
    mean : numpy.ndarray of shape (n_features,)
        Each feature's mean.
    variance : numpy.ndarray of shape (n_features,)
        Each feature's variance, with the divisor n − 1. It is positive.
    """

    n: int
    mean: NDArray[np.float64]
    variance: NDArray[np.float64]


class LocationScaleHarmonizer:
    """The base class of a harmonizer that removes a shift and a scale from each feature at each site.

    The model is x = α + zβ + σ (γ + δ ε), where ε has mean 0 and variance 1 at every site. fedaudit fits α, β and σ
    over the consortium, from the same masked sums as for ComBat. A subclass estimates one site's γ and δ. fedaudit
    then replaces each standardized residual r by (r − γ) / δ, and puts σ, zβ and α back.

    Offer the subclass as an entry point in the group ``fedaudit.harmonizers``. The entry point's name is the
    ``method`` of a study's harmonizer. The class is instantiated without arguments.

    Attributes
    ----------
    description : str
        Required. It completes the sentence "Features were harmonized by ..." of the methods paragraph.
    references : sequence of str
        The sources that ``description`` cites, for the report's list of references.
    mean_only : bool
        Set it to True if the method removes no scale. δ is then 1, whatever ``estimate`` returns.

    Examples
    --------
    Standardize each feature within each site:

    >>> import numpy as np
    >>> from fedaudit.extend.harmonizers import LocationScaleHarmonizer, SiteMoments
    >>> class ZScores(LocationScaleHarmonizer):
    ...     description = "standardizing each feature within each site"
    ...
    ...     def estimate(self, site):
    ...         return site.mean, np.sqrt(site.variance)
    >>> site = SiteMoments(n=30, mean=np.array([0.5, -1.0]), variance=np.array([4.0, 0.25]))
    >>> ZScores().estimate(site)
    (array([ 0.5, -1. ]), array([2. , 0.5]))
    """

    description: ClassVar[str] = ""
    references: ClassVar[Sequence[str]] = ()
    mean_only: ClassVar[bool] = False

    def estimate(self, site: SiteMoments) -> tuple[ArrayLike, ArrayLike]:
        """Estimate one site's effects. This runs at the site, and what it returns is not sent.

        It is called several times in a run, and must give the same result for the same moments.

        Parameters
        ----------
        site : SiteMoments
            The site's standardized residuals.

        Returns
        -------
        shift : float or array-like of shape (n_features,)
            γ, in pooled standard deviations. 0 changes nothing.
        scale : float or array-like of shape (n_features,)
            δ, a positive ratio of standard deviations. 1 changes nothing.
        """
        raise NotImplementedError("A harmonizer must define estimate(self, site).")
