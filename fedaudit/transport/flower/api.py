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
from dataclasses import dataclass
from typing import Any

import httpx
from flwr.app import ConfigRecord, Message, RecordDict
from flwr.common.constant import HEARTBEAT_MAX_INTERVAL, HEARTBEAT_MIN_INTERVAL, SUPERLINK_NODE_ID
from flwr.common.serde import message_from_proto, message_to_proto
from flwr.proto import control_pb2, fab_pb2, fleet_pb2, heartbeat_pb2, message_pb2, node_pb2, runtime_pb2
from flwr.supercore.control import ControlHttpClient
from flwr.supercore.inflatable.inflatable_object import get_object_id
from flwr.supercore.interceptors import RuntimeTokenHttpInterceptor
from flwr.supercore.primitives.asymmetric import public_key_to_bytes
from flwr.supercore.protobuf.client import ProtobufClient
from flwr.supercore.runtime import RuntimeHttpClient
from flwr.supercore.task_identity import TaskIdentity
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor

from fedaudit.errors import FederationError
from fedaudit.protocol.keys import PrivateKey, PublicKey
from fedaudit.protocol.messages import MOST_BYTES
from fedaudit.transport.flower.garbage import LARGE, free_bodies

MOST_BODY = MOST_BYTES + 1_000_000
"""The most bytes in the body of an HTTP request or response."""
_UPLOAD_SECONDS = 600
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

Retry = Callable[[Callable[[], Any]], Any]
"""Makes a call, and makes it again for as long as that is worth it."""


class Undelivered(Exception):
    """The SuperLink no longer has a message, or it is not one of ours."""


def heartbeat_interval(nodes: int) -> int:
    """A node that is silent for twice this many seconds is given up. Its turn at the SuperLink comes after the rest."""
    return min(max(nodes, HEARTBEAT_MIN_INTERVAL), HEARTBEAT_MAX_INTERVAL)


def key_header(key: PublicKey) -> str:
    """How a node's requests name its key."""
    return base64.b64encode(public_key_to_bytes(key)).decode()


def _replace_http_client(client: ProtobufClient, tls: ssl.SSLContext, through_proxy: bool) -> None:
    # Flower's own client follows redirects, which would let a coordinator send a node elsewhere.
    client._client.close()
    client._client = httpx.Client(verify=tls, timeout=httpx.Timeout(120, connect=10), trust_env=through_proxy)
    client._client.event_hooks["response"].append(_refuse_oversized)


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
    retry: Retry = lambda call: call()

    def push(self, payload: _Payload, receipt: Any) -> None:
        request = message_pb2.PushObjectRequest(
            node=self.node,
            run_id=self.run_id,
            session_id=receipt.session_id,
            object_id=payload.name,
            object_content=payload.content,
        )
        if not self.retry(lambda: self.client.PushObject(request)).stored:
            raise Undelivered
        if len(payload.content) > LARGE:
            free_bodies()

    def take(self, tree: message_pb2.ObjectTree) -> bytes | None:
        """A message's bytes, or None while its sender is still uploading."""
        leaf = tree
        while leaf.children:
            leaf = leaf.children[0]
        request = message_pb2.PullObjectRequest(node=self.node, run_id=self.run_id, object_id=leaf.object_id)
        response = self.retry(lambda: self.client.PullObject(request))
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
        if len(data) > LARGE:
            free_bodies()
        return data

    def await_bytes(self, tree: message_pb2.ObjectTree) -> bytes:
        """A message's bytes, once its sender has uploaded them."""
        deadline = time.monotonic() + _UPLOAD_SECONDS
        while (data := self.take(tree)) is None:
            if time.monotonic() > deadline:
                raise Undelivered
            time.sleep(0.1)
        return data

    def confirm(self, tree: message_pb2.ObjectTree) -> None:
        """Let the SuperLink forget a message."""
        request = message_pb2.ConfirmMessageReceivedRequest(
            node=self.node, run_id=self.run_id, message_object_id=tree.object_id
        )
        self.retry(lambda: self.client.ConfirmMessageReceived(request))


