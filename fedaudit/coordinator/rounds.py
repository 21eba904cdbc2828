"""The coordinator's side of a run: the handshake, then rounds of requests that outlast the loss of a node."""

import hashlib
import secrets
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from fedaudit import __version__
from fedaudit.config.study import Study
from fedaudit.coordinator.answers import Answer
from fedaudit.coordinator.channel import Channel, blaming
from fedaudit.coordinator.checkpoint import Checkpoint, Handshake, Position, SavedRound
from fedaudit.disclosure.handshake import agreed_hellos, agreed_plan
from fedaudit.disclosure.plan import Plan
from fedaudit.embedding.scaling import Scaling
from fedaudit.errors import FedauditError, listing
from fedaudit.protocol import messages
from fedaudit.protocol.registry import Request
from fedaudit.protocol.replies import Hello, Signed, Slice
from fedaudit.protocol.views import View
from fedaudit.protocol.wire import encode
from fedaudit.transport.base import Lost, Suspended, Transport

T = TypeVar("T")
P = TypeVar("P", bound=messages.Planned)
Progress = Callable[[int, int | None, str], None]
"""Told the number of each round, how many the run is expected to take if that is known yet, and what it is for."""
_MOST_ATTEMPTS = 12
"""How often one round is tried before the run is suspended."""
HANDSHAKE_ROUNDS = 2


