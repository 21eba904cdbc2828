"""A node's side of a run: bytes in, and the gate's bytes out, whatever carries them."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from fedaudit.disclosure.gate import Gate
from fedaudit.disclosure.history import ConsentNeeded
from fedaudit.disclosure.quota import AnotherRun
from fedaudit.embedding.scaling import Scaling
from fedaudit.errors import FedauditError, FederationError, InputError, PolicyError
from fedaudit.protocol import messages
from fedaudit.protocol.registry import STATISTICS, Request, Statistic
from fedaudit.protocol.replies import Reason
from fedaudit.protocol.site_data import SiteData
from fedaudit.protocol.views import STEPS, Recipe, View
from fedaudit.protocol.wire import PROTOCOL, Malformed, OtherProtocol, decode

log = logging.getLogger(__name__)

ABORTED = "The coordinator ended the run:"
_LEAST_ROOM = 256_000_000
_MAY_FOLLOW: dict[type | None, tuple[type, ...]] = {
    None: (messages.Greeting,),
    messages.Greeting: (messages.Introduce,),
    messages.Introduce: (messages.Ask, messages.Scale, messages.Finish),
    messages.Ask: (messages.Ask, messages.Scale, messages.Finish),
    messages.Scale: (messages.Ask, messages.Finish),
    messages.Finish: (),
}


class Aborted(FederationError):
    """The coordinator ended the run, and this node was only told so."""


@dataclass(frozen=True)
class Outcome:
    """What a finished run leaves with a node."""

    results: bytes
    harmonized: Mapping[str, list[View]]
    views: Mapping[str, View]
    """Every view of the run, by its key."""


class Host(Protocol):
    """The site behind a node."""

    sites: dict[str, SiteData]
    before_scaling: Statistic[Any, Any] | None
    """While embeddings wait for the consortium's scaling, the only statistic that may leave."""

    def begin(self) -> None:
        """Go back to the data as they were read."""

    def embed(self, scaling: Scaling) -> None:
        """Put the embeddings in the place of the region series."""

    def keep(self, outcome: Outcome) -> None: ...

    def forget(self) -> None:
        """The run will not be resumed."""


