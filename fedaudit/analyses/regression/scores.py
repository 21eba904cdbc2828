"""How good a prediction of a continuous target is, from the test rows' products of the prediction x and the target z.

The intervals are at 95 %. They take errors to be roughly normal, and cover the sampling of test participants.
"""

from dataclasses import dataclass

import numpy as np

from fedaudit.stats.covariates import Products

_LARGEST_CORRELATION = 1 - 1e-12


@dataclass(frozen=True)
class Score:
    n: int
    total: float
    """The target's sum of squares around its mean."""
    errors: float
    """The sum of the squared errors."""
    bias: float
    """The part of that which is due to the mean error."""
    products: float
    """The sum of the products of the errors with the centred target."""

    @classmethod
    def of(cls, test: Products, intercept: float) -> "Score":
        """From products around the mean. The target is predicted as ``intercept`` + x."""
        total = test.zz.item()
        mean_error = (test.z.item() - test.x.item()) / test.n - intercept
        bias = test.n * mean_error**2
        errors = max(total - 2 * test.zx.item() + test.xx.item(), 0) + bias
        return cls(round(test.n), total, errors, bias, products=total - test.zx.item())

    @property
    def r2(self) -> float:
        return 1 - self.errors / self.total

    def r2_interval(self) -> tuple[float, float]:
        """By the delta method on the logarithm of errors / total, which are correlated sums of squares."""
        if self.errors == 0:
            return 1, 1
        shared = self.products**2 / (self.errors * self.total)
        variance = (4 * (1 - shared) - 2 * (self.bias / self.errors) ** 2) / self.n
        margin = _quantile(self.n - 2) * np.sqrt(max(variance, 0))
        return 1 - (1 - self.r2) * np.exp(margin), 1 - (1 - self.r2) * np.exp(-margin)


def within_site_fit(within: Products, df: int) -> dict[str, float]:
    """The slope of the prediction on the target, and their correlation, in a model with an intercept for each site.

    The slope has the interval of least squares with ``df`` degrees of freedom, and the correlation has Fisher's.
    """
    of_target = within.zz.item()
    of_prediction = within.xx.item()
    slope = within.zx.item() / of_target
    r = np.clip(slope * np.sqrt(of_target / of_prediction), -_LARGEST_CORRELATION, _LARGEST_CORRELATION)
    slope_margin = _quantile(df) * np.sqrt(of_prediction * (1 - r**2) / df / of_target)
    r_margin = _quantile(np.inf) / np.sqrt(df - 1)
    return {
        "slope_within_sites": slope,
        "slope_within_sites_low": slope - slope_margin,
        "slope_within_sites_high": slope + slope_margin,
        "r_within_sites": r,
        "r_within_sites_low": np.tanh(np.arctanh(r) - r_margin),
        "r_within_sites_high": np.tanh(np.arctanh(r) + r_margin),
    }


def _quantile(df: float) -> float:
    """The upper 2.5 % point of Student's t."""
    from scipy.special import stdtrit  # here, so that nodes start without SciPy

    return float(stdtrit(df, 0.975))
