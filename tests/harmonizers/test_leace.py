"""LEACE against its definition on the pooled rows, and under policies."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import orth, sqrtm

from fedaudit.harmonizers.leace import eraser
from fedaudit.harmonizers.study import harmonized
from fedaudit.protocol.selection import TRAINING_ROWS
from fedaudit.protocol.site_data import SiteData
from fedaudit.protocol.wire import Malformed
from tests.consortium import consortium, embeddings, people
from tests.disclosure.queries import Filler, is_allowed
from tests.disclosure.runs import disclosures
from tests.oracles import training

STUDY = {"harmonizers": {"leace": {"method": "leace"}}, "analyses": ["cohort"]}
OPEN = {"allow_full_width": True}


def pooled_leace(x, frame, is_fitted):
    """x − W⁺ P W (x − μ), where W whitens and P projects onto the whitened covariances with the site's indicators."""
    indicators = pd.get_dummies(frame.site[is_fitted]).to_numpy(float)
    deviations = x[is_fitted] - x[is_fitted].mean(axis=0)
    colour = sqrtm(deviations.T @ deviations)
    whiten = np.linalg.inv(colour)
    basis = orth(whiten @ deviations.T @ indicators, rcond=1e-9)
    return x - (x - x[is_fitted].mean(axis=0)) @ (colour @ basis @ basis.T @ whiten).T


def test_it_equals_the_definition(tmp_path, rng):
    frame = people(rng)
    x = embeddings(rng, frame) * rng.uniform(0.1, 10, 30)
    group = consortium(tmp_path, frame, x, policy=OPEN, covariates=[], **STUDY)
    results = group.run()
    np.testing.assert_allclose(group.harmonized(frame, "x_leace"), pooled_leace(x, frame, training(frame)), atol=1e-7)
    assert "leace_approximate" not in {note.code for note in results.coded_notes}


def test_wide_features_get_equal_means_without_a_whole_covariance(tmp_path, rng):
    frame = people(rng)
    group = consortium(tmp_path, frame, embeddings(rng, frame, 2001), policy=OPEN, covariates=[], components=3, **STUDY)
    results = group.run()
    is_fitted = training(frame)
    means = pd.DataFrame(group.harmonized(frame, "x_leace")[is_fitted]).groupby(frame.site[is_fitted].to_numpy()).mean()
    assert np.ptp(means.to_numpy(), axis=0).max() < 1e-8
    assert "scatter" not in {disclosure.statistic for disclosure in disclosures(group)}
    assert "leace_approximate" in {note.code for note in results.coded_notes}


def test_age_is_not_erased_where_sites_differ_in_it(tmp_path, rng):
    frame = people(rng, (150,) * 4)
    frame["age"] += 30 * (frame.site == "S0")
    x = rng.normal(size=(len(frame), 12))
    x[:, 0] += 0.2 * frame.age
    x[:, 1:4] += 3 * pd.get_dummies(frame.site).to_numpy()[:, 1:]
    group = consortium(tmp_path, frame, x, policy=OPEN, **STUDY)
    group.run()
    assert np.polyfit(frame.age, group.harmonized(frame, "x_leace")[:, 0], 1)[0] == pytest.approx(0.2, abs=0.02)


@settings(max_examples=25)
@given(seed=st.integers(0, 2**32), sites=st.integers(2, 9), width=st.integers(3, 12), kept=st.integers(1, 3))
def test_any_covariance_gives_a_projection_that_makes_the_means_equal(seed, sites, width, kept):
    rng = np.random.default_rng(seed)
    means = rng.normal(size=(sites, width))
    u, v = eraser(means, orth(rng.normal(size=(width, kept))), rng.uniform(1, 9, kept), rest=0.5)
    erase = np.eye(width) - u @ v
    np.testing.assert_allclose(np.ptp(means @ erase, axis=0), 0, atol=1e-8)
    np.testing.assert_allclose(erase @ erase, erase, atol=1e-8)
    assert len(v) == min(sites - 1, width)


def test_one_site_without_allow_full_width_withholds_it_and_no_mean_leaves(tmp_path, rng):
    frame = people(rng)
    policies = {"S2": {"allow_full_width": False}}
    group = consortium(tmp_path, frame, embeddings(rng, frame), policy=OPEN, policies=policies, **STUDY)
    results = group.run()
    (note,) = [note for note in results.coded_notes if "LEACE's map" in note.text]
    assert note.reason in ("full_width", "covers_limit") and "S2" in note.text
    assert not list(tmp_path.glob("*/*/x_leace.*"))
    for node in group.nodes:
        assert all(not each.views or each.release == "pooled" for each in disclosures(group, node))


def test_a_made_up_map_brings_no_further_columns_of_a_sites_mean(tmp_path, rng):
    frame = people(rng)
    x = embeddings(rng, frame)
    study = STUDY | {"analyses": ["projections"]}
    for name, policy in (("open", OPEN), ("closed", {})):
        plan = consortium(tmp_path / name, frame, x, policy=policy, **study).connect().plan
        entries = [entry for entry in plan.releases.values() if entry.separately and entry.statistic.name == "sums"]
        after_map = [entry for entry in entries if "Leace" in entry.query.view.describe()]
        assert any(is_allowed(plan, Filler(plan).request(entry)) for entry in after_map) == (name == "open")


def test_it_cannot_be_padded_into_any_map(tmp_path, rng):
    frame = people(rng)
    group = consortium(tmp_path, frame, embeddings(rng, frame, 6), policy=OPEN, **STUDY)
    view = group.compute(lambda federation: harmonized(federation, "x", "leace"))
    padded = view.parent.then(view.step.model_copy(update={"to_gaps": np.eye(6), "from_gaps": np.eye(6)}))
    with pytest.raises(Malformed, match="more directions"):
        SiteData(group.cohorts[0], group.study).moments(padded, TRAINING_ROWS)
