"""A node's side of a run: the coordinator's bytes come in, and the gate's bytes go out, whatever carries them.

This module reads messages and checks their order. It makes no reply itself: each one comes from the gate.
"""

import logging
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from fedaudit.disclosure.gate import Gate
from fedaudit.disclosure.plan import Plan
from fedaudit.disclosure.refusals import Rule, Withheld
from fedaudit.embedding.scaling import Scaling
from fedaudit.errors import FedauditError, FederationError
from fedaudit.protocol import messages
from fedaudit.protocol.registry import STATISTICS, Request, Statistic
from fedaudit.protocol.replies import Reason
from fedaudit.protocol.site_data import SiteData
from fedaudit.protocol.views import STEPS, Recipe, View
from fedaudit.protocol.wire import Malformed, decode
from fedaudit.protocol.work import Work
from fedaudit.site.failures import Aborted, aborted, error_for_operator, reason_for_coordinator

log = logging.getLogger(__name__)

_LEAST_ROOM = 256_000_000
"""The bytes that a message in pieces may have, however narrow the study's feature sets are."""

_MAY_FOLLOW: dict[type, tuple[type, ...]] = {
    messages.Greeting: (messages.Introduce,),
    messages.Introduce: (messages.Ask, messages.Scale, messages.Finish),
    messages.Ask: (messages.Ask, messages.Scale, messages.Finish),
    messages.Scale: (messages.Ask, messages.Finish),
    messages.Finish: (),
}
"""The order of a run's messages. A greeting may come at any time, and starts from the top."""


class OutOfTurn(Malformed):
    """A message is valid, but not at this point of the run."""


class TooLarge(Malformed):
    """A message has more bytes than any honest one."""


class UnknownName(Malformed):
    """A message names a statistic, a step or a view that this node does not have."""


@dataclass(frozen=True)
class Outcome:
    """What the coordinator's last message brings."""

    results: bytes
    harmonized: Mapping[str, list[View]]
    """For each harmonizer, its view of each feature set."""
    views: Mapping[str, View]
    """Every view of the run, by its key."""


class Host(Protocol):
    """What the message loop needs of the node around it. ``SiteNode`` is that."""

    sites: dict[str, SiteData]
    before_scaling: Statistic[Any, Any] | None
    """While embeddings wait for the consortium's scaling, the only statistic that may leave."""

    def begin(self) -> None:
        """Go back to the data as they were read, because a handshake begins."""

    def embed(self, scaling: Scaling) -> None:
        """Make the embeddings that waited for this scaling, and put them in the place of the region series."""

    def store(self, outcome: Outcome) -> None:
        """Check and keep the results, without a look at any participant's values."""

    def close_run(self) -> None:
        """Record that the run will not be resumed."""


