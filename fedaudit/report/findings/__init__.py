"""What needs attention, and what to do about it. Each rule has its row in ``docs/report.md``."""

from fedaudit.analyses.base import Finding
from fedaudit.report.findings import accuracy, cohort, leaks, sites
from fedaudit.report.findings.rules import RULES, Severity
from fedaudit.report.results import Results

_TOPICS = [module.__name__ for module in (cohort, accuracy, sites, leaks)]


class Concern(Finding):
    table = "findings"
    rule: str
    severity: Severity
    features: str | None
    harmonization: str | None
    site: str | None
    title: str
    statement: str
    action: str


def concerns(results: Results) -> list[Concern]:
    """The serious ones first, and then from causes to consequences."""
    target = results.study.target
    found = [
        Concern(
            rule=name,
            severity=rule.severity,
            title=rule.title.format(target=target),
            action=rule.action.format(target=target),
            **vars(hit),
        )
        for name, rule in RULES.items()
        for hit in rule.test(results)
    ]
    return sorted(found, key=lambda one: (one.severity != "serious", _TOPICS.index(RULES[one.rule].test.__module__)))
