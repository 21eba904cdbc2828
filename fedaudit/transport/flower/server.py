"""The coordinator's transport: a SuperLink on loopback, behind the gateway."""

import socket
import ssl
import subprocess
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import httpx

from fedaudit.config.study import Coordinator, Study
from fedaudit.errors import FederationError, listing
from fedaudit.processes import children, free_port, scratch_folder
from fedaudit.protocol.keys import parse_public
from fedaudit.transport.base import Lost, Suspended
from fedaudit.transport.flower import api
from fedaudit.transport.flower.certificates import issue, server_tls
from fedaudit.transport.flower.gateway import Gateway
from fedaudit.transport.flower.heartbeat import beating
from fedaudit.transport.flower.link import FlowerLink

_START_SECONDS = 180
_FAREWELL_SECONDS = 20
_KEEP_BUFFERS = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**27), "MALLOC_ARENA_MAX": "1"}
"""Makes glibc keep a message's memory for the next, and in one heap, since each thread's own would fill up in turn."""
_LEAVING_SECONDS = 1
"""For a node that has reported a failure to be gone."""
_OR_WITHOUT = "`fedaudit serve --without NODE` goes on without it, if the other sites' policies allow."


class FlowerTransport(FlowerLink):
    """The ``Transport`` to nodes on the network. ``timeout`` is the seconds that it waits for any of them."""

    def __init__(self, link: api.CoordinatorLink, gateway: Gateway, timeout: float) -> None:
        super().__init__(link, gateway)
        self._timeout = timeout

    def await_nodes(self, nodes: Collection[str], waiting: Callable[[list[str]], None]) -> None:
        """Return when all have joined. ``waiting`` is told who is missing whenever that changes."""
        deadline = time.monotonic() + self._timeout
        missing: list[str] = []
        while absent := sorted(set(nodes) - self.online()):
            if absent != missing:
                missing = absent
                waiting(missing)
            if time.monotonic() > deadline:
                raise Suspended(f"{listing(absent, 50)} did not join within {self._timeout:g} seconds. {_OR_WITHOUT}")
            self._await_activity(1)

    def recover(self, nodes: Collection[str], lost: Lost) -> None:
        time.sleep(_LEAVING_SECONDS)
        try:
            self.await_nodes(nodes, lambda _: None)
        except Suspended as error:
            raise Suspended(f"{lost} {error}") from None

    def exchange(self, nodes: Collection[str], message: bytes) -> Iterator[tuple[str, bytes]]:
        self._pending.clear()
        self.send(nodes, message)
        silent = set(nodes)
        deadline = time.monotonic() + self._timeout
        while silent:
            for node, reply in self.collect(1):
                silent.discard(node)
                yield node, reply
            lost = silent - self._online
            if lost:
                raise Lost(f"Lost the node {listing(sorted(lost))}. The round's sums stay masked.")
            if silent and time.monotonic() > deadline:
                raise Suspended(
                    f"{listing(sorted(silent))} did not answer within {self._timeout:g} seconds. {_OR_WITHOUT}"
                )

    def farewell(self, message: bytes) -> None:
        with suppress(httpx.HTTPError, api.Undelivered):
            online = self.online()
            if online:
                self.send(online, message)
            deadline = time.monotonic() + _FAREWELL_SECONDS
            while self.online() and time.monotonic() < deadline:
                self._await_activity(1)


@contextmanager
def serving(study: Study, settings: Coordinator) -> Iterator[FlowerTransport]:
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
        environment = {"FLWR_HOME": str(home), "FLWR_LOG_LEVEL": "ERROR", **_KEEP_BUFFERS}
        superlink = stack.enter_context(children()).start(f"{__package__}.superlink", arguments, log, environment)
        _await_port(superlink, port, log)
        tls = ssl.create_default_context(cafile=files.ca)
        try:
            link = stack.enter_context(closing(api.CoordinatorLink(port, tls, keys)))
            stack.enter_context(beating(link.beat, api.heartbeat_interval(1)))
            gateway = Gateway(port, tls, {api.key_header(key): node for node, key in keys.items()})
            stack.enter_context(gateway.listening(settings))
            yield FlowerTransport(link, gateway, settings.timeout)
        except (httpx.HTTPError, api.Undelivered) as error:
            raise Suspended(f"The Flower SuperLink failed: {error!r}. {_last_line(log)}") from None


def _await_port(superlink: "subprocess.Popen[bytes]", port: int, log: Path) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while superlink.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.1)
    raise FederationError(f"The Flower SuperLink did not start. {_last_line(log)}")


def _last_line(log: Path) -> str:
    lines = log.read_text(encoding="utf-8", errors="replace").strip().splitlines()
    return lines[-1] if lines else ""