class Rounds:
    """The rounds of one run, in order: ``shake_hands``, any number of ``ask``, and ``finish`` or ``abort``.

    If a node has lost its place in the run, the coordinator shakes hands with all nodes again, and repeats the round.
    Callers notice nothing of that. Nor do they notice a restart of the coordinator: they ask their questions from the
    first round on, and get the saved answers until they reach the round that was under way.

    Parameters
    ----------
    study
        The study that every node must have approved.
    transport
        What carries the messages.
    progress
        Called whenever a round begins, or has to wait.
    checkpoint
        Where each round's answers are saved, and found again after a restart of the coordinator.
    absent
        The nodes of the roster that the run goes without.
    """

    plan: Plan
    """What may be asked of whom. The handshake gives it."""

    def __init__(
        self,
        study: Study,
        transport: Transport,
        progress: Progress = lambda *_: None,
        checkpoint: Checkpoint | None = None,
        absent: Collection[str] = (),
    ) -> None:
        self.study = study
        self.run = checkpoint.run if checkpoint else secrets.token_hex(16)
        """The run's random name. A run that is resumed keeps it."""
        self.count = 0
        """Rounds so far. One that had to be repeated counts once."""
        self.expected: int | None = None
        """The most rounds that the run should take."""
        self.channel = Channel(transport, set(study.nodes) - set(absent))
        self.hellos: dict[str, Hello] = {}
        self._transport = transport
        self._progress = progress
        self._checkpoint = checkpoint
        self._absent = tuple(sorted(set(absent)))
        # In a private study the censuses hold no head counts, since no exact count may leave.
        self._census_purpose = "comparing studies" if study.dp else "head counts"
        self._greeting = self._new_greeting()
        """That of the handshake which is in force, or under way."""
        self._handshake: Handshake | None = None
        """The last one that was completed."""
        self._is_connected = False
        """Whether it is still in force."""
        self._owes_censuses = False
        """Whether the next message has yet to take its censuses to the nodes."""
        self._scaling: Scaling | None = None
        self._is_scaled = False
        """Whether the nodes have been sent the scaling since the last handshake."""
        self._completed = 0
        """The last round that the nodes have answered, to this process or to one whose position it has taken over."""
        self._defined: set[str] = set()
        """The keys of the views that the nodes have been sent since the last handshake."""
        self._used: dict[View, None] = {}
        """The views of all rounds, in order. A node's own report draws on them, also after a restart."""

    def shake_hands(self) -> None:
        """Exchange hellos and censuses with all nodes, which gives ``hellos`` and ``plan``."""
        self._resume()
        if self._handshake is None:
            self._save_position()
            self._with_recovery(lambda: None)

    def ask(self, requests: Sequence[Request]) -> list[Any]:
        """Run one round, and return an answer for each request, as ``Answer.result`` describes it."""
        names = dict.fromkeys(request.statistic.name for request in requests)
        purpose = ", ".join(names).replace("_", " ")
        self._used |= dict.fromkeys(_views_of(requests))
        self.count += 1
        if self._checkpoint:
            return self._ask_unless_saved(requests, purpose, self._checkpoint)
        self._report(purpose)
        return self._with_recovery(lambda: self._ask_nodes(requests))

    def scale(self, scaling: Scaling) -> None:
        """Give the nodes the consortium's scaling, and wait until they have embedded their series with it."""
        self._begin("sites embed their series")
        self._scaling = scaling
        self._with_recovery(self._send_scaling)

    def finish(self, results: bytes, harmonized: Mapping[str, Sequence[View]]) -> None:
        """Give the nodes the results, and the views to keep for each harmonizer. Then dismiss them."""
        views = list(self._used)
        keys = {}
        for harmonizer, kept in harmonized.items():
            views += kept
            keys[harmonizer] = tuple(view.key for view in kept)

        def hand_over() -> None:
            self._tell(messages.Finish(views=self._new_definitions(views), harmonized=keys, results=results))

        self._begin("sites keep their results")
        self._with_recovery(hand_over)
        self._transport.farewell(encode(messages.Dismiss()))
        if self._checkpoint:
            self._checkpoint.remove()

    def abort(self, failure: FedauditError) -> None:
        """Tell the nodes that the run ends without results."""
        if self._checkpoint:
            self._checkpoint.forget_position()
        self._transport.farewell(encode(messages.Abort(reason=str(failure))), failure)

    def _begin(self, purpose: str) -> None:
        self.count += 1
        self._report(purpose)

    def _report(self, purpose: str) -> None:
        total = max(self.expected, self.count) if self.expected else None
        self._progress(self.count, total, purpose)

    def _with_recovery(self, act: Callable[[], T]) -> T:
        """Do ``act`` after a handshake, and do both again whenever a node is lost.

        The new handshake brings new masks, so no mask serves twice and the broken round's sums stay masked.
        """
        for _ in range(_MOST_ATTEMPTS):
            try:
                if not self._is_connected:
                    self._connect()
                return act()
            except Lost as lost:
                last_loss = lost
                self._disconnect()
                self._report(f"{lost} All nodes shake hands again.")
                self._transport.recover(self.channel.nodes, lost)
        raise Suspended(f"Round {self.count} broke off {_MOST_ATTEMPTS} times. {last_loss}")

    def _connect(self) -> None:
        """The handshake. The first one is rounds 1 and 2; a later one counts as part of the round that broke off."""
        self.count = max(self.count, 1)
        self._report("handshake")
        signed_hellos = dict(self.channel.broadcast(self._greeting, Signed))
        hellos = agreed_hellos(signed_hellos, self.study, self.run, self._absent)
        if self.count > HANDSHAKE_ROUNDS:
            self._require_unchanged(hellos)
        self.hellos = hellos

        self.count = max(self.count, HANDSHAKE_ROUNDS)
        self._report(self._census_purpose)
        censuses = dict(self.channel.broadcast(messages.Introduce(hellos=signed_hellos), Signed))
        self.plan = agreed_plan(censuses, self.study, hellos, self.channel.transcript)
        self._handshake = Handshake(hellos=signed_hellos, censuses=censuses, transcript=self.channel.transcript)
        self._owes_censuses = True
        self._is_scaled = False
        self._defined.clear()
        self._is_connected = True
        self._save_position()
        self._send_scaling()

    def _disconnect(self) -> None:
        self._is_connected = False
        self._greeting = self._new_greeting()
        self._save_position()

    def _new_greeting(self) -> messages.Greeting:
        return messages.Greeting(
            run=self.run,
            absent=self._absent,
            handshake=secrets.token_hex(16),
            terms=self.study.terms(),
            version=__version__,
        )

    def _send_scaling(self) -> None:
        if self._scaling and not self._is_scaled:
            self._tell(messages.Scale(scaling=self._scaling))
            self._is_scaled = True

    def _save_position(self) -> None:
        """From here, a later process makes the very same next message, which the nodes may have answered by then."""
        if not (self._checkpoint and self._transport.keeps_messages):
            return
        position = Position(
            greeting=self._greeting,
            handshake=self._handshake,
            is_connected=self._is_connected,
            owes_censuses=self._owes_censuses,
            is_scaled=self._is_scaled,
            defined=tuple(self._defined),
            count=self._completed,
            transcript=self.channel.transcript,
            sent=self.channel.sent,
            bytes_up=self.channel.bytes_up,
            bytes_down=self.channel.bytes_down,
        )
        self._checkpoint.save_position(position)

    def _resume(self) -> None:
        """Take over the position of an earlier process, if it served the same nodes with the same release."""
        position = self._checkpoint.load_position() if self._checkpoint and self._transport.keeps_messages else None
        if position is None or (position.greeting.absent, position.greeting.version) != (self._absent, __version__):
            return
        self._greeting = position.greeting
        self._handshake = position.handshake
        self._is_connected = position.is_connected
        self._owes_censuses = position.owes_censuses
        self._is_scaled = position.is_scaled
        self._defined = set(position.defined)
        self._completed = position.count
        self.channel.transcript = position.transcript
        self.channel.sent = position.sent
        self.channel.bytes_up.update(position.bytes_up)
        self.channel.bytes_down.update(position.bytes_down)
        if position.handshake:
            self.count = HANDSHAKE_ROUNDS
            self.hellos = agreed_hellos(position.handshake.hellos, self.study, self.run, self._absent)
            self.plan = agreed_plan(position.handshake.censuses, self.study, self.hellos, position.handshake.transcript)

    def _require_unchanged(self, hellos: Mapping[str, Hello]) -> None:
        """Earlier rounds' answers fit later ones only if every node has come back as it was."""
        changed = [node for node in hellos if _node_state(hellos[node]) != _node_state(self.hellos[node])]
        if changed:
            if self._checkpoint:
                self._checkpoint.remove()
            raise Suspended(f"{listing(changed)} came back with other data or settings, so the run must start again.")

    def _tell(self, message: messages.Scale | messages.Finish) -> None:
        """Send a message that the nodes only acknowledge."""
        self.channel.tell(self._with_censuses(message))

    def _with_censuses(self, message: P) -> P:
        """The first message after a handshake carries all censuses, so that each node can make the plan itself."""
        if not (self._handshake and self._owes_censuses):
            return message
        self._owes_censuses = False
        return message.model_copy(update={"censuses": self._handshake.censuses})

    def _ask_unless_saved(self, requests: Sequence[Request], purpose: str, checkpoint: Checkpoint) -> list[Any]:
        key = self._checkpoint_key(requests)
        saved = checkpoint.load(key, requests)
        if saved:
            self._report(f"{purpose} (answered before the restart)")
            if self.count > self._completed:
                self.channel.bytes_up.update(saved.bytes_up)
                self.channel.bytes_down.update(saved.bytes_down)
            return saved.answers
        if self.count <= self._completed:
            # The round's file is damaged, and the nodes have gone past it.
            self._completed = self.count - 1
            self._disconnect()
        self._report(purpose)
        up_before = self.channel.bytes_up.copy()
        down_before = self.channel.bytes_down.copy()
        answers = self._with_recovery(lambda: self._ask_nodes(requests))
        saved = SavedRound(answers, self.channel.bytes_up - up_before, self.channel.bytes_down - down_before)
        checkpoint.save(key, saved)
        self._completed = self.count
        self._save_position()
        return answers

    def _ask_nodes(self, requests: Sequence[Request]) -> list[Any]:
        """Replies are added up slice by slice, so no node's whole reply is ever held."""
        answers = [Answer(request, self.plan.node_of) for request in requests]
        slices = self.channel.broadcast(self._ask_message(requests), Slice)
        while unfinished := _add_slices(slices, answers):
            slices = self.channel.next_slices(unfinished)
        with blaming("A node"):
            return [answer.result() for answer in answers]

    def _ask_message(self, requests: Sequence[Request]) -> messages.Ask:
        message = messages.Ask(
            number=self.channel.sent + 1,
            views=self._new_definitions(_views_of(requests)),
            questions=tuple(_question(request) for request in requests),
        )
        return self._with_censuses(message)

    def _checkpoint_key(self, requests: Iterable[Request]) -> str:
        """A hash of all that the answers depend on: the nodes, the scaling and the questions."""
        nodes = {node: _node_state(hello) for node, hello in self.hellos.items()}
        scaling = self._scaling.sha256 if self._scaling else None
        digest = hashlib.sha256(repr((nodes, scaling)).encode())
        for request in requests:
            digest.update(encode(_question(request)))
        return digest.hexdigest()

    def _new_definitions(self, views: Iterable[View]) -> tuple[messages.Definition, ...]:
        """The steps of these views that the nodes have not been sent since the last handshake."""
        new = []
        for view in views:
            for stage in view.lineage():
                if stage.parent and stage.step and stage.key not in self._defined:
                    self._defined.add(stage.key)
                    step = type(stage.step).__name__
                    new.append(messages.Definition(parent=stage.parent.key, step=step, arguments=encode(stage.step)))
        return tuple(new)


def _views_of(requests: Iterable[Request]) -> Iterator[View]:
    for request in requests:
        yield from request.query.views()


def _add_slices(slices: Iterable[tuple[str, Slice]], answers: Sequence[Answer]) -> list[str]:
    """Add one slice from each node to the answers, and return the nodes that have more to send."""
    unfinished = []
    for node, reply in slices:
        with blaming(node):
            for segment in reply.segments:
                answers[segment.question].add(node, segment)
            for declined in reply.declined:
                answers[declined.question].decline(declined)
        if reply.more and reply.segments:
            unfinished.append(node)
    return unfinished


def _question(request: Request) -> messages.Question:
    return messages.Question(
        statistic=request.statistic.name,
        query=encode(request.query),
        sites=request.sites,
        separately=request.separately,
        bound=request.bound,
        excused=request.excused,
        tolerance=request.tolerance,
    )


def _node_state(hello: Hello) -> str:
    """All that a node's answers depend on: its hello, less the masking key that each handshake renews."""
    return hello.model_dump_json(exclude={"masking_key"})
