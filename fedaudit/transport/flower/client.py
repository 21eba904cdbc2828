"""A node's transport: one long-lived Fleet client, with a diagnosis for each way of failing."""

import ssl
import time
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any

import httpx

from fedaudit.config.address import Address
from fedaudit.config.site import Connection
from fedaudit.errors import FederationError, InputError
from fedaudit.protocol.keys import PrivateKey
from fedaudit.transport.base import Responder
from fedaudit.transport.flower import api
from fedaudit.transport.flower.heartbeat import beating

_MOST_JOINS = 20
_UNREACHABLE = (None, 502, 503, 504)
"""The HTTP statuses that mean the SuperLink was not reached. None stands for no response at all."""


def serve_node(node: Responder, connection: Connection, key: PrivateKey, say: Callable[[str], None]) -> None:
    """Answer the coordinator until the run ends, and join again whenever it is lost. Raises if it ends early."""
    address = Address.parse(connection.address)
    interval = api.heartbeat_interval(len(node.study.nodes))
    try:
        tls = ssl.create_default_context(cafile=connection.ca)
    except OSError as error:
        raise InputError(f"Cannot use {connection.ca} as the coordinator's CA: {error.strerror}.") from None

    def retry(call: Callable[[], Any]) -> Any:
        seconds = 0 if node.done else min(connection.patience, _seconds_until_dropped(interval))
        return _retry_for(call, seconds)

    say(f"Dialling {address}.")
    with closing(api.NodeLink(str(address), tls, key, retry, interval, through_proxy=not address.is_loopback)) as link:
        try:
            for _ in range(_MOST_JOINS):
                _join(link, connection)
                say("Joined. Waiting for the run.")
                with suppress(httpx.HTTPError, api.Undelivered):
                    _serve(link, node)
                if node.done:
                    break
                say("Lost the coordinator. Dialling again.")
            else:
                raise FederationError(f"Lost the coordinator at {address} {_MOST_JOINS} times.")
        except FederationError:
            if not node.has_results:
                raise
    if node.error:
        raise node.error


def _seconds_until_dropped(interval: int) -> int:
    """Seconds of silence after which the coordinator has surely dropped a node."""
    return 2 * interval + 5


def _join(link: api.NodeLink, connection: Connection) -> None:
    deadline = time.monotonic() + _seconds_until_dropped(link.interval)
    while True:
        try:
            _retry_for(link.join, connection.patience)
            return
        except httpx.HTTPError as error:
            # Until its silence is noticed, a node that was killed still counts as there.
            if not _is_key_in_use(error) or time.monotonic() > deadline:
                raise FederationError(_why_not_joined(error, connection)) from None
        time.sleep(1)


def _serve(link: api.NodeLink, node: Responder) -> None:
    try:
        with beating(link.beat, link.interval):
            while not node.done:
                if not link.answer(node.handle):
                    time.sleep(0.1)
            link.await_collection()
    finally:
        with suppress(httpx.HTTPError):
            link.leave()


def _is_key_in_use(error: httpx.HTTPError) -> bool:
    """Whether the SuperLink refused a key that the gateway let through, as it does while that node counts as online."""
    return _status(error) not in (401, *_UNREACHABLE) and _has_body(error)


def _has_body(error: httpx.HTTPError) -> bool:
    """The SuperLink's refusals have a body, and the gateway's have none."""
    return isinstance(error, httpx.HTTPStatusError) and bool(error.response.content)


def _status(error: httpx.HTTPError) -> int | None:
    return error.response.status_code if isinstance(error, httpx.HTTPStatusError) else None


def _is_untrusted(error: httpx.HTTPError) -> bool:
    """Whether the coordinator's certificate failed. httpx wraps that error of ``ssl`` in errors of its own."""
    cause: BaseException | None = error
    while cause and not isinstance(cause, ssl.SSLCertVerificationError):
        cause = cause.__cause__ or cause.__context__
    return cause is not None


def _retry_for(call: Callable[[], Any], seconds: float) -> Any:
    """Make a call, and repeat it for so many seconds while the coordinator cannot be reached."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            return call()
        except httpx.HTTPError as error:
            if _status(error) not in _UNREACHABLE or _is_untrusted(error) or time.monotonic() >= deadline:
                raise
        time.sleep(0.5)


def _why_not_joined(error: httpx.HTTPError, connection: Connection) -> str:
    where = f"The coordinator at {connection.address}"
    if _is_untrusted(error):
        return f"{where} has a certificate that {connection.ca} does not vouch for, or for another address: {error}"
    status = _status(error)
    if status in _UNREACHABLE:
        return f"{where} did not answer in {connection.patience:g} seconds ({error}). Is that its address?"
    if status == 401:
        return f"{where} refused this node's signed time. Check that both clocks are right, to within 5 seconds."
    if status == 403 and not _has_body(error):
        return f"{where} does not have this node's key on its roster."
    return f"{where} refused this node (HTTP {status}). Is another node with this key running?"
