"""Cohorts with the same means and covariances give the same replies, whatever numbers a query holds."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedaudit.analyses.controlled.refitting import Without
from fedaudit.analyses.leakage.twins import FEWEST_SITES, OwnScale
from fedaudit.analyses.leakage.wide_statistics import WithProbes
from fedaudit.analyses.permanova.shares.sums import LessLevelMeans
from fedaudit.analyses.permanova.trend import LessTrend
from fedaudit.harmonizers.adjustment import Adjustment
from fedaudit.harmonizers.location_scale import LocationScale
from fedaudit.harmonizers.plugin import Plugin
from fedaudit.protocol.registry import EXCEPTIONS, STATISTICS, Release, Scoring
from fedaudit.protocol.selection import ALL_ROWS, TEST_ROWS
from fedaudit.protocol.site_data import SiteData
from fedaudit.protocol.views import STEPS
from fedaudit.protocol.wire import flatten
from tests.consortium import embeddings, people
from tests.disclosure.queries import Filler, listed
from tests.disclosure.runs import exchanges
from tests.disclosure.twins import difference, twins

ROUNDING = 1e-8
HARMONIZERS = {
    "splines": {"knots": {"motion": [0.2, 0.5, 0.8]}, "reference": "S1"},
    "covbat": {"method": "covbat", "components": 3, "empirical_bayes": "nonparametric"},
    "align": {"method": "align", "fit_on": "control", "empirical_bayes": "none"},
}


def pair(folder, widths, sizes=(100, 110), policy=None, **study):
    rng = np.random.default_rng(0)
    frame = people(rng, sizes)
    frame["motion"] = rng.uniform(size=len(frame))
    features = {name: embeddings(rng, frame, width) for name, width in widths.items()}
    study = {"components": 3, "covariates": ["age", "sex", "motion"], "harmonizers": HARMONIZERS, **study}
    policy = {"allow_wide": False, "allow_full_width": True, **(policy or {})}
    return twins(folder, frame, features, policy=policy, **study)


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    """For narrow features and for wide ones: the plan, the entries that see moments, and a site's two cohorts."""
    narrow = pair(tmp_path_factory.mktemp("narrow"), {"x": 6, "alff": 4}, refit_without_site=True)
    wide = pair(tmp_path_factory.mktemp("wide"), {"x": 2001}, harmonizers={}, analyses=["projections"])
    later = {"blend": {"method": "blend", "components": 2}, "leace": {"method": "leace"}}
    with_reserve = pair(tmp_path_factory.mktemp("reserve"), {"x": 12}, harmonizers=later, analyses=["projections"])
    sizes = (100,) * FEWEST_SITES
    with_twin_test = pair(tmp_path_factory.mktemp("many"), {"x": 6}, sizes, harmonizers={}, analyses=["leakage"])
    of_age = {"target": "age", "covariates": ["sex"], "harmonizers": {}, "analyses": ["regression"]}
    with_continuous_target = pair(tmp_path_factory.mktemp("continuous"), {"x": 6}, **of_age)
    less_age = {"nuisance": ["age"], "covariates": ["sex", "motion"], "harmonizers": {"combat": {}}}
    with_nuisance = pair(tmp_path_factory.mktemp("nuisance"), {"x": 6}, analyses=["permanova"], **less_age)
    found = []
    for first, second in (narrow, wide, with_reserve, with_twin_test, with_continuous_target, with_nuisance):
        plan = first.connect().plan
        entries = [entry for entry in plan.releases.values() if entry.statistic.name not in EXCEPTIONS]
        if first is wide[0]:
            entries = [entry for entry in entries if entry.statistic.name != "scatter"]  # two million numbers
        if first is with_twin_test[0]:
            entries = [entry for entry in entries if OwnScale in map(type, entry.query.steps())]
        found.append((plan, entries, (first.cohorts[0], second.cohorts[0])))
    return found


