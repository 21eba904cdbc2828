"""Awaiting several things in the same round, and knowing afterwards which is which."""

from asyncio import gather
from collections.abc import Awaitable, Mapping
from typing import TypeVar

K = TypeVar("K")
T = TypeVar("T")


async def gather_by_key(jobs: Mapping[K, Awaitable[T]]) -> dict[K, T]:
    """As ``asyncio.gather``, with each result under the key of its job."""
    results = await gather(*jobs.values())
    return dict(zip(jobs, results, strict=True))
