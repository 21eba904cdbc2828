import numpy as np
import pandas as pd
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import confusion_matrix

from fedaudit.report.outputs import write_outputs
from fedaudit.results.notes import NOT_COMPUTED
from fedaudit.verdicts.verdict import Outcome, verdicts
from tests.consortium import consortium, embeddings, one, people, table
from tests.oracles import pooled_combat, pooled_scores

FOLDS = ["fold 1", "fold 2", "fold 3"]


@pytest.mark.parametrize(
    ("settings", "plan"),
    [
        ({"protocol": "transductive"}, [(["train", "test"], ["train"], ["test"])]),
        ({"protocol": "disjoint"}, [(["fit"], ["probe"], ["test"])]),
        ({"folds": 3}, [([f for f in FOLDS if f != held],) * 2 + ([held],) for held in FOLDS]),
        (
            {"folds": 3, "protocol": "disjoint"},
            [([FOLDS[a]], [FOLDS[b]], [FOLDS[c]]) for a, b, c in ((2, 1, 0), (2, 0, 1), (1, 0, 2))],
        ),
    ],
)
def test_each_step_is_fitted_on_its_own_rows(tmp_path, rng, settings, plan):
    frame = people(rng, (70, 77, 83, 91))
    x = embeddings(rng, frame, site=0.3)
    group = consortium(tmp_path, frame, x, analyses=["classifiers"], components=8, **settings)
    results, parts = group.run(), np.concatenate([cohort.parts for cohort in group.cohorts])
    for target in ("site", "diagnosis"):
        y, expected = frame[target].to_numpy(str), 0
        for harmonize, train, test in ([np.isin(parts, names) for names in step] for step in plan):
            z = pooled_scores(pooled_combat(x, frame, harmonize), train, 8)
            expected += confusion_matrix(y[test], LinearDiscriminantAnalysis().fit(z[train], y[train]).predict(z[test]))
        assert (
            one(results, "classifiers", harmonization="combat", target=target, classifier="lda").confusion
            == expected.tolist()
        )


def test_transductive_accuracy_below_chance_is_called_an_artefact(tmp_path, rng):
    frame = people(rng)
    harmonizers = {"combat": {"empirical_bayes": "none"}}
    settings = {"protocol": "transductive", "covariates": ["age", "sex", "diagnosis"], "harmonizers": harmonizers}
    results = consortium(tmp_path, frame, embeddings(rng, frame), analyses=["classifiers"], **settings).run()
    row = one(results, "classifiers", harmonization="combat", target="site", classifier="lda")
    assert row.balanced_accuracy < row.chance and row.artefact
    assert "artefact" in " ".join(verdicts(results)[0].alarms)
    assert "transductive" in [note.code for note in results.coded_notes]


def test_a_site_whose_folds_are_too_small_sits_out(tmp_path, rng):
    frame = people(rng, (14, 47, 53, 61))
    assert list(consortium(tmp_path, frame, embeddings(rng, frame), folds=3).connect().plan.sitting_out) == ["S0"]


def test_a_site_too_small_to_divide_is_no_class_under_disjoint_but_stays_in_the_rest(tmp_path, rng):
    frame = people(rng, (12, 47, 53, 61, 50))
    results = consortium(tmp_path, frame, embeddings(rng, frame), protocol="disjoint", components=5).run()
    assert one(results, "permanova", rows="all", term="site", adjusted_for="none").n == len(frame)
    assert one(results, "classifiers", harmonization="combat", target="site", classifier="lda").labels == [
        "S1",
        "S2",
        "S3",
        "S4",
    ]


@pytest.mark.parametrize("target", [None, "group"])
def test_the_whole_audit_without_diagnosis_or_with_a_target_of_three_levels(tmp_path, rng, target):
    frame = people(rng, (130, 140, 150, 160)).drop(columns=["diagnosis", "split"])
    frame["motion"] = rng.gamma(2, 0.1, len(frame))
    x, settings = embeddings(rng, frame), {"covariates": ["age", "sex", "motion"], "components": 6}
    if target:
        frame["group"], settings["target"] = rng.choice(["a", "b", "c"], len(frame)), target
        x += 0.6 * pd.get_dummies(frame.group).to_numpy() @ rng.normal(size=(3, 30))
    group = consortium(tmp_path, frame, x, policy={"allow_full_width": True}, **settings)
    results = group.run()
    write_outputs(results, tmp_path)
    assert NOT_COMPUTED not in [note.code for note in results.coded_notes]
    assert set(table(results, "classifiers").target) == {"site", target or "site"}
    assert (verdicts(results)[0].outcome == Outcome.SITE_EFFECT) == (target is None)
    if target:
        assert table(results, "controlled", harmonization="none").groupby(["site_a", "site_b"]).size().eq(13).all()
        train, y = np.concatenate([cohort.parts for cohort in group.cohorts]) == "train", frame.group.to_numpy(str)
        z = pooled_scores(x, train, 6)
        expected = confusion_matrix(y[~train], LinearDiscriminantAnalysis().fit(z[train], y[train]).predict(z[~train]))
        row = one(results, "classifiers", harmonization="none", target=target, classifier="lda")
        assert row.confusion == expected.tolist()


@pytest.mark.parametrize(
    ("site", "diagnosis", "shares", "alarm"),
    [
        (1, 0, (0.15, 0.2, 0.8, 0.85), "is a shortcut"),
        (1, 0, (0, 0, 0, 1, 1, 1), "cannot be told from a shortcut"),
        (0, 0.4, (0.15, 0.2, 0.8, 0.85), None),
        (0, 0.4, (0.5, 0.5, 0.5, 0.5), None),
        (1, 0, (0.5, 0.5, 0.5, 0.5), None),
    ],
)
def test_shortcuts_are_called_out_and_real_effects_are_not(tmp_path, rng, site, diagnosis, shares, alarm):
    frame = people(rng, [150] * len(shares)).drop(columns="split")
    frame["diagnosis"] = np.where(frame.index % 150 < 150 * np.repeat(shares, 150), "patient", "control")
    x = embeddings(rng, frame, site=site, diagnosis=diagnosis, spread=0)
    (verdict,) = verdicts(consortium(tmp_path, frame, x, analyses=["classifiers"], harmonizers={}, components=8).run())
    assert [alarm in text for text in verdict.alarms] == [True] if alarm else not verdict.alarms
