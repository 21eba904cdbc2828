"""A node's side of a run: bytes in, and the gate's bytes out, whatever carries them."""

import logging
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from fedaudit.core.registry import STATISTICS, Request, Statistic
from fedaudit.core.views import STEPS, Recipe, SiteData, View
from fedaudit.core.wire import PROTOCOL, Malformed, OtherProtocol, decode
from fedaudit.errors import FedauditError, FederationError, PolicyError
from fedaudit.features.scaling import Scaling
from fedaudit.federation import messages
from fedaudit.privacy.gate import Gate
from fedaudit.privacy.replies import Reason
from fedaudit.privacy.rings import Overflow

log = logging.getLogger(__name__)

ABORTED = "The coordinator ended the run:"
_MOST_BYTES = 2_000_000_000
_MAY_FOLLOW: dict[type | None, tuple[type, ...]] = {
    None: (messages.Invite,),
    messages.Invite: (messages.Introduce,),
    messages.Introduce: (messages.Announce,),
    messages.Announce: (messages.Ask, messages.Finish),
    messages.Ask: (messages.Ask, messages.Scale, messages.Finish),
    messages.Scale: (messages.Ask, messages.Finish),
}


@dataclass(frozen=True)
class Outcome:
    """What a finished run leaves with a node."""

    results: bytes
    harmonized: Mapping[str, list[View]]
    views: Mapping[str, View]
    """Every view of the run, by its key."""


@dataclass(frozen=True)
class Unscaled:
    """A node that holds region series, and lacks embeddings until it is sent the consortium's scaling."""

    statistic: Statistic[Any, Any]
    """The only one that it answers until then."""
    embed: Callable[[Scaling], None]
    """Puts the embeddings in the place of the series."""


class Node:
    """Serves one run. Afterwards ``done`` is true, and ``error`` says why if it ended early."""

    def __init__(
        self,
        gate: Gate,
        sites: Mapping[str, SiteData],
        keep: Callable[[Outcome], None],
        unscaled: Unscaled | None = None,
    ) -> None:
        self._gate, self._sites, self._keep, self._unscaled = gate, sites, keep, unscaled
        self._views = self._roots()
        self._transcript = b""
        self._previous: type | None = None
        self._pieces = bytearray()
        self.done = False
        self.aborted = False
        """The coordinator ended the run, and waits for no reply."""
        self.error: FedauditError | None = None

    def handle(self, data: bytes) -> bytes:
        try:
            return self._dispatch(data)
        except Exception as error:
            log.debug("The run failed at this node.", exc_info=True)
            reason, self.error = _explain(error)
            self.done = True
            return self._gate.failure(reason)

    def _dispatch(self, data: bytes) -> bytes:
        if self.done:
            raise Malformed("the run is over")
        message = decode(messages.Message, data).root
        match message:
            case messages.Abort():
                reason = "".join(char for char in message.reason if char.isprintable() or char == "\n")
                self.done = self.aborted = True
                self.error = FederationError(f"{ABORTED} {reason}")
                return self._gate.received()
            case messages.More():
                return self._gate.next_slice()
            case messages.Piece():
                self._pieces += message.data
                if len(self._pieces) > _MOST_BYTES:
                    raise Malformed("too large")
                if not message.last:
                    return self._gate.received()
                whole, self._pieces = bytes(self._pieces), bytearray()
                return self._dispatch(whole)

        if not isinstance(message, _MAY_FOLLOW[self._previous]):
            raise Malformed(f"{message.kind} is out of turn")
        self._previous = type(message)
        self._transcript = messages.extended(self._transcript, data)
        match message:
            case messages.Invite():
                return self._gate.hello(message.run)
            case messages.Introduce():
                return self._gate.census(message.hellos, self._transcript)
            case messages.Announce():
                return self._gate.adopt_plan(message.censuses)
            case messages.Ask():
                self._define(message.views)
                return self._gate.answer([*map(self._request, message.questions)], self._transcript)
            case messages.Scale():
                if not self._unscaled:
                    raise Malformed("this node needs no scaling")
                self._unscaled.embed(message.scaling)
                self._unscaled, self._views = None, self._roots()
                return self._gate.acknowledge()
            case messages.Finish():
                if self._unscaled:
                    raise Malformed("the run cannot finish before the scaling")
                self._define(message.views)
                kept = {name: [self._views[key] for key in keys] for name, keys in message.harmonized.items()}
                self._keep(Outcome(message.results, kept, self._views))
                self.done = True
                return self._gate.acknowledge()

    def _roots(self) -> dict[str, View]:
        features = next(iter(self._sites.values())).cohort.features
        roots = (Recipe.of(name, len(feature_set.columns)) for name, feature_set in features.items())
        return {view.key: view for view in roots}

    def _define(self, definitions: Iterable[messages.Definition]) -> None:
        for definition in definitions:
            if definition.step not in STEPS or definition.parent not in self._views:
                raise Malformed("unknown step or view")
            view = self._views[definition.parent].then(decode(STEPS[definition.step], definition.arguments))
            self._views[view.key] = view

    def _request(self, question: messages.Question) -> Request:
        if question.statistic not in STATISTICS:
            raise Malformed(f"unknown statistic {question.statistic[:60]!r}")
        statistic = STATISTICS[question.statistic]
        if self._unscaled and statistic is not self._unscaled.statistic:
            raise PolicyError(f"only {self._unscaled.statistic.name} may leave before the scaling")
        query = decode(statistic.query, question.query, views=self._views)
        return Request(statistic, query, question.sites, question.separately, question.bound)


def _explain(error: Exception) -> tuple[Reason, FedauditError]:
    """What the coordinator is told, and what the operator is told."""
    match error:
        case OtherProtocol():
            text = f"The coordinator speaks {error}, and this node speaks {PROTOCOL}. Install the same fedaudit."
            return Reason.MESSAGE, FederationError(text)
        case Malformed():
            return Reason.MESSAGE, FederationError(f"A message from the coordinator was refused: {error}.")
        case PolicyError():
            return Reason.POLICY, PolicyError(f"A request from the coordinator was refused: {error}.")
        case FederationError():
            return Reason.HANDSHAKE, error
        case Overflow():
            return Reason.OVERFLOW, FedauditError("A sum is too large for its ring. Are the features on a sane scale?")
        case FedauditError():
            return Reason.LOCAL, error
    return Reason.LOCAL, FedauditError(f"The run failed at this node. {type(error).__name__}: {error}")
