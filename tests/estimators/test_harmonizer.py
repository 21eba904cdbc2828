"""`fedaudit.Harmonizer`, against neuroCombat, scikit-learn's own checks, and a consortium's fit of the same rows."""

import asyncio
import doctest
import re
import warnings

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import GridSearchCV, LeaveOneGroupOut, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

import fedaudit
from fedaudit import Harmonizer
from fedaudit.estimators import harmonizer as module
from tests.consortium import embeddings, people
from tests.oracles import combat_estimates, pooled_combat, training
from tests.plugins import DOCS, code_of, install

METHODS = ["combat", "covbat", "align", "blend", "leace"]
NAMED = ["site", "age", "sex"]


@pytest.fixture(scope="module")
def data():
    """The participants, their features, and both in one frame."""
    rng = np.random.default_rng(0)
    frame = people(rng)
    x = embeddings(rng, frame, width=12, site=1.5)
    return frame, x, frame[NAMED].join(pd.DataFrame(x).add_prefix("f"))


def distance(ours, theirs):
    """The largest difference, in standard deviations of the feature."""
    return np.abs((np.asarray(ours) - theirs) / theirs.std(axis=0)).max()


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({}, {}),
        ({"empirical_bayes": "none"}, {"eb": False}),
        ({"empirical_bayes": "nonparametric"}, {"parametric": False}),
        ({"mean_only": True}, {"mean_only": True}),
        ({"reference": "S1"}, {"ref_batch": "S1"}),
    ],
)
def test_it_equals_neurocombat(data, ours, theirs, monkeypatch):
    monkeypatch.setattr(np, "int", int, raising=False)  # neuroCombat's reference batch needs it
    frame, x, table = data
    expected = combat_estimates(x, frame[NAMED], **theirs)["data"].T
    assert distance(Harmonizer(**ours).fit_transform(table), expected) < 1e-6


def test_it_equals_neurocombat_on_fcon1000(shared):
    table = pd.read_csv(shared / "data/fcon1000/fcon1000.csv").drop(columns="sub_id")
    table = table.filter(regex="^(site|age|sex)$|_thickness$")
    x = table.drop(columns=NAMED).to_numpy()
    expected = combat_estimates(x, table[NAMED])["data"].T
    assert distance(Harmonizer().fit_transform(table), expected) < 1e-6


def test_rows_that_were_not_fitted_get_the_fitted_estimates(data):
    frame, x, table = data
    harmonizer = Harmonizer().fit(table[training(frame)])
    assert distance(harmonizer.transform(table), pooled_combat(x, frame, training(frame))) < 1e-6
    np.testing.assert_allclose(harmonizer.transform(table.iloc[[7]]), harmonizer.transform(table)[[7]])


def test_each_method_gives_what_a_consortium_does(data):
    frame, x, table = data
    keys = {
        "covbat": {"method": "covbat"},
        "align": {"method": "align", "components": 5},
        "leace": {"method": "leace"},
        "splined": {"knots": {"age": [25, 40, 55]}},
        "controls": {"fit_on": "control"},
    }
    audited = fedaudit.audit(frame, {"x": x}, analyses=["cohort"], study={"harmonizers": keys})
    for name, settings in keys.items():
        harmonizer = Harmonizer(**settings).fit(table[training(frame)], frame.diagnosis[training(frame)])
        expected = audited.harmonized("x", harmonizer=name).to_numpy()
        assert distance(harmonizer.transform(table), expected) < 1e-6, name


def test_blend_returns_every_row_at_one_length_and_without_site_means(data):
    frame, _, table = data
    rows = Harmonizer("blend", covariates=[]).fit_transform(table.drop(columns=["age", "sex"]))
    np.testing.assert_allclose(np.mean(rows**2, axis=1), 1)
    assert len(rows) == len(frame)
    assert pd.DataFrame(rows).groupby(frame.site).mean().abs().max().max() < 0.15


def test_a_nuisance_is_removed_by_its_slope_within_sites(data):
    frame, x, _ = data
    motion = np.random.default_rng(1).gamma(2, 0.1, len(x)) + 0.1 * (frame.site == "S0").to_numpy()
    moved = x + 5 * np.outer(motion, np.linspace(-1, 2, x.shape[1]))
    variables = frame[NAMED].assign(fd=motion)
    ours = Harmonizer(nuisance=["fd"]).fit_transform(variables.join(pd.DataFrame(moved).add_prefix("f")))

    design = np.column_stack([motion, frame.age, frame.sex == "M", pd.get_dummies(frame.site)]).astype(float)
    slopes = np.linalg.lstsq(design, moved, rcond=None)[0][0]
    expected = combat_estimates(moved, variables)["data"].T - np.outer(motion - motion.mean(), slopes)
    assert distance(ours, expected) < 1e-6


