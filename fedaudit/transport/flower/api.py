"""Flower's private API, behind two small classes that move bytes: ``NodeLink`` and ``CoordinatorLink``.

A Flower message is a tree of objects. Ours has one leaf, a record with one bytes value, and that leaf is all
that either side ever uploads or inflates. A node has no way to ask for an app bundle.
"""

import base64
import io
import secrets
import ssl
import time
import zipfile
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import httpx
from flwr.app import ConfigRecord, Message, RecordDict
from flwr.common.constant import HEARTBEAT_MAX_INTERVAL, HEARTBEAT_MIN_INTERVAL, SUPERLINK_NODE_ID
from flwr.common.serde import message_from_proto, message_to_proto
from flwr.proto import control_pb2, fab_pb2, fleet_pb2, heartbeat_pb2, message_pb2, node_pb2, runtime_pb2
from flwr.supercore.control import ControlHttpClient
from flwr.supercore.inflatable.inflatable_object import get_object_id
from flwr.supercore.interceptors import RuntimeTokenHttpInterceptor
from flwr.supercore.primitives.asymmetric import public_key_to_bytes
from flwr.supercore.protobuf.client import ProtobufCall, ProtobufClient, ProtobufRequestContext
from flwr.supercore.runtime import RuntimeHttpClient
from flwr.supercore.task_identity import TaskIdentity
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor

from fedaudit.errors import FederationError
from fedaudit.protocol.keys import PrivateKey, PublicKey
from fedaudit.protocol.messages import MOST_BYTES
from fedaudit.transport.flower.caller import Caller
from fedaudit.transport.flower.garbage import BODIES

MOST_BODY = MOST_BYTES + 1_000_000
"""The most bytes in the body of an HTTP request or response."""
_MESSAGE_SECONDS = 30 * 24 * 3600
"""How long a node may work on one message. Flower's own limit of 12 hours is short for embedding scans."""
_NODE_TIMEOUT = httpx.Timeout(20, connect=10)
"""For one segment, which is then tried again."""
_LOOPBACK_TIMEOUT = httpx.Timeout(120, connect=10)
_NEVER_RUN = b"""
[project]
name = "fedaudit"
version = "1.0.0"
[tool.flwr.app]
publisher = "fedaudit"
[tool.flwr.app.components]
serverapp = "nothing:app"
clientapp = "nothing:app"
"""

Client = TypeVar("Client", bound=ProtobufClient)


class Undelivered(Exception):
    """The SuperLink no longer has a message, or it is not one of ours."""


def heartbeat_interval(nodes: int) -> int:
    """A node that is silent for twice this many seconds is given up. Its turn at the SuperLink comes after the rest."""
    return min(max(nodes, HEARTBEAT_MIN_INTERVAL), HEARTBEAT_MAX_INTERVAL)


def key_header(key: PublicKey) -> str:
    """How a node's requests name its key."""
    return base64.b64encode(public_key_to_bytes(key)).decode()


def _flower_client(kind: type[Client], url: str, http: httpx.Client, *interceptors: Any) -> Client:
    """One of Flower's clients, around an HTTP client of ours.

    Its constructor is passed over. That would make an HTTP client that follows redirects, and that fails on proxy
    variables which it would not even use.
    """
    client = object.__new__(kind)
    client._base_url = url
    client._client = http
    client._interceptors = (*interceptors, _WithoutCycle())
    client._retry_invoker = None
    http.event_hooks["response"].append(_refuse_oversized)
    return client


@dataclass(frozen=True)
class _InSegments:
    """An interceptor that makes each call in segments. The interceptors after it see, and sign, every segment."""

    caller: Caller

    def intercept(self, context: ProtobufRequestContext, call_next: ProtobufCall) -> httpx.Response:
        return self.caller.call(context.request, lambda segment: call_next(replace(context, request=segment)))


class _WithoutCycle:
    """An interceptor that drops a response's spent stream. It points back at the response, and keeps both bodies."""

    def intercept(self, context: ProtobufRequestContext, call_next: ProtobufCall) -> httpx.Response:
        response = call_next(context)
        response.stream = httpx.ByteStream(response.content)
        return response


def _refuse_oversized(response: httpx.Response) -> None:
    """Check a response before its body is read. A compressed or chunked body could have any size."""
    size = response.headers.get("content-length", "")
    if "content-encoding" in response.headers or not size.isdecimal() or int(size) > MOST_BODY:
        raise FederationError(f"The coordinator sent a response of over {MOST_BODY:,} bytes, or of no stated size.")


