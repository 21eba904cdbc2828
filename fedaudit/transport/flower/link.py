"""The coordinator's ``Link`` over Flower: it keeps each node's message until the reply is in, and sends it again."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterator

from fedaudit.transport.flower import api
from fedaudit.transport.flower.gateway import Gateway

_ONLINE_SECONDS = 1
"""How long the SuperLink's word on who is online is relied on, unless a node joins."""


class FlowerLink:
    """The SuperLink gives up on a message whose node is offline, and never delivers one twice. This class makes up
    for both: a node gets a new copy of its message whenever it joins, and whenever a copy has been given up on.
    """

    def __init__(self, link: api.CoordinatorLink, gateway: Gateway) -> None:
        self._link = link
        self._gateway = gateway
        self._pending: dict[str, bytes] = {}
        """The message that each node has yet to answer."""
        self._copies: dict[str, str] = {}
        """For each copy of a pending message that is on its way, the node, by the copy's id."""
        self._due: set[str] = set()
        """The nodes that are to get a copy as soon as they are online."""
        self._have_joined: set[str] = set()
        """By the gateway's word. It comes after the SuperLink's, so a copy that went before it would be sent again."""
        self._online: set[str] = set()
        self._online_until = 0.0

    def send(self, nodes: Collection[str], message: bytes) -> None:
        for node in nodes:
            self._settle(node)
            self._pending[node] = message
            self._due.add(node)
        self._deliver()

    def collect(self, seconds: float) -> Iterator[tuple[str, bytes]]:
        self._await_activity(seconds)
        for copy, reply in self._link.replies():
            node = self._copies.pop(copy, None)
            if node is None:
                continue  # it answers a message that has been answered or replaced since
            if reply is None:
                self._due.add(node)
                self._online_until = 0
            else:
                self._settle(node)
                yield node, reply
        self._deliver()

    def online(self) -> set[str]:
        self._online = self._link.online()
        self._online_until = time.monotonic() + _ONLINE_SECONDS
        return set(self._online)

    def _settle(self, node: str) -> None:
        """Stop waiting for the node's reply to its pending message."""
        self._pending.pop(node, None)
        self._due.discard(node)
        for copy in [copy for copy, addressee in self._copies.items() if addressee == node]:
            del self._copies[copy]
            self._link.abandon(copy)

    def _deliver(self) -> None:
        """Send a copy to each node that is due one and is online. Nodes with the same message share one upload."""
        arrivals = self._gateway.new_arrivals()
        self._have_joined |= arrivals
        self._due |= arrivals & self._pending.keys()
        if arrivals or time.monotonic() > self._online_until:
            self.online()
        addressees = defaultdict(list)
        for node in sorted(self._due & self._online & self._have_joined):
            addressees[self._pending[node]].append(node)
        for message, nodes in addressees.items():
            with self._gateway.delivering(nodes):
                self._copies |= self._link.send(nodes, message)
            self._due.difference_update(nodes)

    def _await_activity(self, seconds: float) -> None:
        """Wait until a node does something, for so many seconds at most."""
        if self._gateway.activity.wait(seconds):
            time.sleep(0.02)  # other replies are close behind
            self._gateway.activity.clear()
