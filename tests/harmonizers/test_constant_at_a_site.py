"""A column that some site filled with one value is set aside, and moves no other value."""

import numpy as np
import pytest

from fedaudit.harmonizers.fits import read_fit
from fedaudit.harmonizers.registry import HARMONIZERS
from tests.consortium import consortium, embeddings, people
from tests.harmonizers.test_plugin import install_shrink, pooled_shrink
from tests.oracles import pooled_combat, training
from tests.site.test_harmonize import apply

WIDTH = 8


def with_filled_columns(rng, frame, x):
    """Two more columns of volumes. S1 has 0 in the first, and only S1 has measured the second."""
    volumes = rng.normal(7400, 600, (len(frame), 2))
    volumes[frame.site == "S1", 0] = 0
    volumes[frame.site != "S1", 1] = -0.1
    return np.column_stack([x, volumes])


def run(out, frame, x, harmonizer=None, **settings):
    harmonizers = {"combat": harmonizer or {}}
    policy = {"allow_full_width": True}
    group = consortium(out, frame, x, policy=policy, analyses=["cohort"], harmonizers=harmonizers, **settings)
    return group, group.run()


@pytest.mark.parametrize(
    ("harmonizer", "options"),
    [
        ({}, {}),
        ({"empirical_bayes": "nonparametric"}, {"parametric": False}),
        ({"mean_only": True}, {"mean_only": True}),
        ({"reference": "S0"}, {"ref_batch": "S0"}),
        ({"reference": "S1"}, {"ref_batch": "S1"}),
    ],
)
def test_the_other_columns_equal_neurocombat_without_it(tmp_path, rng, monkeypatch, harmonizer, options):
    monkeypatch.setattr(np, "int", int, raising=False)  # neuroCombat needs it for a reference site
    frame = people(rng)
    x = embeddings(rng, frame, WIDTH)
    filled = with_filled_columns(rng, frame, x)
    group, results = run(tmp_path, frame, filled, harmonizer, final_fit=True)
    for name, fitted in (("x_combat", training(frame)), ("x_combat_final", np.ones(len(frame), bool))):
        harmonized = group.harmonized(frame, name)
        np.testing.assert_allclose(harmonized[:, WIDTH:], filled[:, WIDTH:], rtol=1e-15)
        np.testing.assert_allclose(harmonized[:, :WIDTH], pooled_combat(x, frame, fitted, **options), atol=1e-6)
    assert "combat_constant_at_sites" in [note.code for note in results.coded_notes]
    assert "f00008 (constant at S1), f00009 (constant at S0, S2, S3)" in group.notes_on_harmonized()[0]


@pytest.mark.parametrize("method", ["covbat", "align"])
def test_a_second_stage_is_as_without_it(tmp_path, rng, method):
    frame = people(rng)
    x = embeddings(rng, frame, WIDTH)
    filled = with_filled_columns(rng, frame, x)
    harmonizer = {"method": method, "components": 4}
    harmonized = run(tmp_path / "a", frame, filled, harmonizer)[0].harmonized(frame)
    without = run(tmp_path / "b", frame, x, harmonizer)[0].harmonized(frame)
    np.testing.assert_allclose(harmonized[:, WIDTH:], filled[:, WIDTH:], rtol=1e-15)
    np.testing.assert_allclose(harmonized[:, :WIDTH], without, atol=1e-6)


def test_a_plug_in_is_as_without_it(tmp_path, rng, monkeypatch):
    install_shrink(tmp_path, monkeypatch)
    HARMONIZERS.load("shrink")
    frame = people(rng)
    x = embeddings(rng, frame, WIDTH)
    filled = with_filled_columns(rng, frame, x)
    harmonized = run(tmp_path / "out", frame, filled, {"method": "shrink"})[0].harmonized(frame)
    np.testing.assert_allclose(harmonized[:, WIDTH:], filled[:, WIDTH:], rtol=1e-15)
    np.testing.assert_allclose(
        harmonized[:, :WIDTH], pooled_shrink(x, frame, training(frame), training(frame)), atol=1e-6
    )


def test_a_count_that_is_constant_by_chance_in_the_training_rows_is_harmonized_at_the_other_sites(tmp_path, rng):
    frame = people(rng)
    counts = rng.poisson(1, len(frame)).astype(float)
    counts[(frame.site == "S0") & training(frame)] = 0
    group, _ = run(tmp_path, frame, np.column_stack([embeddings(rng, frame, WIDTH), counts]), final_fit=True)
    is_unchanged = group.harmonized(frame)[:, WIDTH] == counts
    assert (is_unchanged == (frame.site == "S0")).all()
    assert (group.harmonized(frame, "x_combat_final")[:, WIDTH] != counts).all()
    assert "learnt from: f00008 at S0." in group.notes_on_harmonized()[0]


@pytest.mark.parametrize("method", ["combat", "covbat"])
def test_a_site_that_has_filled_every_column_does_not_stop_the_run(tmp_path, rng, method):
    frame = people(rng)
    x = embeddings(rng, frame, WIDTH)
    x[frame.site == "S1"] = 0
    group, results = run(tmp_path, frame, x, {"method": method})
    assert "combat_constant_at_sites" in [note.code for note in results.coded_notes]
    if method == "combat":
        np.testing.assert_allclose(group.harmonized(frame), x, atol=1e-15)
    else:
        assert "not_computed" in [note.code for note in results.coded_notes]


@pytest.mark.parametrize("method", ["combat", "covbat", "align"])
def test_the_value_that_a_new_site_filled_in_moves_nothing(tmp_path, rng, method):
    frame = people(rng, (40, 47, 53, 61))
    x = embeddings(rng, frame, WIDTH)
    is_new = (frame.site == "S3").to_numpy()
    run(tmp_path / "out", frame[~is_new], x[~is_new], {"method": method})
    fit = tmp_path / "out/node-0/fits/x_combat.npz"
    enrolled = tmp_path / "enrolled.npz"
    others = []
    for value in (0, 5000):
        filled = x[is_new]
        filled[:, 0] = value
        harmonized = apply(tmp_path, fit, frame[is_new], filled, "--enrol", enrolled)
        assert (harmonized[:, 0] == value).all()
        assert "S3" in read_fit(enrolled).local
        np.testing.assert_allclose(apply(tmp_path, enrolled, frame[is_new], filled), harmonized, atol=1e-12)
        others.append(harmonized[:, 1:])
    np.testing.assert_allclose(others[0], others[1], atol=1e-9)
    assert np.abs(others[0] - x[is_new, 1:]).max() > 0.1
