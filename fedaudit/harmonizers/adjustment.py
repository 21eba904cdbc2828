"""The interface of a harmonizer's stages."""

from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from fedaudit.protocol.affine import Affine
from fedaudit.protocol.design import Design
from fedaudit.protocol.moments import Moments
from fedaudit.protocol.selection import Selection
from fedaudit.protocol.views import FittedRows, Step
from fedaudit.protocol.wire import Array
from fedaudit.stats.covariates import CovariateModel

Local = Mapping[str, Array]
"""What a stage learns at one site. It never leaves that site."""

MOST_STEERING = 10
"""How many times smaller than an even one a site's weight in a pooled variance may be made."""
_STRAY_SHARE = 0.05
"""Of the columns may go beyond that. In a small site, some do by chance."""


class Adjustment(Step):
    """A stage whose fields are its pooled part. Learning and adjusting are apart so that a fit can be kept."""

    reweighs: ClassVar[bool] = True
    rows: Selection
    model: CovariateModel
    """The covariates' share of the features, which is preserved."""

    def learn(self, fitted: FittedRows) -> Local:
        raise NotImplementedError

    def adjustment(self, local: Local) -> Affine:
        raise NotImplementedError

    def keeps_weight(self, fitted: FittedRows, local: Local) -> bool:
        """Whether this site's features count in a pooled sum about as much as an honest fit makes every site's count.

        The pooled part is the coordinator's word. With a huge β, sites whose covariates vary would shrink their
        features to nothing, and a masked sum would be that of the one site where they do not.
        """
        raise NotImplementedError

    def design(self) -> Design:
        return self.model.design

    def fitted_on(self) -> Selection:
        return self.rows

    def affine(self, width: int, fitted: FittedRows | None) -> Affine:
        assert fitted
        self.model.require_width(width)
        local = self.learn(fitted)
        return replace(self.adjustment(local), keeps_weight=self.keeps_weight(fitted, local))

    def residuals(self, fitted: FittedRows) -> Moments:
        """Of x − zβ. The intercept is still in them."""
        return fitted.features - fitted.covariates.times(self.model.beta)


def nearly_all(is_fine: NDArray[np.bool_]) -> bool:
    return bool(np.count_nonzero(is_fine) >= (1 - _STRAY_SHARE) * len(is_fine))
