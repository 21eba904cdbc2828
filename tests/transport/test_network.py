"""The coordinator's public port and the node's connection, on loopback."""

import io
import ssl
import zipfile
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import httpx
import numpy as np
import pytest

from fedaudit.config.base import load
from fedaudit.config.site import Site
from fedaudit.coordinator.serve import serve_study
from fedaudit.errors import FederationError
from fedaudit.processes import free_port
from fedaudit.protocol.keys import new_key
from fedaudit.simulation.deployment import write_deployment
from fedaudit.simulation.pooled import Pooled
from fedaudit.site.node import SiteNode
from fedaudit.terminal import Terminal
from fedaudit.transport.flower import api
from fedaudit.transport.flower.certificates import issue
from fedaudit.transport.flower.client import serve_node
from fedaudit.transport.flower.server import serving
from tests.consortium import embeddings, people, write_pooled


def deploy(folder, rng, sizes=(40, 47, 53)):
    frame = people(rng, sizes)
    write_pooled(folder, frame, embeddings(rng, frame))
    pooled = Pooled(folder / "participants.tsv", features={"x": folder / "x.tsv"}, only=["permanova"])
    return write_deployment(pooled, folder, folder / "sites", print)


@pytest.fixture(scope="module")
def listening(tmp_path_factory):
    files = deploy(tmp_path_factory.mktemp("listening"), np.random.default_rng(0))
    with serving(files.study, files.study.coordinator) as transport:
        yield transport, load(Site, files.site_files["S0"])


@pytest.mark.parametrize(
    "path",
    [
        "/v1/control/register-node",
        "/v1/control/start-run",
        "/v1/runtime/acquire-task",
        "/v1/runtime/pull-messages",
        "/v1/fleet/get-fab",
        "/v1/fleet/register-node",
        "/v1/fleet/..%2Fcontrol%2Fstart-run",
        "/v1/fleet/pull-messages/..%2F..%2Fcontrol%2Fstart-run",
        "/docs",
    ],
)
def test_the_gateway_has_only_the_fleet_routes_that_nodes_use(listening, path):
    site = listening[1]
    headers = {"flwr-public-key": api.key_header(SiteNode.open(site).key.public_key())}
    tls = ssl.create_default_context(cafile=site.coordinator.ca)
    with httpx.Client(
        base_url=f"https://{site.coordinator.address}", verify=tls, headers=headers, trust_env=False
    ) as client:
        assert client.post(path).status_code == 404
        assert client.post("/v1/fleet/activate-node").status_code == 401, "naming a key is not holding it"


@pytest.mark.parametrize("fault", ["key", "ca", "address", "clock"])
def test_each_way_of_not_joining_has_its_own_message(listening, tmp_path, monkeypatch, fault):
    transport, site = listening
    local = SiteNode.open(site)
    change = {"ca": {"ca": issue(tmp_path, "127.0.0.1").ca}, "address": {"address": f"127.0.0.1:{free_port()}"}}
    connection = site.coordinator.model_copy(update={"patience": 1, **change.get(fault, {})})
    if fault == "clock":
        monkeypatch.setattr(
            "flwr.supernode.node_auth_http_interceptor.now", lambda: datetime.now(UTC) + timedelta(hours=1)
        )
    message = {"key": "on its roster", "ca": "does not vouch", "address": "did not answer", "clock": "clocks"}[fault]
    with pytest.raises(FederationError, match=message):
        serve_node(local.node, connection, new_key() if fault == "key" else local.key, print)
    assert not transport._link.online() and not (site.out / "ledger.jsonl").read_text()


def test_a_pushed_app_bundle_is_not_run(tmp_path, rng, monkeypatch):
    marker, bundle = tmp_path / "ran", io.BytesIO()
    with zipfile.ZipFile(bundle, "w") as archive:
        archive.writestr("pyproject.toml", api._NEVER_RUN.replace(b"nothing:", b"pushed:"))
        archive.writestr("pushed.py", f"open({str(marker)!r}, 'w')")
    monkeypatch.setattr(api, "_empty_bundle", bundle.getvalue)
    routes, send = set(), httpx.Client.send
    monkeypatch.setattr(
        httpx.Client, "send", lambda self, request, **kw: routes.add(request.url.path) or send(self, request, **kw)
    )

    files = deploy(tmp_path, rng)
    sites = [load(Site, path) for path in files.site_files.values()]
    with ThreadPoolExecutor(3) as pool:
        nodes = [(site, SiteNode.open(site)) for site in sites]
        served = [pool.submit(serve_node, local.node, site.coordinator, local.key, print) for site, local in nodes]
        assert serve_study(files.study_file, tmp_path / "out", Terminal(quiet=True), report=False).tables["permanova"]
    assert [future.result() for future in served] == [None] * 3
    assert "/v1/fleet/pull-messages" in routes and not {"/v1/fleet/get-fab", "/v1/fleet/get-run"} & routes
    assert not marker.exists()


def test_the_gateway_limits_the_size_of_a_body(listening):
    site = listening[1]
    headers = {"flwr-public-key": api.key_header(SiteNode.open(site).key.public_key())}
    tls = ssl.create_default_context(cafile=site.coordinator.ca)
    with httpx.Client(verify=tls, headers=headers, trust_env=False) as client:
        url = f"https://{site.coordinator.address}/v1/fleet/push-object"
        assert client.post(url, content=bytes(api.MOST_BODY + 1)).status_code == 413
        assert client.post(url, content=bytes(1000)).status_code != 413


def test_a_node_refuses_an_oversized_response(listening, monkeypatch):
    site = listening[1]
    local = SiteNode.open(site)
    monkeypatch.setattr(api, "MOST_BODY", -1)
    monkeypatch.setattr("flwr.supernode.node_auth_http_interceptor.now", lambda: datetime.now(UTC) + timedelta(hours=1))
    with pytest.raises(FederationError, match="sent a response of over"):
        serve_node(local.node, site.coordinator, local.key, print)


@pytest.mark.parametrize(("nodes", "seconds"), [(3, 10), (30, 30)])
def test_a_node_of_a_larger_roster_may_be_silent_for_longer(tmp_path, rng, monkeypatch, nodes, seconds):
    def declared(client, request):
        raise FederationError(f"every {request.heartbeat_interval:g} seconds")

    monkeypatch.setattr(api.FleetHttpClient, "ActivateNode", declared)
    site = load(Site, deploy(tmp_path, rng, (40,) * nodes).site_files["S0"])
    local = SiteNode.open(site)
    with pytest.raises(FederationError, match=f"every {seconds} seconds"):
        serve_node(local.node, site.coordinator, local.key, print)
