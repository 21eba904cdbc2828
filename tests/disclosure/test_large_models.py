"""A harmonizer's model, with slopes of the coordinator's choosing, must not single out a person at a strict site."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from fedaudit.disclosure.refusals import Rule, Withheld
from fedaudit.harmonizers.combat import Combat
from fedaudit.protocol.selection import TEST_ROWS, TRAINING_ROWS
from fedaudit.stats.covariates import CovariateModel
from fedaudit.stats.moments import Around, OfView, squares, sums
from tests.consortium import consortium, embeddings, people
from tests.disclosure.queries import Filler, is_allowed, listed, reduced, refused_by
from tests.disclosure.test_many_variables import STRICT, UNSET, with_covariates


def feature_of_first_person(folder, policy):
    """What a coordinator that knows 15 covariates solves for at S0, with its 16 training rows, and the true value."""
    _, members = with_covariates(folder, 15, (24, 240, 240), policy, analyses=["classifiers"])
    covariates = members.study.covariates
    site = members.nodes["S0"].sites["S0"]
    is_training = site.mask(TRAINING_ROWS)
    z = np.column_stack([np.ones(16), *(site.cohort.variables[name][is_training] for name in covariates)])
    alpha, *beta = np.linalg.solve(z, np.eye(16)[0])

    async def mean_and_squares(federation, view):
        total = await federation.at("S0", sums, OfView(view=reduced(view, 1), rows=TRAINING_ROWS))
        around_mean = Around(view=reduced(view, 1), rows=TRAINING_ROWS, centre=total.mean)
        return total.mean[0], (await federation.at("S0", squares, around_mean)).values[0]

    async def ask(federation):
        model = CovariateModel(covariates=covariates, alpha=np.array([alpha]), beta=np.array(beta)[:, None])
        options = {"empirical_bayes": "parametric", "mean_only": False, "reference": None}
        raw = federation.view("x")
        harmonized = raw.then(Combat(rows=TRAINING_ROWS, model=model, sd=np.array([0.5]), **options))
        return await mean_and_squares(federation, raw), await mean_and_squares(federation, harmonized)

    (mean, before), (_, after) = members.compute(ask)

    # The site has multiplied x − zβ by s, which is found from the sum of squares that came of it.
    def squares_after(deviation):
        of_model = 15 / 16
        of_residuals = before - 2 * deviation + of_model
        scale = 0.5 / np.sqrt(of_residuals / 15)
        return scale**2 * of_residuals + 2 * scale * (deviation - of_model) + of_model

    reach = np.sqrt(before * 15 / 16)
    deviations = np.linspace(-reach, reach, 2_000_001)
    crossings = np.flatnonzero(np.diff(np.sign(squares_after(deviations) - after)))
    return mean + deviations[crossings], site.cohort.features["x"].values[is_training][0, 0]


def test_a_large_model_gives_a_persons_feature_at_a_site_that_is_not_strict(tmp_path):
    """If a rule stops this, rewrite docs/privacy.md."""
    candidates, truth = feature_of_first_person(tmp_path, UNSET)
    assert len(candidates) <= 2
    assert np.abs(candidates - truth).min() < 1e-4


def test_a_strict_site_withholds_it(tmp_path):
    with pytest.raises(Withheld) as caught:
        feature_of_first_person(tmp_path, STRICT)
    assert caught.value.code == Rule.MANY_VARIABLES


@pytest.mark.parametrize(("count", "passes"), [(5, True), (6, False)])
@pytest.mark.parametrize("asked", [("S0",), ("S1",), None], ids=["the small site", "another site", "the total"])
def test_the_people_who_fit_a_harmonizer_need_three_for_each_column(tmp_path, count, passes, asked):
    """S0 has 16 training rows. Its scale is in its means too, and the total less the others' would be its own."""
    _, members = with_covariates(tmp_path, count, (24, 240, 240))
    plan = members.connect().plan
    entries = [entry for entry in plan.releases.values() if entry.statistic.name == "sums"]
    entries = [entry for entry in entries if entry.query.view.is_harmonized and entry.query.rows == TRAINING_ROWS]
    request = Filler(plan).request(next(entry for entry in entries if entry.separately == bool(asked)))
    assert is_allowed(plan, replace(request, sites=asked or request.sites)) == passes


