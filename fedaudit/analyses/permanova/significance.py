"""The tests that verdicts and findings rest on."""

import math

from fedaudit.analyses.cohort.compute import CohortTest
from fedaudit.analyses.permanova.compute import Permanova
from fedaudit.analyses.permanova.dispersion import Dispersion
from fedaudit.analyses.permanova.health.tables import Form, PermanovaOfForm
from fedaudit.config.harmonizers import NONE
from fedaudit.results.schema import Results, first_row

ALPHA = 0.01


def one_way(results: Results, features: str, term: str | None) -> Permanova | None:
    """The PERMANOVA that a verdict rests on: raw features, and as many rows as the cells allowed."""
    rows = results.rows(Permanova, features=features, harmonization=NONE, adjusted_for=NONE, term=term)
    return next((row for row in rows if row.rows != "test"), None)


def is_significant(row: Permanova | PermanovaOfForm | Dispersion | CohortTest | None) -> bool:
    return row is not None and row.p_value is not None and row.p_value <= ALPHA


def in_form(results: Results, features: str, form: Form, term: str | None) -> PermanovaOfForm | None:
    return first_row(results, PermanovaOfForm, features=features, form=form, term=term)


def with_interval(results: Results, features: str, term: str | None) -> Permanova | PermanovaOfForm | None:
    """The same test as ``one_way``, from the table that has its interval if any has."""
    row = one_way(results, features, term)
    return row and (in_form(results, features, Form.RAW, term) or row)


def ends(row: Permanova | PermanovaOfForm) -> tuple[float, float]:
    """The interval of an adjusted R². If it has none, both ends are the value itself."""
    if row.adjusted_r2_low is None or row.adjusted_r2_high is None:
        return row.adjusted_r2, row.adjusted_r2
    return row.adjusted_r2_low, row.adjusted_r2_high


def lies_above(row: Permanova | PermanovaOfForm, other: Permanova | PermanovaOfForm) -> bool:
    """Whether the 95 % interval of the difference between two shares lies above 0, taking them as independent."""
    margin = math.hypot(row.adjusted_r2 - ends(row)[0], ends(other)[1] - other.adjusted_r2)
    return row.adjusted_r2 - other.adjusted_r2 > margin


def unequal_spread(results: Results, features: str) -> Dispersion | None:
    rows = results.rows(Dispersion, features=features, harmonization=NONE)
    return next((row for row in rows if row.rows != "test" and is_significant(row)), None)
