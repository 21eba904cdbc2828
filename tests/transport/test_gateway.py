"""The order in which the gateway lets requests through, to a stand-in for the SuperLink on loopback."""

import queue
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import httpx
import pytest

from fedaudit.config.study import Coordinator
from fedaudit.processes import free_port
from fedaudit.transport.flower.certificates import issue, server_tls
from fedaudit.transport.flower.gateway import Gateway
from fedaudit.transport.flower.segments import SEGMENT_HEADER, Segment


@pytest.fixture
def link(tmp_path):
    """``seen`` has the routes that reached the stand-in, which answers ``pull-object`` only once ``free`` is set."""
    files, seen, free = issue(tmp_path, "127.0.0.1"), queue.SimpleQueue(), threading.Event()

    class SuperLink(BaseHTTPRequestHandler):
        def do_POST(self):
            seen.put(route := self.path.rpartition("/")[2])
            if route == "pull-object":
                free.wait()
            self.send_response(200)
            self.send_header("content-length", "0")
            self.end_headers()

    tls = ssl.create_default_context(cafile=files.ca)
    settings = Coordinator(port=free_port(), host="127.0.0.1", certificate=files.certificate, key=files.key)
    with ThreadingHTTPServer(("127.0.0.1", 0), SuperLink) as upstream, ThreadPoolExecutor(20) as pool:
        upstream.socket = server_tls(files.certificate, files.key).wrap_socket(upstream.socket, server_side=True)
        pool.submit(upstream.serve_forever, 0.01)
        gateway = Gateway(upstream.server_port, tls, {"key": "A"})

        def post(route, call=None):
            url, headers = f"https://127.0.0.1:{settings.port}/v1/fleet/{route}", {"flwr-public-key": "key"}
            if call is not None:
                headers[SEGMENT_HEADER] = str(Segment("token", call, size=0, sent=0, received=0, wanted=100))
            return pool.submit(httpx.post, url, headers=headers, verify=tls, trust_env=False, timeout=30)

        try:
            with gateway.listening(settings):
                yield SimpleNamespace(gateway=gateway, post=post, seen=seen, free=free)
        finally:
            free.set()
            upstream.shutdown()


def test_a_heartbeat_overtakes_downloads_that_fill_the_queue(link):
    downloads = [link.post("pull-object") for _ in range(8)]
    assert [link.seen.get(timeout=20) for _ in range(4)] == ["pull-object"] * 4
    heartbeat = link.post("send-node-heartbeat")
    assert link.seen.get(timeout=20) == "send-node-heartbeat"
    link.free.set()
    assert {future.result().status_code for future in (heartbeat, *downloads)} == {200}


def test_polls_wait_until_a_message_is_uploaded(link, monkeypatch):
    monkeypatch.setattr("fedaudit.transport.flower.gateway._HOLD_SECONDS", 0)
    assert link.post("activate-node", call=1).result().is_success and link.seen.get_nowait() == "activate-node"
    with link.gateway.delivering(["A"]):
        poll = link.post("pull-messages", call=2)
        with pytest.raises(queue.Empty):
            link.seen.get(timeout=0.5)
    assert poll.result().status_code == 200 and link.seen.get_nowait() == "pull-messages"


def test_a_call_is_passed_on_once_and_only_for_a_node_that_has_joined(link):
    assert link.post("push-messages", call=1).result().status_code == 409
    calls = [("activate-node", 1), ("push-messages", 2), ("push-messages", 2), ("push-object", 3), ("push-messages", 2)]
    assert [link.post(*call).result().status_code for call in calls] == [200, 200, 200, 200, 409]
    seen = [link.seen.get_nowait() for _ in range(link.seen.qsize())]
    assert seen == ["activate-node", "push-messages", "push-object"]
