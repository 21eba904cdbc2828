"""A coordinator that skips its own check of the plan meets the same rules at the gate."""

import dataclasses
import json

import numpy as np
import pytest

from fedaudit.disclosure.refusals import Rule
from fedaudit.errors import FederationError, PolicyError
from fedaudit.protocol import messages
from fedaudit.protocol.registry import Request
from fedaudit.protocol.replies import Failure, Reason, Reply
from fedaudit.protocol.selection import ALL_ROWS, TEST_ROWS, TRAINING_ROWS
from fedaudit.protocol.views import Recipe
from fedaudit.protocol.wire import decode, encode
from fedaudit.stats.moments import OfView, class_scatter, scatter, sums
from tests.consortium import consortium, embeddings, people, table
from tests.disclosure.queries import after_combat, leading, of_site, pooled, reduced
from tests.disclosure.runs import computed, refused_by

FULL = Recipe.of("x", 30)
REDUCED = reduced(FULL, 10)
PATIENTS = TRAINING_ROWS.where("patient")
EVERYONE = ("S0", "S1", "S2", "S3", "S4")


@pytest.fixture
def group(tmp_path, rng):
    frame = people(rng, (9, 50, 60, 70, 80))
    return consortium(tmp_path, frame, embeddings(rng, frame))


def messages_in_ledger(group, node=0):
    return [json.loads(line)["message"] for line in (group.out / f"node-{node}/ledger.jsonl").open()]


@pytest.mark.parametrize(
    ("request_", "rule"),
    [
        (Request(sums, OfView(view=FULL, rows=ALL_ROWS), EVERYONE[2:]), Rule.ONLY_AS_TOTAL),
        (Request(scatter, OfView(view=REDUCED, rows=TRAINING_ROWS), EVERYONE[1:]), Rule.ONLY_AS_TOTAL),
        (of_site(sums, leading(REDUCED), PATIENTS, "S0"), Rule.SMALL_SITE_CELL),
        (of_site(sums, leading(REDUCED), PATIENTS, "S1"), Rule.SMALL_SITE_CELL),
        (of_site(class_scatter, REDUCED, TRAINING_ROWS, "S0"), Rule.SMALL_COVARIANCE),
        (of_site(class_scatter, REDUCED, TRAINING_ROWS, "S1"), Rule.SMALL_COVARIANCE),
    ],
)
def test_a_listed_query_is_refused_by_the_rules(group, request_, rule):
    assert refused_by(group, group.connect(), request_) is rule
    assert messages_in_ledger(group) == ["hello", "census", "failure"]


@pytest.mark.parametrize(
    "request_",
    [
        of_site(sums, FULL, TRAINING_ROWS, "S4"),
        of_site(scatter, REDUCED, TRAINING_ROWS, "S4"),
        of_site(sums, REDUCED, TEST_ROWS, "S4"),
        of_site(sums, REDUCED, ALL_ROWS, "S4"),
        Request(sums, OfView(view=REDUCED, rows=TRAINING_ROWS.where("age>30")), EVERYONE),
    ],
    ids=["full width", "unmasked", "test rows", "all rows", "no such level"],
)
def test_a_query_that_differs_from_a_listed_one_is_refused(group, request_):
    assert refused_by(group, group.connect(), request_) is Rule.NOT_LISTED


def test_allowed(group):
    by_level, covariance = group.connect().ask(
        [of_site(sums, leading(REDUCED), PATIENTS, "S4"), of_site(class_scatter, REDUCED, TRAINING_ROWS, "S2")]
    )
    assert by_level["S4"].n == 27 and covariance["S2"].values.shape == (55,)


def test_a_study_with_more_components_does_not_widen_a_sites_own_sums(tmp_path, rng):
    frame = people(rng)
    group = consortium(tmp_path, frame, embeddings(rng, frame), components=25)
    rounds = group.connect()
    assert refused_by(group, rounds, of_site(sums, reduced(FULL, 21, 25), TRAINING_ROWS, "S2")) is Rule.FULL_WIDTH
    group.restart()
    assert group.connect().ask([of_site(sums, reduced(FULL, 20, 25), TRAINING_ROWS, "S2")])[0]["S2"].n == 36


def test_a_fit_on_all_rows_does_not_show_a_sites_few_test_rows(tmp_path, rng):
    frame = people(rng, (9, 50, 60, 70, 80))
    group = consortium(tmp_path, frame, embeddings(rng, frame), protocol="transductive")
    rounds, view = group.connect(), reduced(after_combat(FULL, ALL_ROWS), 10)
    assert rounds.ask([of_site(sums, view, TRAINING_ROWS, "S4")])[0]["S4"].n == 54
    assert refused_by(group, rounds, of_site(sums, view, TRAINING_ROWS, "S0")) is Rule.SMALL_SITE_CELL


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"\x80\x04cos\nsystem\n.",
        encode(messages.Ask(number=2, views=(), questions=())),
        encode(messages.Finish(views=(), harmonized={}, results=b"")),
    ],
)
def test_garbage_and_messages_out_of_turn_are_refused(group, data):
    group.nodes["S0"].node.handle(encode(messages.Greeting(run="0" * 32)))
    assert decode(Reply, group.nodes["S0"].node.handle(data)).root == Failure(reason=Reason.MESSAGE)