def test_a_plug_in_serves_as_a_method(data, tmp_path, monkeypatch):
    frame, x, table = data
    install(tmp_path, monkeypatch, code_of("adding-a-harmonizer.md"), "fedaudit.harmonizers", "shrink", "Shrink")
    study = {"harmonizers": {"shrink": {"method": "shrink"}}}
    expected = fedaudit.audit(frame, {"x": x}, analyses=["cohort"], study=study).harmonized("x", harmonizer="shrink")
    ours = Harmonizer("shrink").fit(table[training(frame)]).transform(table)
    assert distance(ours, expected.to_numpy()) < 1e-6


def test_an_unseen_site_is_enrolled_from_its_own_rows_with_a_warning(data):
    frame, x, table = data
    is_new = (frame.site == "S3").to_numpy()
    harmonizer = Harmonizer(empirical_bayes="none").fit(table[~is_new])
    with pytest.warns(UserWarning, match="S3 .* enrolled from its 61 rows") as caught:
        ours = harmonizer.transform(table)
    assert caught[0].filename == __file__

    # The definition: the new site's residuals get the mean and the variance of the other sites'.
    z = np.column_stack([frame.sex == "M", frame.age]).astype(float)
    sites = pd.get_dummies(frame.site[~is_new]).to_numpy(float)
    design = np.hstack([z[~is_new], sites])
    weights = np.linalg.lstsq(design, x[~is_new], rcond=None)[0]
    sd = (x[~is_new] - design @ weights).std(axis=0)
    predicted = z[is_new] @ weights[:2] + sites.mean(axis=0) @ weights[2:]
    residuals = x[is_new] - predicted
    expected = (residuals - residuals.mean(axis=0)) / residuals.std(axis=0, ddof=1) * sd + predicted
    assert distance(ours[is_new], expected) < 1e-6
    assert harmonizer.sites_.tolist() == ["S0", "S1", "S2"]


def test_leace_serves_one_person_of_an_unseen_site_without_a_word(data):
    frame, _, table = data
    harmonizer = Harmonizer("leace").fit(table[frame.site != "S3"])
    with warnings.catch_warnings(action="error"):
        np.testing.assert_allclose(harmonizer.transform(table.tail(1)), harmonizer.transform(table)[-1:])


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.filterwarnings("ignore:The site")
def test_it_runs_in_a_pipeline_with_each_site_left_out(data, method):
    frame, _, table = data
    pipeline = make_pipeline(Harmonizer(method), LinearDiscriminantAnalysis())
    scores = cross_val_score(
        pipeline, table, frame.diagnosis, groups=frame.site, cv=LeaveOneGroupOut(), error_score="raise"
    )
    assert len(scores) == 4
    assert scores.mean() > 0.6


@pytest.mark.filterwarnings("ignore:The site")
def test_a_grid_search_can_choose_the_method(data):
    frame, _, table = data
    pipeline = make_pipeline(Harmonizer(), LinearDiscriminantAnalysis())
    search = GridSearchCV(pipeline, {"harmonizer__method": ["combat", "leace"]}, cv=LeaveOneGroupOut())
    scores = search.fit(table, frame.diagnosis, groups=frame.site).cv_results_["mean_test_score"]
    assert np.isfinite(scores).all()
    assert scores[0] != scores[1]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.filterwarnings("ignore")
def test_it_passes_scikit_learns_checks(method):
    """Their arrays have no names, so the first column serves as the site."""
    outcomes = estimator_checks.check_estimator(Harmonizer(method, site=0, covariates=[]), on_fail=None)
    failed = [outcome for outcome in outcomes if outcome["status"] == "failed"]
    assert len(outcomes) > 40
    for outcome in failed:
        # Some of those arrays have no column that varies within sites, or a site of one row. ComBat takes even those.
        assert method != "combat"
        assert re.search("no feature varies|would take 2 rows", str(outcome["exception"])), outcome


@pytest.mark.parametrize("method", METHODS)
def test_a_fitted_one_can_be_stored_with_joblib(data, method, tmp_path):
    harmonizer = Harmonizer(method).fit(data[2])
    joblib.dump(harmonizer, tmp_path / "stored")
    loaded = joblib.load(tmp_path / "stored")  # its arrays are laid out anew, so products are rounded differently
    assert distance(loaded.transform(data[2]), harmonizer.transform(data[2])) < 1e-12


