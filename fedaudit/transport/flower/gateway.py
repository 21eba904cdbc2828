"""The coordinator's one public port.

The SuperLink's own port also serves Control and Runtime routes, with which anyone could register keys and start
runs. The gateway passes on only the Fleet routes that our nodes use, and only for keys on the roster.
"""

import asyncio
import queue
import ssl
import threading
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial

import aiohttp
from aiohttp import web

from fedaudit.config.study import Coordinator
from fedaudit.errors import InputError
from fedaudit.transport.flower.api import MOST_BODY
from fedaudit.transport.flower.certificates import server_tls
from fedaudit.transport.flower.segments import LARGEST_SEGMENT, SEGMENT_HEADER, SIZE_HEADER, Segment
from fedaudit.transport.flower.session import Answer, OutOfPlace, Session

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
_PROTOBUF = "application/protobuf"


class Gateway:
    def __init__(self, upstream: int, upstream_tls: ssl.SSLContext, nodes: Mapping[str, str]) -> None:
        """``upstream`` is the SuperLink's port on loopback. ``nodes`` names the node for each public-key header."""
        self._upstream = upstream
        self._upstream_tls = upstream_tls
        self._nodes = nodes
        self._mail = {node: asyncio.Semaphore(0) for node in nodes.values()}
        """Counts the messages that have been uploaded for that node, and that no poll has gone to fetch."""
        self._uploaded = asyncio.Event()
        """Clear while the coordinator uploads a message."""
        self._uploaded.set()
        self._loop = asyncio.new_event_loop()
        self._sessions: dict[str, Session] = {}
        self._last_large_answer = Answer(200)
        self.activity = threading.Event()
        """Set whenever a node has uploaded something, joined or left."""
        self._joined: queue.SimpleQueue[str] = queue.SimpleQueue()

    def new_arrivals(self) -> set[str]:
        """The nodes that have joined, or joined again, since the last call."""
        return {self._joined.get() for _ in range(self._joined.qsize())}

    @contextmanager
    def delivering(self, nodes: Collection[str]) -> Iterator[None]:
        """Hold all polls while a message for these nodes is uploaded, and then let theirs through.

        Nodes that saw it early would ask for its content over and over, and starve the upload.
        """
        self._loop.call_soon_threadsafe(self._uploaded.clear)
        try:
            yield
        finally:
            for node in nodes:
                self._loop.call_soon_threadsafe(self._mail[node].release)
            self._loop.call_soon_threadsafe(self._uploaded.set)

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
        app.router.add_post(f"/v1/fleet/{{route:{'|'.join(_ROUTES)}}}", self._serve)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.5, auto_decompress=False)
        tls = server_tls(settings.certificate, settings.key)
        await runner.setup()
        try:
            await web.TCPSite(runner, settings.host, settings.port, ssl_context=tls).start()
        except OSError as error:
            raise InputError(f"Cannot listen on {settings.host}:{settings.port}: {error.strerror}.") from None
        # A heartbeat that waited behind everyone's large messages would come too late.
        self._calls = self._queue()
        self._heartbeats = self._queue()
        return runner

    def _queue(self) -> aiohttp.ClientSession:
        """The SuperLink is one worker. More requests at once would only hold more bodies in its memory."""
        connector = aiohttp.TCPConnector(ssl=self._upstream_tls, limit=4, keepalive_timeout=2)
        return aiohttp.ClientSession(f"https://127.0.0.1:{self._upstream}", connector=connector)

    async def _stop(self, runner: web.AppRunner) -> None:
        for session in self._sessions.values():
            session.drop_call()
        await runner.cleanup()
        await self._calls.close()
        await self._heartbeats.close()

    async def _serve(self, request: web.Request) -> web.Response:
        """Answer one HTTP request: a whole call, or a segment of one."""
        route = request.match_info["route"]
        node = self._nodes.get(request.headers.get("flwr-public-key", ""))
        if node is None:
            return web.Response(status=403)
        headers = {name: value for name, value in request.headers.items() if name.lower().startswith("flwr-")}
        forward = partial(self._forward, route, headers)
        try:
            body = await request.read()
            segment = Segment.parse(request.headers[SEGMENT_HEADER]) if SEGMENT_HEADER in request.headers else None
        except (ConnectionError, ValueError):  # the connection broke in the middle of an upload, or the header is bad
            return web.Response(status=400)
        if segment is None:  # a heartbeat, or the knock of `fedaudit check`
            return _whole(await forward(body))
        if route == "activate-node":
            return _whole(self._note_join(node, segment, await forward(body)))
        if segment.size > MOST_BODY:
            return web.Response(status=413)
        session = self._sessions.get(node)
        if session is None or not session.has(segment):
            return web.Response(status=409)
        if route == "pull-messages":
            forward = partial(self._hold_poll, node, headers)
        try:
            answer = await session.take(segment, body, forward)
        except OutOfPlace:
            return web.Response(status=409)
        return web.Response(status=202) if answer is None else _part(answer, segment)

    def _note_join(self, node: str, segment: Segment, answer: Answer) -> Answer:
        """Begin a session if the SuperLink has let the node in, and return what the node is to be told."""
        earlier = self._sessions.get(node)
        if earlier and earlier.has(segment) and answer.status == 412:
            # The SuperLink refuses a node that is there already. This one only missed the answer to its join.
            answer = earlier.answer_to_join
        if answer.ok:
            if earlier:
                earlier.drop_call()
            self._sessions[node] = Session(segment, answer)
            self._joined.put(node)
            self.activity.set()
        return answer

    async def _hold_poll(self, node: str, headers: Mapping[str, str], body: bytes) -> Answer:
        """Pass a poll on when there is a message for its node, or when none has come for a few seconds.

        The SuperLink has no long polling, and idle polls would take its time from the nodes that work.
        """
        while True:
            was_woken = False
            with suppress(TimeoutError):
                was_woken = await asyncio.wait_for(self._mail[node].acquire(), _HOLD_SECONDS)
            await self._uploaded.wait()
            answer = await self._forward("pull-messages", headers, body)
            # A poll that is woken finds nothing if the SuperLink has given the message up. Another may follow.
            if answer.content or not answer.ok or not was_woken:
                return answer

    async def _forward(self, route: str, headers: Mapping[str, str], body: bytes) -> Answer:
        """Pass a whole call to the SuperLink, which checks its signature."""
        upstream = self._heartbeats if route == "send-node-heartbeat" else self._calls
        headers = {**headers, "content-type": _PROTOBUF, "accept": _PROTOBUF}
        try:
            async with upstream.post(f"/v1/fleet/{route}", data=body, headers=headers) as response:
                answer = Answer(response.status, await response.read())
        except (aiohttp.ClientError, TimeoutError):
            return Answer(502)
        if route in ("push-object", "deactivate-node"):
            self.activity.set()
        if len(answer.content) < LARGEST_SEGMENT:
            return answer
        # All nodes fetch the same message at once. Their sessions share one copy.
        if answer != self._last_large_answer:
            self._last_large_answer = answer
        return self._last_large_answer


def _whole(answer: Answer) -> web.Response:
    return web.Response(status=answer.status, body=answer.content, content_type=_PROTOBUF)


def _part(answer: Answer, segment: Segment) -> web.Response:
    """The bytes of the answer that a segment asks for."""
    end = segment.received + min(segment.wanted, LARGEST_SEGMENT)
    response = _whole(Answer(answer.status, answer.content[segment.received : end]))
    response.headers[SIZE_HEADER] = str(len(answer.content))
    return response
