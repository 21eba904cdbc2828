import numpy as np
import pytest

from fedaudit.coordinator.run import coordinate
from fedaudit.protocol.registry import Request
from fedaudit.protocol.views import Recipe
from fedaudit.stats.private.space import Projection


@pytest.fixture(autouse=True)
def seeded_noise(monkeypatch):
    monkeypatch.setattr("fedaudit.disclosure.dp.noise.token_bytes", np.random.default_rng(0).bytes)


def switch_noise_off(monkeypatch):
    """Nodes add nothing, and the coordinator allows for next to nothing."""
    monkeypatch.setattr("fedaudit.disclosure.dp.budget.noised", lambda values, noise: values)
    monkeypatch.setattr("fedaudit.federation.federation.noise_sd", lambda *_: 1e-9)


def projected(width):
    return Recipe.of("x", width).then(Projection())


def request(study, statistic, separately=True, **query):
    return Request(statistic, statistic.query(**query), study.sites, separately=separately)


class _Computed(Exception):
    pass


def results_of(group, **options):
    """Of a run that ends before the nodes draw their reports."""

    def keep(output):
        raise _Computed(output.results)

    with pytest.raises(_Computed) as ended:
        coordinate(group.study, group.transport(), keep, **options)
    return ended.value.args[0]
