"""Findings about what the features, or the audit itself, give away."""

from collections.abc import Iterator

from fedaudit.analyses.harmonization.study import harmonizations
from fedaudit.analyses.leakage.membership import Membership
from fedaudit.config.harmonizers import NONE
from fedaudit.report.findings.rules import Hit, rule
from fedaudit.report.identification import identification
from fedaudit.report.results import Results
from fedaudit.report.words import decimal

_EXPOSED = 0.7
"""A membership AUC."""


@rule(
    "serious",
    "disclosure",
    "The audit's own sums show who took part",
    "Tell each site's data steward: the coordinator, or a site, that holds a person's scan can tell whether it was in "
    "the study. If that matters, leave allow_wide unset, use narrower features, or use the dp mode.",
)
def membership(results: Results) -> Iterator[Hit]:
    for features in results.study.features:
        row = max(results.rows(Membership, features=features), key=lambda row: row.auc_low, default=None)
        if row and row.auc_low > _EXPOSED:
            yield Hit(
                f"Training participants are told from others with an AUC of {decimal(row.auc, 3)} "
                f"({decimal(row.auc_low, 3)} to {decimal(row.auc_high, 3)}), where 0.5 is guessing.",
                features,
            )


@rule(
    "caution",
    "leakage",
    "The features identify the site",
    "Assume that any model trained on them can use the site, and that whoever is given a row can tell where it was "
    "scanned.",
)
def identifiable(results: Results) -> Iterator[Hit]:
    for features in results.study.features:
        if (found := identification(results, features, NONE)) and found.succeeds:
            yield Hit(f"The strongest probe, {found.probe}, has a balanced accuracy of {found}.", features, NONE)


@rule(
    "caution",
    "leakage",
    "The site is still identifiable after harmonization",
    "Do not treat harmonized features as free of site: keep site in your models and in your splits. A fit's own error "
    "marks each site, so this does not show that a scanner effect is left. Where the raw features show no site "
    "effect, do not harmonize them.",
)
def still_identifiable(results: Results) -> Iterator[Hit]:
    for features in results.study.features:
        raw = identification(results, features, NONE)
        for name in harmonizations(results.study)[1:]:
            if (found := identification(results, features, name)) and found.succeeds:
                yield Hit(
                    f"Harmonized by {name}, the site is identifiable, partly from the fit itself: "
                    f"{found.probe} reaches {found}."
                    + " No probe identified it before."
                    * bool(raw and not raw.succeeds),
                    features,
                    name,
                )
