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


def serve_node(node: Responder, connection: Connection, key: PrivateKey, say: Callable[[str], None]) -> None:
    """Answer the coordinator until the run ends, and join again whenever it is lost. Raises if it ends early."""
    address, interval = Address.parse(connection.address), api.heartbeat_interval(len(node.study.nodes))
    try:
        tls = ssl.create_default_context(cafile=connection.ca)
    except OSError as error:
        raise InputError(f"Cannot use {connection.ca} as the coordinator's CA: {error.strerror}.") from None

    def retry(call: Callable[[], Any]) -> Any:
        return _persist(call, 0 if node.done else min(connection.patience, _given_up(interval)))

    say(f"Dialling {address}.")
    with closing(api.Fleet(str(address), tls, key, retry, interval, through_proxy=not address.is_loopback)) as fleet:
        try:
            for _ in range(_MOST_JOINS):
                _join(fleet, connection)
                say("Joined. Waiting for the run.")
                with suppress(httpx.HTTPError, api.Undelivered):
                    _serve(fleet, node)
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


def _given_up(interval: int) -> int:
    """Seconds of silence after which the coordinator has surely dropped a node."""
    return 2 * interval + 5


def _join(fleet: api.Fleet, connection: Connection) -> None:
    deadline = time.monotonic() + _given_up(fleet.interval)
    while True:
        try:
            _persist(fleet.join, connection.patience)
            return
        except httpx.HTTPError as error:
            # Until its silence is noticed, a node that was killed still counts as there.
            if not _is_taken(error) or time.monotonic() > deadline:
                raise FederationError(_why_not_joined(error, connection)) from None
        time.sleep(1)


def _serve(fleet: api.Fleet, node: Responder) -> None:
    try:
        with beating(fleet.beat, fleet.interval):
            while not node.done:
                if not fleet.answer(node.handle):
                    time.sleep(0.1)
            fleet.await_collection()
    finally:
        with suppress(httpx.HTTPError):
            fleet.leave()


def _is_taken(error: httpx.HTTPError) -> bool:
    """The SuperLink refused the key, and not the gateway."""
    is_refusal = _status(error) not in (None, 401, 502, 503, 504)
    return is_refusal and isinstance(error, httpx.HTTPStatusError) and bool(error.response.content)


def _status(error: httpx.HTTPError) -> int | None:
    return error.response.status_code if isinstance(error, httpx.HTTPStatusError) else None


def _is_untrusted(error: httpx.HTTPError) -> bool:
    return "CERTIFICATE_VERIFY_FAILED" in str(error)


def _persist(call: Callable[[], Any], seconds: float) -> Any:
    deadline = time.monotonic() + seconds
    while True:
        try:
            return call()
        except httpx.HTTPError as error:
            if _status(error) not in (None, 502, 503, 504) or _is_untrusted(error) or time.monotonic() >= deadline:
                raise
        time.sleep(0.5)


def _why_not_joined(error: httpx.HTTPError, connection: Connection) -> str:
    where = f"The coordinator at {connection.address}"
    if _is_untrusted(error):
        return f"{where} has a certificate that {connection.ca} does not vouch for, or for another address: {error}"
    match _status(error):
        case None | 502 | 503 | 504:
            return f"{where} did not answer in {connection.patience:g} seconds ({error}). Is that its address?"
        case 401:
            return f"{where} refused this node's signed time. Check that both clocks are right, to within 5 seconds."
        case 403 if isinstance(error, httpx.HTTPStatusError) and not error.response.content:
            return f"{where} does not have this node's key on its roster."
    return f"{where} refused this node (HTTP {_status(error)}). Is another node with this key running?"
