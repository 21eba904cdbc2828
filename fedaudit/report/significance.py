"""The tests that verdicts and findings rest on."""

from fedaudit.analyses.cohort import CohortTest
from fedaudit.analyses.dispersion import Dispersion
from fedaudit.analyses.permanova import Permanova
from fedaudit.config.harmonizers import NONE
from fedaudit.report.results import Results

ALPHA = 0.01


def one_way(results: Results, features: str, term: str | None) -> Permanova | None:
    """The PERMANOVA that a verdict rests on: raw features, and as many rows as the cells allowed."""
    rows = results.rows(Permanova, features=features, harmonization=NONE, adjusted_for=NONE, term=term)
    return next((row for row in rows if row.rows != "test"), None)


def is_significant(row: Permanova | Dispersion | CohortTest | None) -> bool:
    return row is not None and row.p_value is not None and row.p_value <= ALPHA


def unequal_spread(results: Results, features: str) -> Dispersion | None:
    rows = results.rows(Dispersion, features=features, harmonization=NONE)
    return next((row for row in rows if row.rows != "test" and is_significant(row)), None)