class Node:
    """Serves one run.

    Attributes
    ----------
    most_bytes
        Of one message that comes in pieces.
    done
        The run is over, and the node answers nothing more.
    has_results
        The node has stored the run's results.
    error
        Why the run ended early, or why its results could not be stored, in words for the operator.
    cause
        The exception behind ``error``, if it arose at this node. After a refusal it is a ``Withheld``, with its code.
    """

    def __init__(self, gate: Gate, host: Host, work: Work) -> None:
        self._gate = gate
        self._host = host
        self._work = work
        self.most_bytes = _most_bytes_in_pieces(self._any_site())
        self.study = self._any_site().study
        self.done = False
        self.has_results = False
        self.error: FedauditError | None = None
        self.cause: Exception | None = None

        # Each greeting begins these anew.
        self._previous_kind: type | None = None
        self._n_messages = 0
        self._transcript = b""
        self._pieces: list[bytes] = []
        self._views: Mapping[str, View] = {}
        self._has_masks = False

    @property
    def aborted(self) -> bool:
        """Whether it was the coordinator that ended the run early."""
        return isinstance(self.error, Aborted)

    @property
    def is_finished(self) -> bool:
        """Whether the last round has come, even if its results could not be stored."""
        return self._previous_kind is messages.Finish

    def handle(self, data: bytes) -> bytes:
        """The reply to one message. It is empty when the coordinator waits for none.

        Any failure ends the run. The coordinator is then told one of a few fixed reasons, and never the error's text.
        """
        if self.done:
            return b""
        try:
            if len(data) > messages.MOST_BYTES:
                raise TooLarge(f"it has over {messages.MOST_BYTES:,} bytes")
            self._work.turn_to(data)
            return self._dispatch(data)
        except Exception as error:
            log.debug("The run failed at this node.", exc_info=True)
            self.done = True
            self._note_failure(error)
            reason = reason_for_coordinator(error)
            # A local failure's text can name participants, and a ledger is shown to others.
            note = None if reason is Reason.LOCAL else str(self.error)
            return self._gate.failure(reason, note)

    def _dispatch(self, data: bytes, came_in_pieces: bool = False) -> bytes:
        message = self._work.of(_read_message, data)
        if came_in_pieces and not isinstance(message, messages.Sequel):
            raise OutOfTurn(f"{message.kind} cannot come in pieces")
        match message:
            case messages.Abort():
                self._abort(message.reason)
                return b""
            case messages.Dismiss():
                self._dismiss()
                return b""
            case messages.Greeting():
                self._begin(message, data)
                self._has_masks = True
                return self._gate.hello(message)
            case _ if not self._can_follow(message):
                return self._gate.failure(Reason.RESTARTED)
            case messages.More():
                return self._gate.next_slice()
            case messages.Piece():
                whole = self._add_piece(message)
                return self._gate.received() if whole is None else self._dispatch(whole, came_in_pieces=True)
            case _:
                self._check_turn(message)
                self._add_to_transcript(message, data)
                return self._serve_round(message)

    def recall(self, served: Iterable[bytes], masking_secret: bytes | None) -> None:
        """Stand where an earlier process of the node stood. No statistic is computed, and nothing leaves.

        Parameters
        ----------
        served
            The messages that it answered, from the greeting on.
        masking_secret
            The gate's, of that handshake. Without it the node can still take the results, and answers no question
            before a new handshake.
        """
        self._previous_kind = None
        try:
            for data in served:
                self._recall(data, masking_secret)
        except BaseException:
            self._previous_kind = None
            raise
        self._has_masks = masking_secret is not None

    def _recall(self, data: bytes, masking_secret: bytes | None) -> None:
        message = self._work.of(_read_message, data)
        match message:
            case messages.Greeting():
                self._begin(message, data)
                self._gate.recall_hello(message, masking_secret)
            case messages.Piece():
                whole = self._add_piece(message)
                if whole is not None:
                    self._recall(whole, masking_secret)
            case messages.Introduce():
                self._add_to_transcript(message, data)
                self._gate.adopt_hellos(message.hellos, self._transcript)
            case messages.Planned():
                self._add_to_transcript(message, data)
                self._take_in(message)
                if isinstance(message, messages.Ask):
                    self._gate.recall_answer()

    def _begin(self, greeting: messages.Greeting, data: bytes) -> None:
        self._host.begin()
        self._pieces = []
        self._n_messages = 0
        self._transcript = b""
        self._add_to_transcript(greeting, data)

    def _can_follow(self, message: messages.AnyMessage) -> bool:
        """Whether the node is where the coordinator takes it to be, and has the masks that the message needs."""
        if self._previous_kind is None:
            return False
        if isinstance(message, messages.Introduce | messages.Ask | messages.More) and not self._has_masks:
            return False
        if isinstance(message, messages.Piece):
            return message.start in (0, sum(map(len, self._pieces)))
        return not isinstance(message, messages.Sequel) or message.after in (None, self._transcript.hex())

    def _abort(self, reason: str) -> None:
        self.done = True
        self.error = aborted(reason)
        self.cause = None

    def _dismiss(self) -> None:
        self.done = True
        self._host.close_run()
        if not self.has_results and self.error is None:
            self.error = FederationError("The run ended while this node was away.")

    def _add_piece(self, piece: messages.Piece) -> bytes | None:
        """Collect a message that comes in pieces, and return it when the last has come."""
        if piece.start == 0:
            self._pieces = []
        self._pieces.append(piece.data)
        if sum(map(len, self._pieces)) > self.most_bytes:
            raise TooLarge(f"it has over {self.most_bytes:,} bytes")
        if not piece.last:
            return None
        whole = self._work.of(_joined, *self._pieces)
        self._pieces = []
        return whole

    def _check_turn(self, message: messages.AnyMessage) -> None:
        assert self._previous_kind is not None
        if not isinstance(message, _MAY_FOLLOW[self._previous_kind]):
            raise OutOfTurn(f"{message.kind} is out of turn")
        if isinstance(message, messages.Planned):
            # The first message after the handshake brings everyone's head counts, and no other does.
            ends_handshake = self._previous_kind is messages.Introduce
            has_head_counts = message.censuses is not None
            if has_head_counts != ends_handshake:
                raise OutOfTurn("the head counts are missing or out of turn")

    def _add_to_transcript(self, message: messages.AnyMessage, data: bytes) -> None:
        """The transcript keys the masks, so nodes that were told different things produce a sum of pure noise."""
        self._previous_kind = type(message)
        self._n_messages += 1
        self._transcript = self._work.of(messages.extended, self._transcript, data)

    def _serve_round(self, message: messages.AnyMessage) -> bytes:
        if isinstance(message, messages.Introduce):
            return self._gate.census(message.hellos, self._transcript)
        assert isinstance(message, messages.Planned)
        self._take_in(message)
        if not isinstance(message, messages.Ask):
            return self._gate.acknowledge()
        requests = self._work.of(_read_requests, message, self._views, self._host.before_scaling)
        return self._gate.answer(requests, self._transcript)

    def _take_in(self, message: messages.Planned) -> None:
        """Learn what the message brings: the plan, views, the scaling or the results."""
        if message.censuses is not None:
            self._gate.adopt_plan(message.censuses)
            self._reset_views()
        match message:
            case messages.Ask():
                if message.number != self._n_messages:
                    raise OutOfTurn(f"round {message.number} is replayed or out of turn, at round {self._n_messages}")
                self._views = self._work.of(_with_definitions, self._views, message.views)
            case messages.Scale():
                self._scale(message)
            case messages.Finish():
                self._finish(message)

    def _scale(self, message: messages.Scale) -> None:
        if not self._host.before_scaling:
            raise OutOfTurn("this node needs no scaling")
        self._host.embed(message.scaling)
        self._reset_views()

    def _finish(self, message: messages.Finish) -> None:
        """Store the results. No participant's values are touched, so neither the reply nor its time tells of them.

        If the disk fails, the coordinator is told where the mode allows it, and waits until that is mended. After any
        other failure only the operator is told.
        """
        if self._host.before_scaling:
            raise OutOfTurn("the run cannot finish before the scaling")
        self._views = self._work.of(_with_definitions, self._views, message.views)
        try:
            harmonized = {}
            for harmonizer, keys in message.harmonized.items():
                harmonized[harmonizer] = [self._views[key] for key in keys]
            self._host.store(Outcome(message.results, harmonized, self._views))
        except Exception as error:
            if isinstance(error, OSError) and self._gate.may_report_disk_errors:
                raise
            self._note_failure(error)
        else:
            self.has_results = True
            self.error = None
            self.cause = None

    def _note_failure(self, error: Exception) -> None:
        self.cause = error
        self.error = error_for_operator(error)

    def _any_site(self) -> SiteData:
        """All sites of a node have the same study and the same columns."""
        return next(iter(self._host.sites.values()))

    def _reset_views(self) -> None:
        """Forget all views but the feature sets themselves."""
        names = map(sys.intern, sorted(self._any_site().cohort.features))  # the same objects at every node
        self._views = self._work.of(_plain_views, self._gate.plan, *names)