def test_the_cases_cover_every_statistic_and_every_step(cases):
    entries = [entry for _, of_case, _ in cases for entry in of_case]
    exact = {name for name, statistic in STATISTICS.items() if statistic.release is not Release.PRIVATE}
    assert {entry.statistic.name for entry in entries} == exact - EXCEPTIONS.keys()
    steps = {type(step) for entry in entries for view in entry.query.views() for step in view.steps()}
    # Two are base classes, and tests/harmonizers/test_plugin_rules.py has the same test for the third.
    steps |= {LessLevelMeans, LessTrend}  # each is a Residual, and only an exception is asked of it
    steps |= {Without, WithProbes}  # they change nothing, and only exceptions are asked after them
    assert steps == {step for step in STEPS.values() if not step.is_public} - {Adjustment, LocationScale, Plugin}


@pytest.mark.parametrize("step", [Without, WithProbes])
def test_a_step_that_the_cases_skip_is_only_for_the_round_of_scoring(cases, step):
    after_it = [entry for entry in cases[0][0].releases.values() if step in map(type, entry.query.steps())]
    assert after_it and all(isinstance(entry.query, Scoring) for entry in after_it)


def test_the_twins_share_no_row(cases):
    first, second = cases[0][2]
    distances = np.linalg.norm(first.features["x"].values[:, None] - second.features["x"].values, axis=2)
    assert distances.min() > 0.1
    assert np.median(np.abs(first.variables["age"] - second.variables["age"])) > 1


@settings(max_examples=8)
@given(seed=st.integers(0, 2**32), size=st.sampled_from([1, 1e-3, 1e3]))
def test_any_numbers_get_the_same_answer(cases, seed, size):
    for plan, entries, cohorts in cases:
        filler, sites = Filler(plan, seed, [size]), [SiteData(cohort, plan.study) for cohort in cohorts]
        for entry in entries:
            query = filler.query(entry)
            first, second = (entry.statistic.at(site, query) for site in sites)
            # The twin test centres each site. Its sums are 0, from values that two projections have made this large.
            floor = size**2 if OwnScale in map(type, query.steps()) else 0
            assert difference(first, second, floor) < ROUNDING, entry.key


@pytest.mark.parametrize("name", ["fourth_powers", "distances_to_own_mean"])
def test_an_exception_tells_the_twins_apart(cases, name):
    plan, _, cohorts = cases[0]
    query = Filler(plan).query(listed(plan, name, "x > Scale", rows=ALL_ROWS))
    first, second = (STATISTICS[name].at(SiteData(cohort, plan.study), query) for cohort in cohorts)
    assert difference(first, second) > 1e4 * ROUNDING


@pytest.mark.parametrize(
    ("policy", "expected"), [({"allow_dominant": False}, set()), ({}, {"site_confusion", "site_auc"})]
)
def test_other_weights_reach_no_training_row_at_a_strict_site_and_elsewhere_only_as_an_unseen_one(
    tmp_path, policy, expected
):
    """What does tell the twins apart, and takes a coordinator's weights, is about the test rows, or an unseen site."""
    groups = pair(tmp_path, {"x": 6}, harmonizers={"combat": {}}, policy=policy)
    first, second = (group.connect() for group in groups)
    requests = Filler(first.plan).allowed_requests()
    answers = zip(requests, first.ask(requests), second.ask(requests), strict=True)
    telling = [request for request, one, other in answers if difference(one, other) > ROUNDING]
    assert len(requests) > 100 and {request.statistic.name for request in telling} <= EXCEPTIONS.keys()
    weighted = [request for request in telling if request.query.views()]
    weighted = [request for request in weighted if {"weights", "models"} & vars(request.query).keys()]
    beyond_test_rows = [request for request in weighted if request.query.rows.where(None) != TEST_ROWS]
    assert {request.statistic.name for request in beyond_test_rows} == expected


def test_an_honest_record_has_too_few_equations_to_solve_for_training_rows(tmp_path, rng):
    """Beyond moments, which the twin shares, it has fewer numbers than one participant has features."""
    frame = people(rng, (25, 25, 25))
    features = {"x": embeddings(rng, frame, 20)}
    first, second = twins(tmp_path, frame, features, analyses=["classifiers", "leakage"])
    record = list(zip(exchanges(first), exchanges(second), strict=True))
    beyond_moments = 0
    for (request, answer), (_, of_twin) in record:
        if request.query.rows != TEST_ROWS and difference(answer, of_twin, floor=1) > ROUNDING:
            results = answer.values() if request.separately else [answer]
            beyond_moments += sum(len(flatten(result)[1]) for result in results)
    assert 0 < beyond_moments < 20
