"""Consortia in which two harmless-looking releases would differ by one person, or one site."""

import pytest

from fedaudit.disclosure.refusals import Rule
from tests.consortium import consortium, embeddings, people, table

SIZES = (40, 47, 53, 61, 70)


def released(group, node="S0", **wanted):
    group.results = group.run()
    found = [d for entry in group.nodes[node].ledger.entries() for d in entry.disclosures]
    return [d for d in found if all(getattr(d, name) == value for name, value in wanted.items())]


def with_one(frame, column, value, other):
    frame.loc[frame.site == "S0", column] = other
    frame.loc[0, column] = value
    return frame


@pytest.mark.parametrize(
    ("change", "settings", "step"),
    [
        (("split", "test", "train"), {"protocol": "transductive"}, "Combat"),
        (("diagnosis", "patient", "control"), {"harmonizers": {"c": {"fit_on": "control"}}}, "Combat"),
        (("split", "test", "train"), {"harmonizers": {"c": {"empirical_bayes": "none"}}}, "Combat"),
        (("split", "test", "train"), {}, "Residual"),
        (("sex", "F", "M"), {"policies": {"S0": {"min_count": 5}}}, "Residual"),
    ],
    ids=["transductive", "fitted on controls", "age through ComBat", "age through regression", "withheld sex"],
)
@pytest.mark.parametrize("is_lopsided", [False, True])
def test_a_sites_mean_after_a_step_does_not_single_one_person_out(tmp_path, rng, change, settings, step, is_lopsided):
    frame = with_one(people(rng, SIZES), *change) if is_lopsided else people(rng, SIZES)
    group = consortium(tmp_path, frame, embeddings(rng, frame), analyses=["cohort", "projections"], **settings)
    views = [view for disclosure in released(group, release="site") for view in disclosure.views]
    assert any(step in view for view in views) != is_lopsided


def test_age_by_diagnosis_is_withheld_when_site_rows_would_leave_one_person(tmp_path, rng):
    frame = people(rng, (12, 12, 12, 30, 12, 30))
    frame["diagnosis"] = ["patient" if place < 36 or place == 38 else "control" for place in frame.index]
    group = consortium(tmp_path, frame, embeddings(rng, frame), analyses=["cohort"], harmonizers={})
    assert not released(group, "S3", rows="all, patient")
    assert len(table(group.results, "cohort", by="site", variable="age")) == 6


@pytest.mark.parametrize(("folds", "expected"), [(None, True), (3, False)])
def test_folds_do_not_give_the_covariance_of_one_fold(tmp_path, rng, folds, expected):
    frame = people(rng, (30, 30, 30, 30))
    group = consortium(
        tmp_path, frame, embeddings(rng, frame, 5), analyses=["classifiers"], harmonizers={}, folds=folds
    )
    assert bool(released(group, statistic="class_scatter", release="site")) == expected


def test_a_reference_among_three_nodes_needs_the_others_consent(tmp_path, rng):
    frame = people(rng, SIZES[:3])
    settings = {"harmonizers": {"c": {"reference": "S0"}}, "policies": {"S0": {"allow_full_width": True}}}
    group = consortium(tmp_path, frame, embeddings(rng, frame), analyses=["cohort"], **settings)
    assert not released(group, statistic="sums")
    assert (Rule.COVERS_LIMIT, ("S1", "S2")) in [(note.reason, note.sites) for note in group.results.coded_notes]