def test_a_site_that_differs_is_named_before_any_count_leaves(tmp_path, rng):
    frame = people(rng)
    group = consortium(tmp_path, frame, embeddings(rng, frame))
    features = group.cohorts[2].features
    features["x"] = dataclasses.replace(
        features["x"], columns=features["x"].columns[1:], fingerprint={"atlas": "other"}
    )
    with pytest.raises(FederationError, match="width of x is 29 at S2, but 30 at S0, S1, S3") as caught:
        group.run()
    assert "atlas of x is other at S2" in str(caught.value)
    assert messages_in_ledger(group) == ["hello"]


def test_another_study_or_protocol_is_named(group, monkeypatch):
    study, group.study = group.study, group.study.model_copy(update={"seed": 7})
    with pytest.raises(FederationError, match=Reason.STALE):
        group.run()
    assert "seed is 0 here, but 7 at the coordinator" in str(group.nodes["S0"].node.error)
    assert messages_in_ledger(group) == ["failure"]
    group.study = study
    monkeypatch.setattr(group.nodes["S0"].node, "handle", lambda _: b"\x09\0\0\0\0\0")
    with pytest.raises(FederationError, match="S0 speaks protocol version 9"):
        group.run()


def test_two_nodes_need_allow_full_width(tmp_path, rng):
    frame = people(rng)
    group = consortium(
        tmp_path, frame, embeddings(rng, frame), {"A": ["S0", "S1"], "B": ["S2", "S3"]}, analyses=["permanova"]
    )
    with pytest.raises(PolicyError, match="allow_full_width"):
        group.run()
    assert "statistics" not in messages_in_ledger(group)


def test_the_coordinators_own_node_does_not_count_towards_three(tmp_path, rng):
    frame = people(rng, (40, 47, 53))
    with pytest.raises(PolicyError, match="allow_full_width"):
        consortium(tmp_path, frame, embeddings(rng, frame), at_coordinator="S0", analyses=["permanova"]).run()


def test_a_set_wider_than_the_test_rows_needs_allow_wide_everywhere(tmp_path, rng):
    frame = people(rng)
    features = {"x": embeddings(rng, frame), "broad": embeddings(rng, frame, 100)}
    results = computed(consortium(tmp_path, frame, features, policies={"S0": {"allow_wide": False}}))
    assert set(table(results, "permanova").features) == {"x"}
    assert '"broad' not in (tmp_path / "node-1/ledger.jsonl").read_text().split("\n", 1)[1]
    assert (Rule.WIDE_FEATURES, ("S0",)) in {(note.reason, tuple(note.sites)) for note in results.coded_notes}


def test_a_study_tightens_min_cell_and_cannot_loosen_it(tmp_path, rng):
    frame = people(rng, (12, 47, 53, 61))
    x = embeddings(rng, frame)
    for name, settings in {
        "study": {"min_cell": 10},
        "site": {"min_cell": 2, "policies": {"S0": {"min_cell": 10}}},
    }.items():
        assert list(consortium(tmp_path / name, frame, x, **settings).connect().plan.sitting_out) == ["S0"]


@pytest.mark.parametrize(
    ("is_woman", "is_sizeable"),
    [
        (lambda f: f.index == 0, False),
        (lambda f: (f.index == 0) | (f.site == "S1"), False),
        (lambda f: (f.index == 1) | (f.diagnosis == "control"), False),
        (lambda f: (f.site == "S0") & (f.sex == "F"), True),
    ],
    ids=["one woman", "one among men", "one among patients", "women at one site"],
)
@pytest.mark.parametrize("full_width", [False, True])
def test_covariates_single_out_neither_a_person_nor_a_site(tmp_path, rng, is_woman, is_sizeable, full_width):
    frame = people(rng)
    frame["sex"] = np.where(is_woman(frame), "F", "M")
    policy = {"allow_full_width": full_width}
    results = computed(consortium(tmp_path, frame, embeddings(rng, frame), policy=policy, analyses=["permanova"]))
    entries = map(json.loads, (tmp_path / "node-0/ledger.jsonl").read_text().splitlines())
    is_released = any("sex" in disclosure["covariates"] for entry in entries for disclosure in entry["disclosures"])
    assert is_released == (full_width and is_sizeable)
    rule = Rule.FULL_WIDTH if is_sizeable else Rule.SMALL_CONTRAST
    assert is_released or rule in {note.reason for note in results.coded_notes}


def test_a_level_and_a_site_that_nearly_coincide_release_one_covariance(tmp_path, rng):
    frame = people(rng, (120, 120, 120, 120))
    frame["diagnosis"] = np.where((frame.site == "S0") | (frame.index % 120 < 4), "patient", "control")
    group = consortium(tmp_path, frame, embeddings(rng, frame))
    rounds = group.connect()
    assert refused_by(group, rounds, pooled(rounds.plan, class_scatter, REDUCED, PATIENTS)) is Rule.SMALL_COVARIANCE
