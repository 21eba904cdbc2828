"""What an analysis is: a function from a federation to rows of tables."""

from asyncio import gather
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import ClassVar, TypeVar

from pydantic import BaseModel, ConfigDict

from fedaudit.config.study import Study
from fedaudit.errors import InputError, listing
from fedaudit.federation.federation import Federation, Withheld

T = TypeVar("T")


class Finding(BaseModel):
    """One row of ``tables/<table>.tsv``. Fields that hold lists appear in ``results.json`` alone."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)
    table: ClassVar[str]


class Degenerate(Exception):
    """The data leave nothing to compute, as when no feature varies."""


Analysis = Callable[[Federation], Awaitable[Sequence[Finding]]]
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


async def if_possible(job: Awaitable[T] | None) -> T | None:
    """For a part that an analysis can do without."""
    try:
        return await job if job else None
    except (Withheld, Degenerate):
        return None


async def side_by_side(federation: Federation, jobs: Mapping[str, Awaitable[Sequence[Finding]]]) -> list[Finding]:
    """Run jobs in the same rounds. One that cannot be done becomes a note under its name, and the rest go on."""

    async def attempt(name: str) -> Sequence[Finding]:
        try:
            return await jobs[name]
        except (Withheld, Degenerate) as reason:
            federation.omissions[str(reason)].append(name)
            return []

    return [finding for findings in await gather(*map(attempt, jobs)) for finding in findings]
