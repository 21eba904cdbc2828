"""The coordinator's channel to its nodes. It encodes messages, and decodes and checks the replies."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import TypeVar

from fedaudit.disclosure import gate
from fedaudit.errors import FedauditError, FederationError, PolicyError, listing
from fedaudit.protocol import messages
from fedaudit.protocol.replies import Failure, Reason, Received, Reply, Signed, Slice
from fedaudit.protocol.wire import PROTOCOL, OtherProtocol, decode, encode
from fedaudit.transport.base import Lost, Transport

Expected = TypeVar("Expected", Signed, Slice, Received)
_RECOVERABLE = {Reason.RESTARTED, Reason.CONSENT, Reason.ANOTHER_RUN, Reason.LOCAL}
"""Failures after which a node, or its operator, can come back to the same run."""


class Channel:
    def __init__(self, transport: Transport, nodes: Collection[str]) -> None:
        self._transport = transport
        self.nodes = sorted(nodes)
        self.bytes_up: Counter[str] = Counter()
        """What each node has sent to the coordinator."""
        self.bytes_down: Counter[str] = Counter()
        """What the coordinator has sent to each node."""
        self.transcript = b""
        """The running hash of the messages since the last greeting, which starts a handshake."""
        self.sent = 0
        """The number of those messages, the greeting included."""

    def broadcast(self, message: messages.AnyMessage, kind: type[Expected]) -> Iterator[tuple[str, Expected]]:
        """Send a message to all nodes, in pieces if it is large, and return their replies as ``exchange`` does."""
        if isinstance(message, messages.Greeting):
            self.transcript = b""
            self.sent = 0
        data = encode(message)
        del message  # it can hold a second copy of hundreds of megabytes
        self.transcript = messages.extended(self.transcript, data)
        self.sent += 1
        size = gate.SLICE_BYTES
        if len(data) > size:
            *starts, last_start = range(0, len(data), size)
            for start in starts:
                piece = messages.Piece(data=data[start : start + size], last=False)
                list(self.exchange(self.nodes, encode(piece), Received))
            data = encode(messages.Piece(data=data[last_start:], last=True))
        return self.exchange(self.nodes, data, kind)

    def exchange(self, nodes: Collection[str], data: bytes, kind: type[Expected]) -> Iterator[tuple[str, Expected]]:
        """Send ``data`` to ``nodes``, and yield each node's name and its reply of the expected kind as it arrives.

        If some nodes report a failure, the others' replies are yielded first, and then one error names them all.
        """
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
            raise _error_for(failed)


def _error_for(failed: Mapping[Reason, list[str]]) -> FedauditError:
    """The error for the nodes that failed, by reason. Only ``Lost`` lets the run wait for them and go on."""
    text = " ".join(f"{listing(sorted(nodes))} stopped: {reason}." for reason, nodes in failed.items())
    if Reason.POLICY in failed:
        return PolicyError(text)
    if _RECOVERABLE.issuperset(failed):
        return Lost(text)
    return FederationError(text)


@contextmanager
def blaming(node: str) -> Iterator[None]:
    """Turn a failure to read a reply into an error that names the node which sent it."""
    try:
        yield
    except OtherProtocol as error:
        raise FederationError(
            f"{node} speaks {error}, and the coordinator speaks {PROTOCOL}. Install the same fedaudit on both."
        ) from None
    except (ValueError, IndexError) as error:
        raise FederationError(f"{node} sent a reply that cannot be used: {error}.") from None
