"""Running several computations in the same rounds, when some of them may turn out to be impossible."""

from asyncio import gather
from collections.abc import Awaitable, Mapping, Sequence
from typing import TypeVar

from fedaudit.disclosure.refusals import Withheld
from fedaudit.federation.federation import Federation
from fedaudit.results.rows import TableRow

T = TypeVar("T")


class Degenerate(Exception):
    """The data leave nothing to compute, as when no feature varies."""


async def if_possible(job: Awaitable[T] | None) -> T | None:
    """The result of a part that an analysis can do without, or None if it is withheld or degenerate."""
    if job is None:
        return None
    try:
        return await job
    except (Withheld, Degenerate):
        return None


async def side_by_side(federation: Federation, jobs: Mapping[str, Awaitable[Sequence[TableRow]]]) -> list[TableRow]:
    """Run jobs in the same rounds. One that cannot be done becomes a note, and the rest go on.

    Parameters
    ----------
    federation
        The consortium that the jobs ask.
    jobs
        Each job under the name that such a note would give it, such as "the PCA of fnc".

    Returns
    -------
    list of TableRow
        The rows of all jobs that could be done, in the order of ``jobs``.
    """

    async def attempt(name: str) -> Sequence[TableRow]:
        try:
            return await jobs[name]
        except (Withheld, Degenerate) as reason:
            federation.omit(name, reason)
            return []

    rows_of_each = await gather(*map(attempt, jobs))
    return [row for rows in rows_of_each for row in rows]
