"""Which proxy a node takes, that it gets through one, and that one which stops it is named at once."""

import pytest

from fedaudit.config.address import Address
from fedaudit.config.site import Connection
from fedaudit.errors import FederationError, InputError
from fedaudit.processes import free_port
from fedaudit.site.check.connection import try_connection
from fedaudit.transport.flower.certificates import issue, server_tls
from fedaudit.transport.flower.proxies import proxy_for
from tests.transport.conftest import Echo, Network, echo_of
from tests.transport.relays import ConnectProxy, Intercepting, SocksProxy

HOST = "coordinator.invalid"
"""Only the tests' proxies know this name."""
ODD_NO_PROXY = "localhost,[::1],fd00::/8,10.0.0.0/8,*.intern.invalid"


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    """The coordinator itself starts with variables on which httpx fails."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", ODD_NO_PROXY)
        patch.setenv("ALL_PROXY", f"socks5://127.0.0.1:{free_port()}")
        with Network(tmp_path_factory.mktemp("network"), HOST).serving() as network:
            patch.undo()
            yield network


def check(network):
    connection = Connection(address=f"{HOST}:{network.port}", ca=network.files.ca)
    return list(try_connection(connection, network.keys["A"].public_key()))


def node(network):
    network.dial(Echo(network.study), patience=3600)


@pytest.mark.parametrize(
    ("address", "no_proxy", "is_direct"),
    [
        ("audit.invalid:443", ODD_NO_PROXY, False),
        ("[2001:db8::1]:443", ODD_NO_PROXY, False),
        ("audit.intern.invalid:443", ODD_NO_PROXY, True),
        ("[fd12::7]:443", ODD_NO_PROXY, True),
        ("10.1.2.3:443", ODD_NO_PROXY, True),
        ("[2001:db8::1]:443", "[2001:db8::1]", True),
        ("[2001:db8::1]:443", "2001:db8:0::1", True),
        ("audit.invalid:443", "other, .invalid", True),
        ("audit.invalid:443", "audit.invalid:9443", False),
        ("audit.invalid:443", "dit.invalid", False),
        ("audit.invalid:443", "*", True),
        ("127.0.0.1:443", "", True),
        ("[::1]:443", "", True),
    ],
)
def test_what_no_proxy_lists_is_dialled_directly(environment, address, no_proxy, is_direct):
    environment(HTTPS_PROXY="proxy.invalid:3128", NO_PROXY=no_proxy)
    assert (proxy_for(Address.parse(address)) is None) == is_direct


def test_only_the_proxy_that_applies_has_to_be_valid(environment):
    environment(http_proxy="ftp://nonsense", all_proxy="socks4://nonsense", https_proxy="http://proxy.invalid:3128")
    assert proxy_for(Address(HOST, 443)).url == "http://proxy.invalid:3128"


@pytest.mark.parametrize(
    "url", ["socks4://me:s3cret@proxy:1", "http://me:s3cret/x@proxy:1", "http://me:53/s3cret@proxy:1", "http://"]
)
def test_a_proxy_that_cannot_be_read_is_refused_without_its_password(environment, url):
    environment(HTTPS_PROXY=url)
    with pytest.raises(InputError, match="HTTPS_PROXY") as raised:
        proxy_for(Address(HOST, 443))
    assert "s3cret" not in str(raised.value) and raised.value.__context__ is None


def test_a_node_gets_through_a_proxy_that_wants_a_password(network, environment):
    with ConnectProxy(network.port, login="me:s3/cret") as proxy:
        environment(https_proxy=f"http://me:s3%2Fcret@127.0.0.1:{proxy.port}", no_proxy=ODD_NO_PROXY)
        lines = check(network)
        with network.attended() as a:
            assert network.ask(bytes(300_000)) == echo_of(bytes(300_000))
    assert set(proxy.asked) == {f"{HOST}:{network.port}"} and proxy.passed > 600_000
    for said in (lines[0], a.said[0]):
        assert f"through the proxy http://127.0.0.1:{proxy.port}" in said and "cret" not in said


def test_a_node_gets_through_a_socks_proxy(network, environment):
    with SocksProxy(network.port) as proxy:
        environment(ALL_PROXY=f"socks5://127.0.0.1:{proxy.port}")
        with network.attended():
            assert network.ask(bytes(300_000)) == echo_of(bytes(300_000))
    assert proxy.passed > 600_000


@pytest.mark.parametrize("dial", [node, check])
@pytest.mark.parametrize(
    ("settings", "advice"), [({"login": "me:other"}, "407.*password"), ({"always": "403 Forbidden"}, "403.*port 443")]
)
def test_a_proxy_that_refuses_is_named_at_the_first_try(network, environment, dial, settings, advice):
    with ConnectProxy(network.port, **settings) as proxy:
        environment(HTTPS_PROXY=f"http://me:s3cret@127.0.0.1:{proxy.port}")
        with pytest.raises(FederationError, match=f"the proxy http://127.0.0.1:{proxy.port}.*{advice}") as raised:
            dial(network)
    assert len(proxy.asked) == 1 and "s3cret" not in str(raised.value)


@pytest.mark.parametrize("dial", [node, check])
def test_a_proxy_that_intercepts_tls_is_named_at_the_first_try(network, environment, tmp_path, dial):
    forged = issue(tmp_path, HOST)
    with Intercepting(server_tls(forged.certificate, forged.key)) as proxy:
        environment(HTTPS_PROXY=f"http://127.0.0.1:{proxy.port}")
        with pytest.raises(FederationError, match=f"the proxy http://127.0.0.1:{proxy.port} intercepts TLS"):
            dial(network)
    assert len(proxy.asked) == 1


def test_a_node_keeps_dialling_while_the_proxy_cannot_reach_the_coordinator(network, environment):
    with ConnectProxy(free_port()) as proxy:
        environment(HTTPS_PROXY=f"http://127.0.0.1:{proxy.port}")
        with pytest.raises(FederationError, match=r"did not answer.*503"):
            network.dial(Echo(network.study), patience=0.5)
    assert len(proxy.asked) > 1


def test_a_proxy_that_is_down_is_named(network, environment):
    environment(HTTPS_PROXY=f"http://127.0.0.1:{free_port()}")
    with pytest.raises(FederationError, match="the right proxy"):
        network.dial(Echo(network.study), patience=0.1)
