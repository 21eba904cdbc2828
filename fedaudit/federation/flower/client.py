"""A node's transport: one long-lived Fleet client, with a diagnosis for each way of failing."""

import ipaddress
import re
import ssl
import time
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any

import httpx

from fedaudit.config.site import Connection
from fedaudit.errors import FederationError, InputError
from fedaudit.federation.flower import api
from fedaudit.federation.flower.heartbeat import beating
from fedaudit.federation.node import Node
from fedaudit.privacy.keys import PrivateKey

_GIVEN_UP = 2 * api.HEARTBEAT + 5
"""Seconds of silence after which the coordinator has surely dropped a node."""


def serve_node(node: Node, connection: Connection, key: PrivateKey, say: Callable[[str], None]) -> None:
    """Answer the coordinator until the run ends. Raises if it ends early."""
    address = connection.address.strip().removeprefix("https://").rstrip("/")
    if not (parts := re.fullmatch(r"(\[[0-9a-fA-F:]+\]|[\w.-]+):\d{1,5}", address)):
        raise InputError(f"The coordinator's address {connection.address!r} must be host:port.")
    try:
        tls = ssl.create_default_context(cafile=connection.ca)
    except OSError as error:
        raise InputError(f"Cannot use {connection.ca} as the coordinator's CA: {error.strerror}.") from None

    def retry(call: Callable[[], Any]) -> Any:
        return _persist(call, 0 if node.done else min(connection.patience, _GIVEN_UP))

    with closing(api.Fleet(address, tls, key, retry, through_proxy=not _is_loopback(parts[1]))) as fleet:
        say(f"Dialling {address}.")
        try:
            _persist(fleet.join, connection.patience)
        except httpx.HTTPError as error:
            raise FederationError(_why_not_joined(error, connection)) from None
        say("Joined. Waiting for the run.")
        try:
            with beating(fleet.beat):
                while not node.done:
                    if not fleet.answer(node.handle):
                        time.sleep(0.1)
                if not node.aborted:
                    fleet.await_collection()
        except (httpx.HTTPError, api.Undelivered):
            if not node.done:
                raise FederationError(f"Lost the coordinator at {address} before the run was over.") from None
        finally:
            with suppress(httpx.HTTPError):
                fleet.leave()
    if node.error:
        raise node.error


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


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
    return (
        f"{where} refused this node (HTTP {_status(error)}). If a node with this key runs or has just been killed, "
        f"wait {_GIVEN_UP} seconds."
    )
