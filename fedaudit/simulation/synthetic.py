"""A generated consortium whose truth is known."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedaudit.inputs.in_memory import FeaturesInMemory, TableInMemory
from fedaudit.inputs.matrices import Matrix
from fedaudit.protocol.wire import Array
from fedaudit.simulation.pooled import Pooled

# Each site's number of participants, and the share of patients among them.
_SITES = {
    "North": (120, 0.3),
    "East": (90, 0.65),
    "South": (100, 0.5),
    "West": (70, 0.35),
    "Centre": (80, 0.6),
}
# How far sites and patients are moved in each embedding, in standard deviations of the noise.
_SITE_EFFECTS = {"scanner_heavy": 0.9, "scanner_free": 0.0}
_DIAGNOSIS_EFFECT = 0.45
_WIDTH = 64
_FACTORS = 8


@dataclass(frozen=True)
class _People:
    site: NDArray[np.intp]
    """As a place in ``_SITES``."""
    is_patient: NDArray[np.bool_]
    age: Array
    is_female: NDArray[np.bool_]


def demo_data() -> Pooled:
    """Two embeddings with the same diagnosis effect. The first also has a site effect, in location and spread."""
    rng = np.random.default_rng(0)
    people = _people(rng)
    ids = tuple(f"sub-{number:04d}" for number in range(1, len(people.site) + 1))
    columns = tuple(f"f{column}" for column in range(_WIDTH))
    features = {}
    for name, site_effect in _SITE_EFFECTS.items():
        features[name] = FeaturesInMemory(name, Matrix(ids, columns, _embedding(rng, people, site_effect)))
    return Pooled(_table(ids, people), features=features, overrides={"name": "synthetic demo", "synthetic": True})


def _people(rng: np.random.Generator) -> _People:
    site = np.repeat(np.arange(len(_SITES)), [n for n, _ in _SITES.values()])
    is_patient = np.concatenate([np.arange(n) < n * share for n, share in _SITES.values()])
    age = rng.uniform(18, 65, len(site)).round(1)
    is_female = rng.random(len(site)) < 0.5
    return _People(site, is_patient, age, is_female)


def _embedding(rng: np.random.Generator, people: _People, site_effect: float) -> Array:
    shared = rng.normal(size=(len(people.site), _FACTORS)) @ rng.normal(size=(_FACTORS, _WIDTH)) / 4
    x = shared + rng.normal(size=shared.shape) / np.sqrt(2)
    site_spreads = np.exp(0.3 * site_effect * rng.normal(size=(len(_SITES), _WIDTH)))
    site_shifts = site_effect * 0.5 * rng.normal(size=(len(_SITES), _WIDTH))
    x = x * site_spreads[people.site] + site_shifts[people.site]
    x += _DIAGNOSIS_EFFECT * 0.5 * np.outer(people.is_patient, rng.normal(size=_WIDTH))
    x += 0.01 * np.outer(people.age, rng.normal(size=_WIDTH))
    return x


def _table(ids: tuple[str, ...], people: _People) -> TableInMemory:
    site_names = list(_SITES)
    lines = [["participant_id", "site", "age", "sex", "diagnosis"]]
    for row, participant in enumerate(ids):
        sex = "F" if people.is_female[row] else "M"
        diagnosis = "patient" if people.is_patient[row] else "control"
        lines.append([participant, site_names[people.site[row]], str(people.age[row]), sex, diagnosis])
    return TableInMemory("the demo's participants", lines)
