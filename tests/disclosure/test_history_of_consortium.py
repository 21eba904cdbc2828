"""A change at one site is put to the operator of the people whom it can show, and before the run."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from fedaudit.config.policy import Policy
from fedaudit.disclosure.cells import Grain
from fedaudit.disclosure.history import Change, ConsentNeeded, History
from fedaudit.errors import FederationError
from fedaudit.inputs.cohort import assemble
from fedaudit.site.node import SiteNode
from tests.consortium import consortium
from tests.disclosure.test_history import FRAME, LIGHT, X, changes_in, code_in, consent, first_statistic

FOUR = FRAME[FRAME.site != "S4"]


def started(folder, frame, optional=(), features=("x",), **settings):
    """A consortium whose operators have consented to all that they were asked, and what each was asked."""
    made = consortium(folder / "never run", frame, dict.fromkeys(features, X[frame.index]), **LIGHT | settings)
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


def test_a_change_that_moves_the_cover_of_a_small_group_is_asked_there_and_at_that_group(tmp_path):
    """S2 shrinks below S1, and covers in its place. S1's patients, now released, leave S0's two in the old sum."""
    frame = with_two_test_patients(FRAME)
    before, _ = started(tmp_path, frame)
    first_statistic(before)
    leaving = frame.index[(frame.site == "S2") & (frame.split == "test")][:6]
    made, asked = started(tmp_path, frame.drop(index=leaving))
    assert asked == {"S2": {Change.PEOPLE, Change.CELLS}}
    assert stopped_in_the_plan(made) == {"S0": {Change.CELLS}}
    consent(tmp_path / "S0", code_in(made.nodes["S0"].node.error))
    made, asked = started(tmp_path, frame.drop(index=leaving))
    assert not asked and first_statistic(made) == []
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


def stopped_in_the_plan(made, absent=()):
    """What each node is asked once it has the plan of a run without these nodes."""
    with pytest.raises(FederationError):
        made.run(absent=list(absent))
    errors = {name: node.node.error for name, node in made.nodes.items()}
    return {name: changes_in(error) for name, error in errors.items() if isinstance(error, ConsentNeeded)}


def test_nodes_that_never_come_hide_nobody(tmp_path):
    """S3 is on the roster and not optional. It stays away, so only S0 and S1 are in every run."""
    settings = {"optional": ["S2", "S4"], "policy": {"min_nodes": 3}}
    started(tmp_path, FRAME, **settings)[0].run(absent=["S3"])
    started(tmp_path, FRAME, **settings)[0].run(absent=["S3", "S4"])
    made, asked = started(tmp_path, FRAME, **settings)
    assert not asked and stopped_in_the_plan(made, ["S2", "S3"]) == {"S0": {Change.ALONE}, "S1": {Change.ALONE}}


@pytest.mark.parametrize("level", [("diagnosis", "patient"), ("sex", "F")], ids=lambda level: level[1])
def test_a_site_is_asked_if_only_optional_ones_hide_a_group_of_it(tmp_path, level):
    variable, value = level
    frame = FRAME[~(FRAME.site.isin(["S1", "S2"]) & (FRAME[variable] == value))]
    first_statistic(started(tmp_path, frame, optional=["S3", "S4"])[0])
    made, asked = started(tmp_path, frame[~frame.site.isin(["S3", "S4"])])
    assert asked == {"S0": {Change.ALONE}} and first_statistic(made) == []


def test_sites_are_asked_if_only_optional_ones_bring_a_group_up_to_min_cell(tmp_path):
    """S0, S1 and S2 have one woman each. Runs with S3, with S4 and with both give the sum of those three."""
    women = FRAME[(FRAME.sex == "F") & FRAME.site.isin(["S0", "S1", "S2"])]
    frame = FRAME.drop(index=women.index[women.site.duplicated()])
    first_statistic(started(tmp_path, frame, optional=["S3", "S4"])[0])
    _, asked = started(tmp_path, frame[frame.site != "S4"], optional=["S3"])
    assert asked == {site: {Change.ALONE} for site in ("S0", "S1", "S2")}


def test_a_strict_site_is_asked_if_those_who_shared_its_limit_are_away(tmp_path):
    """S2 and S3 release their own sums in full in the first run. The second run's total, less those, is S4's."""
    loose = {site: {"allow_full_width": True} for site in FOUR.site}
    settings = {"optional": ["S0", "S1"], "policy": {"min_nodes": 3}, "policies": loose}
    first, _ = started(tmp_path, FRAME, **settings)
    first_statistic(first)
    limits = first.nodes["S4"].gate.plan.limits
    assert [site for site, limit in limits.items() if limit.width == 20] == ["S0", "S1", "S4"]
    made, asked = started(tmp_path, FRAME, **settings)
    assert not asked and stopped_in_the_plan(made, ["S0", "S1"]) == {"S4": {Change.ALONE}}


def test_a_site_with_a_small_group_is_asked_if_its_cover_is_away(tmp_path):
    """S1's patients follow by difference, and leave S0's two in the first run's sum."""
    frame = with_two_test_patients(FRAME)
    first_statistic(started(tmp_path, frame, policy={"min_nodes": 4})[0])
    made, _ = started(tmp_path, frame, policy={"min_nodes": 4})
    asked = stopped_in_the_plan(made, ["S1"])
    assert asked.pop("S0") == {Change.SITES, Change.CELLS}
    assert all(changes == {Change.SITES} for changes in asked.values())


