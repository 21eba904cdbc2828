"""The coordinator's one public port.

The SuperLink's own port also serves Control and Runtime routes, with which anyone could register keys and start
runs. The gateway passes on only the Fleet routes that our nodes use, and only for keys on the roster.
"""

import asyncio
import ssl
import threading
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress

import aiohttp
from aiohttp import web

from fedaudit.config.study import Coordinator
from fedaudit.errors import InputError
from fedaudit.transport.flower.api import MOST_BODY
from fedaudit.transport.flower.certificates import server_tls

_ROUTES = (
    "activate-node",
    "deactivate-node",
    "send-node-heartbeat",
    "pull-messages",
    "push-messages",
    "pull-object",
    "push-object",
    "confirm-message-received",
)
_HOLD_SECONDS = 5
"""How long a node's poll is held while there is no message for it."""
_CHUNK = 2**19


class Gateway:
    def __init__(self, upstream: int, upstream_tls: ssl.SSLContext, nodes: Mapping[str, str]) -> None:
        """``upstream`` is the SuperLink's port on loopback. ``nodes`` names the node for each public-key header."""
        self._upstream = upstream
        self._upstream_tls = upstream_tls
        self._nodes = nodes
        self._mail = {node: asyncio.Event() for node in nodes.values()}
        """Set while a message waits for that node."""
        self._uploaded = asyncio.Event()
        """Clear while the coordinator uploads a message."""
        self._uploaded.set()
        self._loop = asyncio.new_event_loop()
        self._last_large_body = b""
        self.activity = threading.Event()
        """Set whenever a node has uploaded something, joined or left."""
        self.joined: set[str] = set()
        """The nodes that have joined since the transport last cleared this."""

    @contextmanager
    def delivering(self, nodes: Collection[str]) -> Iterator[None]:
        """Hold all polls while a message for these nodes is uploaded, and then let theirs through.

        Nodes that saw it early would ask for its content over and over, and starve the upload.
        """
        self._loop.call_soon_threadsafe(self._uploaded.clear)
        try:
            yield
        finally:
            for event in (*(self._mail[node] for node in nodes), self._uploaded):
                self._loop.call_soon_threadsafe(event.set)

    @contextmanager
    def listening(self, settings: Coordinator) -> Iterator[None]:
        thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        thread.start()
        try:
            runner = asyncio.run_coroutine_threadsafe(self._start(settings), self._loop).result()
            try:
                yield
            finally:
                asyncio.run_coroutine_threadsafe(self._stop(runner), self._loop).result()
        finally:
            self._loop.call_soon_threadsafe(self._loop.stop)
            thread.join()
            self._loop.close()

    async def _start(self, settings: Coordinator) -> web.AppRunner:
        app = web.Application(client_max_size=MOST_BODY)
        app.router.add_post(f"/v1/fleet/{{route:{'|'.join(_ROUTES)}}}", self._forward)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.5, auto_decompress=False)
        tls = server_tls(settings.certificate, settings.key)
        await runner.setup()
        try:
            await web.TCPSite(runner, settings.host, settings.port, ssl_context=tls).start()
        except OSError as error:
            raise InputError(f"Cannot listen on {settings.host}:{settings.port}: {error.strerror}.") from None
        # A heartbeat that waited behind everyone's large messages would come too late.
        self._session = self._queue()
        self._heartbeats = self._queue()
        return runner

    def _queue(self) -> aiohttp.ClientSession:
        """The SuperLink is one worker. More requests at once would only hold more bodies in its memory."""
        connector = aiohttp.TCPConnector(ssl=self._upstream_tls, limit=4, keepalive_timeout=2)
        return aiohttp.ClientSession(f"https://127.0.0.1:{self._upstream}", connector=connector)

    async def _stop(self, runner: web.AppRunner) -> None:
        await runner.cleanup()
        await self._session.close()
        await self._heartbeats.close()

    async def _forward(self, request: web.Request) -> web.StreamResponse:
        """Pass a request of a node on the roster to the SuperLink, and its response back."""
        route = request.match_info["route"]
        node = self._nodes.get(request.headers.get("flwr-public-key", ""))
        if node is None:
            return web.Response(status=403)
        try:
            body = await request.read()
        except ConnectionError:  # the node died in the middle of an upload
            return web.Response(status=400)
        if route == "pull-messages":
            # The SuperLink has no long polling, and idle polls would take its time from the nodes that work.
            with suppress(TimeoutError):
                await asyncio.wait_for(self._mail[node].wait(), _HOLD_SECONDS)
            await self._uploaded.wait()
        was_woken = self._mail[node].is_set()
        queue = self._heartbeats if route == "send-node-heartbeat" else self._session
        headers = {name: value for name, value in request.headers.items() if name.lower().startswith("flwr-")}
        headers["content-type"] = headers["accept"] = "application/protobuf"
        try:
            async with queue.post(f"/v1/fleet/{route}", data=body, headers=headers) as upstream:
                content = await upstream.read()
        except (aiohttp.ClientError, TimeoutError):
            return web.Response(status=502)
        if route == "pull-messages" and upstream.ok and (content or was_woken):
            self._mail[node].clear()
        elif route in ("push-object", "activate-node", "deactivate-node"):
            if route == "activate-node" and upstream.ok:
                self.joined.add(node)
            self.activity.set()
        if len(content) <= _CHUNK:
            return web.Response(status=upstream.status, body=content, content_type=upstream.content_type)
        # All nodes fetch the same message at once. They share one copy, and TLS encrypts it a little at a time.
        if content != self._last_large_body:
            self._last_large_body = content
        content = self._last_large_body
        response = web.StreamResponse(status=upstream.status, headers={"content-type": upstream.content_type})
        response.content_length = len(content)
        del upstream  # it holds this request's own copy
        with suppress(ConnectionError):
            await response.prepare(request)
            for start in range(0, len(content), _CHUNK):
                await response.write(content[start : start + _CHUNK])
        return response
