"""The coordinator's transport: a SuperLink on loopback, behind the gateway."""

import socket
import ssl
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import httpx

from fedaudit.config.study import Coordinator, Study
from fedaudit.errors import FederationError
from fedaudit.processes import KEEP_BUFFERS, children, free_port, scratch_folder
from fedaudit.protocol.keys import parse_public
from fedaudit.transport.base import Suspended
from fedaudit.transport.flower import api
from fedaudit.transport.flower.certificates import issue, server_tls
from fedaudit.transport.flower.gateway import Gateway
from fedaudit.transport.flower.heartbeat import beating
from fedaudit.transport.flower.link import FlowerLink

_START_SECONDS = 180


@contextmanager
def serving(study: Study, settings: Coordinator) -> Iterator[FlowerLink]:
    """Start a SuperLink and the gateway in front of it, and stop both when the block ends."""
    keys = {node: parse_public(member.key, node) for node, member in study.nodes.items()}
    server_tls(settings.certificate, settings.key)  # so that a bad one is reported before anything starts
    with ExitStack() as stack:
        home = stack.enter_context(scratch_folder())
        files = issue(home, "127.0.0.1")
        port = free_port()
        log = home / "superlink.log"
        arguments = [
            "--isolation=process",
            "--enable-supernode-auth",
            "--host=127.0.0.1",
            f"--port={port}",
            f"--ssl-ca-certfile={files.ca}",
            f"--ssl-certfile={files.certificate}",
            f"--ssl-keyfile={files.key}",
        ]
        environment = {"FLWR_HOME": str(home), "FLWR_LOG_LEVEL": "ERROR", **KEEP_BUFFERS}
        superlink = stack.enter_context(children()).start(f"{__package__}.superlink", arguments, log, environment)
        _await_port(superlink, port, log)
        tls = ssl.create_default_context(cafile=files.ca)
        try:
            link = stack.enter_context(closing(api.CoordinatorLink(port, tls, keys)))
            stack.enter_context(beating(link.beat, api.heartbeat_interval(1)))
            gateway = Gateway(port, tls, {api.key_header(key): node for node, key in keys.items()})
            stack.enter_context(gateway.listening(settings))
            yield FlowerLink(link, gateway)
        except (httpx.HTTPError, api.Undelivered) as error:
            raise Suspended(f"The Flower SuperLink failed: {error!r}. {_last_line(log)}") from None


def _await_port(superlink: "subprocess.Popen[bytes]", port: int, log: Path) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while superlink.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.05)
    raise FederationError(f"The Flower SuperLink did not start. {_last_line(log)}")


def _last_line(log: Path) -> str:
    lines = log.read_text(encoding="utf-8", errors="replace").strip().splitlines()
    return lines[-1] if lines else ""