def _read_message(data: bytes) -> messages.AnyMessage:
    return decode(messages.Message, data).root


def _joined(*pieces: bytes) -> bytes:
    return b"".join(pieces)


def _plain_views(plan: Plan, *features: str) -> dict[str, View]:
    views = [Recipe.of(name, plan.widths[name]) for name in features]
    return {view.key: view for view in views}


def _with_definitions(known: Mapping[str, View], definitions: Iterable[messages.Definition]) -> dict[str, View]:
    """The known views and new ones. Each is a known view and one step from this node's own registry, with numbers."""
    views = dict(known)
    for definition in definitions:
        if definition.step not in STEPS or definition.parent not in views:
            raise UnknownName("unknown step or view")
        step = decode(STEPS[definition.step], bytes(definition.arguments))
        view = views[definition.parent].then(step)
        views[view.key] = view
    return views


def _read_requests(
    message: messages.Ask, views: Mapping[str, View], only_allowed: Statistic[Any, Any] | None
) -> list[Request]:
    """Look each statistic up by its name in this node's own registry. No code comes with a question."""
    requests = []
    for question in message.questions:
        if question.statistic not in STATISTICS:
            raise UnknownName(f"unknown statistic {question.statistic[:60]!r}")
        statistic = STATISTICS[question.statistic]
        if only_allowed and statistic is not only_allowed:
            raise Withheld(f"only {only_allowed.name} may leave before the scaling", Rule.BEFORE_SCALING)
        query = decode(statistic.query, question.query, views=views)
        request = Request(
            statistic, query, question.sites, question.separately, question.bound, question.excused, question.tolerance
        )
        requests.append(request)
    return requests


def _most_bytes_in_pieces(site: SiteData) -> int:
    """Room for several bases of every feature set, harmonizer and fold of the study, at 8 bytes a number."""
    study = site.study
    columns = sum(len(features.columns) for features in site.cohort.features.values())
    numbers_in_a_basis = columns * (study.components + 12)
    bases = 8 * (study.folds or 1) * (len(study.harmonizers) + 1)
    return _LEAST_ROOM + 8 * numbers_in_a_basis * bases
