"""A person of leverage near 1 is a moment. Their node finds them before anything leaves."""

import numpy as np
import pytest

from fedaudit.disclosure.dominance import dominant_participants, outweighs_consortium
from fedaudit.disclosure.refusals import Rule
from fedaudit.errors import PolicyError
from fedaudit.protocol.design import Design
from fedaudit.protocol.registry import Request
from fedaudit.protocol.selection import TEST_ROWS, TRAINING_ROWS
from fedaudit.protocol.site_data import SiteData
from fedaudit.protocol.views import Recipe
from fedaudit.stats.covariates import Regression, within_site_products
from tests.consortium import consortium, embeddings, people
from tests.disclosure.queries import refused_by
from tests.disclosure.runs import ledger_file

PERSON = "sub-P00000X"


def an_age_of_999(frame, x):
    frame.loc[0, "age"] = 999
    return {}


def a_column_that_is_zero_for_all_others(frame, x):
    x[:, 3] = frame.index == 0
    return {}


def a_row_that_is_far_larger(frame, x):
    x[0] *= 20
    return {}


def knots_around_the_oldest(frame, x):
    frame.loc[0, "age"] = 63
    return {"harmonizers": {"combat": {"knots": {"age": [60.5, 61, 62, 62.5]}}}}


def two_columns_that_are_equal_for_all_others(frame, x):
    x[1:, 3] = x[1:, 4]
    return {}


def a_column_that_is_zero_for_all_other_controls(frame, x):
    x[(frame.diagnosis == "control") & (frame.index > 0), 3] = 0
    return {}


def two_covariates_that_agree_for_all_others(frame, x):
    frame["handedness"] = np.where((frame.sex == "F") != (frame.index == 0), "left", "right")
    return {}


CASES = [
    an_age_of_999,
    a_column_that_is_zero_for_all_others,
    a_row_that_is_far_larger,
    knots_around_the_oldest,
    two_columns_that_are_equal_for_all_others,
    a_column_that_is_zero_for_all_other_controls,
    two_covariates_that_agree_for_all_others,
]


def spoilt(folder, rng, spoil, **policy):
    frame = people(rng)
    x = embeddings(rng, frame, 6)
    settings = spoil(frame, x)
    return consortium(folder, frame, x, policy=policy, **settings)


@pytest.mark.parametrize("spoil", CASES)
def test_a_new_site_file_stops_the_node_and_names_the_person(tmp_path, rng, spoil):
    with pytest.raises(PolicyError, match=f"Participant {PERSON} holds"):
        spoilt(tmp_path, rng, spoil, allow_dominant=False)
    assert not list(tmp_path.glob("*/ledger.jsonl"))


@pytest.mark.parametrize("spoil", CASES)
@pytest.mark.parametrize("allow_dominant", [None, True])
def test_other_site_files_warn_the_operator_alone(tmp_path, rng, spoil, allow_dominant):
    group = spoilt(tmp_path, rng, spoil, allow_dominant=allow_dominant)
    assert any(PERSON in note for note in group.nodes["S0"].notes)
    assert not any("holds" in note for note in group.nodes["S1"].notes)
    group.connect()
    assert PERSON not in ledger_file(group).read_text()
    assert not any(PERSON.encode() in reply for reply in group.sent["S0"])


def test_knots_that_are_not_the_studys_are_refused(tmp_path, rng):
    frame = people(rng)
    group = consortium(tmp_path, frame, embeddings(rng, frame, 6))
    rounds = group.connect()
    query = Regression(view=Recipe.of("x", 6), rows=TRAINING_ROWS, covariates=("age", "sex"))
    assert rounds.ask([Request(within_site_products, query, rounds.plan.members)])
    crafted = query.model_copy(update={"splines": ((0, (59.0, 59.5, 59.9)),)})
    request = Request(within_site_products, crafted, rounds.plan.members)
    assert refused_by(group, rounds, request) is Rule.NOT_LISTED


@pytest.mark.parametrize(("sizes", "width"), [((9,) * 20, 3000), ((30,) * 20, 100), ((300,) * 3, 10)])
def test_chance_alone_stops_nobody(tmp_path, rng, sizes, width):
    frame = people(rng, sizes)
    frame["age"] = rng.normal(40, 10, len(frame))
    group = consortium(tmp_path, frame, rng.normal(size=(len(frame), width)))
    assert not dominant_participants([SiteData(cohort, group.study) for cohort in group.cohorts], min_cell=5)


def test_the_share_is_what_the_sum_of_squares_loses_without_the_person(tmp_path, rng):
    group = spoilt(tmp_path, rng, an_age_of_999)
    cohort = group.cohorts[0]
    (found,) = dominant_participants([SiteData(cohort, group.study)], min_cell=5)
    ages = cohort.variables["age"][(cohort.parts == "train") & (cohort.variables["diagnosis"] == "control")]
    assert found.group == "the control train"
    assert found.share == pytest.approx(1 - (len(ages) - 1) * np.var(ages[1:]) / (len(ages) * np.var(ages)))


def test_someone_who_stands_out_among_the_test_patients_alone_does_not_stop_a_fit_on_the_training_rows(tmp_path, rng):
    frame = people(rng)
    is_test_patient = (frame.split == "test") & (frame.diagnosis == "patient")
    frame.loc[is_test_patient, "age"] = 30
    frame.loc[frame.index[is_test_patient][0], "age"] = 50
    group = consortium(tmp_path, frame, embeddings(rng, frame, 6))
    data, age = SiteData(group.cohorts[0], group.study), Design(("age",))
    assert outweighs_consortium(data, age, [TEST_ROWS.where("patient")], people=60)
    assert not outweighs_consortium(data, age, [TRAINING_ROWS], people=60)


def test_someone_who_stands_out_at_the_site_is_found_although_each_fold_is_too_small_to_show_it(tmp_path, rng):
    frame = people(rng, (20, 47, 53, 61)).drop(columns="split")
    frame.loc[0, "age"] = 999
    group = consortium(tmp_path, frame, embeddings(rng, frame, 6), folds=5, policy={"min_cell": 3})
    data = SiteData(group.cohorts[0], group.study)
    assert outweighs_consortium(data, Design(("age",)), [TRAINING_ROWS], people=36)