def test_consent_on_behalf_of_a_site_does_not_hold_for_a_later_feature_set(tmp_path):
    first_statistic(started(tmp_path, FOUR)[0])
    first_statistic(started(tmp_path, FRAME)[0])
    assert not started(tmp_path, FOUR)[1]
    made, asked = started(tmp_path, FRAME, features=["x", "y"])
    assert not asked and first_statistic(made) == []
    assert started(tmp_path, FOUR, features=["x", "y"])[1] == {site: {Change.SITES} for site in FOUR.site}


def test_an_optional_node_is_asked_again_for_a_small_group_that_is_new(tmp_path):
    """A new variable parts one person from the rest, as another did before."""
    first, second = FRAME.index[FRAME.site == "S4"][:2]
    frame = FRAME.assign(hand=np.where(FRAME.index == first, "left", "right"))
    first_statistic(started(tmp_path, frame, optional=["S4"])[0])
    frame = frame.assign(drug=np.where(FRAME.index == second, "yes", "no"))
    assert started(tmp_path, frame, optional=["S4"])[1] == {"S4": {Change.ALONE}}


def test_an_optional_node_is_asked_even_if_it_brings_nobody(tmp_path):
    """The others take its hello for its consent, also to their earlier runs with its people."""
    made, _ = started(tmp_path, FRAME, optional=["S4"])
    nobody = assemble(made.study, "S4", [], made.cohorts[4].features)
    (difference,) = History(tmp_path / "elsewhere", made.study, [nobody], 5).differences()
    assert (difference.change, difference.smallest) == (Change.ALONE, None)


def test_the_coordinators_own_node_covers_nobody(tmp_path):
    """S1 is the smallest other site, but the coordinator can subtract its patients and would be left with S0's two."""
    made, _ = started(tmp_path, with_two_test_patients(FRAME), at_coordinator="S1")
    first_statistic(made)
    grains = made.nodes["S0"].gate.plan.cells["test"].sites
    assert [site for site, grain in grains.items() if grain is Grain.WHOLE] == ["S0", "S2"]


def test_the_coordinators_own_people_bring_no_group_up_to_min_cell_between_runs(tmp_path):
    """S0, S1 and S2 have one woman each. Once S4 goes, the coordinator can subtract both its women and S3's."""
    women = FRAME[(FRAME.sex == "F") & FRAME.site.isin(["S0", "S1", "S2"])]
    frame = FRAME.drop(index=women.index[women.site.duplicated()])
    first_statistic(started(tmp_path, frame, optional=["S4"], at_coordinator="S3")[0])
    _, asked = started(tmp_path, frame[frame.site != "S4"], at_coordinator="S3")
    assert all(Change.ALONE in asked.get(site, ()) for site in ("S0", "S1", "S2"))
