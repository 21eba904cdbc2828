"""The scorecard: feature sets and harmonizers side by side, with what each holds of the site and of biology."""

from fedaudit.analyses.classifiers.compute import Classification
from fedaudit.analyses.classifiers.shortcut import Shortcut
from fedaudit.analyses.decoding.compute import Decoding
from fedaudit.analyses.leakage.identification import identification
from fedaudit.analyses.permanova.compute import Permanova
from fedaudit.analyses.regression.compute import TargetRegression
from fedaudit.config.harmonizers import NONE
from fedaudit.config.study import SITE
from fedaudit.harmonizers.study import spaces
from fedaudit.results.rows import TableRow
from fedaudit.results.schema import Results, first_row
from fedaudit.stats.terms import AGE


class Comparison(TableRow):
    """Accuracies are balanced, and on test rows. A value is None where its analysis did not run."""

    table = "harmonizers"
    features: str
    harmonization: str
    protocol: str
    r2_rows: str | None
    """The rows behind the two R²: test rows, if the run has a PERMANOVA of them."""
    site_adjusted_r2: float | None
    site_linear: float | None
    """The best of lda and logistic."""
    site_nonlinear: float | None
    """The best of rbf and qda."""
    site_strongest: float | None
    """The strongest probe, from the leakage analysis if that ran."""
    target_adjusted_r2: float | None
    target_lda: float | None
    target_site_only: float | None
    target_within_sites: float | None
    age_r2: float | None
    """None too where age is the target."""
    target_r2: float | None = None
    """Of the regression of a continuous target. ``target_site_only`` is then an R² too."""
    target_r_within_sites: float | None = None


def comparisons(results: Results) -> list[Comparison]:
    """A row for each feature set and harmonizer for which anything was measured."""
    rows = []
    for features, harmonization in spaces(results.study):
        row = _compare(results, features, harmonization)
        if any(isinstance(value, float) for value in row.model_dump().values()):
            rows.append(row)
    return rows


def _compare(results: Results, features: str, harmonization: str) -> Comparison:
    space = {"features": features, "harmonization": harmonization}
    target = results.study.any_target or ""
    terms = results.rows(Permanova, **space, rows="test") or results.rows(Permanova, **space, adjusted_for=NONE)
    r2 = {row.term: row.adjusted_r2 for row in terms}
    of_site = results.rows(Classification, **space, target=SITE)
    probe = identification(results, features, harmonization)
    lda = first_row(results, Classification, **space, target=target, classifier="lda")
    shortcut = first_row(results, Shortcut, **space)
    age = first_row(results, Decoding, **space, target=AGE) if target != AGE else None
    regression = first_row(results, TargetRegression, **space)
    site_only = lda.site_only_balanced if lda else None

    def best_for_site(*classifiers: str) -> float | None:
        return max((row.balanced_accuracy for row in of_site if row.classifier in classifiers), default=None)

    return Comparison(
        **space,
        protocol=results.study.protocol,
        r2_rows=terms[0].rows if terms else None,
        site_adjusted_r2=r2.get(SITE),
        site_linear=best_for_site("lda", "logistic"),
        site_nonlinear=best_for_site("rbf", "qda"),
        site_strongest=probe.accuracy if probe else None,
        target_adjusted_r2=r2.get(target),
        target_lda=lda.balanced_accuracy if lda else None,
        target_site_only=regression.site_only_r2 if regression else site_only,
        target_within_sites=shortcut.within_sites if shortcut else None,
        age_r2=age.r2_mean if age else None,
        target_r2=regression.r2 if regression else None,
        target_r_within_sites=regression.r_within_sites if regression else None,
    )
