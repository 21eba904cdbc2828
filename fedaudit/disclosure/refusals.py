"""The ways in which a request can be refused, each with a code."""

from collections.abc import Iterable
from enum import StrEnum

from fedaudit.errors import PolicyError


class Rule(StrEnum):
    """The rule that withholds an answer. Results store these values, so they never change."""

    UNSORTED = "unsorted"
    ANALYSIS_NOT_ALLOWED = "analysis_not_allowed"
    """A site's policy lists the analyses that it serves, and this is none of them."""
    NOT_APPROVED = "not_approved"
    """A site approved the study before the list of releases had this analysis."""
    DECLINED = "declined"
    """A site checked the request against its own data, and objected."""
    MIN_COUNT = "min_count"
    """The answer would show a head count that is below a site's ``min_count``."""
    PROJECTED = "projected"
    """The feature set is audited in a projection, and the request needs its own columns."""


class Withheld(PolicyError):
    """A release is not allowed. The text rests on policies and announced head counts alone.

    Parameters
    ----------
    text
        The reason, as a clause that can follow "because".
    code
        The rule that applies.
    sites
        The sites that the text names.
    """

    def __init__(self, text: str, code: Rule = Rule.UNSORTED, sites: Iterable[str] = ()) -> None:
        super().__init__(text)
        self.code = code
        self.sites = tuple(sites)
