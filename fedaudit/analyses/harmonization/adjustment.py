"""The interface of a harmonizer's stages."""

from collections.abc import Mapping

from fedaudit.analyses.covariates import Residual
from fedaudit.core.selection import Selection
from fedaudit.core.views import SiteData, Step
from fedaudit.core.wire import Array

Local = Mapping[str, Array]
"""What a stage learns at one site. It never leaves that site."""


class Adjustment(Step):
    """A stage whose fields are its pooled part. Learning and adjusting are apart so that a fit can be kept."""

    rows: Selection
    model: Residual
    """The covariates' share of the features, which is preserved."""

    def learn(self, x: Array, design: Array, site: str) -> Local:
        raise NotImplementedError

    def adjust(self, x: Array, design: Array, local: Local) -> Array:
        raise NotImplementedError

    def fitted_on(self) -> Selection:
        return self.rows

    def apply(self, x: Array, site: SiteData) -> Array:
        fitted, design = site.mask(self.rows), site.design(self.model.covariates)
        return self.adjust(x, design, self.learn(x[fitted], design[fitted], site.cohort.site))
