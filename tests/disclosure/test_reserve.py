"""The reserve of ``blend`` is as safe as a cell, and its pooled part can silence no site."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedaudit.config.study import Study
from fedaudit.disclosure.dominance import dominant_participants
from fedaudit.disclosure.refusals import Rule
from fedaudit.disclosure.releases import Scope, list_of_releases
from fedaudit.disclosure.rules import judge
from fedaudit.federation.federation import Refusal
from fedaudit.harmonizers.blend import Blend
from fedaudit.inputs.cohort import assemble
from fedaudit.inputs.participants import Participant
from fedaudit.inputs.reserve import is_sure_to_have_reserve, reserved
from fedaudit.protocol.registry import Release
from fedaudit.protocol.replies import Objection
from fedaudit.protocol.selection import TRAINING_ROWS, disjoint_split
from fedaudit.protocol.site_data import SiteData
from fedaudit.protocol.views import Recipe
from fedaudit.protocol.wire import Malformed
from fedaudit.protocol.work import Work
from fedaudit.site.message_loop import Outcome
from fedaudit.site.outputs import check_outcome
from fedaudit.stats.covariates import CovariateModel
from fedaudit.stats.moments import scatter, sums
from tests.consortium import consortium, embeddings, people
from tests.disclosure.queries import (
    Filler,
    after_combat,
    is_allowed,
    listed,
    of_site,
    pooled,
    reduced,
    refused_by,
    scaled,
    withheld,
)

SIZES = (150, 160, 170, 180, 190)
FULL = Recipe.of("x", 6)
STUDY = {"harmonizers": {"blend": {"method": "blend", "components": 2}}, "analyses": ["projections"]}
DIVISIONS = [{}, {"protocol": "disjoint"}, {"folds": 2}, {"folds": 5}, {"test_fraction": 0}]


def cohort_of(diagnoses, min_cell=5, **study):
    study = Study.model_validate(
        {
            "features": ["x"],
            "variables": {"diagnosis": {"levels": ["a", "b", "c"]}},
            "covariates": [],
            "nodes": {name: {"sites": [name], "key": name} for name in "AB"},
            "harmonizers": STUDY["harmonizers"],
            **study,
        }
    )
    members = [Participant(f"p{n}", {"site": "A", "diagnosis": level}) for n, level in enumerate(diagnoses)]
    return assemble(study, "A", members, {}).held_to(min_cell), study


def after_blend(sd=1, sex=0, directions=None, covariance=(1, 1)):
    zeros = np.zeros(6)
    model = CovariateModel(covariates=("age", "sex"), alpha=zeros, beta=np.array([zeros, zeros + sex]))
    directions = np.eye(6)[:, :2] if directions is None else directions
    numbers = {"mean": zeros, "sd": zeros + sd, "directions": directions, "covariance": np.diag(covariance) * 1.0}
    return FULL.then(Blend(rows=TRAINING_ROWS, model=model, most=2, keeps_covariates=True, **numbers))


@settings(max_examples=60)
@given(
    sizes=st.tuples(st.integers(1, 60), st.integers(0, 30), st.integers(0, 4)),
    min_cell=st.integers(2, 12),
    division=st.sampled_from(DIVISIONS),
)
def test_any_combination_with_the_reserve_rests_on_min_cell_people(sizes, min_cell, division):
    """In each group that other sums can weigh freely, either its reserved people stay or its others do."""
    cohort, study = cohort_of(np.repeat(["a", "b", "c"], sizes).tolist(), min_cell, **division)
    is_reserved = reserved(cohort, study)
    labels = np.column_stack([cohort.parts, cohort.probes, cohort.variables["diagnosis"]])
    staying = 0
    for label in np.unique(labels, axis=0):
        in_group = is_reserved[(labels == label).all(axis=1)]
        staying += min(in_group.sum(), (~in_group).sum())
    assert staying >= max(min_cell, 5) or not is_reserved.any()
    assert is_reserved.any() or not is_sure_to_have_reserve(study, sum(sizes), min_cell)
    assert is_reserved.sum() <= max(min_cell, 5, round(0.1 * sum(sizes)))


@pytest.mark.parametrize("division", DIVISIONS)
def test_the_reserve_neither_trains_nor_scores_the_probe(division):
    cohort, study = cohort_of(["a", "b", "a"] * 40, **division)
    is_reserved = reserved(cohort, study)
    assert disjoint_split(study).harmonize.mask(cohort, study)[is_reserved].all()
    assert sorted(cohort.variables["diagnosis"][is_reserved]) == ["a"] * 8 + ["b"] * 4


def test_other_analyses_and_protocols_keep_the_same_reserve_and_a_study_without_blend_has_none():
    diagnoses = ["a", "b", "a"] * 20
    usual = reserved(*cohort_of(diagnoses))
    assert usual.sum() == 6
    for study in ({"analyses": ["cohort"]}, {"protocol": "disjoint"}, {"final_fit": True}):
        assert np.array_equal(reserved(*cohort_of(diagnoses, **study)), usual)
    assert not reserved(*cohort_of(diagnoses, harmonizers={"combat": {}})).any()


def test_someone_who_dominates_only_the_reserve_is_named(tmp_path, rng):
    frame = people(rng, (200, 60))
    x = rng.normal(size=(len(frame), 6))
    cohort = consortium(tmp_path / "plain", frame, x, **STUDY)
    first = np.flatnonzero(reserved(cohort.cohorts[0], cohort.study))[0]
    x[first] = 5.5
    named = {}
    for name, study in (("blend", STUDY), ("combat", {"analyses": ["projections"]})):
        group = consortium(tmp_path / name, frame, x, **study)
        found = dominant_participants([SiteData(group.cohorts[0], group.study)], 5)
        named[name] = {(each.participant, each.group) for each in found}
    assert named == {"blend": {(frame.participant_id[first], "the reserved")}, "combat": set()}


def test_a_sum_hides_no_site_if_too_few_nodes_have_a_reserve(tmp_path, rng):
    classes = []
    for small in (15, 16):
        frame = people(rng, (60, 60, small))
        frame.loc[frame.site == "S2", "diagnosis"] = "control"
        study = STUDY | {"covariates": [], "policy": {"allow_full_width": True}}
        plan = consortium(tmp_path / str(small), frame, embeddings(rng, frame, 6), **study).connect().plan
        step = after_blend().step
        view = FULL.then(step.model_copy(update={"model": step.model.model_copy(update={"covariates": ()})}))
        classes.append(judge(plan, pooled(plan, sums, view, TRAINING_ROWS)))
    assert classes == [Release.SITE, Release.POOLED]


@pytest.fixture
def men_at_s0(tmp_path, rng):
    frame = people(rng, SIZES)
    frame.loc[frame.site == "S0", "sex"] = "M"
    x = embeddings(rng, frame, 6)
    x[frame.site == "S0", 0] *= 1e-4
    return consortium(tmp_path, frame, x, **STUDY)


def scatter_after(plan, view):
    return pooled(plan, scatter, scaled(view), TRAINING_ROWS)


def test_a_plausible_fit_is_answered(tmp_path, rng):
    frame = people(rng, SIZES)
    rounds = consortium(tmp_path, frame, embeddings(rng, frame, 6), **STUDY).connect()
    (answer,) = rounds.ask([scatter_after(rounds.plan, after_blend())])
    assert answer.values.shape == (21,)


@pytest.mark.parametrize(
    "steered",
    [{"sex": 1e6}, {"sd": 1e6}, {"covariance": (1e-9, 1)}],
    ids=["a huge slope", "a huge SD", "a tiny variance of one score"],
)
def test_sites_that_a_fit_would_shrink_decline_and_cannot_all_be_excused(men_at_s0, steered):
    rounds = men_at_s0.connect()
    request = scatter_after(rounds.plan, after_blend(**steered))
    (answer,) = rounds.ask([request])
    assert isinstance(answer, Refusal) and set(answer.objections.values()) == {Objection.WEIGHT}
    assert {"S1", "S2", "S3", "S4"} <= answer.objections.keys()
    assert refused_by(men_at_s0, rounds, replace(request, excused=tuple(answer.objections))) is Rule.FULL_WIDTH


def test_a_site_that_has_grown_keeps_its_small_reserve():
    cohort, study = cohort_of(["a", "b"] * 90)
    usual = reserved(cohort, study)
    earlier = usual & (usual.cumsum() <= 5)
    assert usual.sum() == 18
    assert reserved(replace(cohort, earlier_reserve=earlier), study).sum() == 5


@pytest.mark.parametrize(("min_cell", "aligned", "leaves"), [(17, 2, False), (18, 2, True), (5, 0, True)])
def test_a_sites_covariance_after_alignment_takes_a_sure_reserve_of_three_people_a_column(
    tmp_path, rng, min_cell, aligned, leaves
):
    """A tenth of 180 people would be enough for six columns, but the reserve can date from a smaller run."""
    frame = people(rng, (180,) * 3)
    study = STUDY | {"harmonizers": {"blend": {"method": "blend", "components": aligned}}, "min_cell": min_cell}
    plan = consortium(tmp_path, frame, embeddings(rng, frame, 6), **study).connect().plan
    request = Filler(plan).request(listed(plan, "class_scatter", "x > Blend > Scale > Linear", rows=TRAINING_ROWS))
    assert request.separately
    assert is_allowed(plan, request) == leaves


def test_a_site_that_lacks_columns_keeps_no_scores_that_the_others_lose(tmp_path, rng):
    """It declines and is excused, so its share would be all of the masked sum in those directions."""
    frame = people(rng, SIZES)
    x = rng.normal(size=(len(frame), 6))
    x[frame.site == "S0", :2] = 0
    group = consortium(tmp_path, frame, x, **STUDY)
    directions = (np.eye(6)[:, :2] + np.eye(6)[:, 2:4]) / np.sqrt(2)
    view = after_blend(directions=directions, covariance=(1e-10, 1e-10))
    squares = []
    for cohort in group.cohorts:
        squares.append(SiteData(cohort, group.study).moments(view, TRAINING_ROWS).times(directions).squares())
    assert (squares[0] < 0.3 * np.sum(squares, axis=0)).all()


def test_a_matrix_that_is_no_covariance_does_not_blind_the_check_of_weight(tmp_path, rng):
    """Its diagonal is next to nothing, and it brings the scores to variances that are not."""
    frame = people(rng, SIZES)
    rounds = consortium(tmp_path, frame, rng.normal(size=(len(frame), 6)), **STUDY).connect()
    step = after_blend().step.model_copy(update={"covariance": np.array([[1e-30, 1], [1, 1e-30]])})
    (answer,) = rounds.ask([scatter_after(rounds.plan, FULL.then(step))])
    assert isinstance(answer, Refusal) and set(answer.objections.values()) == {Objection.WEIGHT}


@pytest.mark.parametrize("method", ["blend", "leace"])
def test_the_first_version_of_the_list_gains_nothing_by_a_later_method(tmp_path, rng, method):
    frame = people(rng)
    x = embeddings(rng, frame, 6)

    def entries(harmonizers, version):
        study = consortium(tmp_path, frame, x, harmonizers=harmonizers).study
        return list_of_releases([Scope(study, {"x": 6}, allow_wide=False)], None, version).keys()

    both = {"combat": {}, "later": {"method": method}}
    assert entries(both, 1) == entries({"combat": {}}, 1)
    assert entries(both, 2) > entries({"combat": {}}, 2)


@pytest.mark.parametrize("steered", [{"sd": 1e-200}, {"covariance": (0, 0)}, {"covariance": (-1, -1)}])
def test_numbers_that_overflow_are_declined_without_an_error(men_at_s0, steered):
    rounds = men_at_s0.connect()
    (answer,) = rounds.ask([scatter_after(rounds.plan, after_blend(**steered))])
    assert isinstance(answer, Refusal) and len(answer.objections) == 5


@pytest.mark.parametrize(
    ("steered", "problem"),
    [
        ({"directions": 1e3 * np.eye(6)[:, :2]}, "orthonormal"),
        ({"directions": np.eye(6)[:, :3], "covariance": (1, 1, 1)}, "more scores"),
    ],
)
def test_directions_cannot_be_stretched_or_padded(men_at_s0, steered, problem):
    with pytest.raises(Malformed, match=problem):
        SiteData(men_at_s0.cohorts[0], men_at_s0.study).moments(after_blend(**steered), TRAINING_ROWS)


@pytest.mark.parametrize(("allow_dominant", "is_hidden"), [(False, True), (True, False)])
def test_a_strict_sites_fit_does_not_depend_on_who_the_women_in_its_reserve_are(
    tmp_path, rng, allow_dominant, is_hidden
):
    """Every part of this site has many women. Its reserve has few, and the scale holds their products with sex."""
    frame = people(rng, SIZES)
    x = embeddings(rng, frame, 6)
    settings = STUDY | {"policy": {"allow_dominant": allow_dominant}}
    first = consortium(tmp_path / "first", frame, x, **settings)
    in_reserve = frame[:150][reserved(first.cohorts[0], first.study)].query("diagnosis == 'control'")
    other = frame.copy()
    other.loc[in_reserve.drop_duplicates("sex").sort_values("sex").index, "sex"] = ["M", "F"]
    means = []
    for group in (first, consortium(tmp_path / "second", other, x, **settings)):
        request = of_site(sums, reduced(after_blend(sex=1), 6), TRAINING_ROWS, "S0")
        means.append(group.connect().ask([request])[0]["S0"].mean)
    assert np.allclose(*means, rtol=0, atol=1e-12) == is_hidden


def test_a_site_with_a_small_test_part_releases_no_sum_of_its_own_after_blend(tmp_path, rng):
    """Its mean after blend holds its test rows' mean, since the site learns from all its people."""
    frame = people(rng, SIZES)
    frame.loc[frame.index[(frame.site == "S0") & (frame.split == "test")][2:], "split"] = "train"
    plan = consortium(tmp_path, frame, embeddings(rng, frame, 6), **STUDY).connect().plan
    request = of_site(sums, reduced(after_blend(), 6), TRAINING_ROWS, "S0")
    assert withheld(plan, request).code is Rule.SMALL_SITE_CELL


def test_the_coordinator_cannot_put_combat_into_the_files_of_blend(men_at_s0):
    outcome = Outcome(results=b"", harmonized={"blend": [after_combat(FULL)]}, views={})
    with pytest.raises(Malformed, match="meant for sharing"):
        check_outcome(outcome, men_at_s0.study, [], None, Work())
