"""The coordinator's channel to its nodes. It encodes messages, and decodes and checks the replies."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TypeVar

from fedaudit.disclosure import gate
from fedaudit.errors import FedauditError, FederationError, PolicyError, listing
from fedaudit.protocol import messages
from fedaudit.protocol.replies import Failure, Reason, Received, Reply, Signed, Slice
from fedaudit.protocol.wire import PROTOCOL, OtherProtocol, decode, encode
from fedaudit.transport.base import Lost, Transport

Expected = TypeVar("Expected", Signed, Slice, Received)
_RECOVERABLE = {Reason.RESTARTED, Reason.CONSENT, Reason.ANOTHER_RUN, Reason.LOCAL, Reason.STALE}
"""Failures after which a node, or its operator, can come back to the same run."""
_RECEIPT_BYTES = len(encode(Received()))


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
        self._last_part = b""
        self._slices = 0

    def broadcast(self, message: messages.AnyMessage, kind: type[Expected]) -> Iterator[tuple[str, Expected]]:
        """Send a message to all nodes, in pieces if it is large, and return their replies as ``exchange`` does."""
        data = self._encode_next(message)
        may_be_cut = not isinstance(message, messages.Greeting)
        del message  # it can hold a second copy of hundreds of megabytes
        for part, is_last in messages.in_pieces(data, gate.SLICE_BYTES if may_be_cut else len(data)):
            if not is_last:
                self._enclose(part)
        self._last_part = part
        self._slices = 0
        return self.exchange(self.nodes, part, kind)

    def tell(self, message: messages.Scale | messages.Finish) -> None:
        """Send all nodes a message that they only acknowledge. The transport may hold it back until the next."""
        for part, _ in messages.in_pieces(self._encode_next(message), gate.SLICE_BYTES):
            self._enclose(part)

    def next_slices(self, nodes: Collection[str]) -> Iterator[tuple[str, Slice]]:
        """One more slice of these nodes' answers to the last broadcast."""
        self._slices += 1
        return self.exchange(nodes, messages.more(messages.digest(self._last_part), self._slices), Slice)

    def _encode_next(self, message: messages.AnyMessage) -> bytes:
        if isinstance(message, messages.Greeting):
            self.transcript = b""
            self.sent = 0
        elif isinstance(message, messages.Sequel):
            message = message.model_copy(update={"after": self.transcript.hex()})
        data = encode(message)
        self.transcript = messages.extended(self.transcript, data)
        self.sent += 1
        return data

    def _enclose(self, data: bytes) -> None:
        self.bytes_down.update(dict.fromkeys(self.nodes, len(data)))
        self.bytes_up.update(dict.fromkeys(self.nodes, _RECEIPT_BYTES))
        for _ in _checked(self._transport.enclose(self.nodes, data), Received):
            pass

    def exchange(self, nodes: Collection[str], data: bytes, kind: type[Expected]) -> Iterator[tuple[str, Expected]]:
        """Send ``data`` to ``nodes``, and yield each node's name and its reply of the expected kind as it arrives.

        If some nodes report a failure, the others' replies are yielded first, and then one error names them all.
        """
        return _checked(self._counted(nodes, data), kind)

    def _counted(self, nodes: Collection[str], data: bytes) -> Iterator[tuple[str, bytes]]:
        for node, raw in self._transport.exchange(nodes, data):
            self.bytes_down[node] += len(data)
            self.bytes_up[node] += len(raw)
            yield node, raw


def _checked(replies: Iterable[tuple[str, bytes]], kind: type[Expected]) -> Iterator[tuple[str, Expected]]:
    failed = defaultdict(list)
    for node, raw in replies:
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