class _Payload:
    """Bytes, as the one leaf of one or more messages."""

    def __init__(self, data: bytes, messages: list[Message]) -> None:
        # Flower stores equal objects once, and deletes one when any reader has it. The nonce keeps them apart.
        self.content = ConfigRecord({"bytes": data, "nonce": secrets.token_hex(16)}).deflate()
        self.name = get_object_id(self.content)
        for message in messages:
            message.metadata.__dict__["_message_id"] = secrets.token_hex(32)
        self.envelopes = [message_to_proto(message) for message in messages]
        leaf = message_pb2.ObjectTree(object_id=self.name)
        self.trees = [
            message_pb2.ObjectTree(object_id=message.metadata.message_id, children=[leaf]) for message in messages
        ]


@dataclass(frozen=True)
class _ObjectStore:
    """The SuperLink's object store, as one party sees it."""

    client: FleetHttpClient | RuntimeHttpClient
    node: node_pb2.Node
    run_id: int

    def push(self, payload: _Payload, receipt: Any) -> None:
        request = message_pb2.PushObjectRequest(
            node=self.node,
            run_id=self.run_id,
            session_id=receipt.session_id,
            object_id=payload.name,
            object_content=payload.content,
        )
        if not self.client.PushObject(request).stored:
            raise Undelivered
        BODIES.note(len(payload.content))

    def take(self, tree: message_pb2.ObjectTree) -> bytes | None:
        """A message's bytes, or None while its sender is still uploading."""
        leaf = tree
        while leaf.children:
            leaf = leaf.children[0]
        request = message_pb2.PullObjectRequest(node=self.node, run_id=self.run_id, object_id=leaf.object_id)
        response = self.client.PullObject(request)
        if not response.object_found:
            raise Undelivered
        if not response.object_available:
            return None
        try:
            data = ConfigRecord.inflate(response.object_content)["bytes"]
        except Exception as error:
            raise Undelivered from error
        if not isinstance(data, bytes):
            raise Undelivered
        BODIES.note(len(data))
        return data

    def has(self, message_id: str) -> bool:
        """Whether a message is still there. Its content is not fetched."""
        request = message_pb2.PullObjectRequest(node=self.node, run_id=self.run_id, object_id=message_id)
        return self.client.PullObject(request).object_found

    def forget(self, message_id: str) -> None:
        """Let the SuperLink free a message's content."""
        request = message_pb2.ConfirmMessageReceivedRequest(
            node=self.node, run_id=self.run_id, message_object_id=message_id
        )
        self.client.ConfirmMessageReceived(request)


class NodeLink:
    """A node's connection to the coordinator, over Flower's Fleet API. It dials out, and opens no port."""

    def __init__(self, caller: Caller, key: PrivateKey, interval: int) -> None:
        self.interval = interval
        """Seconds between heartbeats, as declared to the SuperLink."""
        self._key = key
        self._uncollected: tuple[_ObjectStore, message_pb2.ObjectTree] | None = None
        route = caller.route
        url = f"https://{route.address}"
        signing = NodeAuthHttpInterceptor(key, key.public_key())
        self._client = _flower_client(FleetHttpClient, url, route.client(_NODE_TIMEOUT), _InSegments(caller), signing)
        # Heartbeats come from another thread, and one that is lost is made up for by the next.
        self._heartbeats = _flower_client(FleetHttpClient, url, route.client(_NODE_TIMEOUT), signing)
        self._route = route

    def join(self) -> None:
        public = public_key_to_bytes(self._key.public_key())
        request = fleet_pb2.ActivateNodeRequest(public_key=public, heartbeat_interval=self.interval)
        self._node = node_pb2.Node(node_id=self._client.ActivateNode(request).node_id)

    def beat(self) -> None:
        request = heartbeat_pb2.SendNodeHeartbeatRequest(node=self._node, heartbeat_interval=self.interval)
        with self._route.diagnosing():
            self._heartbeats.SendNodeHeartbeat(request)

    def answer(self, handle: Callable[[bytes], bytes]) -> bool:
        """Answer the next message, and say whether there was one."""
        mail = self._client.PullMessages(fleet_pb2.PullMessagesRequest(node=self._node))
        if not mail.messages_list:
            return False
        # The coordinator withdraws a message only to send it again, or because it needs the reply no more.
        with suppress(Undelivered):
            self._answer(message_from_proto(mail.messages_list[0]), mail.message_object_trees[0], handle)
        return True

    def _answer(self, message: Message, tree: message_pb2.ObjectTree, handle: Callable[[bytes], bytes]) -> None:
        store = _ObjectStore(self._client, self._node, message.metadata.run_id)
        while (data := store.take(tree)) is None:
            time.sleep(0.1)
        store.forget(tree.object_id)
        self._uncollected = None
        reply = handle(data)
        if not reply:
            return
        payload = _Payload(reply, [Message(RecordDict(), reply_to=message)])
        request = fleet_pb2.PushMessagesRequest(
            node=self._node, messages_list=payload.envelopes, message_object_trees=payload.trees
        )
        store.push(payload, self._client.PushMessages(request))
        self._uncollected = store, payload.trees[0]

    def await_collection(self) -> None:
        """Wait until the last reply has been read. The SuperLink drops the reply of a node that has left."""
        if not self._uncollected:
            return
        store, tree = self._uncollected
        deadline = time.monotonic() + 2 * self.interval
        while store.has(tree.object_id) and time.monotonic() < deadline:
            time.sleep(0.2)

    def leave(self) -> None:
        self._client.DeactivateNode(fleet_pb2.DeactivateNodeRequest(node_id=self._node.node_id))

    def close(self) -> None:
        self._client.close()
        self._heartbeats.close()


