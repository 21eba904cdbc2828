"""A node's transport: one long-lived Fleet client, with a diagnosis for each way of failing."""

import time
from collections.abc import Callable
from contextlib import closing, suppress

import httpx

from fedaudit.config.site import Connection
from fedaudit.errors import FederationError
from fedaudit.protocol.keys import PrivateKey
from fedaudit.transport.base import Responder
from fedaudit.transport.flower import api
from fedaudit.transport.flower.caller import Caller, Unreachable
from fedaudit.transport.flower.heartbeat import beating
from fedaudit.transport.flower.route import Route

_MOST_JOINS = 20
"""In a row, without a call that succeeded after any of them."""
_ONCE_PATIENCE = 5
"""The seconds that a node which comes only once dials for."""
_SHORT_PATIENCE = 30
"""The seconds that such a node tries a call for after it has joined, and any node its very last reply."""
_LEAVING_PATIENCE = 2


def serve_node(
    node: Responder, connection: Connection, key: PrivateKey, say: Callable[[str], None], once: bool = False
) -> None:
    """Answer the coordinator until the run ends, and join again whenever it is lost. Raises if the run ends early.

    With ``once``, return as soon as no message waits, and also if the coordinator cannot be reached.
    """
    caller = Caller(Route(connection), connection.patience, api.MOST_BODY)
    interval = api.heartbeat_interval(len(node.study.nodes))
    say(f"Dialling {caller.route}.")
    with closing(api.NodeLink(caller, key, interval)) as link:
        try:
            _Attendance(node, link, caller, once).keep_up(say)
        except FederationError as error:
            if once and isinstance(error, Unreachable):
                say(str(error))
            elif not node.done and not node.has_results:
                raise
    if node.error:
        raise node.error


class _Attendance:
    """A node's joining, answering and leaving."""

    def __init__(self, node: Responder, link: api.NodeLink, caller: Caller, once: bool) -> None:
        self._node = node
        self._link = link
        self._caller = caller
        self._once = once
        self._patience = caller.patience
        self._fruitless_joins = 0

    def keep_up(self, say: Callable[[str], None]) -> None:
        while self._fruitless_joins < _MOST_JOINS:
            self._join()
            self._fruitless_joins += 1
            say("Joined. Waiting for the run.")
            # A coordinator that has been restarted refuses the calls of a node that joined the one before.
            with suppress(httpx.HTTPStatusError):
                self._answer_messages()
                return
            if self._node.done:
                return
            say("Lost the coordinator. Dialling again.")
        raise FederationError(f"Lost the coordinator at {self._caller.route} {_MOST_JOINS} times in a row.")

    def _join(self) -> None:
        self._try_for(_ONCE_PATIENCE if self._once else self._patience)
        deadline: float | None = None
        while True:
            try:
                self._link.join()
                return
            except httpx.HTTPStatusError as error:
                # Until its silence is noticed, a node that was killed still counts as there.
                deadline = deadline or time.monotonic() + 2 * self._link.interval + 5
                if not _is_key_in_use(error.response) or time.monotonic() > deadline:
                    raise FederationError(_why_refused(error.response, self._caller.route)) from None
            time.sleep(1)

    def _answer_messages(self) -> None:
        self._try_for(_SHORT_PATIENCE if self._once else self._patience)
        try:
            with beating(self._link.beat, self._link.interval):
                while not self._node.done:
                    had_message = self._link.answer(self._handle)
                    self._fruitless_joins = 0
                    if had_message:
                        continue
                    if self._once:
                        break
                    time.sleep(0.1)
                self._link.await_collection()
        finally:
            self._try_for(_LEAVING_PATIENCE)
            with suppress(httpx.HTTPError, FederationError):
                self._link.leave()

    def _handle(self, message: bytes) -> bytes:
        reply = self._node.handle(message)
        if self._node.done:
            self._try_for(_SHORT_PATIENCE)
        return reply

    def _try_for(self, seconds: float) -> None:
        self._caller.patience = min(seconds, self._patience)


def _is_key_in_use(response: httpx.Response) -> bool:
    """Whether the SuperLink refused a key that the gateway let through, as it does while that node counts as online."""
    return response.status_code == httpx.codes.PRECONDITION_FAILED


def _why_refused(response: httpx.Response, route: Route) -> str:
    where = f"The coordinator at {route}"
    if response.status_code == httpx.codes.UNAUTHORIZED:
        return f"{where} refused this node's signed time. Check that both clocks are right, to within 5 seconds."
    if response.status_code == httpx.codes.FORBIDDEN:
        return f"{where} does not have this node's key on its roster."
    if _is_key_in_use(response):
        return f"{where} refused this node. Is another node with this key running?"
    return f"{route} does not answer like `fedaudit serve` (HTTP {response.status_code})."
