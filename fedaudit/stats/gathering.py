"""Awaiting several things in the same round: knowing afterwards which is which, and doing without some."""

from asyncio import gather
from collections.abc import Awaitable, Mapping
from typing import TypeVar

from fedaudit.disclosure.refusals import Withheld
from fedaudit.federation.federation import Federation
from fedaudit.federation.jobs import Degenerate

K = TypeVar("K")
T = TypeVar("T")


async def gather_by_key(jobs: Mapping[K, Awaitable[T]]) -> dict[K, T]:
    """As ``asyncio.gather``, with each result under the key of its job."""
    results = await gather(*jobs.values())
    return dict(zip(jobs, results, strict=True))


async def or_note(federation: Federation, what: str, job: Awaitable[T] | None) -> T | None:
    """The job's result, or None and a note if it is withheld or degenerate."""
    if job is None:
        return None
    try:
        return await job
    except (Withheld, Degenerate) as reason:
        federation.omit(what, reason)
        return None
