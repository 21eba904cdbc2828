"""The coordinator's side of a run: the handshake, then rounds of requests."""

import secrets
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from fedaudit.config.study import Study
from fedaudit.core.registry import Request
from fedaudit.core.views import View
from fedaudit.core.wire import PROTOCOL, OtherProtocol, decode, encode
from fedaudit.errors import FederationError, PolicyError
from fedaudit.features.scaling import Scaling
from fedaudit.federation import messages
from fedaudit.federation.answers import Answer
from fedaudit.federation.transport import Transport
from fedaudit.privacy import gate
from fedaudit.privacy.handshake import agreed_hellos, agreed_plan
from fedaudit.privacy.replies import Failure, Reason, Received, Reply, Signed, Slice

Expected = TypeVar("Expected", Signed, Slice, Received)
Progress = Callable[[int, str], None]
"""Told the number of each round, and what it is for."""


class Rounds:
    def __init__(self, study: Study, transport: Transport, progress: Progress = lambda *_: None) -> None:
        self.study, self._transport, self._progress = study, transport, progress
        self.run = secrets.token_hex(16)
        self.count = 0
        self.bytes_up: Counter[str] = Counter()
        self.bytes_down: Counter[str] = Counter()
        self._nodes = sorted(study.nodes)
        self._transcript = b""
        self._defined: set[str] = set()

    def shake_hands(self) -> None:
        hellos = dict(self._round(messages.Invite(run=self.run), Signed, "handshake"))
        self.hellos = agreed_hellos(hellos, self.study, self.run)
        censuses = dict(self._round(messages.Introduce(hellos=hellos), Signed, "head counts"))
        self.plan = agreed_plan(censuses, self.study, self.hellos, self._transcript)
        list(self._round(messages.Announce(censuses=censuses), Received, "planning cells"))

    def ask(self, requests: Sequence[Request]) -> list[Any]:
        """One round. Replies are added up slice by slice, so no node's whole reply is ever held."""
        message = messages.Ask(
            views=self._definitions(view for request in requests for view in request.query.views()),
            questions=tuple(
                messages.Question(
                    statistic=r.statistic.name,
                    query=encode(r.query),
                    sites=r.sites,
                    separately=r.separately,
                    bound=r.bound,
                )
                for r in requests
            ),
        )
        answers = [Answer(request, self.plan.node_of) for request in requests]
        purpose = ", ".join(dict.fromkeys(request.statistic.name.replace("_", " ") for request in requests))
        slices = self._round(message, Slice, purpose)
        while True:
            unfinished = []
            for node, reply in slices:
                with _blaming(node):
                    for segment in reply.segments:
                        answers[segment.question].add(node, segment)
                if reply.more and reply.segments:
                    unfinished.append(node)
            if not unfinished:
                with _blaming("A node"):
                    return [answer.result() for answer in answers]
            slices = self._exchange(unfinished, encode(messages.More()), Slice)

    def scale(self, scaling: Scaling) -> None:
        list(self._round(messages.Scale(scaling=scaling), Received, "sites embed their series"))

    def finish(self, results: bytes, harmonized: Mapping[str, Sequence[View]]) -> None:
        message = messages.Finish(
            views=self._definitions(view for views in harmonized.values() for view in views),
            harmonized={name: tuple(view.key for view in views) for name, views in harmonized.items()},
            results=results,
        )
        list(self._round(message, Received, "sites keep their results"))

    def abort(self, reason: str) -> None:
        self._transport.farewell(encode(messages.Abort(reason=reason)))

    def _definitions(self, views: Iterable[View]) -> tuple[messages.Definition, ...]:
        new = []
        for stage in (stage for view in views for stage in view.lineage()):
            if stage.parent and stage.step and stage.key not in self._defined:
                self._defined.add(stage.key)
                step = type(stage.step).__name__
                new.append(messages.Definition(parent=stage.parent.key, step=step, arguments=encode(stage.step)))
        return tuple(new)

    def _round(
        self, message: messages.AnyMessage, kind: type[Expected], purpose: str
    ) -> Iterator[tuple[str, Expected]]:
        self.count += 1
        self._progress(self.count, purpose)
        data, size = encode(message), gate.SLICE_BYTES
        self._transcript = messages.extended(self._transcript, data)
        if len(data) > size:
            *starts, last = range(0, len(data), size)
            for start in starts:
                piece = messages.Piece(data=data[start : start + size], last=False)
                list(self._exchange(self._nodes, encode(piece), Received))
            data = encode(messages.Piece(data=data[last:], last=True))
        return self._exchange(self._nodes, data, kind)

    def _exchange(self, nodes: Collection[str], data: bytes, kind: type[Expected]) -> Iterator[tuple[str, Expected]]:
        for node, raw in self._transport.exchange(nodes, data):
            self.bytes_down[node] += len(data)
            self.bytes_up[node] += len(raw)
            with _blaming(node):
                reply = decode(Reply, raw).root
            if isinstance(reply, Failure):
                error = PolicyError if reply.reason is Reason.POLICY else FederationError
                raise error(f"{node} stopped in round {self.count}: {reply.reason}.")
            if not isinstance(reply, kind):
                raise FederationError(f"{node} answered out of turn in round {self.count}.")
            yield node, reply


@contextmanager
def _blaming(node: str) -> Iterator[None]:
    try:
        yield
    except OtherProtocol as error:
        raise FederationError(
            f"{node} speaks {error}, and the coordinator speaks {PROTOCOL}. Install the same fedaudit on both."
        ) from None
    except (ValueError, IndexError) as error:
        raise FederationError(f"{node} sent a reply that cannot be used: {error}.") from None