class CoordinatorLink:
    """The coordinator's connection to its own SuperLink. It registers the nodes' keys, and starts one Flower run."""

    def __init__(self, port: int, tls: ssl.SSLContext, keys: Mapping[str, PublicKey]) -> None:
        def connect(kind: type[Client], *interceptors: Any) -> Client:
            http = httpx.Client(verify=tls, timeout=_LOOPBACK_TIMEOUT, trust_env=False)
            return _flower_client(kind, f"https://127.0.0.1:{port}", http, *interceptors)

        with connect(ControlHttpClient) as control, connect(RuntimeHttpClient) as executor:
            self._ids: dict[str, int] = {}
            for node, key in keys.items():
                request = control_pb2.RegisterNodeRequest(public_key=public_key_to_bytes(key))
                self._ids[node] = control.RegisterNode(request).node_id
            control.StartRun(control_pb2.StartRunRequest(fab=fab_pb2.Fab(content=_empty_bundle())))
            token = executor.AcquireTask(runtime_pb2.AcquireTaskRequest(supported_task_types=["flwr-serverapp"])).token
        self._client = connect(RuntimeHttpClient, RuntimeTokenHttpInterceptor(token=token))
        task = self._client.PullTaskInput(runtime_pb2.PullTaskInputRequest())
        TaskIdentity.task_id = task.task_id
        TaskIdentity.run_id = task.run.run_id
        TaskIdentity.node_id = SUPERLINK_NODE_ID
        self._store = _ObjectStore(self._client, node_pb2.Node(node_id=SUPERLINK_NODE_ID), task.run.run_id)
        self._unanswered: set[str] = set()
        self._arriving: dict[str, message_pb2.ObjectTree] = {}
        """The replies that nodes have announced and may still be uploading, by the id of the message they answer."""

    def beat(self) -> None:
        self._client.SendTaskHeartbeat(runtime_pb2.SendTaskHeartbeatRequest())

    def online(self) -> set[str]:
        ids = {node.node_id for node in self._client.GetNodes(runtime_pb2.GetNodesRequest()).nodes}
        return {node for node, number in self._ids.items() if number in ids}

    def send(self, nodes: Collection[str], data: bytes) -> dict[str, str]:
        """Upload one message for nodes that have joined. Each gets a copy, and the result has the node of each id."""
        messages = [Message(RecordDict(), self._ids[node], "query", ttl=_MESSAGE_SECONDS) for node in nodes]
        payload = _Payload(data, messages)
        receipt = self._client.PushMessages(
            runtime_pb2.PushAppMessagesRequest(messages_list=payload.envelopes, message_object_trees=payload.trees)
        )
        self._store.push(payload, receipt)
        self._unanswered.update(receipt.message_ids)
        return dict(zip(receipt.message_ids, nodes, strict=True))

    def replies(self) -> Iterator[tuple[str, bytes | None]]:
        """The replies that have come in since the last call, each with the id of the message that it answers.

        None stands for a reply that will not come, as when the node has gone offline.
        """
        for message_id in self._note_announcements():
            self._store.forget(message_id)
            yield message_id, None
        for message_id, tree in list(self._arriving.items()):
            try:
                data = self._store.take(tree)
                if data is None:
                    continue
            except Undelivered:
                data = None
            self.abandon(message_id)
            yield message_id, data

    def _note_announcements(self) -> list[str]:
        """Ask which messages have been answered. Return those that the SuperLink has given up on."""
        if not self._unanswered:
            return []
        failed = []
        mail = self._client.PullMessages(runtime_pb2.PullAppMessagesRequest(message_ids=self._unanswered))
        for envelope, tree in zip(mail.messages_list, mail.message_object_trees, strict=True):
            message_id = envelope.metadata.reply_to_message_id
            self._unanswered.discard(message_id)
            if envelope.HasField("error"):
                failed.append(message_id)
            else:
                self._arriving[message_id] = tree
        return failed

    def abandon(self, message_id: str) -> None:
        """Free the reply to a message, also if its node is still uploading it or never will."""
        if tree := self._arriving.pop(message_id, None):
            self._store.forget(tree.object_id)

    def close(self) -> None:
        self._client.close()


def _empty_bundle() -> bytes:
    """Flower starts a run only for an app bundle. Nothing executes this one."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("pyproject.toml", _NEVER_RUN)
    return buffer.getvalue()
