"""Logarithms belong to a feature set's definition."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedaudit.disclosure.dominance import dominant_participants
from fedaudit.errors import InputError
from fedaudit.inputs.logs import LOGGED, logarithms
from fedaudit.protocol.site_data import SiteData
from tests.consortium import consortium, embeddings, people
from tests.oracles import pooled_combat, training


def test_everything_is_about_the_logarithms(tmp_path, rng):
    frame = people(rng)
    logs = embeddings(rng, frame, 6)
    group = consortium(tmp_path, frame, np.exp(logs), logs=["x"], analyses=["cohort"])
    results = group.run()
    assert results.provenance.features["x"].fingerprint == LOGGED
    np.testing.assert_allclose(group.harmonized(frame), pooled_combat(logs, frame, training(frame)), atol=1e-6)
    assert not group.nodes["S0"].remarks()


@given(seed=st.integers(0, 2**32))
def test_a_zero_gets_its_rows_level_and_its_columns_deviation(seed):
    rng = np.random.default_rng(seed)
    profile = rng.normal(size=8)
    truth = rng.normal(size=(40, 1)) + profile
    x = np.exp(truth)
    x[rng.integers(40), rng.integers(8)] = 0
    np.testing.assert_allclose(logarithms(x, profile), truth, atol=1e-12)
    np.testing.assert_allclose(logarithms(x), truth, atol=np.abs(profile).max() / 40)


def test_a_column_that_few_people_have_is_not_filled_from_them(rng):
    x = np.exp(rng.normal(size=(30, 3)))
    x[4:, 0] = 0
    x[5:, 1] = 0
    logs = logarithms(x)
    assert not logs[:, 0].any()
    assert np.ptp(logs[5:, 1]) > 0
    np.testing.assert_allclose(logs[:, 2], np.log(x[:, 2]))


def test_in_a_private_study_no_row_depends_on_another(tmp_path, rng):
    frame = people(rng)
    x = np.exp(embeddings(rng, frame, 6))
    x[0, 0] = 0
    changed = x.copy()
    changed[1, 0] *= 100
    rows = {}
    for mode, study in (("exact", {}), ("private", {"dp": {"epsilon": 1}})):
        groups = [
            consortium(tmp_path / f"{mode}{n}", frame, v, logs=["x"], **study) for n, v in enumerate((x, changed))
        ]
        rows[mode] = [group.cohorts[0].features["x"].values[0] for group in groups]
    assert np.array_equal(*rows["private"])
    assert not np.array_equal(*rows["exact"])


@pytest.mark.parametrize(("value", "problem"), [(-1, "negative value in its column f00000"), (0, "only zeros")])
def test_what_is_no_amplitude_is_refused(tmp_path, rng, value, problem):
    frame = people(rng)
    x = np.ones((len(frame), 3))
    x[2] = value
    with pytest.raises(InputError, match=f"{frame.participant_id[2]} has .*{problem}"):
        consortium(tmp_path, frame, x, logs=["x"])


@pytest.mark.parametrize("tested", [[], [2]])
def test_the_only_one_of_a_group_without_a_zero_is_named(tmp_path, rng, tested):
    """That column less the rows' levels varies for this person alone, so its covariances are the person's row."""
    frame = people(rng, (90, 30))
    x = np.exp(rng.normal(size=(len(frame), 100)) + rng.normal(size=(len(frame), 1)))
    x[np.setdiff1d(np.flatnonzero(frame.split == "test"), tested), 0] = 0
    x[np.arange(len(frame)) != 5, 1] = 0  # a column that is set aside must not make its one person stand out
    group = consortium(tmp_path, frame, x, logs=["x"])
    found = dominant_participants([SiteData(group.cohorts[0], group.study)], 5)
    assert [each.participant for each in found] == frame.participant_id[tested].tolist()


def test_the_same_columns_cannot_leave_both_plain_and_logged(tmp_path, rng):
    frame = people(rng)
    x = np.exp(embeddings(rng, frame, 6))
    consortium(tmp_path, frame, {"x": x[:, :3], "plain": x[:, 3:]}, logs=["x"])
    with pytest.raises(InputError, match="same columns"):
        consortium(tmp_path, frame, {"x": x[:, :4], "plain": x[:, 3:]}, logs=["x"])
