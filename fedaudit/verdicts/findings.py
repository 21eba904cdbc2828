"""The findings of all analyses, in the order of the report. Each built-in rule has its row in ``docs/report.md``."""

from fedaudit.analyses.registry import analyses_in
from fedaudit.results.findings import Finding
from fedaudit.results.schema import Results

_CAUSES_FIRST = (
    # Whether the rows and the features make sense.
    *("undeclared_groups", "missing_columns", "dominant_columns", "dominant_people"),
    # Who took part.
    *("confounded", "unmatched", "sat_out", "many_left_out", "target_confounded", "site_confounded"),
    # What that does to accuracies.
    *("shortcut", "slope_shortcut", "baseline", "r2_baseline", "biology_lost", "correlation_lost", "artefact"),
    # How the sites' data differ.
    *("amplitude", "outlier", "shape", "spread", "length", "native_length"),
    # What can be told from the features and from the audit.
    *("membership", "identifiable", "still_identifiable", "effect_beyond_location_and_scale"),
)
"""The order of rules of the same severity. Rules that it does not name come last."""


def findings_in(results: Results) -> list[Finding]:
    """All findings: the serious ones first, and then from causes to consequences."""
    findings: list[Finding] = []
    for analysis in analyses_in(results).values():
        for rule in analysis.rules:
            findings += rule.findings(results)
    return sorted(findings, key=_place_in_report)


def _place_in_report(finding: Finding) -> tuple[bool, int]:
    is_minor = finding.severity != "serious"
    if finding.rule in _CAUSES_FIRST:
        return is_minor, _CAUSES_FIRST.index(finding.rule)
    return is_minor, len(_CAUSES_FIRST)