def test_the_output_has_the_features_names_and_the_inputs_index(data):
    _, _, table = data
    shuffled = table.sample(frac=1, random_state=0)[["f3", "sex", "f1", "site", "f10", "age"]]
    ours = Harmonizer().set_output(transform="pandas").fit_transform(shuffled)
    in_order = Harmonizer().set_output(transform="pandas").fit_transform(table[[*NAMED, "f1", "f10", "f3"]])
    assert ours.columns.tolist() == ["f3", "f1", "f10"]
    pd.testing.assert_frame_equal(ours, in_order.loc[shuffled.index, ours.columns], atol=1e-9)


def test_labels_may_be_numbers_or_categories(data):
    frame, x, table = data
    expected = Harmonizer().fit_transform(table)
    codes = pd.factorize(frame.site)[0]
    array = np.column_stack([codes, frame.age, frame.sex == "M", x])
    assert distance(Harmonizer(site=0, covariates=[1, 2]).fit_transform(array), expected) < 1e-9

    recoded = table.assign(site=codes, sex=pd.Categorical(frame.sex, ["other", "M", "F"])).convert_dtypes()
    harmonizer = Harmonizer().fit(recoded)
    with warnings.catch_warnings(action="error"):
        assert distance(harmonizer.transform(recoded.astype({"site": float})), expected) < 1e-9


def test_a_site_of_one_person_passes_unharmonized_and_changes_nobody_else(data):
    _, x, table = data
    with_lone = pd.concat([table, table.head(1).assign(site="lone")])
    with pytest.warns(UserWarning, match="lone has too few rows"):
        ours = Harmonizer().fit_transform(with_lone)
    np.testing.assert_array_equal(ours[-1], x[0])
    np.testing.assert_allclose(ours[:-1], Harmonizer().fit_transform(table))


def test_a_feature_that_a_site_did_not_measure_is_set_aside_with_a_warning(data):
    frame, _, table = data
    filled = table.assign(f0=table.f0.where(frame.site != "S0", 0))
    with pytest.warns(UserWarning, match="constant at one site"):
        ours = Harmonizer().fit_transform(filled)
    np.testing.assert_array_equal(ours[:, 0], filled.f0)


def test_it_fits_inside_a_running_event_loop_as_in_jupyter(data):
    async def cell():
        return Harmonizer().fit_transform(data[2])

    np.testing.assert_array_equal(asyncio.run(cell()), Harmonizer().fit_transform(data[2]))


@pytest.mark.parametrize(
    ("settings", "change", "cause"),
    [
        ({}, lambda table: table.drop(columns="sex"), "no column 'sex'"),
        ({}, lambda table: table.assign(diagnosis="patient"), "'diagnosis' does not hold numbers"),
        ({}, lambda table: table.assign(age=table.age.where(table.index != 3)), "'age' is NaN in 1 rows"),
        ({}, lambda table: table.assign(age=table.age.astype(str)), "'age' holds text"),
        ({}, lambda table: table.assign(age=table.site.str[1].astype(float)), "does not vary within any site"),
        ({}, lambda table: table.assign(site=table.index), "Is site the right column"),
        ({}, lambda table: table[NAMED], "only the site and the variables"),
        ({"covariates": ["age", "site"]}, lambda table: table, "only one of"),
        ({"method": "comabt"}, lambda table: table, "no harmonizer comabt"),
        ({"method": "leace", "mean_only": True}, lambda table: table, "does not apply"),
        ({"reference": "S9"}, lambda table: table, "none of the sites"),
        ({"knots": {"sex": [0, 1, 2]}}, lambda table: table, "no continuous covariate"),
        ({"fit_on": "control"}, lambda table: table, "needs y"),
    ],
)
def test_a_mistake_is_named(data, settings, change, cause):
    with pytest.raises(fedaudit.InputError, match=cause) as caught:
        Harmonizer(**settings).fit(change(data[2]))
    assert isinstance(caught.value, ValueError)


def test_what_cannot_be_transformed_is_refused(data):
    frame, _, table = data
    is_new = frame.site == "S3"
    harmonizer = Harmonizer().fit(table[~is_new])
    with pytest.raises(fedaudit.InputError, match="2 rows or more"):
        harmonizer.transform(table.tail(1))
    with pytest.raises(fedaudit.InputError, match="level X"):
        harmonizer.transform(table.assign(sex="X"))
    on_controls = Harmonizer(fit_on="control").fit(table[~is_new], frame.diagnosis[~is_new])
    with pytest.raises(fedaudit.InputError, match="its labels"):
        on_controls.transform(table)


@pytest.mark.filterwarnings("ignore:The site")
def test_the_examples_run():
    for outcome in (doctest.testmod(module), doctest.testfile(str(DOCS / "scikit-learn.md"), module_relative=False)):
        assert outcome.attempted
        assert not outcome.failed
