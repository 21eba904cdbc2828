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

SiteEstimates = Mapping[str, Array]
"""The local part of a stage: what it learns at one site, such as ComBat's γ and δ. It never leaves that site."""

MAX_WEIGHT_RATIO = 10
"""By what factor a site's weight in a pooled variance may differ from an even one."""
_STRAY_SHARE = 0.05
"""The share of the columns whose weight may be smaller than that. In a small site, some are by chance."""


class Adjustment(Step):
    """One stage of a harmonizer. Its fields are the pooled part, which the coordinator fits and sends to every site.

    A site first learns its own estimates, and then derives its map from them. The two are separate so that the
    estimates can be stored, and applied to new participants later.
    """

    stored_as: ClassVar[str | None] = None
    """The stage's key in the file of a fit. Stored files keep it for ever. A base class has none."""
    format_version: ClassVar[int] = 1
    """The first version of that file to have the stage."""
    reweighs: ClassVar[bool] = True
    rows: Selection
    """The participants from whom the stage learns."""
    model: CovariateModel
    """The covariates' share of the features, which is preserved."""

    def learn(self, fitted: FittedRows) -> SiteEstimates:
        """Estimate one site's effects from its moments."""
        raise NotImplementedError

    def enrol(self, fitted: FittedRows) -> SiteEstimates:
        """The estimates to store for a site, which need not have been among those that fitted the pooled part."""
        return self.learn(fitted)

    def adjustment(self, estimates: SiteEstimates) -> Affine:
        """The map that removes these effects."""
        raise NotImplementedError

    def keeps_weight(self, fitted: FittedRows, estimates: SiteEstimates) -> bool:
        """Whether this site's features count in a pooled sum about as much as an honest fit makes every site's count.

        A site cannot verify the pooled part. With a huge β, sites whose covariates vary would shrink their features
        to nothing, and a masked sum would be that of the one site where they do not.
        """
        raise NotImplementedError

    def kept(self, slopes: Array) -> Array:
        """What the covariates' effects are after the stage, if these are their effects before it."""
        return slopes

    def plugin(self) -> str | None:
        """The name of the plug-in that ``learn`` calls, if it calls one."""
        return None

    def design(self) -> Design:
        return self.model.design

    def fitted_on(self) -> Selection | None:
        return self.rows

    def affine(self, width: int, fitted: FittedRows | None) -> Affine:
        assert fitted
        self.model.require_width(width)
        return self.site_map(fitted, self.learn(fitted))

    def site_map(self, fitted: FittedRows, estimates: SiteEstimates) -> Affine:
        """The map that the site uses in a run. It tells the gate whether the site keeps its weight."""
        return replace(self.adjustment(estimates), keeps_weight=self.keeps_weight(fitted, estimates))

    def residuals(self, fitted: FittedRows) -> Moments:
        """The moments of x − zβ. The intercept is still in them."""
        return fitted.features - fitted.covariates.times(self.model.beta)


def are_heavy_enough(weights: Array) -> bool:
    """Whether nearly all columns keep a tenth or more of an even weight, which is 1."""
    is_heavy: NDArray[np.bool_] = weights >= 1 / MAX_WEIGHT_RATIO
    return bool(np.count_nonzero(is_heavy) >= (1 - _STRAY_SHARE) * len(is_heavy))
