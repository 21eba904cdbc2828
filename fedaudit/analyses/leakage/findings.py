"""Findings about what the features, or the audit itself, give away."""

from collections.abc import Iterator

from fedaudit.analyses.leakage.identification import identification
from fedaudit.analyses.leakage.membership import Membership
from fedaudit.config.harmonizers import NONE
from fedaudit.harmonizers.study import harmonizations
from fedaudit.results.rules import Hit, rule
from fedaudit.results.schema import Results
from fedaudit.results.words import decimal

_EXPOSED = 0.7
"""A membership AUC."""
_TARGET_EXPOSED = 0.8
"""An AUC for a participant's level of the target."""


@rule(
    "serious",
    "disclosure",
    "The audit's own sums show who took part",
    "Tell each site's data steward: the coordinator, or a site, that holds a person's scan can tell whether it was in "
    "the study. If that matters, leave allow_wide unset and set max_columns_per_person, or use the dp mode.",
)
def membership(results: Results) -> Iterator[Hit]:
    for features in results.study.features:
        row = max(results.rows(Membership, features=features), key=lambda row: row.auc_low, default=None)
        if row and row.auc_low > _EXPOSED:
            text = (
                f"From the release '{row.release}', participants are told from others with an AUC of "
                f"{decimal(row.auc, 3)} ({row.method}), where 0.5 is guessing."
            )
            worst = max(own.target_auc or 0 for own in results.rows(Membership, features=features))
            if worst > _TARGET_EXPOSED:
                text += f" Their {results.study.target} is told with an AUC of {decimal(worst, 3)}."
            yield Hit(text, features)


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
