"""A continuous target, against pooled computations by statsmodels and scikit-learn."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import ndtr
from scipy.stats import pearsonr
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score, root_mean_squared_error
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from typer.testing import CliRunner

from fedaudit.analyses.registry import chosen_analyses
from fedaudit.analyses.regression.left_out import LeftOut, Training, left_out_errors
from fedaudit.cli import app
from fedaudit.config.base import validate
from fedaudit.config.study import Study
from fedaudit.disclosure.refusals import Rule
from fedaudit.errors import InputError, PolicyError
from fedaudit.protocol.registry import Request
from fedaudit.protocol.selection import TEST_ROWS, TRAINING_ROWS
from fedaudit.protocol.site_data import SiteData
from fedaudit.protocol.views import Recipe
from fedaudit.verdicts.findings import findings_in
from fedaudit.verdicts.verdict import Outcome, verdicts
from simulations.continuous_target import share_interval
from tests.consortium import consortium, embeddings, one, people, table, write_pooled
from tests.disclosure.queries import reduced, refused_by
from tests.oracles import pooled_scores, training

SIZES = (60, 66, 72, 81, 90)
WIDTH = 30
QUICK = {"target": "age", "analyses": ["permanova", "regression"], "harmonizers": {}}


def aged(rng, sizes=SIZES, years_between_sites=6):
    """Each site's people are older than the last one's."""
    frame = people(rng, sizes).drop(columns="diagnosis")
    return frame.assign(age=frame.age + years_between_sites * pd.factorize(frame.site)[0])


def standard(values):
    return ((values - values.mean()) / values.std()).to_numpy()


def planted(rng, frame, age, site):
    """Noise, with an effect of the person's age, and one of their site's mean age in another direction."""
    x = rng.normal(size=(len(frame), WIDTH))
    x[:, :10] += age * standard(frame.age)[:, None]
    x[:, 10:20] += site * standard(frame.groupby("site").age.transform("mean"))[:, None]
    return x


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    """A whole audit under the default policy, with a feature set for each story."""
    rng = np.random.default_rng(0)
    frame = aged(rng)
    features = {
        "x": embeddings(rng, frame, WIDTH),
        "only_site": planted(rng, frame, age=0, site=1),
        "only_age": planted(rng, frame, age=1, site=0),
    }
    folder = tmp_path_factory.mktemp("continuous")
    analyses = ["cohort", "permanova", "regression"]
    group = consortium(folder, frame, features, target="age", analyses=analyses, policy={"allow_wide": False})
    return frame, features, group, group.run()


def left_by(frame, x, *terms):
    columns = pd.get_dummies(frame[list(terms)], drop_first=True, dtype=float) if terms else frame[[]]
    return np.square(sm.OLS(x, sm.add_constant(columns.to_numpy())).fit().resid).sum()


@pytest.mark.parametrize(
    ("term", "given", "df"), [("age", (), 1), ("age", ("site",), 1), ("site", ("sex", "age"), len(SIZES) - 1)]
)
def test_permanova_equals_least_squares(audited, term, given, df):
    frame, features, _, results = audited
    x = features["x"]
    without, with_term = left_by(frame, x, *given), left_by(frame, x, *given, term)
    residual_df = len(frame) - 1 - pd.get_dummies(frame[[*given, term]], drop_first=True).shape[1]
    row = one(results, "permanova", features="x", rows="all", term=term, adjusted_for="+".join(given) or "none")
    assert row.df == df
    assert row.r2 == pytest.approx((without - with_term) / left_by(frame, x), rel=1e-9)
    assert row.pseudo_f == pytest.approx((without - with_term) / df / (with_term / residual_df), rel=1e-9)


def test_the_share_after_harmonizing_is_that_of_the_test_rows_that_the_sites_wrote(audited):
    frame, _, group, results = audited
    test = ~training(frame)
    x = group.harmonized(frame)[test]
    row = one(results, "permanova", features="x", harmonization="combat", term="age")
    assert row.r2 == pytest.approx(1 - left_by(frame[test], x, "age") / left_by(frame[test], x), rel=1e-6)


@pytest.mark.parametrize("form", ["raw", "standardized"])
def test_each_form_has_the_pooled_share_and_an_interval(audited, form):
    frame, features, _, results = audited
    x = features["x"] / (features["x"].std(axis=0) if form == "standardized" else 1)
    row = one(results, "permanova_forms", features="x", form=form, term="age")
    assert row.r2 == pytest.approx(1 - left_by(frame, x, "age") / left_by(frame, x), rel=1e-9)
    assert 0 < row.adjusted_r2_low < row.adjusted_r2 < row.adjusted_r2_high


def test_the_p_value_is_near_that_of_permutations_and_the_limits_are_those_of_the_simulation(tmp_path):
    rng = np.random.default_rng(2)
    frame = aged(rng).assign(age=lambda frame: rng.exponential(10, len(frame)))
    x = embeddings(rng, frame.assign(age=frame.age / 5), 12)
    results = consortium(tmp_path, frame, x, **QUICK).run()

    centred = x - x.mean(axis=0)
    shuffled = rng.permuted(np.tile(standard(frame.age), (20_000, 1)), axis=1)
    p = np.mean(np.square(shuffled @ centred).sum(axis=1) >= np.square(standard(frame.age) @ centred).sum())
    assert 0.005 < p < 0.95
    row = one(results, "permanova", rows="all", term="age", adjusted_for="none")
    assert row.p_value == pytest.approx(p, rel=0.15)

    form = one(results, "permanova_forms", form="raw", term="age")
    limits = share_interval(x, frame.age.to_numpy(), frame.site.to_numpy())
    assert (form.adjusted_r2_low, form.adjusted_r2_high) == pytest.approx(limits, abs=1e-6)
    assert form.p_value == pytest.approx(row.p_value)


@pytest.mark.parametrize("harmonization", ["none", "combat"])
def test_the_regression_equals_scikit_learn(audited, harmonization):
    frame, features, group, results = audited
    x = features["x"] if harmonization == "none" else group.harmonized(frame)
    row = one(results, "regression", features="x", harmonization=harmonization)
    train = training(frame)
    scores = pooled_scores(x, train)
    ridge = Ridge(row.penalty)
    test = frame[~train].assign(predicted=ridge.fit(scores[train], frame.age[train]).predict(scores[~train]))
    site_means = test.site.map(frame[train].groupby("site").age.mean())
    left_out = cross_val_predict(
        ridge, scores[train], frame.age[train], groups=frame.site[train], cv=LeaveOneGroupOut()
    )
    within = sm.formula.ols("predicted ~ age + site", test).fit()
    less_site = test[["age", "predicted"]] - test.groupby("site")[["age", "predicted"]].transform("mean")

    expected = {
        "n_test": len(test),
        "r2": r2_score(test.age, test.predicted),
        "rmse": root_mean_squared_error(test.age, test.predicted),
        "site_only_r2": r2_score(test.age, site_means),
        "site_only_rmse": root_mean_squared_error(test.age, site_means),
        "slope": sm.formula.ols("predicted ~ age", test).fit().params["age"],
        "slope_within_sites": within.params["age"],
        "slope_within_sites_low": within.conf_int().loc["age", 0],
        "slope_within_sites_high": within.conf_int().loc["age", 1],
        "r_within_sites": pearsonr(less_site.age, less_site.predicted).statistic,
    }
    assert {name: getattr(row, name) for name in expected} == pytest.approx(expected, rel=1e-6)
    # Each site rounds its part of this one to six digits.
    assert row.left_out_r2 == pytest.approx(r2_score(frame.age[train], left_out), abs=1e-5)


def test_a_shortcut_is_named_only_where_the_site_stands_in_for_age(audited):
    *_, results = audited
    found = {(finding.rule, finding.features) for finding in findings_in(results) if finding.harmonization != "combat"}
    assert {("slope_shortcut", "only_site"), ("r2_baseline", "only_site"), ("confounded", None)} <= found
    assert not {("slope_shortcut", "only_age"), ("r2_baseline", "only_age")} & found
    # The sites' narrower ranges of age lower R² within them, which is no shortcut.
    row = one(results, "regression", features="only_age", harmonization="none")
    assert row.r_within_sites**2 < row.r2


def test_a_harmonizer_that_weakens_the_correlation_within_sites_is_named(audited):
    *_, results = audited
    assert "correlation_lost" not in {finding.rule for finding in findings_in(results)}
    weakened = {"r_within_sites": 0.1, "r_within_sites_low": -0.1, "r_within_sites_high": 0.3}
    rows = [row | weakened if row["harmonization"] == "combat" else row for row in results.tables["regression"]]
    findings = findings_in(results.model_copy(update={"tables": results.tables | {"regression": rows}}))
    named = {finding.features for finding in findings if finding.rule == "correlation_lost"}
    assert "only_age" in named and "only_site" not in named


def test_the_verdict_weighs_site_against_the_target(audited):
    *_, results = audited
    outcomes = {verdict.features: (verdict.outcome, verdict.tone) for verdict in verdicts(results)}
    assert outcomes["only_site"] == (Outcome.SITE_OUTWEIGHS, "serious")
    assert outcomes["only_age"] == (Outcome.TARGET_OUTWEIGHS, "caution")


def test_the_estimated_disclosure_of_the_target_is_that_of_an_attack_on_the_rows(tmp_path, rng):
    frame = aged(rng, years_between_sites=0)
    x = rng.normal(size=(len(frame), 100))
    settings = QUICK | {"analyses": ["leakage"], "components": 5}
    results = consortium(tmp_path, frame, x, policy={"allow_wide": False}, **settings).run()
    row = one(results, "membership", release="scatter")

    # Whoever holds a member's features can regress age on them, from the training rows' moments.
    train = training(frame)
    r = np.sqrt(sm.OLS(frame.age[train], sm.add_constant(x[train])).fit().rsquared)
    assert row.target_auc == pytest.approx(ndtr(np.sqrt(2) * r / np.sqrt(1 - r**2)), abs=0.05)


@pytest.mark.parametrize("settings", [{"folds": 3}, {"protocol": "disjoint"}, {"protocol": "transductive"}])
def test_no_protocol_gives_the_harmonizer_the_target_unasked(tmp_path, rng, settings):
    frame = aged(rng).drop(columns="split")
    x = embeddings(rng, frame, 6)
    results = consortium(tmp_path, frame, x, target="age", analyses=["regression"], **settings).run()
    assert results.study.covariates == ("sex",)
    assert list(table(results, "regression").harmonization) == ["none", "combat"]


def test_the_unit_and_the_origin_of_the_target_change_only_the_error(audited, tmp_path):
    frame, features, _, results = audited
    other = consortium(tmp_path, frame.assign(age=2000 - 12 * frame.age), features["x"], **QUICK).run()
    in_years = one(results, "regression", features="x", harmonization="none")
    in_months = one(other, "regression")
    assert in_months.rmse == pytest.approx(12 * in_years.rmse)
    for name in ("r2", "r2_low", "slope", "r_within_sites", "site_only_r2"):
        assert getattr(in_months, name) == pytest.approx(getattr(in_years, name))


def test_a_score_in_pooled_files_is_audited_and_reported_without_being_declared(tmp_path, rng):
    frame = aged(rng, SIZES[:2]).assign(score=lambda frame: frame.age.round() - 10)
    arguments = write_pooled(tmp_path, frame, embeddings(rng, frame, 4))
    (tmp_path / "study.toml").write_text('target = "score"\nanalyses = ["regression"]\n')
    options = ["--study", str(tmp_path / "study.toml"), "--out", str(tmp_path / "out"), "--in-process"]
    assert CliRunner().invoke(app, ["simulate", *arguments, *options]).exit_code == 0
    assert list(pd.read_csv(tmp_path / "out/tables/regression.tsv", sep="\t").target) == ["score", "score"]
    assert 'id="regression"' in (tmp_path / "out/report.html").read_text()


# The study


def study(**settings):
    variables = {"age": {}, "score": {}, "sex": {"levels": ["F", "M"]}, "diagnosis": {"levels": ["control", "patient"]}}
    nodes = {name: {"sites": [name], "key": name} for name in "AB"}
    return validate(Study, {"features": ["x"], "variables": variables, "nodes": nodes, **settings}, None)


@pytest.mark.parametrize(
    ("settings", "covariates"),
    [
        ({"target": "age"}, ("sex",)),
        ({"target": "age", "covariates": ["age", "sex"]}, ("sex",)),
        ({"target": "score"}, ("age", "sex")),
        ({"target": "age", "covariates": ["age", "sex"], "protocol": "transductive"}, ("age", "sex")),
    ],
)
def test_a_continuous_target_groups_nobody_and_survives_saving(settings, covariates):
    read = study(**settings)
    assert (read.target, read.any_target, read.covariates) == (None, settings["target"], covariates)
    assert Study.model_validate(read.model_dump(mode="json", exclude_none=True)) == read
    assert "regression" in chosen_analyses(read) and "regression" not in chosen_analyses(study())


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"target": "score", "covariates": ["score"]}, "cannot be a covariate"),
        ({"target": "age", "dp": {"epsilon": 1, "delta": 1e-5}}, "no private form.*continuous target age"),
        ({"target": "age", "harmonizers": {"combat": {"fit_on": "control"}}}, "level to fit on"),
        ({"target": "diagnosis", "continuous_target": "age"}, "give only target"),
        ({"continuous_target": "sex"}, "give only target"),
    ],
)
def test_settings_that_cannot_go_with_it_are_refused(settings, cause):
    with pytest.raises(InputError, match=cause):
        study(**settings)


# What may leave


def test_three_sites_keep_their_means_although_products_with_the_target_would_give_them(tmp_path, rng):
    frame = aged(rng, SIZES[:3])
    results = consortium(tmp_path, frame, embeddings(rng, frame, WIDTH), **QUICK).run()
    of_age = table(results, "permanova", term="age")
    assert list(of_age.adjusted_for) == ["site"]
    assert len(table(results, "regression")) == 1


def test_a_person_who_dominates_the_target_stops_a_strict_node_and_is_otherwise_declined(tmp_path, rng):
    frame = aged(rng)
    frame.loc[0, "age"] = 9999
    x = embeddings(rng, frame.assign(age=0), 6)
    with pytest.raises(PolicyError, match="dominate"):
        consortium(tmp_path / "strict", frame, x, policy={"allow_dominant": False}, **QUICK)
    results = consortium(tmp_path / "unset", frame, x, **QUICK).run()
    assert table(results, "regression").empty and table(results, "permanova", term="age").empty


@pytest.mark.parametrize("with_a_score", [2, 25])
def test_a_score_that_is_zero_for_most_people_gives_away_neither_a_few_nor_a_site(tmp_path, rng, with_a_score):
    frame = aged(rng).assign(score=0.0)
    frame.loc[: with_a_score - 1, "score"] = rng.uniform(10, 11, with_a_score)
    results = consortium(tmp_path, frame, embeddings(rng, frame, WIDTH), **QUICK | {"target": "score"}).run()
    assert table(results, "permanova", term="score", adjusted_for="none").empty
    assert table(results, "permanova", term="score", adjusted_for="site").empty == (with_a_score == 2)


def left_out_query(rows, size, rng):
    scatter, products = size * rng.normal(size=(2, 4))
    numbers = Training(n=200, scatter=scatter, products=products, mean=size, penalty=1 / size)
    return LeftOut(view=reduced(Recipe.of("x", 6), 4), rows=rows, covariates=("age",), training=numbers)


@pytest.mark.parametrize(("rows", "separately"), [(TRAINING_ROWS, True), (TEST_ROWS, False)])
def test_the_left_out_error_is_not_for_one_site_or_other_rows(tmp_path, rng, rows, separately):
    frame = aged(rng)
    group = consortium(tmp_path, frame, embeddings(rng, frame, 6), **QUICK)
    request = Request(left_out_errors, left_out_query(rows, 1, rng), group.study.sites, separately=separately)
    assert refused_by(group, group.connect(), request) is Rule.NOT_LISTED


@pytest.mark.parametrize("size", [1e-300, 1e-6, 1, 1e6, 1e29])
def test_the_left_out_error_is_one_number_of_six_digits_whatever_the_query(audited, rng, size):
    _, _, group, _ = audited
    query = left_out_query(TRAINING_ROWS, size, rng).model_copy(update={"view": reduced(Recipe.of("x", WIDTH), 4)})
    with np.errstate(all="ignore"):
        value = np.nan_to_num(left_out_errors.at(SiteData(group.cohorts[0], group.study), query).values, posinf=0)
    assert value.shape == () and value == float(f"{value:.6g}")
