"""Findings: what in the results needs attention, and what to do about it."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from fedaudit.results.rows import TableRow
from fedaudit.results.schema import Results

Severity = Literal["serious", "caution"]


class Finding(TableRow):
    """One row of ``findings.tsv``."""

    table = "findings"
    rule: str
    severity: Severity
    features: str | None
    harmonization: str | None
    site: str | None
    title: str
    statement: str
    action: str


@dataclass(frozen=True)
class Observation:
    """One case in which a rule holds.

    Parameters
    ----------
    statement
        What was found, as whole sentences with its numbers.
    features, harmonization, site
        What the statement is about, if it is about one of each. A site's own report shows the findings about it.
    """

    statement: str
    features: str | None = None
    harmonization: str | None = None
    site: str | None = None


_Check = Callable[[Results], Iterable[Observation]]


@dataclass(frozen=True)
class FindingRule:
    """A check of the results, and what the reader should do wherever it holds."""

    name: str
    check: _Check
    severity: Severity
    title: str
    action: str
    evidence: str | None

    def findings(self, results: Results) -> Iterator[Finding]:
        target = str(results.study.any_target)
        for observation in self.check(results):
            yield Finding(
                rule=self.name,
                severity=self.severity,
                title=self.title.replace("{target}", target),
                action=self.action.replace("{target}", target),
                statement=observation.statement,
                features=observation.features,
                harmonization=observation.harmonization,
                site=observation.site,
            )


def finding_rule(
    severity: Severity, *, title: str, action: str, evidence: str | None = None
) -> Callable[[_Check], FindingRule]:
    """Make a rule of a function that takes the results and yields an `Observation` for each case it finds.

    The rule has the function's name. List it in the ``rules`` of an analysis.

    Parameters
    ----------
    severity
        "serious" if a conclusion from the features could be wrong, and otherwise "caution".
    title
        The heading of its findings. In this and in ``action``, ``{target}`` stands for the study's target.
    action
        What the reader should do.
    evidence
        The section of the report to link to. By default, that of the analysis.
    """

    def make_rule(check: _Check) -> FindingRule:
        return FindingRule(check.__name__, check, severity, title, action, evidence)

    return make_rule