class Node:
    """Serves one run. Afterwards ``done`` is true, and ``error`` says why if it ended early."""

    def __init__(self, gate: Gate, host: Host) -> None:
        self._gate, self._host = gate, host
        self._previous: type | None = None
        self._pieces = bytearray()
        site = next(iter(host.sites.values()))
        self.study, self._most_bytes = site.study, _most_bytes(site)
        self.has_results = self.done = False
        self.aborted = False
        """The coordinator ended the run."""
        self.error: FedauditError | None = None

    def handle(self, data: bytes) -> bytes:
        """The reply, which is empty when the coordinator waits for none."""
        if self.done:
            return b""
        try:
            if len(data) > messages.MOST_BYTES:
                raise Malformed(f"it has over {messages.MOST_BYTES:,} bytes")
            return self._dispatch(data)
        except Exception as error:
            log.debug("The run failed at this node.", exc_info=True)
            reason, self.error = explain(error)
            self.done = True
            # A local failure's text can name participants, and a ledger is shown to others.
            return self._gate.failure(reason, None if reason is Reason.LOCAL else str(self.error))

    def _dispatch(self, data: bytes | bytearray) -> bytes:
        message = decode(messages.Message, data).root
        match message:
            case messages.Abort():
                reason = "".join(char for char in message.reason[:4000] if char.isprintable() or char == "\n")
                self.done = self.aborted = True
                self.error = Aborted(f"{ABORTED} {reason}")
                return b""
            case messages.Dismiss():
                self.done = True
                self._host.forget()
                if not self.has_results:
                    self.error = self.error or FederationError("The run ended while this node was away.")
                return b""
            case messages.Greeting():
                self._host.begin()
                self._pieces = bytearray()
                self._previous, self._transcript, self._count = None, b"", 0
            case _ if self._previous is None:
                return self._gate.failure(Reason.RESTARTED)
            case messages.More():
                return self._gate.next_slice()
            case messages.Piece():
                self._pieces += message.data
                if len(self._pieces) > self._most_bytes:
                    raise Malformed(f"it has over {self._most_bytes:,} bytes")
                if not message.last:
                    return self._gate.received()
                whole, self._pieces = self._pieces, bytearray()
                return self._dispatch(whole)

        self._count += 1
        if not isinstance(message, _MAY_FOLLOW[self._previous]):
            raise Malformed(f"{message.kind} is out of turn")
        ends_handshake = self._previous is messages.Introduce
        self._previous = type(message)
        self._transcript = messages.extended(self._transcript, data)
        if isinstance(message, messages.Planned):
            if ends_handshake != (message.censuses is not None):
                raise Malformed("the head counts are missing or out of turn")
            if message.censuses is not None:
                self._gate.adopt_plan(message.censuses)
                self._views = self._roots()
        return self._answer(message)

    def _answer(self, message: messages.AnyMessage) -> bytes:
        match message:
            case messages.Greeting():
                return self._gate.hello(message.run, message.absent)
            case messages.Introduce():
                return self._gate.census(message.hellos, self._transcript)
            case messages.Ask():
                if message.number != self._count:
                    raise Malformed(f"round {message.number} is replayed or out of turn, at round {self._count}")
                self._define(message.views)
                return self._gate.answer([*map(self._request, message.questions)], self._transcript)
            case messages.Scale():
                if not self._host.before_scaling:
                    raise Malformed("this node needs no scaling")
                self._host.embed(message.scaling)
                self._views = self._roots()
            case messages.Finish():
                if self._host.before_scaling:
                    raise Malformed("the run cannot finish before the scaling")
                self._define(message.views)
                self._keep(message)
        return self._gate.acknowledge()

    def _keep(self, message: messages.Finish) -> None:
        try:
            kept = {name: [self._views[key] for key in keys] for name, keys in message.harmonized.items()}
            self._host.keep(Outcome(bytes(message.results), kept, self._views))
            self.has_results, self.error = True, None
        except Exception as error:
            if isinstance(error, OSError) and not self.study.dp:
                raise  # a full disk, say: the coordinator waits until it is mended
            # The coordinator's numbers could make it fail for some participants' values and not for others'.
            self.error = explain(error)[1]

    def _roots(self) -> dict[str, View]:
        features = next(iter(self._host.sites.values())).cohort.features
        roots = (Recipe.of(name, self._gate.plan.widths[name]) for name in features)
        return {view.key: view for view in roots}

    def _define(self, definitions: Iterable[messages.Definition]) -> None:
        for definition in definitions:
            if definition.step not in STEPS or definition.parent not in self._views:
                raise Malformed("unknown step or view")
            view = self._views[definition.parent].then(decode(STEPS[definition.step], bytes(definition.arguments)))
            self._views[view.key] = view

    def _request(self, question: messages.Question) -> Request:
        if question.statistic not in STATISTICS:
            raise Malformed(f"unknown statistic {question.statistic[:60]!r}")
        statistic = STATISTICS[question.statistic]
        if (only := self._host.before_scaling) and statistic is not only:
            raise PolicyError(f"only {only.name} may leave before the scaling")
        query = decode(statistic.query, question.query, views=self._views)
        return Request(statistic, query, question.sites, question.separately, question.bound, question.excused)


def _most_bytes(site: SiteData) -> int:
    """Of a message in pieces: room for several bases of every feature set, harmonizer and fold of the study."""
    study, width = site.study, sum(len(own.columns) for own in site.cohort.features.values())
    bases = 8 * (study.folds or 1) * (len(study.harmonizers) + 1)
    return _LEAST_ROOM + 8 * width * (study.components + 12) * bases


def explain(error: Exception) -> tuple[Reason, FedauditError]:
    """What the coordinator is told, and what the operator is told."""
    match error:
        case OtherProtocol():
            text = f"The coordinator speaks {error}, and this node speaks {PROTOCOL}. Install the same fedaudit."
            return Reason.MESSAGE, FederationError(text)
        case Malformed():
            return Reason.MESSAGE, FederationError(f"A message from the coordinator was refused: {error}.")
        case ConsentNeeded():
            return Reason.CONSENT, error
        case AnotherRun():
            return Reason.ANOTHER_RUN, error
        case PolicyError():
            return Reason.POLICY, PolicyError(f"A request from the coordinator was refused: {error}.")
        case FederationError():
            return Reason.HANDSHAKE, error
        case FedauditError():
            return Reason.LOCAL, error
        case OSError():
            return Reason.LOCAL, InputError(f"Cannot use {error.filename or 'a file'}: {error.strerror}.")
    return Reason.LOCAL, FedauditError(f"The run failed at this node. {type(error).__name__}: {error}")
