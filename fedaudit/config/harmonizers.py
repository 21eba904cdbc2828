"""The harmonizers that a study can compare."""

from itertools import pairwise
from typing import Literal, Self

from pydantic import Field, model_validator

from fedaudit.config.base import Settings

NONE = "none"
"""The name of the features as they came."""
LOCATION = "location"
"""The one harmonization of ``dp`` mode: each site's noisy mean is subtracted."""
BLEND = "blend"
"""The method whose rows are meant for sharing. In a study that has it, each site keeps a reserve of its people."""
LEACE = "leace"
"""The method that needs every site's mean in all columns, and no site label afterwards."""


class Harmonizer(Settings):
    """One table under ``[harmonizers]``. ``harmonizers/registry.py`` checks that its options suit its method."""

    method: str = Field("combat", min_length=1, max_length=60)
    """The name of a built-in method, or of a plug-in."""
    empirical_bayes: Literal["parametric", "nonparametric", "none"] = "parametric"
    mean_only: bool = False
    reference: str | None = None
    """A site that stays as it is, and that the others are moved to."""
    fit_on: str | None = None
    """A level of the target, such as the controls. Everyone is adjusted by what is learnt from them."""
    knots: dict[str, tuple[float, ...]] = Field(default_factory=dict)
    """For a continuous covariate, the knots of a natural cubic spline in place of a straight line."""
    components: int | None = Field(None, ge=0, le=200)
    """The most that ``covbat``, ``align`` and ``blend`` adjust, or that ``leace`` takes its covariance from."""

    @model_validator(mode="after")
    def _knots_rise(self) -> Self:
        for knots in self.knots.values():
            if len(knots) < 3 or any(lower >= upper for lower, upper in pairwise(knots)):
                raise ValueError("a spline needs three or more knots, in rising order")
        return self
