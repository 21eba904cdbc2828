"""A change at one site is put to the operator of the people whom it can show, and before the run."""

from dataclasses import replace
from functools import partial

import pytest

from fedaudit.config.policy import Policy
from fedaudit.disclosure.history import Change, ConsentNeeded, History
from fedaudit.errors import FederationError
from fedaudit.site.node import SiteNode
from tests.consortium import consortium
from tests.disclosure.test_history import FRAME, LIGHT, X, changes_in, code_in, consent, first_statistic

FOUR = FRAME[FRAME.site != "S4"]


def started(folder, frame, optional=(), **settings):
    """A consortium whose operators have consented to all that they were asked, and what each was asked."""
    made = consortium(folder / "never run", frame, X[frame.index], **LIGHT | settings)
    roster = {name: node.model_copy(update={"optional": name in optional}) for name, node in made.study.nodes.items()}
    study = made.study.model_copy(update={"nodes": roster})
    nodes = {}
    asked = {}
    for name, cohort in zip(study.sites, made.cohorts, strict=True):
        policy = Policy(allow_wide=True, **settings.get("policy", {}), **settings.get("policies", {}).get(name, {}))
        start = partial(SiteNode, name, study, policy, made.nodes[name].key, folder / name, [cohort])
        try:
            nodes[name] = start()
        except ConsentNeeded as stop:
            asked[name] = changes_in(stop)
            consent(folder / name, code_in(stop))
            nodes[name] = start()
    return replace(made, study=study, nodes=nodes), asked


def with_two_test_patients(frame):
    """S0 then has a small cell, which S1 covers, as the smallest other site."""
    test_patients = frame.index[(frame.site == "S0") & (frame.split == "test") & (frame.diagnosis == "patient")]
    return frame.drop(index=test_patients[2:])


def test_only_the_site_whose_people_change_is_asked(tmp_path):
    first_statistic(started(tmp_path, FRAME)[0])
    made, asked = started(tmp_path, FRAME.drop(index=3))
    assert asked == {"S0": {Change.PEOPLE}} and first_statistic(made) == []


def test_an_optional_newcomer_is_asked_and_the_others_are_not(tmp_path):
    first_statistic(started(tmp_path, FOUR)[0])
    made, asked = started(tmp_path, FRAME, optional=["S4"])
    assert asked == {"S4": {Change.ALONE}} and first_statistic(made) == []
    made, asked = started(tmp_path, FOUR)
    assert not asked and first_statistic(made) == [], "it has accepted that it may leave, too"


@pytest.mark.parametrize(("first", "second"), [(FOUR, FRAME), (FRAME, FOUR)], ids=["joins", "leaves"])
def test_for_a_site_that_is_not_optional_the_others_are_asked_before_the_run(tmp_path, first, second):
    first_statistic(started(tmp_path, first)[0])
    made, asked = started(tmp_path, second)
    assert asked == {site: {Change.SITES} for site in FOUR.site} and first_statistic(made) == []


def test_an_optional_node_may_be_away(tmp_path):
    settings = {"optional": ["S4"], "policy": {"min_nodes": 4}}
    first_statistic(started(tmp_path, FRAME, **settings)[0])
    made, asked = started(tmp_path, FRAME, **settings)
    assert not asked and made.run(absent=["S4"]).n_participants == len(FOUR)


def test_calling_an_absent_node_optional_does_not_stand_in_for_its_consent(tmp_path):
    first_statistic(started(tmp_path, FRAME, policy={"min_nodes": 4})[0])
    made, _ = started(tmp_path, FRAME, optional=["S4"], policy={"min_nodes": 4})
    with pytest.raises(FederationError):
        made.run(absent=["S4"])
    assert changes_in(made.nodes["S0"].node.error) == {Change.SITES}


def test_nodes_that_too_few_others_hide_are_asked_like_optional_ones(tmp_path):
    _, asked = started(tmp_path, FRAME, optional=["S2", "S3", "S4"])
    assert asked == {site: {Change.ALONE} for site in FRAME.site}


def test_a_site_with_a_small_group_is_asked_when_the_roster_changes(tmp_path):
    first_statistic(started(tmp_path, with_two_test_patients(FOUR))[0])
    made, asked = started(tmp_path, with_two_test_patients(FRAME), optional=["S4"])
    assert asked == {"S0": {Change.CELLS}, "S4": {Change.ALONE}} and first_statistic(made) == []


def test_a_change_that_moves_the_cover_of_a_small_group_is_asked_where_it_is_made(tmp_path):
    """S2 shrinks below S1, and covers in its place. S1's patients, now released, leave S0's two in the old sum."""
    frame = with_two_test_patients(FRAME)
    before, _ = started(tmp_path, frame)
    first_statistic(before)
    leaving = frame.index[(frame.site == "S2") & (frame.split == "test")][:6]
    made, asked = started(tmp_path, frame.drop(index=leaving))
    assert asked == {"S2": {Change.PEOPLE, Change.CELLS}} and first_statistic(made) == []
    then, now = (group.nodes["S1"].gate.plan.cells["test"].sites["S1"] for group in (before, made))
    assert now > then


def test_a_cover_that_falls_away_unforeseen_still_stops_the_node(tmp_path):
    """S0 lowers its min_cell, so that nobody's head counts or roster tell of the change."""
    frame = with_two_test_patients(FRAME)
    first_statistic(started(tmp_path, frame)[0])
    made, asked = started(tmp_path, frame, policies={"S0": {"min_cell": 2}})
    assert not asked
    with pytest.raises(FederationError):
        first_statistic(made)
    assert changes_in(made.nodes["S1"].node.error) == {Change.CELLS}


def test_a_run_is_no_difference_from_itself(tmp_path):
    frame = with_two_test_patients(FRAME)
    made, _ = started(tmp_path, frame, optional=["S4"], analyses=["leakage"])
    first_statistic(made)
    for name, cohort in zip(made.study.sites, made.cohorts, strict=True):
        assert not History(tmp_path / name, made.study, [cohort], 5).differences(made.nodes[name].gate.plan)
