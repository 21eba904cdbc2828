"""The scorecard: feature sets and harmonizers side by side, with what each holds of the site and of biology."""

from fedaudit.analyses.classifiers.compute import Classification
from fedaudit.analyses.classifiers.shortcut import Shortcut
from fedaudit.analyses.decoding.compute import AGE, Decoding
from fedaudit.analyses.leakage.identification import identification
from fedaudit.analyses.permanova.compute import Permanova
from fedaudit.config.harmonizers import NONE
from fedaudit.config.study import SITE
from fedaudit.harmonizers.study import harmonizations
from fedaudit.results.rows import TableRow
from fedaudit.results.schema import Results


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


def comparisons(results: Results) -> list[Comparison]:
    study = results.study
    rows = [_compare(results, features, name) for features in study.features for name in harmonizations(study)]
    return [row for row in rows if any(isinstance(value, float) for _, value in row)]


def _compare(results: Results, features: str, name: str) -> Comparison:
    space = {"features": features, "harmonization": name}
    terms = results.rows(Permanova, **space, rows="test") or results.rows(Permanova, **space, adjusted_for=NONE)
    r2, target = {row.term: row.adjusted_r2 for row in terms}, results.study.target or ""
    sites, probe = results.rows(Classification, **space, target=SITE), identification(results, features, name)
    lda = next(iter(results.rows(Classification, **space, target=target, classifier="lda")), None)

    def best(*classifiers: str) -> float | None:
        return max((row.balanced_accuracy for row in sites if row.classifier in classifiers), default=None)

    return Comparison(
        **space,
        protocol=results.study.protocol,
        r2_rows=terms[0].rows if terms else None,
        site_adjusted_r2=r2.get(SITE),
        site_linear=best("lda", "logistic"),
        site_nonlinear=best("rbf", "qda"),
        site_strongest=probe.accuracy if probe else None,
        target_adjusted_r2=r2.get(target),
        target_lda=lda.balanced_accuracy if lda else None,
        target_site_only=lda.site_only_balanced if lda else None,
        target_within_sites=next((row.within_sites for row in results.rows(Shortcut, **space)), None),
        age_r2=next((row.r2_mean for row in results.rows(Decoding, **space, target=AGE)), None),
    )
