"""What an analysis sees of a consortium: sums that it can await."""

import asyncio
import functools
import selectors
from collections import defaultdict
from collections.abc import Awaitable, Callable, Coroutine, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

import numpy as np

from fedaudit.config.study import Study
from fedaudit.disclosure.dp.calibration import noise_saving, noise_sd
from fedaudit.disclosure.plan import Plan
from fedaudit.disclosure.refusals import Rule, Withheld
from fedaudit.disclosure.releases import first_version
from fedaudit.disclosure.rules import judge, too_few_to_fit
from fedaudit.errors import listing
from fedaudit.protocol.registry import Q, Query, R, Request, Statistic
from fedaudit.protocol.replies import Objection
from fedaudit.protocol.selection import Selection
from fedaudit.protocol.views import Recipe, View
from fedaudit.protocol.wire import Model
from fedaudit.results.notes import NOT_COMPUTED, Note

T = TypeVar("T")
P = ParamSpec("P")


class Refusal(Model):
    """Takes the place of an answer that some sites declined."""

    objections: dict[str, Objection]


class Nodes(Protocol):
    """The nodes of a run, after the handshake."""

    study: Study
    plan: Plan

    def ask(self, requests: Sequence[Request]) -> list[Any]:
        """Send one round, and return an answer or a ``Refusal`` for each request."""
        ...


@dataclass(frozen=True)
class Answered:
    """What was released, without its numbers."""

    statistic: Statistic[Any, Any]
    view: View
    rows: Selection
    sites: tuple[str, ...]
    separately: bool


