"""Findings about predictions of a continuous target that would mislead."""

from collections.abc import Iterator

from fedaudit.analyses.regression.compute import TargetRegression
from fedaudit.config.harmonizers import NONE
from fedaudit.results.findings import Observation, finding_rule
from fedaudit.results.schema import Results
from fedaudit.results.words import after, decimal


def holds_within_sites(row: TargetRegression) -> bool:
    """Whether the prediction reliably rises with the target among people of one site."""
    return row.slope_within_sites_low is not None and row.slope_within_sites_low > 0


@finding_rule(
    "serious",
    title="The prediction of {target} rests on the site",
    action="Report the correlation within sites, and not the overall R². Do not expect that R² at a new site.",
)
def slope_shortcut(results: Results) -> Iterator[Observation]:
    for row in results.rows(TargetRegression):
        if row.r2_low > 0 and (evidence := _evidence_of_a_shortcut(row)):
            text = f"The R² of {decimal(row.r2)} for {row.target}{after(row.harmonization)} {evidence}."
            yield Observation(text, row.features, row.harmonization)


def _evidence_of_a_shortcut(row: TargetRegression) -> str | None:
    """Slopes are compared, and not R², which is lower within sites whenever each site covers a narrower range."""
    if row.slope_within_sites_high is None:
        if row.site_only_r2 is not None and row.site_only_r2 >= row.r2_low:
            return "cannot be told from a shortcut through site: it was not measured within sites"
        return None
    if row.slope <= row.slope_within_sites_high:
        return None
    extent = "partly a shortcut" if holds_within_sites(row) else "a shortcut"
    return (
        f"is {extent} through site: the prediction rises by {decimal(row.slope)} for each unit of {row.target}, "
        f"but by {decimal(row.slope_within_sites)} within sites"
    )


@finding_rule(
    "serious",
    title="The site label alone predicts {target} as well as the features do",
    action="Quote that baseline beside any R². An R² above 0 is no evidence here that the features carry {target}. "
    "Go by the correlation within sites.",
)
def r2_baseline(results: Results) -> Iterator[Observation]:
    for row in results.rows(TargetRegression, harmonization=NONE):
        if row.site_only_r2 is None or row.r2_low <= 0:
            continue
        margin = row.r2 - row.r2_low
        if row.site_only_r2 >= max(margin, row.r2_low):
            yield Observation(
                f"Ridge regression has an R² of {decimal(row.r2)} ({decimal(row.r2_low)} to {decimal(row.r2_high)}), "
                f"and the site label alone {decimal(row.site_only_r2)}.",
                row.features,
                NONE,
            )


@finding_rule(
    "serious",
    title="Harmonizing weakens the prediction of {target} within sites",
    action="Do not use this harmonizer before predicting {target}.",
)
def correlation_lost(results: Results) -> Iterator[Observation]:
    for row in results.rows(TargetRegression):
        for raw in results.rows(TargetRegression, features=row.features, harmonization=NONE):
            if row.r_within_sites_high is None or raw.r_within_sites_low is None or not holds_within_sites(raw):
                continue
            if row.r_within_sites_high < raw.r_within_sites_low:
                yield Observation(
                    f"Within sites, the correlation of prediction and truth falls from {decimal(raw.r_within_sites)} "
                    f"to {decimal(row.r_within_sites)}{after(row.harmonization)}.",
                    row.features,
                    row.harmonization,
                )


RULES = (slope_shortcut, r2_baseline, correlation_lost)
