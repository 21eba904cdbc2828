"""Whether what the raw features tell of the target holds within sites, and at sites that a model has not seen."""

from enum import Enum, auto

from fedaudit.analyses.classifiers.shortcut import Shortcut
from fedaudit.analyses.controlled.unseen import UnseenSite
from fedaudit.analyses.regression.compute import TargetRegression
from fedaudit.analyses.regression.findings import holds_within_sites
from fedaudit.config.harmonizers import NONE
from fedaudit.results.schema import Results, first_row
from fedaudit.verdicts.scores import Score, biology_kept


class Holding(Enum):
    AT_UNSEEN_SITES = auto()
    """Within sites, and also within those that were left out of the training."""
    MIXED = auto()
    """It beats chance among all people of left-out sites, and not among the test rows within sites, who are fewer."""
    WITHIN_SITES_ONLY = auto()
    """It was tried at unseen sites, and did not reliably beat chance there."""
    WITHIN_SITES = auto()
    """It was not tried at unseen sites."""
    NOT_WITHIN_SITES = auto()
    NOT_MEASURED = auto()

    @property
    def is_told(self) -> bool:
        return self not in (Holding.NOT_WITHIN_SITES, Holding.NOT_MEASURED)


def holding(results: Results, features: str) -> Holding:
    holds_unseen = _holds_at_unseen_sites(results, features)
    by_model = model_holds_within_sites(results, features)
    if by_model or target_within_sites(results, features):
        if holds_unseen is None:
            return Holding.WITHIN_SITES
        return Holding.AT_UNSEEN_SITES if holds_unseen else Holding.WITHIN_SITES_ONLY
    if holds_unseen:
        # The AUC at unseen sites is itself one within sites, so it stands where no other measure contradicts it.
        is_contradicted = by_model is False or results.study.any_target in biology_kept(results, features)
        return Holding.MIXED if is_contradicted else Holding.AT_UNSEEN_SITES
    return Holding.NOT_MEASURED if by_model is None else Holding.NOT_WITHIN_SITES


def _holds_at_unseen_sites(results: Results, features: str) -> bool | None:
    """None if the run cannot say."""
    unseen = at_unseen_sites(results, features)
    if unseen and unseen.auc_low is not None:
        if unseen.auc_low > 0.5:
            return True
        # A cap on columns can leave so few components that failing in them shows nothing.
        all_components = min(results.study.components, results.provenance.features[features].width)
        is_cut_short = unseen.form == "approximate" and (unseen.components or 0) < all_components
        return None if is_cut_short else False
    regression = raw_regression(results, features)
    if regression is None or regression.left_out_r2 is None:
        return None
    # This R² has no interval, and gains from the sites' differences in the target. So it must hold within sites too.
    return regression.left_out_r2 > 0 and holds_within_sites(regression)


def model_holds_within_sites(results: Results, features: str) -> bool | None:
    """Whether LDA, or the regression of a continuous target, reliably beats chance there. None if not measured."""
    within = within_sites(results, features)
    if within and within.within_sites_low is not None:
        return within.within_sites_low > 0.5
    regression = raw_regression(results, features)
    if regression and regression.slope_within_sites is not None:
        return holds_within_sites(regression)
    return None


def within_sites(results: Results, features: str) -> Shortcut | None:
    """LDA's accuracy for the target within sites, if it could be measured."""
    for row in results.rows(Shortcut, features=features, harmonization=NONE):
        if row.within_sites is not None:
            return row
    return None


def at_unseen_sites(results: Results, features: str) -> UnseenSite | None:
    """LDA at all left-out sites together. Its AUC compares people only within a site."""
    return first_row(results, UnseenSite, features=features, harmonization=NONE, site=None)


def raw_regression(results: Results, features: str) -> TargetRegression | None:
    return first_row(results, TargetRegression, features=features, harmonization=NONE)


def target_within_sites(results: Results, features: str) -> Score | None:
    """The strongest probe of the target within sites, if it beats chance."""
    kept = biology_kept(results, features).get(str(results.study.any_target))
    return kept if kept and kept.beats_chance else None
