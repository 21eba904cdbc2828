"""The coordinator chooses how coarsely the shares of a masked sum are rounded. That must not show any one of them."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.linalg import block_diag

from fedaudit.disclosure.refusals import Rule
from fedaudit.protocol.rings import ring_for
from fedaudit.protocol.selection import ALL_ROWS, TRAINING_ROWS
from fedaudit.protocol.site_data import SiteData
from fedaudit.protocol.views import Recipe
from fedaudit.protocol.wire import flatten
from fedaudit.stats.covariates import CovariateModel, Residual
from fedaudit.stats.moments import scatter, sums, symmetric
from tests.consortium import consortium, embeddings, people
from tests.disclosure.queries import Filler, listed, pooled, scaled
from tests.disclosure.runs import exchanges, keep_one, refused_by

FRAME = people(np.random.default_rng(0), (60, 66, 72, 78))
WIDTH = 500


def copies_of_covariates(of_age, of_diagnosis):
    """A view on the list of releases, whose columns are these multiples of age, and then of being a patient."""
    features = scaled(Recipe.of("x", WIDTH), each_column=False, factor=1e-30)
    beta = -block_diag(of_age, of_diagnosis)
    model = CovariateModel(covariates=("age", "diagnosis"), alpha=np.zeros(WIDTH), beta=beta)
    return features.then(Residual(rows=TRAINING_ROWS, model=model))


@pytest.mark.parametrize(
    "ring", [{"bound": 2.0**60}, {"bound": 2.0**20, "tolerance": 5}, {}], ids=["8 bytes", "3 bytes", "32 bytes"]
)
def test_rounding_errors_do_not_give_the_age_of_a_sites_only_patient(tmp_path, rng, ring):
    """The total is asked in many known multiples. Plain rounding leaves in them a sawtooth for each site's share."""
    frame = FRAME.copy()
    is_training = frame.split == "train"
    patient = keep_one(frame, is_training & (frame.site == "S0"), "diagnosis", "patient", "control")
    x = rng.normal(size=(len(frame), WIDTH))
    rounds = consortium(tmp_path, frame, x, analyses=["permanova"], covariates=["age"]).connect()

    step = ring_for(pooled(rounds.plan, scatter, Recipe.of("x", WIDTH), TRAINING_ROWS, **ring)).resolution
    of_age, of_diagnosis = rng.uniform(0.1, 1, (2, WIDTH // 2))
    view = copies_of_covariates(np.sqrt(step) * of_age, np.sqrt(step) * of_diagnosis)
    (total,) = rounds.ask([pooled(rounds.plan, scatter, view, TRAINING_ROWS, **ring)])

    multiples = np.outer(of_age, of_diagnosis).ravel()
    products = symmetric(total, WIDTH)[: WIDTH // 2, WIDTH // 2 :].ravel() / step
    errors = products - multiples * frame.age[is_training & (frame.diagnosis == "patient")].sum()
    assert errors.std() < 5
    ages = np.arange(80, 240) / 4
    z = [errors @ np.sin(2 * np.pi * multiples * age) / np.sqrt(errors @ errors / 2) for age in ages]
    assert np.abs(z).max() < 4.5, f"guessed {ages[np.abs(z).argmax()]}, and it is {frame.age[patient]}"


def test_whole_numbers_are_not_rounded_plainly(tmp_path, rng):
    """With a step of 2, plain rounding drops each site's 1. Other steps would count the sites above a threshold."""
    x = rng.normal(size=(len(FRAME), WIDTH))
    x[FRAME.site != "S0"] = 0
    rounds = consortium(tmp_path, FRAME, x, analyses=["permanova"]).connect()
    request = replace(Filler(rounds.plan).request(listed(rounds.plan, "within_site_products")), bound=2.0**61)
    assert ring_for(request).resolution == 2
    (answer,) = rounds.ask([request])
    assert answer.flat.mean() == pytest.approx(3, abs=1.5)


def test_another_tolerance_spends_the_entry_again(tmp_path, rng):
    """It brings other noise, so a coordinator that got it for free could average the noise away."""
    group = consortium(tmp_path, FRAME, embeddings(rng, FRAME, 6), analyses=["permanova"])
    rounds = group.connect()
    request = pooled(rounds.plan, sums, Recipe.of("x", 6), ALL_ROWS, bound=1e3, tolerance=1e-3)
    assert rounds.plan.releases[request.key].times == 1
    first, again = rounds.ask([request, request])
    assert (first.total == again.total).all()
    assert refused_by(group, rounds, replace(request, tolerance=1.1e-3)) is Rule.ENTRY_SPENT


@pytest.mark.parametrize("standardize", [True, False])
def test_an_honest_run_keeps_its_bounds_with_heavy_tails_and_a_dominant_site(tmp_path, rng, standardize):
    """A sum beyond its bound could wrap around unnoticed."""
    frame = people(rng, (30,) * 5)
    x = rng.standard_cauchy(size=(len(frame), 2001)) + 1e3 * rng.standard_cauchy(size=(len(frame), 1))
    x[frame.site == "S0"] *= 100
    study = {"analyses": ["permanova", "leakage"], "components": 3, "harmonizers": {}, "standardize": standardize}
    group = consortium(tmp_path, frame, x, policy={"allow_dominant": True}, **study)
    sites = [SiteData(cohort, group.study) for cohort in group.cohorts]
    bounded = [request for request, _ in exchanges(group) if request.bound]
    assert any(request.tolerance for request in bounded)
    for request in bounded:
        total = sum(flatten(request.statistic.at(site, request.query))[1] for site in sites)
        assert np.abs(total).max() <= request.bound * len(request.sites), request.statistic.name
