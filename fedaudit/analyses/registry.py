"""What an analysis is: a function from a federation to rows of tables."""

from collections.abc import Awaitable, Callable, Sequence

from fedaudit.config.study import Study
from fedaudit.errors import InputError, listing
from fedaudit.federation.federation import Federation
from fedaudit.results.rows import TableRow

Analysis = Callable[[Federation], Awaitable[Sequence[TableRow]]]
ANALYSES: dict[str, Analysis] = {}
PRIVATE_FORMS = ("classifiers", "leakage", "permanova")
"""The analyses that ``dp`` mode has."""


def analysis(function: Analysis) -> Analysis:
    """Register an analysis under its function's name."""
    ANALYSES[function.__name__] = function
    return function


def chosen_analyses(study: Study) -> list[str]:
    if unknown := [name for name in study.analyses if name not in ANALYSES]:
        raise InputError(f"There is no analysis {listing(unknown)}. The choices are {listing(sorted(ANALYSES), 20)}.")
    if study.dp and (exact := [name for name in study.analyses if name not in PRIVATE_FORMS]):
        raise InputError(
            f"The analysis {listing(exact)} has no private form. With [dp], choose among {listing(PRIVATE_FORMS)}."
        )
    return sorted(set(study.analyses or (PRIVATE_FORMS if study.dp else ANALYSES)))
