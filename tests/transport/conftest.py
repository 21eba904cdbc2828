"""A running coordinator's link, and nodes that only echo."""

import hashlib
import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import SimpleNamespace

import pytest

from fedaudit.config.site import Connection
from fedaudit.config.study import Coordinator, Study
from fedaudit.processes import free_port
from fedaudit.simulation.consortium import with_new_keys
from fedaudit.transport.flower.certificates import issue
from fedaudit.transport.flower.client import serve_node
from fedaudit.transport.flower.server import serving

GOODBYE = b"goodbye"


def echo_of(message):
    """As long as the message, and different for any other."""
    return hashlib.shake_128(message).digest(len(message))


@dataclass
class Echo:
    study: Study
    done: bool = False
    has_results: bool = False
    error: None = None
    heard: list = field(default_factory=list)

    def handle(self, data):
        self.heard.append(data)
        self.done = data == GOODBYE
        return b"" if self.done else echo_of(data)


class Network:
    """The settings of a coordinator on loopback whose certificate names ``host``, and the keys of the nodes A and B."""

    def __init__(self, folder, host="127.0.0.1"):
        self.host = host
        self.files = issue(folder, host)
        roster, self.keys = with_new_keys({name: {"sites": [name]} for name in "AB"})
        variables = {"age": {}, "sex": {"levels": ["F", "M"]}}
        self.study = Study.model_validate({"features": ["x"], "variables": variables, "nodes": roster})
        self.port = free_port()
        self.link = None

    @contextmanager
    def serving(self):
        settings = Coordinator(host="127.0.0.1", port=self.port, certificate=self.files.certificate, key=self.files.key)
        with serving(self.study, settings) as self.link:
            yield self

    def dial(self, node, port=None, patience=60, say=print, **options):
        connection = Connection(address=f"{self.host}:{port or self.port}", ca=self.files.ca, patience=patience)
        serve_node(node, connection, self.keys["A"], say, **options)

    @contextmanager
    def attended(self, port=None):
        """Node A, in a thread. It is sent away when the block ends, and must then end without an error."""
        a = SimpleNamespace(node=Echo(self.study), said=[])
        with ThreadPoolExecutor(1) as pool:
            a.served = pool.submit(self.dial, a.node, port, say=a.said.append)
            try:
                yield a
                self.link.send(["A"], GOODBYE)
                self.collect_until(a.served.done)
                a.served.result()
            finally:
                a.node.done = True

    def collect_until(self, is_over, seconds=100):
        replies = []
        deadline = time.monotonic() + seconds
        while not is_over():
            assert time.monotonic() < deadline
            replies += self.link.collect(0.1)
        return replies

    def ask(self, message, seconds=100):
        """Send a message to A, and return the reply."""
        self.link.send(["A"], message)
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            if replies := list(self.link.collect(0.1)):
                ((_, reply),) = replies
                return reply
        pytest.fail("A did not answer.")


@pytest.fixture
def environment(monkeypatch):
    """A function that sets variables, in an environment that names no proxy."""
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)

    def set_variables(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)

    return set_variables
