"""The coordinator's side of a run: the handshake, then rounds of requests that outlast the loss of a node."""

import hashlib
import secrets
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from fedaudit.config.study import Study
from fedaudit.coordinator.answers import Answer
from fedaudit.coordinator.channel import Channel, blaming
from fedaudit.coordinator.checkpoint import Checkpoint
from fedaudit.disclosure.handshake import agreed_hellos, agreed_plan
from fedaudit.embedding.scaling import Scaling
from fedaudit.errors import listing
from fedaudit.protocol import messages
from fedaudit.protocol.registry import Request
from fedaudit.protocol.replies import Hello, Received, Signed, Slice
from fedaudit.protocol.views import View
from fedaudit.protocol.wire import encode
from fedaudit.transport.base import Lost, Suspended, Transport

T = TypeVar("T")
P = TypeVar("P", bound=messages.Planned)
Progress = Callable[[int, int | None, str], None]
"""Told the number of each round, how many the run is expected to take if that is known yet, and what it is for."""
_ATTEMPTS = 12
"""At one round."""


class Rounds:
    def __init__(
        self,
        study: Study,
        transport: Transport,
        progress: Progress = lambda *_: None,
        checkpoint: Checkpoint | None = None,
        absent: Collection[str] = (),
    ) -> None:
        self.study, self._transport, self._progress, self._checkpoint = study, transport, progress, checkpoint
        self.run = checkpoint.run if checkpoint else secrets.token_hex(16)
        self.count = 0
        """Rounds so far. One that had to be repeated counts once."""
        self.expected: int | None = None
        """The most rounds that the run should take."""
        self.channel = Channel(transport, set(study.nodes) - set(absent))
        self.hellos: dict[str, Hello] = {}
        self._absent = tuple(sorted(set(absent)))
        self._is_connected = False
        self._censuses: dict[str, Signed] | None = None
        """Those of the last handshake, until the next message has taken them to the nodes."""
        self._scaling: Scaling | None = None
        self._defined: set[str] = set()
        self._used: dict[View, None] = {}
        """The views of all rounds. A node's own report draws on them, also after a restart."""

    def shake_hands(self) -> None:
        self._surely(lambda: None)

    def ask(self, requests: Sequence[Request]) -> list[Any]:
        """One round."""
        purpose = ", ".join(dict.fromkeys(request.statistic.name.replace("_", " ") for request in requests))
        channel, key = self.channel, self._key(requests) if self._checkpoint else ""
        self._used |= dict.fromkeys(view for request in requests for view in request.query.views())
        self.count += 1
        if self._checkpoint and (saved := self._checkpoint.load(key, requests)):
            self._report(f"{purpose} (answered before the restart)")
            channel.bytes_up.update(saved[1])
            channel.bytes_down.update(saved[2])
            return saved[0]
        self._report(purpose)
        up, down = channel.bytes_up.copy(), channel.bytes_down.copy()
        answers = self._surely(lambda: self._ask(requests))
        if self._checkpoint:
            self._checkpoint.save(key, (answers, channel.bytes_up - up, channel.bytes_down - down))
        return answers

    def scale(self, scaling: Scaling) -> None:
        self._begin("sites embed their series")
        self._surely(lambda: self._tell(messages.Scale(scaling=scaling)))
        self._scaling = scaling

    def finish(self, results: bytes, harmonized: Mapping[str, Sequence[View]]) -> None:
        """Nodes stay until all have their results, since one that restarts needs the rest for its handshake."""
        views = [*self._used, *(view for own in harmonized.values() for view in own)]
        keys = {name: tuple(view.key for view in own) for name, own in harmonized.items()}
        self._begin("sites keep their results")
        self._surely(lambda: self._tell(messages.Finish(views=self._new(views), harmonized=keys, results=results)))
        if self._checkpoint:
            self._checkpoint.remove()
        self._transport.farewell(encode(messages.Dismiss()))

    def abort(self, reason: str) -> None:
        self._transport.farewell(encode(messages.Abort(reason=reason)))

    def _begin(self, purpose: str) -> None:
        self.count += 1
        self._report(purpose)

    def _report(self, purpose: str) -> None:
        self._progress(self.count, self.expected and max(self.expected, self.count), purpose)

    def _surely(self, act: Callable[[], T]) -> T:
        """After a loss, all nodes shake hands anew, so no mask serves twice and the broken round stays masked."""
        for _ in range(_ATTEMPTS):
            try:
                if not self._is_connected:
                    self._connect()
                return act()
            except Lost as lost:
                self._is_connected, last = False, lost
                self._report(f"{lost} Waiting until all nodes are back.")
                self._transport.recover(self.channel.nodes, lost)
        raise Suspended(f"Round {self.count} broke off {_ATTEMPTS} times. {last}")

    def _connect(self) -> None:
        def step(number: int, purpose: str) -> None:
            self.count = max(self.count, number)
            self._report(purpose)

        channel = self.channel
        step(1, "handshake")
        signed = dict(channel.broadcast(messages.Invite(run=self.run, absent=self._absent), Signed))
        hellos = agreed_hellos(signed, self.study, self.run, self._absent)
        if self.count > 2 and (
            changed := [node for node in hellos if _standing(hellos[node]) != _standing(self.hellos[node])]
        ):
            raise Suspended(f"{listing(changed)} came back with other data or settings, so the run must start again.")
        self.hellos = hellos
        step(2, "comparing studies" if self.study.dp else "head counts")
        censuses = dict(channel.broadcast(messages.Introduce(hellos=signed), Signed))
        self.plan = agreed_plan(censuses, self.study, hellos, channel.transcript)
        self._censuses = censuses
        self._defined.clear()
        if self._scaling:
            self._tell(messages.Scale(scaling=self._scaling))
        self._is_connected = True

    def _tell(self, message: messages.Scale | messages.Finish) -> None:
        list(self.channel.broadcast(self._with_censuses(message), Received))

    def _with_censuses(self, message: P) -> P:
        censuses, self._censuses = self._censuses, None
        return message.model_copy(update={"censuses": censuses})

    def _ask(self, requests: Sequence[Request]) -> list[Any]:
        """Replies are added up slice by slice, so no node's whole reply is ever held."""
        views = self._new(view for request in requests for view in request.query.views())
        answers = [Answer(request, self.plan.node_of) for request in requests]
        slices = self.channel.broadcast(
            self._with_censuses(
                messages.Ask(number=self.channel.sent + 1, views=views, questions=tuple(map(_question, requests)))
            ),
            Slice,
        )
        while True:
            unfinished = []
            for node, reply in slices:
                with blaming(node):
                    for segment in reply.segments:
                        answers[segment.question].add(node, segment)
                    for declined in reply.declined:
                        answers[declined.question].decline(declined)
                if reply.more and reply.segments:
                    unfinished.append(node)
            if not unfinished:
                with blaming("A node"):
                    return [answer.result() for answer in answers]
            slices = self.channel.exchange(unfinished, encode(messages.More()), Slice)

    def _key(self, requests: Iterable[Request]) -> str:
        nodes = {node: _standing(hello) for node, hello in self.hellos.items()}
        digest = hashlib.sha256(repr((nodes, self._scaling and self._scaling.sha256)).encode())
        for request in requests:
            digest.update(encode(_question(request)))
        return digest.hexdigest()

    def _new(self, views: Iterable[View]) -> tuple[messages.Definition, ...]:
        """The steps of these views that the nodes have not been sent since the last handshake."""
        new = []
        for stage in (stage for view in views for stage in view.lineage()):
            if stage.parent and stage.step and stage.key not in self._defined:
                self._defined.add(stage.key)
                step = type(stage.step).__name__
                new.append(messages.Definition(parent=stage.parent.key, step=step, arguments=encode(stage.step)))
        return tuple(new)


def _question(request: Request) -> messages.Question:
    return messages.Question(
        statistic=request.statistic.name,
        query=encode(request.query),
        sites=request.sites,
        separately=request.separately,
        bound=request.bound,
        excused=request.excused,
    )


def _standing(hello: Hello) -> str:
    """All that a node's answers depend on."""
    return hello.model_dump_json(exclude={"masking_key"})
