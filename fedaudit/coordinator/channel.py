"""The coordinator's line to its nodes: typed messages out, checked replies in."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import TypeVar

from fedaudit.disclosure import gate
from fedaudit.errors import FederationError, PolicyError, listing
from fedaudit.protocol import messages
from fedaudit.protocol.replies import Failure, Reason, Received, Reply, Signed, Slice
from fedaudit.protocol.wire import PROTOCOL, OtherProtocol, decode, encode
from fedaudit.transport.base import Lost, Transport

Expected = TypeVar("Expected", Signed, Slice, Received)
_PASSING = (Reason.RESTARTED, Reason.CONSENT, Reason.ANOTHER_RUN, Reason.LOCAL)
"""Failures after which a node, or its operator, can come back to the same run."""


class Channel:
    def __init__(self, transport: Transport, nodes: Collection[str]) -> None:
        self._transport, self.nodes = transport, sorted(nodes)
        self.bytes_up: Counter[str] = Counter()
        self.bytes_down: Counter[str] = Counter()
        self.transcript = b""
        self.sent = 0
        """Messages since the last invitation, that one included."""

    def broadcast(self, message: messages.AnyMessage, kind: type[Expected]) -> Iterator[tuple[str, Expected]]:
        if isinstance(message, messages.Invite):
            self.transcript, self.sent = b"", 0
        data, size = encode(message), gate.SLICE_BYTES
        del message  # it can hold a second copy of hundreds of megabytes
        self.transcript, self.sent = messages.extended(self.transcript, data), self.sent + 1
        if len(data) > size:
            *starts, last = range(0, len(data), size)
            for start in starts:
                piece = messages.Piece(data=data[start : start + size], last=False)
                list(self.exchange(self.nodes, encode(piece), Received))
            data = encode(messages.Piece(data=data[last:], last=True))
        return self.exchange(self.nodes, data, kind)

    def exchange(self, nodes: Collection[str], data: bytes, kind: type[Expected]) -> Iterator[tuple[str, Expected]]:
        failed = defaultdict(list)
        for node, raw in self._transport.exchange(nodes, data):
            self.bytes_down[node] += len(data)
            self.bytes_up[node] += len(raw)
            with blaming(node):
                if len(raw) > messages.MOST_BYTES:
                    raise ValueError(f"it has over {messages.MOST_BYTES:,} bytes")
                reply = decode(Reply, raw).root
            if isinstance(reply, Failure):
                failed[reply.reason].append(node)
            elif isinstance(reply, kind):
                yield node, reply
            else:
                raise FederationError(f"{node} answered out of turn.")
        if failed:
            error = PolicyError if Reason.POLICY in failed else Lost if set(failed) <= {*_PASSING} else FederationError
            raise error(" ".join(f"{listing(sorted(own))} stopped: {reason}." for reason, own in failed.items()))


@contextmanager
def blaming(node: str) -> Iterator[None]:
    try:
        yield
    except OtherProtocol as error:
        raise FederationError(
            f"{node} speaks {error}, and the coordinator speaks {PROTOCOL}. Install the same fedaudit on both."
        ) from None
    except (ValueError, IndexError) as error:
        raise FederationError(f"{node} sent a reply that cannot be used: {error}.") from None
