"""What the health check finds."""

from enum import StrEnum
from typing import Literal

from fedaudit.config.harmonizers import NONE
from fedaudit.results.rows import TableRow

_FEW_PEOPLE = 1 / 6
"""Normally distributed features have about a third of their people as effective ones, or more."""
_CLIPPED_AWAY = 1 / 4
"""Clipping takes under a tenth of the variance of normally distributed features, however few their columns."""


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
    clipped_share: float | None = None
    """The share of the variance that goes when extreme people are clipped. None if that was not tried."""

    @property
    def has_few_effective_people(self) -> bool:
        return self.effective_people < _FEW_PEOPLE * self.n

    @property
    def rests_on_few_people(self) -> bool:
        return self.has_few_effective_people or (self.clipped_share or 0) > _CLIPPED_AWAY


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

    RAW = "raw"
    """As in the paper, and in the table ``permanova``."""
    CLIPPED = "clipped"
    """With each site's extreme people drawn in towards its median features."""
    STANDARDIZED = "standardized"
    SHARED = "shared"
    """Without the columns that are missing at any site."""
    SHARED_STANDARDIZED = "shared_standardized"
    WORST_CASE = "worst_case"
    """Also without as many columns as are unlisted: those in which the sites differ most."""
    WORST_CASE_STANDARDIZED = "worst_case_standardized"

    @property
    def is_standardized(self) -> bool:
        return self in (Form.STANDARDIZED, Form.SHARED_STANDARDIZED, Form.WORST_CASE_STANDARDIZED)

    @property
    def words(self) -> str:
        """As they begin a sentence."""
        return {
            Form.RAW: "In the raw features",
            Form.CLIPPED: "With extreme people clipped",
            Form.STANDARDIZED: "With every column standardized",
            Form.SHARED: "In the columns that all sites have",
            Form.SHARED_STANDARDIZED: "In the columns that all sites have, standardized",
            Form.WORST_CASE: "Without the missing columns, at worst",
            Form.WORST_CASE_STANDARDIZED: "Without the missing columns, at worst, and standardized",
        }[self]


class PermanovaOfForm(TableRow):
    """One term's share of the variance in one form of the raw features."""

    table = "permanova_forms"
    features: str
    form: Form
    rows: str
    term: str
    adjusted_for: str = NONE
    """The clipped form compares the levels of the target within each site."""
    columns: int
    pseudo_f: float
    r2: float
    adjusted_r2: float
    adjusted_r2_low: float | None = None
    """An approximate 95 % interval that covers the sampling of people at these sites. None if it was withheld."""
    adjusted_r2_high: float | None = None
    p_value: float
    n: int
    df: int