def test_a_variance_after_a_harmonizer_is_counted_against_the_people_that_it_is_of(tmp_path):
    """The 16 training rows of S0 can fit 3 columns, and its 8 test rows are too few for their products with those."""
    _, members = with_covariates(tmp_path, 3, (24, 240, 240))
    rounds = members.connect()
    filler = Filler(rounds.plan)
    assert is_allowed(rounds.plan, filler.request(listed(rounds.plan, "sums", "x > Combat", rows=TEST_ROWS)))
    request = filler.request(listed(rounds.plan, "squares", "x > Combat", rows=TEST_ROWS))
    assert refused_by(members, rounds, request) == Rule.MANY_VARIABLES


@pytest.mark.parametrize(("count", "passes"), [(5, True), (6, False)])
def test_a_reference_sites_own_variance_is_counted_too(tmp_path, count, passes):
    harmonizers = {"combat": {"method": "combat", "reference": "S0"}}
    policy = STRICT | {"allow_full_width": True}
    _, members = with_covariates(tmp_path, count, (24, 240, 240), policy, harmonizers=harmonizers)
    plan = members.connect().plan
    entry = listed(plan, "squares", "x > Residual", rows=TRAINING_ROWS)
    assert is_allowed(plan, Filler(plan).request(entry)) == passes


def test_two_columns_pass_in_a_group_of_five(tmp_path):
    _, members = with_covariates(tmp_path, 2, (15, 240, 240))
    plan = members.connect().plan
    assert plan.sizes(TEST_ROWS)["S0"] == 5
    assert is_allowed(plan, Filler(plan).request(listed(plan, "squares", "x > Combat", rows=TEST_ROWS)))


def test_an_audit_goes_on_without_the_harmonizer_and_says_why(tmp_path):
    _, members = with_covariates(tmp_path, 6, (24, 240, 240))
    results = members.run()
    assert {row["harmonization"] for row in results.tables["permanova"]} == {"none"}
    reasons = [note.text for note in results.coded_notes if note.reason == Rule.MANY_VARIABLES]
    assert any("S0 has" in text and "fewer covariates" in text for text in reasons)


def with_six_training_patients(folder, count, **settings):
    """The plan of a study with ``count`` scores as covariates, where S0 has 114 training controls and 6 patients."""
    rng = np.random.default_rng(4)
    frame = people(rng, (180, 240, 240, 240, 240))
    training = frame.index[(frame.site == "S0") & (frame.split == "train")]
    frame.loc[training, "diagnosis"] = ["patient"] * 6 + ["control"] * 114
    scores = pd.DataFrame(rng.uniform(size=(len(frame), count))).add_prefix("score")
    x = embeddings(rng, frame, 1)
    return consortium(folder, frame.join(scores), x, policy=STRICT, covariates=list(scores), **settings).connect().plan


@pytest.mark.parametrize(("count", "passes"), [(2, True), (3, False)])
def test_the_variance_of_the_controls_is_counted_against_the_patients_too(tmp_path, count, passes):
    """The training rows' squares, less the controls', are the patients'."""
    plan = with_six_training_patients(tmp_path, count)
    filler = Filler(plan)
    recipe = "x > Combat > Scale > Linear"
    assert is_allowed(plan, filler.request(listed(plan, "squares", recipe, rows=TRAINING_ROWS)))
    of_controls = listed(plan, "squares", recipe, rows=TRAINING_ROWS.where("control"))
    assert is_allowed(plan, filler.request(of_controls)) == passes


@pytest.mark.parametrize(("count", "passes"), [(2, True), (3, False)])
def test_a_harmonizer_that_is_fitted_on_the_controls_is_counted_against_the_patients_too(tmp_path, count, passes):
    """Its scale has the controls' products with the model, and the variance after it has everyone's."""
    harmonizers = {"combat": {"method": "combat", "fit_on": "control"}}
    plan = with_six_training_patients(tmp_path, count, harmonizers=harmonizers)
    entry = listed(plan, "squares", "x > Combat", rows=TRAINING_ROWS)
    assert is_allowed(plan, Filler(plan).request(entry)) == passes
