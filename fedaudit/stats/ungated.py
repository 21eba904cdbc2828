"""A consortium whose rows are at hand, on which the code of a real one runs without asking any node."""

import asyncio
from typing import Any

from fedaudit.federation.federation import Federation
from fedaudit.protocol.registry import Q, R, Request, Statistic
from fedaudit.protocol.wire import flatten, unflatten


class Ungated(Federation):
    """Its statistics are computed as soon as they are awaited, with no rule of release and no mask.

    A subclass calls ``_begin``, and defines ``sizes`` and ``_compute``.
    """

    def refusal(self, statistic: Statistic[Q, R], query: Q, site: str | None = None) -> None:
        return None

    def _compute(self, site: str, statistic: Statistic[Q, R], query: Q) -> R:
        """One site's value of a statistic."""
        raise NotImplementedError

    def _request(self, request: Request) -> asyncio.Future[Any]:
        future = asyncio.get_running_loop().create_future()
        future.set_result(self._answer(request))
        return future

    def _answer(self, request: Request) -> Any:
        if request.separately:
            return {site: self._compute(site, request.statistic, request.query) for site in request.sites}
        first, *others = request.sites
        layout, total = flatten(self._compute(first, request.statistic, request.query))
        for site in others:
            _, values = flatten(self._compute(site, request.statistic, request.query))
            total += values
        return unflatten(request.statistic.result, layout, total)
