"""The tables ``variance`` and ``confounds``."""

from enum import StrEnum

from fedaudit.results.rows import TableRow


class Variance(TableRow):
    """A term's share of the raw features' variance. Each term has a row alone, and one given the others."""

    table = "variance"
    features: str
    term: str
    adjusted_for: str
    adjusted_r2: float
    """As in ``permanova``: the share of the total sum of squares, less what chance would give."""
    r2: float
    df: int
    n: int
    rows: str
    aliased: bool
    """The term has no degree of freedom left, as a scanner's vendor has none given site. Its share is then 0."""
    site_given_term: float | None = None
    """In the row of a variable alone: site's adjusted R², given that one variable."""
    target_given_term: float | None = None
    """The same of the target."""


class Evidence(StrEnum):
    """Where a variable's effect on the features was measured."""

    WITHIN_SITES = "within_sites"
    """Among people at the same site, given the other variables."""
    BETWEEN_SITES = "between_sites"
    """Among the sites' means. Anything else that differs between the same sites would look the same."""


class Confound(TableRow):
    """How much of the site's or the target's share one variable accounts for."""

    table = "confounds"
    features: str
    term: str
    adjusted_for: str
    """It is "site" for the target's share within sites, and otherwise "none"."""
    variable: str
    evidence: Evidence
    share: float
    """The term's adjusted R²."""
    share_given: float
    """The same, given the variable."""
    accounted: float
    """The part of ``share`` that goes with the variable's effect. It is negative if the variable hides some."""
    p_value: float
    """For the variable's effect on the features. It is approximate, and meant to err on the large side."""
    p_link: float | None
    """For the variable's differing with the term. None where the evidence is from the sites' means."""
