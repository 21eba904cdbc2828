"""What needs attention, and what to do about it. Each rule has its row in ``docs/report.md``."""

from fedaudit.analyses.classifiers import findings as accuracy
from fedaudit.analyses.cohort import findings as cohort
from fedaudit.analyses.leakage import findings as leaks
from fedaudit.analyses.projections import findings as sites
from fedaudit.results.rows import TableRow
from fedaudit.results.rules import RULES, Severity
from fedaudit.results.schema import Results

_TOPICS = [module.__name__ for module in (cohort, accuracy, sites, leaks)]


class Finding(TableRow):
    table = "findings"
    rule: str
    severity: Severity
    features: str | None
    harmonization: str | None
    site: str | None
    title: str
    statement: str
    action: str


def concerns(results: Results) -> list[Finding]:
    """The serious ones first, and then from causes to consequences."""
    target = results.study.target
    found = [
        Finding(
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
