"""What an analysis sees of a consortium: sums that it can await."""

import asyncio
import functools
import selectors
from collections import defaultdict
from collections.abc import Awaitable, Callable, Coroutine, Hashable, Sequence
from typing import Any, Concatenate, ParamSpec, TypeVar

from fedaudit.core.registry import Q, R, Request, Statistic
from fedaudit.core.selection import Selection
from fedaudit.core.views import Recipe, View
from fedaudit.errors import listing
from fedaudit.federation.rounds import Rounds
from fedaudit.privacy.dp.rules import noise_sd
from fedaudit.privacy.plan import Withheld
from fedaudit.privacy.rules import UNKNOWNS_PER_SUM, judge

__all__ = ["UNKNOWNS_PER_SUM", "Federation", "Withheld", "once"]

T = TypeVar("T")
P = ParamSpec("P")


class Federation:
    """Collects what analyses await, and sends all of it as one round when none of them can go further."""

    def __init__(self, rounds: Rounds) -> None:
        self._rounds, self._plan = rounds, rounds.plan
        self._pending: list[tuple[Request, asyncio.Future[Any]]] = []
        self._shared: dict[Hashable, asyncio.Future[Any]] = {}
        self.study, self.sites = rounds.study, rounds.plan.members
        self.notes: set[str] = set()
        """What a reader of the results must be told: who sat out, and what was set aside."""
        self.omissions: dict[str, list[str]] = defaultdict(list)
        """For each reason, what was not computed."""

    def require(self, analysis: str) -> None:
        if sites := self._plan.forbidding("analyses", [analysis]):
            raise Withheld(f"the policy of {listing(sites)} does not allow it")

    def view(self, features: str) -> View:
        return Recipe.of(features, self._plan.widths[features])

    def sizes(self, rows: Selection) -> dict[str, int]:
        """The sites that hold such rows, and how many. With a level selected, a site may hold more."""
        return self._plan.sizes(rows)

    def is_large(self, site: str, rows: Selection) -> bool:
        """Whether a site has at least its ``min_cell`` of such rows."""
        return self._plan.floor(site, rows) >= self._plan.min_cell[site]

    def head_counts(self, variable: str) -> dict[str, tuple[int, ...] | None]:
        """Each site's people at each level of a categorical variable, or None where the site withholds them."""
        return {site: self._plan.counts[site].totals[variable] for site in self._plan.members}

    def columns(self, features: str) -> tuple[str, ...]:
        """The names of the columns of a feature set that the study decodes."""
        return self._plan.columns[features]

    def levels(self, rows: Selection) -> list[str]:
        """The levels of the target that occur among such rows."""
        return [level for level in self.study.levels(self.study.target) if self.sizes(rows.where(level))]

    async def sum(
        self,
        statistic: Statistic[Q, R],
        query: Q,
        *,
        bound: float | None = None,
        sites: Sequence[str] | None = None,
    ) -> R:
        """The statistic, added up over all sites or over ``sites``. Raises ``Withheld`` if the plan forbids it.

        For a large result give a ``bound`` that no value exceeds at any site, and it travels at a quarter the size.
        """
        holders = tuple(site for site in self.sizes(query.rows) if sites is None or site in sites)
        return await self._request(Request(statistic, query, holders, bound=bound))

    async def each(self, statistic: Statistic[Q, R], query: Q, *, sites: Sequence[str] | None = None) -> dict[str, R]:
        """Each site's own statistic. Sites that may not release it are absent."""
        allowed = tuple(
            site
            for site in self.sizes(query.rows)
            if (sites is None or site in sites) and not self.refusal(statistic, query, site)
        )
        return await self._request(Request(statistic, query, allowed, separately=True)) if allowed else {}

    async def noisy(self, statistic: Statistic[Q, R], query: Q) -> tuple[list[R], float]:
        """In ``dp`` mode, the statistic of each of ``sites``, and the SD of the noise on each value."""
        assert self.study.dp
        request = Request(statistic, query, self.sites, separately=True)
        return [*(await self._request(request)).values()], noise_sd(self.study.dp, request)

    def refusal(self, statistic: Statistic[Q, R], query: Q, site: str | None = None) -> str | None:
        """Why the sum, or one site's own statistic, would be withheld. It asks nobody."""
        try:
            sites = (site,) if site else tuple(self.sizes(query.rows))
            judge(self._plan, Request(statistic, query, sites, separately=bool(site)))
        except Withheld as reason:
            return str(reason)
        return None

    def _request(self, request: Request) -> asyncio.Future[Any]:
        judge(self._plan, request)
        future = asyncio.get_running_loop().create_future()
        self._pending.append((request, future))
        return future

    def run(self, analysis: Coroutine[Any, Any, T]) -> T:
        loop = asyncio.SelectorEventLoop(_WhenIdle(self._send_round))
        try:
            return loop.run_until_complete(analysis)
        finally:
            while tasks := asyncio.all_tasks(loop):
                for task in tasks:
                    task.cancel()
                loop.run_until_complete(asyncio.gather(*tasks, return_exceptions=True))
            loop.close()

    def _send_round(self) -> None:
        pending, self._pending = self._pending, []
        assert pending, "an analysis awaits something other than the federation"
        answers = self._rounds.ask([request for request, _ in pending])
        for (_, future), answer in zip(pending, answers, strict=True):
            future.set_result(answer)


class _WhenIdle(selectors.SelectSelector):
    """An event loop waits without a time-out exactly when all its tasks are blocked. That is when a round is full."""

    def __init__(self, action: Callable[[], None]) -> None:
        super().__init__()
        self._action = action

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if timeout is None:
            self._action()
        return super().select(0)


def once(
    function: Callable[Concatenate[Federation, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Federation, P], Awaitable[T]]:
    """Let every analysis that needs the same thing, such as a PCA, share one computation of it."""

    @functools.wraps(function)
    def shared(federation: Federation, /, *args: P.args, **kwargs: P.kwargs) -> Awaitable[T]:
        key = (function, args, tuple(kwargs.items()))
        if key not in federation._shared:
            federation._shared[key] = asyncio.ensure_future(function(federation, *args, **kwargs))
        return federation._shared[key]

    return shared
