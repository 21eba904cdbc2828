"""What a rule is: a test of the results, and what to do if it holds."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from fedaudit.results.schema import Results

Severity = Literal["serious", "caution"]


@dataclass(frozen=True)
class Hit:
    statement: str
    features: str | None = None
    harmonization: str | None = None
    site: str | None = None


_Test = Callable[[Results], Iterator[Hit]]


@dataclass(frozen=True)
class Rule:
    test: _Test
    severity: Severity
    title: str
    action: str
    evidence: str
    """The section of the report that shows it."""


RULES: dict[str, Rule] = {}


def rule(severity: Severity, evidence: str, title: str, action: str) -> Callable[[_Test], _Test]:
    def register(test: _Test) -> _Test:
        RULES[test.__name__] = Rule(test, severity, title, action, evidence)
        return test

    return register
