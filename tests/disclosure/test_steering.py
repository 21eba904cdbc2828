"""The pooled part of a harmonizer is the coordinator's word. It can silence no site, and single out no person."""

from dataclasses import replace

import numpy as np
import pytest

from fedaudit.disclosure.cells import Grain
from fedaudit.disclosure.refusals import Rule
from fedaudit.federation.federation import Refusal
from fedaudit.harmonizers.covariance import Rescore
from fedaudit.protocol.replies import Objection
from fedaudit.protocol.selection import HALVES, TRAINING_ROWS
from fedaudit.protocol.site_data import SiteData
from fedaudit.protocol.views import Recipe
from fedaudit.protocol.wire import Malformed
from fedaudit.stats.covariates import CovariateModel
from fedaudit.stats.moments import scatter, sums
from tests.consortium import consortium, embeddings, people, table
from tests.disclosure.queries import Filler, after_combat, is_allowed, of_site, pooled, reduced, refused_by, scaled
from tests.disclosure.runs import NEW_SITE, computed, keep_one, segments
from tests.oracles import pooled_combat, training

SIZES = (150, 160, 170, 180, 190)
FULL = Recipe.of("x", 6)


def scatter_after(plan, view):
    return pooled(plan, scatter, scaled(view), TRAINING_ROWS)


def test_a_plausible_fit_is_answered(tmp_path, rng):
    frame = people(rng, SIZES)
    rounds = consortium(tmp_path, frame, embeddings(rng, frame, 6)).connect()
    (answer,) = rounds.ask([scatter_after(rounds.plan, after_combat(FULL))])
    assert answer.values.shape == (21,)


def test_a_huge_slope_does_not_leave_one_site_alone_in_a_masked_sum(tmp_path, rng):
    """It would shrink every site where sex varies to nothing. S0 has men only."""
    frame = people(rng, SIZES)
    frame.loc[frame.site == "S0", "sex"] = "M"
    group = consortium(tmp_path, frame, embeddings(rng, frame, 6))
    rounds = group.connect()
    request = scatter_after(rounds.plan, after_combat(FULL, sex=1e6))
    (answer,) = rounds.ask([request])
    assert answer == Refusal(objections=dict.fromkeys(["S1", "S2", "S3", "S4"], Objection.WEIGHT))

    rounds.ask([request])
    first, second = segments(group, "S1")
    assert len(first.data) == len(segments(group, "S0")[0].data) and first.data != second.data
    assert refused_by(group, rounds, replace(request, excused=tuple(answer.objections))) is Rule.FULL_WIDTH


def after_rescore(each_alone, sex, from_scores, covariance):
    """Each column is a score. ``sex`` is that covariate's slope in the second stage."""
    zeros = np.zeros(6)
    model = CovariateModel(covariates=("age", "sex"), alpha=zeros, beta=np.array([zeros, zeros + sex]))
    numbers = {"to_scores": np.eye(6), "from_scores": from_scores * np.eye(6), "covariance": covariance}
    most = 200 if each_alone else 20
    return after_combat(FULL).then(
        Rescore(rows=TRAINING_ROWS, model=model, each_alone=each_alone, most=most, **numbers)
    )


@pytest.mark.parametrize(("factor", "common"), [(2, 0), (2, 3), (-1, 0)])
def test_a_crafted_way_back_from_the_scores_leaves_no_site_alone_in_a_masked_sum(tmp_path, rng, factor, common):
    """Sites with both sexes halve their scores. Twice that change is put back, which cancels their columns.

    A part that is ``common`` to all columns keeps their variances up, and could be subtracted afterwards.
    """
    frame = people(rng, SIZES)
    frame.loc[frame.site == "S0", "sex"] = "M"
    study = {"harmonizers": {"covbat": {"method": "covbat"}}}
    rounds = consortium(tmp_path, frame, rng.normal(size=(len(frame), 6)), **study).connect()
    view = after_rescore(each_alone=True, sex=4, from_scores=factor, covariance=1.25 * np.eye(6))
    from_scores = view.step.from_scores + common * np.eye(6)[:, :1]
    view = view.parent.then(view.step.model_copy(update={"from_scores": from_scores}))
    (answer,) = rounds.ask([scatter_after(rounds.plan, view)])
    assert answer == Refusal(objections=dict.fromkeys(rounds.plan.members, Objection.WEIGHT))


