"""Saved classifiers, applied from Python and by the command."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import confusion_matrix, roc_auc_score
from typer.testing import CliRunner

import fedaudit
from fedaudit.cli import app
from fedaudit.errors import InputError
from tests.analyses.holding_oracles import pipeline
from tests.consortium import column_names, embeddings, people
from tests.oracles import training


def audited(folder, frame, x, **options):
    features = pd.DataFrame(x, frame.participant_id, column_names(x))
    result = fedaudit.audit(frame, {"x": features}, analyses=["classifiers"], **options)
    result.save(folder, report=False)
    return features, result.tables["classifiers"].query("target == 'diagnosis'")


def saved(folder, harmonization):
    return folder / "fits" / "classifiers" / f"x_{harmonization}.npz"


def assert_as_reported(folder, frame, features, rows):
    test = frame[frame.split == "test"]
    for row in rows.itertuples():
        unlabelled = test.drop(columns="diagnosis")
        predicted = fedaudit.predict(saved(folder, row.harmonization), unlabelled, features, classifier=row.classifier)
        assert predicted.participant_id.tolist() == test.participant_id.tolist()
        assert confusion_matrix(test.diagnosis, predicted.predicted).tolist() == row.confusion
        if len(row.labels) == 2:
            assert roc_auc_score(test.diagnosis, predicted.score_patient) == pytest.approx(row.auc, abs=0.03)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    rng = np.random.default_rng(0)
    everyone = people(rng, sizes=(40, 47, 53, 61, 30))
    x = embeddings(rng, everyone, diagnosis=0.2)
    is_new = (everyone.site == "S4").to_numpy()
    folder = tmp_path_factory.mktemp("run")
    features, rows = audited(folder, everyone[~is_new], x[~is_new])
    newcomers = everyone[is_new].drop(columns=["diagnosis", "split"]), pd.DataFrame(x[is_new], None, column_names(x))
    return folder, everyone[~is_new], features, rows, (newcomers[0].reset_index(drop=True), newcomers[1])


def test_on_the_test_rows_every_classifier_gives_its_reported_confusion_matrix(run):
    folder, frame, features, rows, _ = run
    assert len(rows) == 8
    assert_as_reported(folder, frame, features.iloc[::-1, ::-1], rows)


def test_the_score_is_the_log_odds_of_scikit_learns_pipeline(run):
    folder, frame, features, _, (new, x) = run
    model = pipeline().fit(features[training(frame)], frame.diagnosis[training(frame)])
    predicted = fedaudit.predict(saved(folder, "none"), new[["participant_id", "age"]], x)
    np.testing.assert_allclose(predicted.score_patient, model.decision_function(x), atol=1e-6)
    assert predicted.site.isna().all()


def test_logarithms_a_nuisance_and_three_levels_are_applied_as_in_the_run(rng, tmp_path):
    frame = people(rng)
    frame["motion"] = rng.uniform(size=len(frame))
    frame.loc[frame.index % 5 == 0, "diagnosis"] = "relative"
    x = np.exp(embeddings(rng, frame, 8) + frame.motion.to_numpy()[:, None])
    features, rows = audited(tmp_path, frame, x, study={"logs": ["x"], "nuisance": ["motion"], "standardize": False})
    assert_as_reported(tmp_path, frame, features, rows.query("classifier == 'lda'"))


def test_a_classifier_of_a_random_projection_takes_all_columns(rng, tmp_path):
    frame = people(rng)
    features, rows = audited(tmp_path, frame, embeddings(rng, frame), policy={"max_columns_per_person": 0.1})
    assert not saved(tmp_path, "combat").exists()
    assert_as_reported(tmp_path, frame, features, rows.query("harmonization == 'none' and classifier == 'lda'"))


def test_a_new_site_is_enrolled_as_by_the_command_harmonize(run, tmp_path):
    folder, frame, features, _, (new, x) = run
    new.to_csv(tmp_path / "new.tsv", sep="\t", index=False)
    x.set_index(new.participant_id).to_csv(tmp_path / "x.tsv", sep="\t")
    files = ["--participants", tmp_path / "new.tsv", "--features", tmp_path / "x.tsv"]

    def command(*words):
        return CliRunner().invoke(app, [str(word) for word in (*words, *files)])

    command("harmonize", folder / "fits/x_combat.npz", "--out", tmp_path / "h.tsv", "--enrol", tmp_path / "fit.npz")
    done = command("predict", saved(folder, "combat"), "--out", tmp_path / "p.tsv")
    assert done.exit_code == 0 and "S4" in done.output

    harmonized = pd.concat(pd.read_csv(path, sep="\t") for path in folder.glob("sites/*/harmonized/x_combat.tsv"))
    harmonized = harmonized.set_index("participant_id").loc[frame.participant_id[training(frame)], features.columns]
    model = pipeline().fit(harmonized, frame.diagnosis[training(frame)])
    expected = model.decision_function(pd.read_csv(tmp_path / "h.tsv", sep="\t")[features.columns])
    np.testing.assert_allclose(pd.read_csv(tmp_path / "p.tsv", sep="\t").score_patient, expected, atol=1e-5)

    one_more = fedaudit.predict(saved(folder, "combat"), new[:1], x[:1], fits=[tmp_path / "fit.npz"])
    assert one_more.score_patient[0] == pytest.approx(expected[0], abs=1e-5)
    with pytest.warns(UserWarning, match="S4"):
        fedaudit.predict(saved(folder, "combat"), new, x)

    before = (tmp_path / "p.tsv").read_bytes()
    assert command("predict", saved(folder, "none"), "--out", tmp_path / "p.tsv").exit_code != 0
    assert (tmp_path / "p.tsv").read_bytes() == before


def test_what_does_not_suit_the_classifier_is_refused_by_name(run, tmp_path):
    folder, frame, features, _, (new, x) = run
    alone = shutil.copy(saved(folder, "combat"), tmp_path / "alone.npz")
    audited(tmp_path / "other", frame, features.to_numpy() + 1)
    with np.load(alone) as archive:
        entries = dict(archive)
    newer = json.dumps(json.loads(str(entries["about"])) | {"format_version": 2})
    np.savez(tmp_path / "newer.npz", **entries | {"about": newer})
    np.savez(tmp_path / "cut.npz", **entries | {"lda.weights": entries["lda.weights"][1:]})

    mistakes = {
        "needs its fit": (alone, frame, features, {}),
        "is not the fit": (alone, frame, features, {"fits": [tmp_path / "other/fits/x_combat.npz"]}),
        "S0 is a site of the study": (alone, frame, features, {"fits": folder / "fits/x_combat.npz"}),
        "takes 5 participants": (saved(folder, "combat"), new[:4], x[:4], {}),
        "age": (saved(folder, "combat"), frame.drop(columns="age"), features, {}),
        "29 columns": (saved(folder, "none"), frame, features.iloc[:, 1:], {}),
        "Choose among": (saved(folder, "none"), frame, features, {"classifier": "forest"}),
        "holds no classifier": (folder / "fits/x_combat.npz", frame, features, {}),
        "newer fedaudit": (tmp_path / "newer.npz", frame, features, {}),
        "Cannot read": (tmp_path / "cut.npz", frame, features, {}),
    }
    for words, (path, participants, rows, options) in mistakes.items():
        with pytest.raises(InputError, match=words):
            fedaudit.predict(path, participants, rows, **options)
