"""The last stage of every harmonizer in a study with ``nuisance``: it takes those variables' effects out.

A harmonizer models the nuisance beside the covariates, so that it takes neither for a site effect, and keeps both. This
stage then subtracts (z − z̄) β, where z is the nuisance, z̄ its mean over the rows that fitted the harmonizer, and β its
effect within sites. Everyone so has the features that the model gives them at the consortium's mean motion, say.

The stage comes last so that each site checks the harmonizer's numbers against its features as they came.
"""

from typing import ClassVar

import numpy as np

from fedaudit.config.study import Study
from fedaudit.federation.federation import Federation
from fedaudit.harmonizers.adjustment import Adjustment, SiteEstimates
from fedaudit.harmonizers.location_scale import within_site_sums
from fedaudit.protocol.affine import Affine
from fedaudit.protocol.design import Design, all_columns, harmonizer_design
from fedaudit.protocol.selection import Selection
from fedaudit.protocol.views import FittedRows, View
from fedaudit.stats.covariates import CovariateModel, least_squares


class Nuisance(Adjustment):
    """x − α − zβ, at every site alike, where z is the study's nuisance."""

    stored_as: ClassVar[str] = "nuisance"
    format_version: ClassVar[int] = 2
    reweighs: ClassVar[bool] = False

    def fitted_on(self) -> None:
        return None

    def shows(self) -> tuple[str, ...]:
        return self.model.covariates

    def learn(self, fitted: FittedRows) -> SiteEstimates:
        return {}

    def adjustment(self, estimates: SiteEstimates) -> Affine:
        return Affine(slopes=-self.model.beta, offset=-self.model.alpha)

    def affine(self, width: int, fitted: FittedRows | None) -> Affine:
        self.model.require_width(width)
        return self.adjustment({})


async def without_nuisance(federation: Federation, harmonized: View, rows: Selection, name: str) -> View:
    """The view after one more stage, if the study has a nuisance. It asks only what the harmonizer has asked."""
    study = federation.study
    if not study.nuisance:
        return harmonized
    design = harmonizer_design(study, name)
    within = await within_site_sums(federation, next(harmonized.lineage()), rows, name)
    slopes = least_squares(within, design).beta
    slopes[:, within.flat > 0] = 0  # a feature that is constant at some site is set aside
    for stage in harmonized.steps():
        assert isinstance(stage, Adjustment)
        slopes = stage.kept(slopes)

    is_nuisance = np.array([variable in study.nuisance for variable, _ in all_columns(study, design)], bool)
    beta = slopes[is_nuisance]
    mean = within.z[is_nuisance] / within.n
    model = CovariateModel(covariates=study.nuisance, alpha=-mean @ beta, beta=beta)
    return harmonized.then(Nuisance(rows=rows, model=model))


def planned_without_nuisance(study: Study, harmonized: View, rows: Selection) -> View:
    """For the list of releases: the view that `without_nuisance` returns, without its numbers."""
    if not study.nuisance:
        return harmonized
    return harmonized.planned(Nuisance, rows=rows, model=CovariateModel.planned(Design(study.nuisance)))