def test_a_matrix_that_is_no_covariance_does_not_blind_the_check_of_weight_after_align(tmp_path, rng):
    """Its diagonal is next to nothing, and it brings the scores to variances that are not."""
    frame = people(rng, SIZES)
    study = {"harmonizers": {"align": {"method": "align"}}}
    rounds = consortium(tmp_path, frame, rng.normal(size=(len(frame), 6)), **study).connect()
    covariance = 1e-30 * np.eye(6) + 1e4 * np.eye(6)[::-1]
    view = after_rescore(each_alone=False, sex=0, from_scores=1, covariance=covariance)
    (answer,) = rounds.ask([scatter_after(rounds.plan, view)])
    assert isinstance(answer, Refusal) and set(answer.objections.values()) == {Objection.WEIGHT}


def test_a_tiny_sd_does_not_leave_the_reference_site_alone_in_a_masked_sum(tmp_path, rng):
    frame = people(rng, SIZES)
    settings = {"harmonizers": {"combat": {"reference": "S0"}}, "policies": {"S0": {"allow_full_width": True}}}
    group = consortium(tmp_path, frame, embeddings(rng, frame, 6), **settings)
    rounds = group.connect()
    request = scatter_after(rounds.plan, after_combat(FULL, sd=1e-9, reference="S0"))
    assert rounds.ask([request]) == [Refusal(objections={"S0": Objection.WEIGHT})]
    assert refused_by(group, rounds, replace(request, excused=("S0",)), node="S1") is Rule.FULL_WIDTH


@pytest.mark.parametrize(("allow_dominant", "is_hidden"), [(False, True), (True, False)])
def test_a_sites_fit_does_not_depend_on_who_its_only_woman_is(tmp_path, rng, allow_dominant, is_hidden):
    """Its scale holds the products of sex with the features, which are her row."""
    frame = people(rng, SIZES)
    x = embeddings(rng, frame, 6)
    here = (frame.site == "S0") & (frame.split == "train")
    woman = keep_one(frame, here, "sex", "F", "M")
    man = frame.index[here & (frame.diagnosis == frame.diagnosis[woman]) & (frame.index != woman)][0]
    other = frame.copy()
    other.loc[[woman, man], "sex"] = ["M", "F"]

    means = []
    for name, who in (("first", frame), ("second", other)):
        policy = {"allow_dominant": allow_dominant}
        rounds = consortium(tmp_path / name, who, x, policy=policy, analyses=["projections"]).connect()
        view = reduced(after_combat(FULL, sex=1), 6)
        means.append(rounds.ask([of_site(sums, view, TRAINING_ROWS, "S0")])[0]["S0"].mean)
    assert np.allclose(*means, rtol=0, atol=1e-12) == is_hidden


@pytest.mark.parametrize(("allow_dominant", "is_hidden"), [(False, True), (True, False)])
def test_nor_do_the_other_sites_fits_depend_on_their_products_with_sex(tmp_path, rng, allow_dominant, is_hidden):
    """The pooled products less theirs would be her row."""
    frame = people(rng, SIZES)
    x = embeddings(rng, frame, 6)
    keep_one(frame, (frame.site == "S0") & (frame.split == "train"), "sex", "F", "M")
    there = frame[(frame.site == "S1") & (frame.split == "train") & (frame.diagnosis == "control")]
    other = frame.copy()
    other.loc[[there.index[there.sex == "F"][0], there.index[there.sex == "M"][0]], "sex"] = ["M", "F"]

    means = []
    for name, who in (("first", frame), ("second", other)):
        policies = {"S0": {"allow_dominant": allow_dominant}}
        rounds = consortium(tmp_path / name, who, x, policies=policies, analyses=["projections"]).connect()
        view = reduced(after_combat(FULL, sex=1), 6)
        means.append(rounds.ask([of_site(sums, view, TRAINING_ROWS, "S1")])[0]["S1"].mean)
    assert np.allclose(*means, rtol=0, atol=1e-12) == is_hidden


@pytest.mark.parametrize("allow_dominant", [False, True])
def test_a_lone_patient_is_in_no_harmonized_sum_of_patients_unless_the_site_accepts_it(tmp_path, rng, allow_dominant):
    """However many sites there are: a steered harmonizer can make a pooled sum mostly one site's."""
    frame = people(rng, (60,) * 8)
    keep_one(frame, (frame.site == "S0") & (frame.split == "train"), "diagnosis", "patient", "control")
    group = consortium(tmp_path, frame, embeddings(rng, frame, 6), policies={"S0": {"allow_dominant": allow_dominant}})
    plan, patients = group.connect().plan, TRAINING_ROWS.where("patient")
    assert is_allowed(plan, pooled(plan, sums, reduced(FULL, 6), patients))
    assert is_allowed(plan, pooled(plan, sums, reduced(after_combat(FULL), 6), patients)) == allow_dominant