class NodeLink:
    """A node's connection to the coordinator, over Flower's Fleet API. It dials out, and opens no port."""

    def __init__(
        self, address: str, tls: ssl.SSLContext, key: PrivateKey, retry: Retry, interval: int, through_proxy: bool
    ) -> None:
        self.interval = interval
        """Seconds between heartbeats, as declared to the SuperLink."""
        self._key = key
        self._retry = retry
        self._uncollected: tuple[_ObjectStore, message_pb2.ObjectTree] | None = None
        self._client = FleetHttpClient(
            f"https://{address}", interceptors=[NodeAuthHttpInterceptor(key, key.public_key())], verify=tls
        )
        _replace_http_client(self._client, tls, through_proxy)

    def join(self) -> None:
        public = public_key_to_bytes(self._key.public_key())
        request = fleet_pb2.ActivateNodeRequest(public_key=public, heartbeat_interval=self.interval)
        self._node = node_pb2.Node(node_id=self._client.ActivateNode(request).node_id)

    def beat(self) -> None:
        self._client.SendNodeHeartbeat(
            heartbeat_pb2.SendNodeHeartbeatRequest(node=self._node, heartbeat_interval=self.interval)
        )

    def answer(self, handle: Callable[[bytes], bytes]) -> bool:
        """Answer the next message, and say whether there was one."""
        mail = self._retry(lambda: self._client.PullMessages(fleet_pb2.PullMessagesRequest(node=self._node)))
        if not mail.messages_list:
            return False
        message = message_from_proto(mail.messages_list[0])
        tree = mail.message_object_trees[0]
        store = _ObjectStore(self._client, self._node, message.metadata.run_id, self._retry)
        data = store.await_bytes(tree)
        store.confirm(tree)
        self._uncollected = None
        reply = handle(data)
        if not reply:
            return True
        payload = _Payload(reply, [Message(RecordDict(), reply_to=message)])
        request = fleet_pb2.PushMessagesRequest(
            node=self._node, messages_list=payload.envelopes, message_object_trees=payload.trees
        )
        store.push(payload, self._retry(lambda: self._client.PushMessages(request)))
        self._uncollected = store, payload.trees[0]
        return True

    def await_collection(self) -> None:
        """Wait until the last reply has been read. The SuperLink drops the reply of a node that has left."""
        if not self._uncollected:
            return
        store, tree = self._uncollected
        deadline = time.monotonic() + 2 * self.interval
        with suppress(Undelivered):
            while time.monotonic() < deadline:
                time.sleep(0.2)
                store.take(tree)

    def leave(self) -> None:
        self._client.DeactivateNode(fleet_pb2.DeactivateNodeRequest(node_id=self._node.node_id))

    def close(self) -> None:
        self._client.close()


class CoordinatorLink:
    """The coordinator's connection to its own SuperLink. It registers the nodes' keys, and starts one Flower run."""

    def __init__(self, port: int, tls: ssl.SSLContext, keys: Mapping[str, PublicKey]) -> None:
        url = f"https://127.0.0.1:{port}"
        with ControlHttpClient(url, verify=tls) as control, RuntimeHttpClient(url, verify=tls) as executor:
            _replace_http_client(control, tls, through_proxy=False)
            _replace_http_client(executor, tls, through_proxy=False)
            self._ids: dict[str, int] = {}
            for node, key in keys.items():
                request = control_pb2.RegisterNodeRequest(public_key=public_key_to_bytes(key))
                self._ids[node] = control.RegisterNode(request).node_id
            control.StartRun(control_pb2.StartRunRequest(fab=fab_pb2.Fab(content=_empty_bundle())))
            token = executor.AcquireTask(runtime_pb2.AcquireTaskRequest(supported_task_types=["flwr-serverapp"])).token
        self._client = RuntimeHttpClient(url, interceptors=[RuntimeTokenHttpInterceptor(token=token)], verify=tls)
        _replace_http_client(self._client, tls, through_proxy=False)
        task = self._client.PullTaskInput(runtime_pb2.PullTaskInputRequest())
        TaskIdentity.task_id = task.task_id
        TaskIdentity.run_id = task.run.run_id
        TaskIdentity.node_id = SUPERLINK_NODE_ID
        self._store = _ObjectStore(self._client, node_pb2.Node(node_id=SUPERLINK_NODE_ID), task.run.run_id)
        self._asked: dict[str, str] = {}
        """The node that each unanswered message went to, by the message's id."""
        self._arriving: dict[str, message_pb2.ObjectTree] = {}
        """The replies that nodes have announced, and may still be uploading."""

    def beat(self) -> None:
        self._client.SendTaskHeartbeat(runtime_pb2.SendTaskHeartbeatRequest())

    def online(self) -> set[str]:
        ids = {node.node_id for node in self._client.GetNodes(runtime_pb2.GetNodesRequest()).nodes}
        return {node for node, number in self._ids.items() if number in ids}

    def send(self, nodes: Collection[str], data: bytes) -> None:
        payload = _Payload(data, [Message(RecordDict(), self._ids[node], "query") for node in nodes])
        receipt = self._client.PushMessages(
            runtime_pb2.PushAppMessagesRequest(messages_list=payload.envelopes, message_object_trees=payload.trees)
        )
        self._store.push(payload, receipt)
        self._asked = dict(zip(receipt.message_ids, nodes, strict=True))
        self._arriving = {}

    def replies(self) -> Iterator[tuple[str, bytes | None]]:
        """The replies to the last ``send`` that have come in since the last call. None stands for a lost node."""
        if self._asked:
            mail = self._client.PullMessages(runtime_pb2.PullAppMessagesRequest(message_ids=self._asked))
            for envelope, tree in zip(mail.messages_list, mail.message_object_trees, strict=True):
                node = self._asked.pop(envelope.metadata.reply_to_message_id)
                if envelope.HasField("error"):
                    yield node, None
                else:
                    self._arriving[node] = tree
        for node, tree in list(self._arriving.items()):
            try:
                data = self._store.take(tree)
            except Undelivered:
                yield node, None
                continue
            if data is not None:
                self._store.confirm(self._arriving.pop(node))
                yield node, data

    def close(self) -> None:
        self._client.close()


def _empty_bundle() -> bytes:
    """Flower starts a run only for an app bundle. Nothing executes this one."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("pyproject.toml", _NEVER_RUN)
    return buffer.getvalue()
