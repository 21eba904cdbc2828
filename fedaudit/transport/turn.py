"""One turn of the coordinator: its messages to all nodes, and how far each node has come with its replies.

A turn is all that can go in one trip: the pieces of a message, any that need only a receipt, and every slice of the
answer. Each node goes through it at its own pace.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from fedaudit.protocol.messages import MOST_BYTES, digest, more
from fedaudit.protocol.replies import AnyReply, Failure, Reason, Reply, Slice
from fedaudit.protocol.wire import Malformed, decode
from fedaudit.transport.letters import subject_of
from fedaudit.transport.outbox import Outbox

_MENDABLE = (Reason.STALE, Reason.CONSENT, Reason.ANOTHER_RUN, Reason.LOCAL)
"""After these failures the node's operator can mend the cause, and the node can then answer the same message."""
_MOST_REPLIES = 10_000
"""Of one node in one turn. That is up to 160 GB."""


@dataclass
class _Place:
    replies: int = 0
    is_complete: bool = False


class Turn:
    """The present ``messages`` of the ``outbox``, with the replies that it already has.

    Attributes
    ----------
    breaches
        The replies with which the turn cannot go on, by node: failures that waiting will not mend, and bytes that are
        no reply.
    """

    def __init__(self, outbox: Outbox, messages: Sequence[bytes]) -> None:
        self.messages = messages
        self.digests = list(outbox.record.messages)
        self.subject = subject_of(self.digests)
        self.breaches: dict[str, bytes] = {}
        self._outbox = outbox
        # The last message of a run gets no reply.
        self._to_answer = len(messages) - 1 if outbox.record.ending else len(messages)
        self._places = {node: _Place(is_complete=not self._to_answer) for node in outbox.record.nodes}
        for node in self._places:
            self._catch_up(node)

    @property
    def awaited(self) -> list[str]:
        return [node for node, place in self._places.items() if not place.is_complete and node not in self.breaches]

    def replies_of(self, node: str) -> int:
        """How many have come."""
        return self._places[node].replies

    def next_message(self, node: str) -> bytes:
        number = self._places[node].replies
        if number < len(self.messages):
            return self.messages[number]
        return more(self.digests[-1], number - len(self.messages) + 1)

    def accept(self, node: str, data: bytes) -> Reason | None:
        """Take the node's reply to its next message. Returns the reason if it is a failure that can be mended."""
        reply = _decoded(data)
        if isinstance(reply, Failure) and reply.reason in _MENDABLE:
            return reply.reason
        if reply is None or isinstance(reply, Failure) or self._places[node].replies > _MOST_REPLIES:
            self.breaches[node] = data
            return None
        self._outbox.add_reply(self._next_digest(node), node, data)
        self._advance(node, reply)
        return None

    def _catch_up(self, node: str) -> None:
        while not self._places[node].is_complete:
            data = self._outbox.reply(self._next_digest(node), node)
            reply = None if data is None else _decoded(data)
            if reply is None:
                return
            self._advance(node, reply)

    def _next_digest(self, node: str) -> str:
        number = self._places[node].replies
        return self.digests[number] if number < len(self.digests) else digest(self.next_message(node))

    def _advance(self, node: str, reply: AnyReply) -> None:
        place = self._places[node]
        place.replies += 1
        has_more = isinstance(reply, Slice) and reply.more and bool(reply.segments)
        place.is_complete = place.replies >= self._to_answer and not has_more


def _decoded(data: bytes) -> AnyReply | None:
    if len(data) > MOST_BYTES:
        return None
    try:
        return decode(Reply, data).root
    except Malformed:
        return None
