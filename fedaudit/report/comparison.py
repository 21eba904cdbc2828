"""The harmonizers side by side: what each removes, and what it keeps."""

from fedaudit.analyses.base import Finding
from fedaudit.analyses.classifiers.evaluation import Classification
from fedaudit.analyses.decoding import AGE, Decoding
from fedaudit.analyses.harmonization.study import harmonizations
from fedaudit.analyses.permanova import Permanova
from fedaudit.config.study import SITE
from fedaudit.report.results import Results


class Comparison(Finding):
    """All on test rows. A value is None where its analysis did not run."""

    table = "harmonizers"
    features: str
    harmonization: str
    protocol: str
    site_adjusted_r2: float | None
    site_linear: float | None
    """The best balanced accuracy of lda and logistic."""
    site_nonlinear: float | None
    """The best of rbf and qda."""
    target_adjusted_r2: float | None
    target_lda: float | None
    age_r2: float | None


def comparisons(results: Results) -> list[Comparison]:
    study = results.study
    rows = [_compare(results, features, name) for features in study.features for name in harmonizations(study)]
    return [row for row in rows if any(isinstance(value, float) for _, value in row)]


def _compare(results: Results, features: str, name: str) -> Comparison:
    space = {"features": features, "harmonization": name}
    r2 = {row.term: row.adjusted_r2 for row in results.rows(Permanova, **space, rows="test")}
    target, classified = results.study.target or "", results.rows(Classification, **space)

    def best(of: str, *classifiers: str) -> float | None:
        own = [row.balanced_accuracy for row in classified if row.target == of and row.classifier in classifiers]
        return max(own, default=None)

    return Comparison(
        **space,
        protocol=results.study.protocol,
        site_adjusted_r2=r2.get(SITE),
        site_linear=best(SITE, "lda", "logistic"),
        site_nonlinear=best(SITE, "rbf", "qda"),
        target_adjusted_r2=r2.get(target),
        target_lda=best(target, "lda"),
        age_r2=next((row.r2_mean for row in results.rows(Decoding, **space, target=AGE)), None),
    )
