"""A coordinator that skips its own check of the plan meets the same rules at the gate."""

import dataclasses
import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

from fedaudit.analyses.classifiers.rbf import Kernel
from fedaudit.analyses.moments import Linear, OfView, class_scatter, scatter, sums
from fedaudit.core.registry import Request
from fedaudit.core.selection import ALL_ROWS, TEST_ROWS, TRAINING_ROWS
from fedaudit.core.views import Recipe, SiteData
from fedaudit.core.wire import decode, encode
from fedaudit.errors import FederationError, PolicyError
from fedaudit.federation import messages
from fedaudit.federation.rounds import Rounds
from fedaudit.privacy.replies import Failure, Reason, Reply
from tests.consortium import consortium, embeddings, people, table

FULL = Recipe.of("x", 30)
REDUCED = FULL.then(Linear(weights=np.eye(30)[:, :10], offset=np.zeros(10)))
EVERYONE = ("S0", "S1", "S2", "S3", "S4")


@pytest.fixture
def group(tmp_path, rng):
    frame = people(rng, (9, 50, 60, 70, 80))
    return consortium(tmp_path, frame, embeddings(rng, frame))


def own(statistic, view, rows, site):
    return Request(statistic, OfView(view=view, rows=rows), (site,), separately=True)


def messages_in_ledger(group, node=0):
    return [json.loads(line)["message"] for line in (group.out / f"node-{node}/ledger.jsonl").open()]


@pytest.mark.parametrize(
    ("request_", "why"),
    [
        (own(sums, FULL, TRAINING_ROWS, "S2"), "allow_full_width"),
        (Request(sums, OfView(view=FULL, rows=ALL_ROWS), EVERYONE[2:]), "allow_full_width"),
        (own(scatter, REDUCED, TRAINING_ROWS, "S2"), "only as a sum over all"),
        (Request(scatter, OfView(view=REDUCED, rows=ALL_ROWS), EVERYONE[1:]), "only as a sum over all"),
        (own(sums, REDUCED, TEST_ROWS, "S0"), "too few test"),
        (own(sums, REDUCED, ALL_ROWS, "S0"), "too few test"),
        (own(sums, REDUCED, TRAINING_ROWS.where("patient"), "S0"), "too few train"),
        (own(sums, REDUCED, TRAINING_ROWS.where("patient"), "S1"), "covers another"),
        (own(sums, REDUCED.then(Kernel(landmarks=np.ones((21, 10)), gamma=1)), TRAINING_ROWS, "S0"), "solved"),
        (own(class_scatter, REDUCED, TRAINING_ROWS, "S0"), "fewer than 30"),
        (own(class_scatter, REDUCED, TRAINING_ROWS, "S1"), "fewer than 30"),
        (Request(sums, OfView(view=FULL, rows=ALL_ROWS.where("age>30")), EVERYONE), "no such level"),
    ],
)
def test_refused(group, request_, why):
    with pytest.raises(PolicyError, match="its policy forbids"):
        group.connect().ask([request_])
    assert why in str(group.nodes["S0"].node.error)
    assert messages_in_ledger(group) == ["hello", "census", "received", "failure"]


def test_allowed(group):
    by_level, covariance = group.connect().ask(
        [own(sums, REDUCED, TRAINING_ROWS.where("patient"), "S2"), own(class_scatter, REDUCED, TRAINING_ROWS, "S2")]
    )
    assert by_level["S2"].n == 20 and covariance["S2"].values.shape == (55,)


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"\x80\x04cos\nsystem\n.",
        encode(messages.Ask(number=2, views=(), questions=())),
        encode(messages.Announce(censuses={})),
    ],
)
def test_garbage_and_messages_out_of_turn_are_refused(group, data):
    group.nodes["S0"].node.handle(encode(messages.Invite(run="0" * 32)))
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
    with pytest.raises(FederationError, match="seed is 7 here, but 0 at S0"):
        group.run()
    group.study = study
    monkeypatch.setattr(group.nodes["S0"].node, "handle", lambda _: b"\x02\0\0\0\0\0")
    with pytest.raises(FederationError, match="S0 speaks protocol version 2"):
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
    features = {"x": embeddings(rng, frame), "wide": embeddings(rng, frame, 100)}
    results = consortium(tmp_path, frame, features, policies={"S0": {"allow_wide": False}}).run()
    assert set(table(results, "permanova").features) == {"x"}
    assert '"wide' not in (tmp_path / "node-1/ledger.jsonl").read_text().split("\n", 1)[1]
    assert any("allow_wide is not set at S0" in note for note in results.notes)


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
    results = consortium(
        tmp_path, frame, embeddings(rng, frame), policy={"allow_full_width": full_width}, analyses=["permanova"]
    ).run()
    entries = map(json.loads, (tmp_path / "node-0/ledger.jsonl").read_text().splitlines())
    is_released = any("sex" in disclosure["covariates"] for entry in entries for disclosure in entry["disclosures"])
    assert is_released == (full_width and is_sizeable)
    assert is_released or any(("sex = F" if full_width else "allow_full_width") in note for note in results.notes)


def test_a_level_and_a_site_that_nearly_coincide_release_one_covariance(tmp_path, rng):
    frame = people(rng, (120, 120, 120, 120))
    frame["diagnosis"] = np.where((frame.site == "S0") | (frame.index % 120 < 4), "patient", "control")
    group = consortium(tmp_path, frame, embeddings(rng, frame))
    request = Request(class_scatter, OfView(view=REDUCED, rows=TRAINING_ROWS.where("patient")), EVERYONE[:4])
    with pytest.raises(PolicyError):
        group.connect().ask([request])
    assert "fewer than 30" in str(group.nodes["S0"].node.error)


def test_logistic_gradients_are_not_one_persons_row_when_sites_separate(tmp_path, monkeypatch):
    rng, shares = np.random.default_rng(4), []
    frame = people(rng, (60, 70, 80, 90, 100))
    group = consortium(tmp_path, frame, embeddings(rng, frame, site=1.0), analyses=["classifiers"])
    sites, ask = [SiteData(cohort, group.study) for cohort in group.cohorts], Rounds.ask

    def watch(rounds, requests):
        for query in (r.query for r in requests if r.statistic.name == "softmax_sums" and len(r.query.weights) == 5):
            x = np.vstack([site.evaluate(query.view) for site in sites])[frame.split == "train"]
            errors = softmax(x @ query.weights[:, :-1].T + query.weights[:, -1], axis=1)
            errors = np.abs(errors - pd.get_dummies(frame.site[frame.split == "train"]).to_numpy())
            shares.append((errors.max(axis=0) / errors.sum(axis=0)).max())
        return ask(rounds, requests)

    monkeypatch.setattr(Rounds, "ask", watch)
    group.run()
    assert max(shares) < 1 / 3
