"""Messages get through links that lose responses, break and crawl."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from fedaudit.errors import FederationError
from fedaudit.processes import free_port
from fedaudit.transport.flower import client, gateway
from fedaudit.transport.flower.certificates import server_tls
from tests.transport.conftest import GOODBYE, Echo, Network, echo_of
from tests.transport.relays import Cutting, Forgetful, Slow


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    with Network(tmp_path_factory.mktemp("network")).serving() as network:
        yield network


def forgetful(network, loses, silent=False):
    tls = server_tls(network.files.certificate, network.files.key)
    return Forgetful(network.port, tls, network.files.ca, loses, silent)


def assert_undisturbed(network, relay, sizes, seconds=100):
    messages = [os.urandom(size) for size in sizes]
    with network.attended(relay.port) as a:
        for message in messages:
            assert network.ask(message, seconds) == echo_of(message)
    # A node that joins twice is sent the message that waits for it twice.
    if "activate-node" not in getattr(relay, "lost", ()):
        assert a.node.heard == [*messages, GOODBYE]
    assert sum(line.startswith("Joined") for line in a.said) == 1


@pytest.mark.parametrize(
    ("route", "number"),
    [
        ("activate-node", 1),
        ("pull-messages", 1),
        ("pull-messages", 3),  # the goodbye
        ("pull-object", 1),
        ("pull-object", 3),  # in the middle of a download
        ("confirm-message-received", 1),
        ("push-messages", 1),
        ("push-object", 1),
        ("push-object", 3),  # in the middle of an upload
        ("deactivate-node", 1),
    ],
)
def test_a_lost_response_to_any_request_changes_nothing(network, route, number):
    with forgetful(network, lambda *response: response == (route, number)) as relay:
        assert_undisturbed(network, relay, [100, 500_000])
    assert relay.lost == [route]
    assert not network.link.online()


def test_every_other_response_may_be_lost(network):
    with forgetful(network, lambda route, number: number % 2) as relay:
        assert_undisturbed(network, relay, [100, 50_000])
    assert set(relay.lost) >= set(gateway._ROUTES) - {"send-node-heartbeat"}


@pytest.mark.slow
@pytest.mark.parametrize("route", ["activate-node", "pull-messages", "push-object", "send-node-heartbeat"])
def test_a_response_may_be_lost_without_a_sign(network, route):
    with forgetful(network, lambda *response: response == (route, 1), silent=True) as relay:
        with network.attended(relay.port) as a:
            assert network.ask(b"first") == echo_of(b"first")
            network.collect_until(lambda: relay.lost)
            assert network.ask(b"second") == echo_of(b"second")
        assert relay.lost == [route] and sum(line.startswith("Joined") for line in a.said) == 1


def test_a_full_slice_gets_through_a_link_that_cuts_3_percent_of_its_chunks(network):
    # In one request, 8 MB would get through once in three million tries.
    with Cutting(network.port) as relay:
        assert_undisturbed(network, relay, [100, 8_000_000])
    assert relay.cuts > 10


@pytest.mark.slow
def test_a_message_of_the_largest_size_gets_through_at_40_kb_a_second(network):
    # 400 seconds each way. Flower's own limits are 180 for an upload, and 305 for the age of a signature.
    with Slow(network.port) as relay:
        assert_undisturbed(network, relay, [16_000_000], seconds=1500)


def test_a_node_that_comes_once_answers_what_waits_and_may_come_back_at_once(network, monkeypatch):
    monkeypatch.setattr(gateway, "_HOLD_SECONDS", 1.5)
    for message in (b"sent while the node was away", b"and again"):
        network.link.send(["A"], message)
        assert not list(network.link.collect(0.1))
        node = Echo(network.study)
        with ThreadPoolExecutor(1) as pool:
            visit = pool.submit(network.dial, node, once=True)
            assert network.collect_until(visit.done) == [("A", echo_of(message))]
        assert visit.result() is None and node.heard == [message] and not network.link.online()


def test_a_node_that_comes_once_and_finds_nobody_says_so_and_ends(network, monkeypatch):
    monkeypatch.setattr(client, "_ONCE_PATIENCE", 0.1)
    said = []
    network.dial(Echo(network.study), free_port(), say=said.append, once=True)
    assert "did not answer" in said[-1]


def test_a_message_is_sent_again_to_a_node_that_died_over_it(network):
    class Dying(Echo):
        def handle(self, data):
            raise KeyboardInterrupt

    network.link.send(["A"], b"question")
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(network.dial, Dying(network.study))
        assert not network.collect_until(first.done)
    assert isinstance(first.exception(), KeyboardInterrupt)
    with network.attended() as a:
        replies = network.collect_until(lambda: a.node.heard)
        while not replies:
            replies = list(network.link.collect(0.1))
    assert replies == [("A", echo_of(b"question"))]


def test_the_reply_to_a_message_that_was_replaced_is_not_given(network):
    with network.attended() as a:
        network.ask(b"first")
        network.link.send(["A"], b"replaced")
        assert network.ask(b"current") == echo_of(b"current")
    assert a.node.heard == [b"first", b"replaced", b"current", GOODBYE]


@pytest.mark.slow
def test_a_second_node_with_the_same_key_is_refused_and_the_first_goes_on(network):
    with network.attended():
        network.ask(b"first")
        with pytest.raises(FederationError, match="another node with this key"):
            network.dial(Echo(network.study))
        assert network.ask(b"second") == echo_of(b"second")


def test_a_node_joins_a_coordinator_that_was_restarted(tmp_path):
    network = Network(tmp_path)
    node = Echo(network.study)
    with ThreadPoolExecutor(1) as pool:
        served = pool.submit(network.dial, node)
        with network.serving():
            assert network.ask(b"before") == echo_of(b"before")
        with network.serving():
            assert network.ask(b"after") == echo_of(b"after")
            network.link.send(["A"], GOODBYE)
            network.collect_until(served.done)
    assert served.result() is None and node.heard == [b"before", b"after", GOODBYE]
