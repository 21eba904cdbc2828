"""What the health check finds."""

from enum import StrEnum
from typing import Literal

from fedaudit.results.rows import TableRow

_FEW_PEOPLE = 1 / 6
"""Normally distributed features have about a third of their people as effective ones, or more."""


class Health(TableRow):
    """The health check of one raw feature set, in the rows of its PERMANOVA."""

    table = "health"
    features: str
    rows: str
    n: int
    effective_people: float
    """(Σ‖x‖²)² / Σ‖x‖⁴: as many people, all equally far from the mean, would hold the variance as unevenly."""
    columns: int
    """Those that vary."""
    dominant_columns: int | None
    """How many columns hold most of the variance by their scale. None if that could not be checked."""
    dominant_share: float | None
    """Their share of the variance of the columns that no site lacks."""
    missing_columns: int | None
    """How many columns are constant at some site, or 0 for a group of people there. None if not checked."""
    unlisted_columns: int | None
    """At most this many more are 0 for a group of people, at sites that had more to list than their answer holds."""
    not_checked: str | None
    """What could not be checked, and why."""

    @property
    def rests_on_few_people(self) -> bool:
        return self.effective_people < _FEW_PEOPLE * self.n


class Flagged(TableRow):
    """A column or a region that the health check names."""

    table = "health_columns"
    features: str
    problem: Literal["dominant", "missing"]
    kind: Literal["column", "region"]
    name: str
    variance_share: float | None
    """Of a dominant column."""
    sites: str | None
    """Where it is missing, among the sites that tell."""


class Form(StrEnum):
    """A version of a feature set. Where columns are missing, those that are standardized are the ones that are left."""

    STANDARDIZED = "standardized"
    SHARED = "shared"
    """Without the columns that are missing at any site."""
    SHARED_STANDARDIZED = "shared_standardized"
    WORST_CASE = "worst_case"
    """Also without as many columns as are unlisted: those in which the sites differ most."""
    WORST_CASE_STANDARDIZED = "worst_case_standardized"

    @property
    def is_standardized(self) -> bool:
        return self not in (Form.SHARED, Form.WORST_CASE)

    @property
    def words(self) -> str:
        """As they begin a sentence."""
        return {
            Form.STANDARDIZED: "With every column standardized",
            Form.SHARED: "In the columns that all sites have",
            Form.SHARED_STANDARDIZED: "In the columns that all sites have, standardized",
            Form.WORST_CASE: "Without the missing columns, at worst",
            Form.WORST_CASE_STANDARDIZED: "Without the missing columns, at worst, and standardized",
        }[self]


class PermanovaOfForm(TableRow):
    """The unadjusted PERMANOVA of the raw features, in another form."""

    table = "permanova_forms"
    features: str
    form: Form
    rows: str
    term: str
    columns: int
    pseudo_f: float
    r2: float
    adjusted_r2: float
    p_value: float
    n: int
    df: int
