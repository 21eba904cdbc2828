"""One participant moves no private statistic further than it states, whatever the row and whatever the query."""

import numpy as np
import pytest

from fedaudit.config.study import Study
from fedaudit.inputs.cohort import assemble
from fedaudit.inputs.feature_tables import FeatureSet
from fedaudit.inputs.participants import Participant
from fedaudit.protocol.registry import STATISTICS, Release
from fedaudit.protocol.selection import ALL_ROWS, Selection
from fedaudit.protocol.site_data import SiteData
from fedaudit.protocol.views import STEPS
from fedaudit.protocol.wire import flatten
from tests.consortium import column_names
from tests.disclosure.dp.conftest import projected

LEVELS = ("control", "patient", "other")
STUDY = Study.model_validate(
    {
        "features": ["x"],
        "variables": {"diagnosis": {"levels": LEVELS}},
        "covariates": [],
        "nodes": {name: {"sites": [name], "key": name} for name in "AB"},
        "dp": {"epsilon": 1},
    }
)
PRIVATE = [own for own in STATISTICS.values() if own.release is Release.PRIVATE]
EXTREMES = (0, 5e-324, 1e-160, 1e-12, 1, 1e15, 1e200, 1.7e308, np.inf, np.nan)


def site(ids, levels, x):
    people = [Participant(own, {"site": "A", "diagnosis": level}) for own, level in zip(ids, levels, strict=True)]
    return SiteData(assemble(STUDY, "A", people, {"x": FeatureSet(tuple(ids), column_names(x), x)}), STUDY)


def neighbours(rng):
    """A site, which may be empty or hold copies of one row, and the same with one more person anywhere in it."""
    n, width = rng.choice([0, 1, 2, 7, 40]) + 1, rng.choice([1, 3, 30, 130])
    x = rng.normal(size=(n, width)) * rng.choice([1e-6, 1, 1e6])
    x[rng.random(n) < 0.4] = x[-1]
    x[0] = rng.uniform(-1, 1, width) * rng.choice(EXTREMES)
    ids, levels = [f"p{number}" for number in rng.choice(10**6, n, replace=False)], rng.choice(LEVELS, n).tolist()
    return site(ids[1:], levels[1:], x[1:]), site(ids, levels, x)


def crafted(rng, kind, data):
    """A query that may be centred on a participant, and may put them on the edge between two classes."""
    view = projected(len(data.cohort.features["x"].columns))
    aim = data.evaluate(view)[rng.integers(len(data.cohort.ids))]
    aim = np.clip(aim[: rng.choice([1, view.width])], -1e99, 1e99)
    centre = aim + rng.normal(size=len(aim)) * rng.choice([0, 1e-16, 1e-6, 1, 1e5])
    radius = rng.choice([1e-100, 1e-6, 0.1, 1, 1e100])
    of_site = bool(rng.integers(2))
    weights = rng.uniform(-1, 1, (len(aim), 2 if of_site else 3)) * rng.choice([0, 1, 1e5])
    way = (aim - centre) / max(np.linalg.norm(aim - centre), radius)
    offsets = -(way[:, None] * weights).sum(axis=0) if rng.integers(2) else rng.uniform(-1e6, 1e6, weights.shape[1])
    fields = {
        "rows": ALL_ROWS if rng.integers(2) else Selection(parts=[rng.choice(["fit", "probe", "test", "train"])]),
        "share": 1,
        "view": view,
        "centre": centre,
        "radius": radius,
        "bound": rng.choice([0.05, 0.4, 1]),
        "site_weights": {"A": rng.choice([0, 0.3, 1])},
        "by_level": bool(rng.integers(2)),
        "of_site": of_site,
        "weights": weights,
        "offsets": {"A": offsets, "B": offsets, "unknown": offsets},
    }
    return kind(**{name: fields[name] for name in kind.model_fields if name != "covariates"})


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("statistic", PRIVATE, ids=lambda own: own.name)
def test_one_participant_moves_a_statistic_by_its_sensitivity_and_no_more(statistic, rng):
    moves = []
    for _ in range(250):
        pair = neighbours(rng)
        query = crafted(rng, statistic.query, pair[1])
        (shape, without), (same, with_) = (flatten(statistic.at(data, query)) for data in pair)
        assert shape == same
        moves.append(np.linalg.norm(with_ - without))
    assert 0.999 < np.max(moves) / statistic.sensitivity <= 1 + 1e-9


def test_the_registry_holds_the_private_statistics_and_the_one_public_step():
    assert len(PRIVATE) >= 9
    assert [name for name, step in STEPS.items() if step.is_public] == ["PublicStep", "Projection"]


def test_no_bit_of_a_row_and_no_part_depends_on_who_else_is_there(rng):
    for _ in range(100):
        without, with_ = neighbours(rng)
        view, common = projected(len(with_.cohort.features["x"].columns)), np.isin(with_.cohort.ids, without.cohort.ids)
        assert without.evaluate(view).tobytes() == with_.evaluate(view)[common].tobytes()
        assert without.cohort.parts.tolist() == with_.cohort.parts[common].tolist()