class Federation:
    """The sites of a run, as an analysis sees them.

    It collects what analyses await, and sends all of it as one round when none of them can go further.

    Attributes
    ----------
    study : Study
        The study that is run. Its attributes are the keys of the study file.
    sites : tuple of str
        The sites that take part.
    """

    def __init__(self, rounds: Nodes) -> None:
        self._rounds = rounds
        self._plan = rounds.plan
        self._begin(rounds.study, rounds.plan.members)

    def _begin(self, study: Study, sites: tuple[str, ...]) -> None:
        """Nothing has been asked or noted yet."""
        self.study = study
        self.sites = sites
        self._pending: list[tuple[Request, asyncio.Future[Any]]] = []
        self._shared: dict[Hashable, asyncio.Future[Any]] = {}
        self._asked: dict[tuple[str, tuple[str, ...]], asyncio.Future[Any]] = {}
        self._excused: dict[str, set[str]] = defaultdict(set)
        """For the key of a harmonized view, the sites whose share of a pooled sum it shrinks."""
        self._waiting_for_the_end: list[asyncio.Future[None]] = []
        self.answered: list[Answered] = []
        self.kept: list[object] = []
        """What analyses have made for the coordinator to store beside the results, such as trained classifiers."""
        self._notes: set[Note] = set()
        self._omitted: dict[Note, list[str]] = defaultdict(list)
        """For each reason, what was not computed."""

    def note(self, code: str, text: str, *, sites: Iterable[str] = (), reason: Withheld | None = None) -> None:
        """Tell the reader of the results something. The same note given twice appears once.

        Parameters
        ----------
        code
            A short name for this kind of note, such as "constant_features". Programs and tests go by it.
        text
            One or more whole sentences.
        sites
            The sites that the text names. ``fedaudit check`` shows each site the notes about it.
        reason
            The refusal that the text quotes, if any.
        """
        if reason is None:
            self._notes.add(Note(code=code, text=text, sites=tuple(sites)))
        else:
            each_site_once = dict.fromkeys([*sites, *reason.sites])
            self._notes.add(Note(code=code, text=text, sites=tuple(each_site_once), reason=reason.code))

    def omit(self, what: str, why: Exception) -> None:
        """Record that something was not computed. All that was omitted for one reason shares one note."""
        if isinstance(why, Withheld):
            cause = Note(code=NOT_COMPUTED, text=str(why), reason=why.code, sites=why.sites)
        else:
            cause = Note(code=NOT_COMPUTED, text=str(why), reason="degenerate")
        self._omitted[cause].append(what)

    @property
    def notes(self) -> list[Note]:
        """All notes so far, in the order of their texts."""
        notes = list(self._notes)
        for cause, names in self._omitted.items():
            text = f"Not computed, because {cause.text}: {listing(sorted(names), 4, '; ')}."
            notes.append(cause.model_copy(update={"text": text}))
        return sorted(notes, key=lambda note: note.text)

    def require(self, analysis: str) -> None:
        """Raise ``Withheld`` unless every site allows this analysis, and has approved its releases."""
        if sites := self._plan.forbidding("analyses", [analysis]):
            raise Withheld(f"the policy of {listing(sites)} does not allow it", Rule.ANALYSIS_NOT_ALLOWED, sites)
        self.require_approval(first_version(analysis))

    def require_approval(self, version: float) -> None:
        """Raise ``Withheld`` unless every site has approved this version of the list of releases, or a later one."""
        if nodes := [node for node, approved in self._plan.approved.items() if approved < version]:
            text = f"{listing(nodes)} approved the study before fedaudit had it, and must approve again"
            raise Withheld(text, Rule.NOT_APPROVED)

    @property
    def allow_wide(self) -> bool:
        """Whether every site's policy sets it."""
        return self._plan.allow_wide

    @property
    def is_held(self) -> bool:
        """Whether one party holds every site's rows already, as in a simulation."""
        return self._plan.is_held

    @property
    def is_strict(self) -> bool:
        """Whether some site's policy sets ``allow_dominant = false``."""
        return bool(self._plan.strict)

    @property
    def column_cap(self) -> float | None:
        """The strictest site's ``max_columns_per_person``."""
        return self._plan.column_cap

    @property
    def sites_with_reserve(self) -> tuple[str, ...]:
        """The sites whose head counts show that they can keep a reserve for ``blend``."""
        return self._plan.sites_with_reserve

    def is_projected(self, features: str) -> bool:
        return self._plan.widths[features] < self._plan.full_widths[features]

    def view(self, features: str) -> View:
        """The feature set of this name as the sites hold it. A query names a view, and never holds its data."""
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
        tolerance: float = 0,
        sites: Sequence[str] | None = None,
    ) -> R:
        """A statistic, added up over sites. Masks hide each node's share.

        Parameters
        ----------
        statistic
            What each site computes.
        query
            On which features and people.
        bound
            A size that no value exceeds at any site. With it, a large result travels at a quarter the size.
            It is enough that no value of the sum exceeds it times the number of sites. A larger sum can wrap around
            and come back **wrong, without an error**, so give only a bound that holds for any data.
        tolerance
            With a bound, the SD of the error that each value of the sum may have. The larger, the fewer bytes travel.
            It holds for every field of the result, counts included. It gives no privacy.
        sites
            The only sites to ask. By default, all that hold such people.

        Raises
        ------
        Withheld
            If the query is not on the list of releases, or a rule of release forbids it.
        """
        holders = self._holders(query, sites)
        return await self._request(Request(statistic, query, holders, bound=bound, tolerance=tolerance))

    async def each(self, statistic: Statistic[Q, R], query: Q, *, sites: Sequence[str] | None = None) -> dict[str, R]:
        """Each site's own value of a statistic, by the site's name. Sites that may not release it are absent.

        Parameters
        ----------
        statistic
            What each site computes.
        query
            On which features and people.
        sites
            The only sites to ask. By default, all that hold such people.
        """
        holders = self._holders(query, sites)
        allowed = tuple(site for site in holders if not self.refusal(statistic, query, site))
        if not allowed:
            return {}
        return await self._request(Request(statistic, query, allowed, separately=True))

    async def at(self, site: str, statistic: Statistic[Q, R], query: Q) -> R:
        """One site's own statistic. Raises ``Withheld`` if it may not release it."""
        return (await self._request(Request(statistic, query, (site,), separately=True)))[site]

    async def end_of_rounds(self) -> None:
        """Wait until no analysis has anything left to ask."""
        self._waiting_for_the_end.append(asyncio.get_running_loop().create_future())
        await self._waiting_for_the_end[-1]

    async def noisy(self, statistic: Statistic[Q, R], query: Q) -> tuple[list[R], float]:
        """In ``dp`` mode, the statistic of each of ``sites``, and the SD of the noise on each value."""
        assert self.study.dp
        request = Request(statistic, query, self.sites, separately=True)
        return [*(await self._request(request)).values()], noise_sd(self.study.dp, request)

    async def noisy_sum(self, statistic: Statistic[Q, R], query: Q) -> tuple[R, float]:
        """With shared noise, the masked sum of a statistic over all sites, and the SD of the noise on each value."""
        assert self.study.dp
        request = Request(statistic, query, self.sites)
        sd = noise_sd(self.study.dp, request) * (len(self.sites) / self.noise_saving) ** 0.5
        return await self._request(request), sd

    @property
    def noise_saving(self) -> float:
        """In ``dp`` mode, the factor by which sharing lowers the variance of the noise on a total."""
        return noise_saving(self._plan)

    def refusal(self, statistic: Statistic[Q, R], query: Q, site: str | None = None) -> Withheld | None:
        """Why the sum, or one site's own statistic, would be withheld. It asks nobody."""
        try:
            sites = (site,) if site else tuple(self.sizes(query.rows))
            judge(self._plan, Request(statistic, query, sites, separately=bool(site)))
        except Withheld as refusal:
            return refusal
        return None

    def refusal_to_fit(self, rows: Selection) -> Withheld | None:
        """Why the sites cannot each fit a step on these rows."""
        return too_few_to_fit(self._plan, self.sites, rows)

    def _holders(self, query: Query, among: Sequence[str] | None) -> tuple[str, ...]:
        """The sites that hold people whom the query selects."""
        wanted = set(self.sites if among is None else among)
        return tuple(site for site in self.sizes(query.rows) if site in wanted)

    def _request(self, request: Request) -> asyncio.Future[Any]:
        judge(self._plan, request)
        if future := self._asked.get((request.digest, request.sites)):
            return future
        future = asyncio.get_running_loop().create_future()
        self._pending.append((request, future))
        # Each answer leaves once. Those to a matrix are not asked twice, and can be too large to keep.
        if not (self.study.dp or _holds_a_matrix(request.query)):
            self._asked[request.digest, request.sites] = future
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
        """Classifiers wait until nothing else is left to ask, since sites score them in one round only."""
        last = [(request, future) for request, future in self._pending if request.query.is_last]
        now = [(request, future) for request, future in self._pending if not request.query.is_last]
        if now:
            self._pending = last
        else:
            now = last
            self._pending = []
        if not now:
            assert self._waiting_for_the_end, "an analysis awaits something other than the federation"
            self._waiting_for_the_end.pop().set_result(None)
            return
        requests = [self._with_excuses(request) for request, _ in now]
        for request, (_, future), answer in zip(requests, now, self._rounds.ask(requests), strict=True):
            if isinstance(answer, Refusal):
                self._after_refusal(request, answer, future)
                continue
            for view in request.query.views():
                self.answered.append(
                    Answered(request.statistic, view, request.query.rows, request.sites, request.separately)
                )
            future.set_result(answer)

    def _with_excuses(self, request: Request) -> Request:
        """Sites that declined a sum after a harmonizer are excused from later ones, if the rules allow."""
        sites: set[str] = set()
        for view in _reweighed_views(request):
            sites |= self._excused[view.key]
        excused = replace(request, excused=tuple(sorted(sites)))
        try:
            judge(self._plan, excused)
        except Withheld:
            return request
        return excused

    def _after_refusal(self, request: Request, refusal: Refusal, future: asyncio.Future[Any]) -> None:
        """Ask again in the next round if excusing the sites will help, and otherwise give the request up."""
        if set(refusal.objections.values()) == {Objection.WEIGHT}:
            for view in _reweighed_views(request):
                self._excused[view.key] |= refusal.objections.keys()
            excused = set(self._with_excuses(request).excused)
            if excused >= refusal.objections.keys() and excused > set(request.excused):
                self._pending.append((request, future))
                return
        objection = max(refusal.objections.values(), key=list(Objection).index)
        sites = [site for site, raised in refusal.objections.items() if raised is objection]
        future.set_exception(
            Withheld(f"{listing(sites)} declined: {objection}; {_REMEDIES[objection]}", Rule.DECLINED, sites)
        )


_REMEDIES = {
    Objection.WEIGHT: "check that all sites use the same units, or harmonize without covariates",
    Objection.LEVERAGE: "its operator is told who, and can correct the value or set allow_dominant",
    Objection.ALIKE: "a site can accept the first with allow_full_width, and the second with allow_dominant",
    Objection.RANGE: "check the units of the features and of the covariates",
}


def _holds_a_matrix(query: Query) -> bool:
    return any(isinstance(value, np.ndarray) and value.ndim == 2 for value in vars(query).values())


def _reweighed_views(request: Request) -> list[View]:
    stages: list[View] = []
    for view in request.query.views():
        stages += view.reweighed_stages()
    return stages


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
