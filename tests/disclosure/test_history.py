"""Differences between runs need the operator's consent."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from fedaudit.disclosure import history
from fedaudit.disclosure.history import Change, ConsentNeeded
from fedaudit.disclosure.ledger import Ledger, read_ledger
from fedaudit.disclosure.refusals import Rule
from fedaudit.errors import FederationError, InputError, PolicyError
from tests.consortium import consortium, embeddings, one, people

FRAME = people(np.random.default_rng(0), (60, 66, 72, 78, 84))
X = embeddings(np.random.default_rng(1), FRAME, 8)
LIGHT = {"analyses": ["permanova"], "harmonizers": {}, "covariates": []}


def group(folder, frame=FRAME, x=X, **settings):
    return consortium(folder, frame, x[frame.index], **LIGHT | settings)


def first_statistic(made):
    """As little of a run as puts it on record."""
    return made.connect().ask([])


def changed(rows, column, value):
    frame = FRAME.copy()
    frame.loc[rows, column] = value
    return frame


def consent(folder, code):
    return history.consent(folder, code, Ledger(folder / "ledger.jsonl"))


def changes_in(error):
    return {difference.change for difference in error.differences}


def code_in(error):
    return re.search(r"consent SITE (\w+)", str(error))[1]


@pytest.mark.parametrize(
    ("second", "change"),
    [
        ({"frame": FRAME.drop(index=3)}, Change.PEOPLE),
        ({"frame": changed(3, "age", 50.0)}, Change.VALUES),
        ({"frame": changed(3, "diagnosis", "control")}, Change.VALUES),
        ({"frame": changed(3, "split", "test")}, Change.SPLIT),
        ({"x": X + (np.arange(len(X)) == 3)[:, None]}, Change.VALUES),
        ({"protocol": "disjoint"}, Change.SPLIT),
        ({"target": "sex"}, Change.TARGET),
    ],
)
def test_a_change_stops_the_node_before_it_dials(tmp_path, second, change):
    first_statistic(group(tmp_path))
    before = (tmp_path / "node-0/ledger.jsonl").read_bytes()
    with pytest.raises(ConsentNeeded) as caught:
        group(tmp_path, **second)
    assert change in changes_in(caught.value)
    assert (tmp_path / "node-0/ledger.jsonl").read_bytes() == before


@pytest.mark.parametrize(
    ("second", "told", "smallest"),
    [
        ({"frame": FRAME.drop(index=range(6))}, "left out 6 participants", 1),
        ({"frame": FRAME.drop(index=range(2, 60, 12))}, "left out 5 participants", 5),
        ({"frame": FRAME.drop(index=[0, 4, 12, 16, 24, 28, 36])}, "left out 7 participants", 3),
        ({"x": X + (np.arange(len(X)) < 30)[:, None]}, "x has changed for 30 participants", 2),
        ({"frame": changed(3, "age", 50.0)}, "age has changed for 1 participant", 1),
    ],
    ids=["six of any kind", "all female test controls", "seven of ten", "half the scans", "one age"],
)
def test_the_operator_is_told_how_many_have_changed_and_the_smallest_group(tmp_path, second, told, smallest):
    first_statistic(group(tmp_path))
    with pytest.raises(ConsentNeeded, match=told) as caught:
        group(tmp_path, **second)
    assert min(difference.smallest for difference in caught.value.differences) == smallest


def test_logarithms_of_what_has_left_as_it_is(tmp_path):
    first_statistic(group(tmp_path, x=np.exp(X / 4)))
    with pytest.raises(ConsentNeeded) as caught:
        group(tmp_path, x=np.exp(X / 4), logs=["x"])
    assert changes_in(caught.value) == {Change.LOGS}


def test_another_seed(tmp_path):
    frame = FRAME.drop(columns="split")
    first_statistic(group(tmp_path, frame))
    first_statistic(group(tmp_path, frame))
    with pytest.raises(ConsentNeeded) as caught:
        group(tmp_path, frame, seed=1)
    assert changes_in(caught.value) == {Change.SPLIT}


def test_head_counts_alone_are_a_run_too(tmp_path):
    group(tmp_path).connect()
    with pytest.raises(ConsentNeeded):
        group(tmp_path, FRAME.drop(index=3))


@pytest.mark.parametrize(
    "second",
    [{}, {"analyses": ["cohort", "leakage"]}, {"x": np.tanh(X)}],
    ids=["the same", "other analyses", "everyone's features"],
)
def test_what_needs_no_consent(tmp_path, second):
    first_statistic(group(tmp_path))
    assert first_statistic(group(tmp_path, **second)) == []


def test_consent_covers_one_difference_and_no_other(tmp_path):
    first_statistic(group(tmp_path))
    with pytest.raises(ConsentNeeded) as caught:
        group(tmp_path, FRAME.drop(index=3))
    with pytest.raises(InputError, match=code_in(caught.value)):
        consent(tmp_path / "node-0", "00000000")
    assert "1 participant" in consent(tmp_path / "node-0", code_in(caught.value).lower())[0]
    assert group(tmp_path, FRAME.drop(index=3)).run().n_participants == len(FRAME) - 1
    group(tmp_path)  # the same difference, the other way round
    with pytest.raises(ConsentNeeded):
        group(tmp_path, FRAME.drop(index=4))


def test_the_same_sums_without_a_node_that_dropped_out(tmp_path):
    made = group(tmp_path, policy={"min_nodes": 4})
    first_statistic(made)
    with pytest.raises(FederationError, match="S0, S1, S2, S3 stopped: its operator must first consent"):
        made.run(absent=["S4"])
    assert changes_in(made.nodes["S0"].node.error) == {Change.SITES}
    assert "S4" in read_ledger(tmp_path / "node-0/ledger.jsonl")[-1].note
    for number in range(4):
        consent(tmp_path / f"node-{number}", code_in(made.nodes[f"S{number}"].node.error))
    made.restart()
    ours, alone = made.run(absent=["S4"]), group(tmp_path / "alone", FRAME[FRAME.site != "S4"]).run()
    pd.testing.assert_frame_equal(pd.DataFrame(ours.tables["permanova"]), pd.DataFrame(alone.tables["permanova"]))
    assert one(ours, "permanova", term="site", rows="all", adjusted_for="none").df == 3


@pytest.mark.parametrize(("policy", "rule"), [({}, Rule.ROSTER_INCOMPLETE), ({"min_nodes": 5}, Rule.MIN_NODES)])
def test_going_without_a_node_needs_every_policy(tmp_path, policy, rule):
    made = group(tmp_path, policy={"min_nodes": 3}, policies={"S0": {"min_nodes": None, **policy}})
    with pytest.raises(PolicyError, match="S0 stopped"):
        made.run(absent=["S4"])
    (entry,) = read_ledger(tmp_path / "node-0/ledger.jsonl")
    assert entry.message == "failure" and made.nodes["S0"].node.cause.code is rule


@pytest.mark.parametrize("shared_first", [True, False])
def test_a_person_is_recognized_whether_or_not_another_site_shares_their_id(tmp_path, shared_first):
    made = group(tmp_path / "nodes")
    here, other = (replace(cohort, ids=tuple(map(str, range(len(cohort.ids))))) for cohort in made.cohorts[:2])
    here, other = (
        replace(cohort, features={name: replace(rows, ids=cohort.ids) for name, rows in cohort.features.items()})
        for cohort in (here, other)
    )
    older = replace(here, variables={**here.variables, "age": here.variables["age"] + (np.arange(60) == 3)})
    first, second = ([here, other], [older]) if shared_first else ([here], [older, other])
    history.History(tmp_path, made.study, first, 5).record()
    differences = history.History(tmp_path, made.study, second, 5).differences()
    assert {difference.change for difference in differences} == {Change.VALUES, Change.PEOPLE}


def test_what_was_accepted_is_not_asked_again_when_something_else_changes(tmp_path):
    fewer = FRAME.drop(index=3)
    first_statistic(group(tmp_path))
    with pytest.raises(ConsentNeeded) as caught:
        group(tmp_path, fewer)
    consent(tmp_path / "node-0", code_in(caught.value))
    first_statistic(group(tmp_path, fewer))
    two_sets = {"x": X[fewer.index], "y": X[fewer.index] ** 2}
    first_statistic(consortium(tmp_path, fewer, two_sets, **LIGHT | {"analyses": ["permanova", "leakage"]}))

    # That person's y was never accepted.
    with pytest.raises(ConsentNeeded, match="added 1 participant"):
        consortium(tmp_path, FRAME, {"x": X, "y": X**2}, **LIGHT)


def test_one_summary_has_every_change_once_however_many_runs_there_were(tmp_path):
    for analyses in (["permanova"], ["leakage"]):
        first_statistic(group(tmp_path, analyses=analyses))
    with pytest.raises(ConsentNeeded) as caught:
        group(tmp_path, changed(5, "age", 50.0).drop(index=3))
    assert [difference.change for difference in caught.value.differences] == [Change.PEOPLE, Change.VALUES]