def test_a_harmonizer_cannot_be_padded_with_more_scores_than_the_study_asks_for(tmp_path, rng):
    """Harmless scores would outvote the steered ones in the check of a site's weight."""
    frame = people(rng, SIZES)
    harmonizers = {"align": {"method": "align", "components": 3}}
    group = consortium(tmp_path, frame, embeddings(rng, frame, 6), harmonizers=harmonizers)
    rounds = group.connect()
    requests = Filler(rounds.plan).allowed_requests()
    view = next(view for r in requests for view in r.query.views() if isinstance(view.step, Rescore))
    padding = {"to_scores": np.eye(6)[:, :4], "from_scores": np.eye(6)[:4], "covariance": np.eye(4)}
    padded = view.parent.then(view.step.model_copy(update=padding))
    data = SiteData(group.cohorts[0], group.study)
    assert data.moments(view, TRAINING_ROWS).n == 100
    with pytest.raises(Malformed, match="more scores"):
        data.moments(padded, TRAINING_ROWS)


def test_a_site_with_one_woman_still_gets_exactly_harmonized_files(tmp_path, rng):
    frame = people(rng, SIZES)
    keep_one(frame, (frame.site == "S0") & (frame.split == "train"), "sex", "F", "M")
    x = embeddings(rng, frame, 6)
    group = consortium(tmp_path, frame, x, policy=NEW_SITE, analyses=["permanova"])
    results = group.run()
    assert [note.sites for note in results.coded_notes if note.code == "held_constant"] == [("S0",)]
    np.testing.assert_allclose(group.harmonized(frame), pooled_combat(x, frame, training(frame)), atol=1e-6)


def with_one_test_woman(rng, sex_effect):
    frame = people(rng, SIZES)
    keep_one(frame, (frame.site == "S0") & (frame.split == "test"), "sex", "F", "M")
    return frame, embeddings(rng, frame, 6) + np.outer(frame.sex == "M", sex_effect)


def test_a_covariate_that_is_held_constant_leaves_each_sites_training_mean_as_it_would_be(tmp_path, rng):
    frame, x = with_one_test_woman(rng, np.full(6, 1.5))
    group = consortium(tmp_path, frame, x, policy=NEW_SITE)
    view = FULL.then(after_combat(FULL, sex=1.5).step.model_copy(update={"empirical_bayes": "none"}))
    exact, held = (SiteData(group.cohorts[0], group.study) for _ in range(2))
    held.hold_constant(["sex"])
    expected = exact.moments(view, TRAINING_ROWS).mean
    np.testing.assert_allclose(held.moments(view, TRAINING_ROWS).mean, expected, atol=1e-12)
    np.testing.assert_allclose(held.evaluate(view)[held.mask(TRAINING_ROWS)].mean(axis=0), expected, atol=1e-12)


def test_an_honest_reference_site_does_not_decline_because_a_covariate_is_held_constant(tmp_path, rng):
    frame, x = with_one_test_woman(rng, [4, 0, 0, 0, 0, 0])
    settings = {"harmonizers": {"combat": {"reference": "S4"}}, "policies": {"S4": {"allow_full_width": True}}}
    results = computed(consortium(tmp_path, frame, x, policy=NEW_SITE, analyses=["permanova"], **settings))
    assert len(table(results, "permanova", harmonization="combat")) == 2


def test_a_harmonizer_that_knows_the_target_is_not_fitted_on_a_half(tmp_path, rng):
    """Its scale would give the mean of the half's patients, and so that of the few in the other half."""
    frame = people(rng, SIZES)
    settings = {"protocol": "transductive", "covariates": ["age", "diagnosis"]}
    plan = consortium(tmp_path, frame, embeddings(rng, frame, 6), policy=NEW_SITE, **settings).connect().plan
    filler, fit_half = Filler(plan), HALVES[0]
    on_the_half = [entry for entry in plan.releases.values() if fit_half in entry.query.selections()[1:]]
    assert on_the_half
    assert not any(is_allowed(plan, filler.request(entry)) for entry in on_the_half)


def test_a_lone_person_stays_covered_when_another_site_withholds_harmonized_sums_by_level(tmp_path, rng):
    """The raw and the harmonized sum are two equations, so it takes two other sites to cover that person."""
    frame = people(rng, (60, 63, 66, 69, 72, 75))
    keep_one(frame, (frame.site == "S5") & (frame.split == "test"), "diagnosis", "patient", "control")
    keep_one(frame, frame.site == "S0", "split", "test", "train")
    group = consortium(tmp_path, frame, embeddings(rng, frame, 6), policies={"S5": {"allow_dominant": False}})
    cells = group.connect().plan.cells["test"]
    assert [site for site, grain in cells.sites.items() if grain is Grain.NONE] == ["S0", "S1", "S2"]
