import pytest

from fedaudit.simulation.simulate import simulate
from fedaudit.terminal import Terminal
from tests.coordinator.visits import Parties, pooled_data, products


@pytest.fixture(scope="session")
def simulated(tmp_path_factory):
    """What ``simulate`` gives for the data of ``Parties``: its tables and harmonized files, and its results."""
    folder = tmp_path_factory.mktemp("simulated")
    results = simulate(pooled_data(folder), folder / "out", Terminal(quiet=True), in_process=True, report=False)
    tables, harmonized = products(folder / "out", folder / "out/sites")
    assert len(harmonized) >= 3
    return (tables, harmonized), results


@pytest.fixture
def parties(tmp_path, monkeypatch):
    return Parties.of(tmp_path, monkeypatch)
