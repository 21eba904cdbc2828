"""The tests that verdicts and findings rest on."""

from fedaudit.analyses.cohort.compute import CohortTest
from fedaudit.analyses.permanova.compute import Permanova
from fedaudit.analyses.permanova.dispersion import Dispersion
from fedaudit.analyses.permanova.health.tables import PermanovaOfForm
from fedaudit.config.harmonizers import NONE
from fedaudit.results.schema import Results

ALPHA = 0.01


def one_way(results: Results, features: str, term: str | None) -> Permanova | None:
    """The PERMANOVA that a verdict rests on: raw features, and as many rows as the cells allowed."""
    rows = results.rows(Permanova, features=features, harmonization=NONE, adjusted_for=NONE, term=term)
    return next((row for row in rows if row.rows != "test"), None)


def is_significant(row: Permanova | PermanovaOfForm | Dispersion | CohortTest | None) -> bool:
    return row is not None and row.p_value is not None and row.p_value <= ALPHA


def ends(row: Permanova) -> tuple[float, float]:
    """The interval that noise leaves around an adjusted R². Without noise, both ends are the value itself."""
    if row.adjusted_r2_low is None or row.adjusted_r2_high is None:
        return row.adjusted_r2, row.adjusted_r2
    return row.adjusted_r2_low, row.adjusted_r2_high


def unequal_spread(results: Results, features: str) -> Dispersion | None:
    rows = results.rows(Dispersion, features=features, harmonization=NONE)
    return next((row for row in rows if row.rows != "test" and is_significant(row)), None)
