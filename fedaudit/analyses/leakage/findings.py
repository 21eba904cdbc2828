"""Findings about what the features, or the audit itself, give away."""

from collections.abc import Iterator

from fedaudit.analyses.leakage.identification import identification
from fedaudit.analyses.leakage.membership import Membership
from fedaudit.config.harmonizers import NONE
from fedaudit.harmonizers.study import harmonizations
from fedaudit.results.findings import Observation, finding_rule
from fedaudit.results.schema import Results
from fedaudit.results.words import decimal

_EXPOSED = 0.7
"""A membership AUC."""
_TARGET_EXPOSED = 0.8
"""An AUC for a participant's level of the target."""


@finding_rule(
    "serious",
    title="The audit's own sums show who took part",
    action="Tell each site's data steward: the coordinator, or a site, that holds a person's scan can tell whether it "
    "was in the study. If that matters, leave allow_wide unset and set max_columns_per_person, or use the dp mode.",
    evidence="disclosure",
)
def membership(results: Results) -> Iterator[Observation]:
    for features in results.study.features:
        releases = results.rows(Membership, features=features)
        row = max(releases, key=lambda release: release.auc_low, default=None)
        if row and row.auc_low > _EXPOSED:
            text = (
                f"From the release '{row.release}', participants are told from others with an AUC of "
                f"{decimal(row.auc, 3)} ({row.method}), where 0.5 is guessing."
            )
            worst = max(release.target_auc or 0 for release in releases)
            if worst > _TARGET_EXPOSED:
                text += f" Their {results.study.target} is told with an AUC of {decimal(worst, 3)}."
            yield Observation(text, features)


@finding_rule(
    "caution",
    title="The features identify the site",
    action="Assume that any model trained on them can use the site, and that whoever is given a row can tell where it "
    "was scanned.",
)
def identifiable(results: Results) -> Iterator[Observation]:
    for features in results.study.features:
        found = identification(results, features, NONE)
        if found and found.succeeds:
            yield Observation(
                f"The strongest probe, {found.probe}, has a balanced accuracy of {found}.", features, NONE
            )


@finding_rule(
    "caution",
    title="The site is still identifiable after harmonization",
    action="Do not treat harmonized features as free of site: keep site in your models and in your splits. A fit's own "
    "error marks each site, so this does not show that a scanner effect is left. Where the raw features show no site "
    "effect, do not harmonize them.",
)
def still_identifiable(results: Results) -> Iterator[Observation]:
    for features in results.study.features:
        raw = identification(results, features, NONE)
        for name in harmonizations(results.study)[1:]:
            found = identification(results, features, name)
            if not (found and found.succeeds):
                continue
            text = (
                f"Harmonized by {name}, the site is identifiable, partly from the fit itself: "
                f"{found.probe} reaches {found}."
            )
            if raw and not raw.succeeds:
                text += " No probe identified it before."
            yield Observation(text, features, name)


RULES = (membership, identifiable, still_identifiable)
