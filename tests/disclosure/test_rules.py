"""The examples in the rules' docstrings, on plans that are made from head counts alone."""

import importlib
import inspect
import pkgutil

import numpy as np
import pytest

import fedaudit.analyses  # noqa: F401  # declares the list of releases
from fedaudit.analyses.cohort.compute import variable_moments
from fedaudit.config.policy import Policy
from fedaudit.config.study import Study
from fedaudit.disclosure import rules
from fedaudit.disclosure.census import count_heads
from fedaudit.disclosure.plan import Plan
from fedaudit.disclosure.refusals import Rule, Withheld
from fedaudit.disclosure.releases import latest_version
from fedaudit.disclosure.rules import judge_listed, private
from fedaudit.inputs.cohort import assemble
from fedaudit.inputs.feature_tables import FeatureSet
from fedaudit.inputs.participants import Participant
from fedaudit.protocol.keys import new_key, public_line
from fedaudit.protocol.registry import Query, Release, Request
from fedaudit.protocol.selection import ALL_ROWS, HALVES, TEST_ROWS, TRAINING_ROWS
from fedaudit.protocol.views import Recipe
from fedaudit.stats.covariates import WithinSite, plain_products
from fedaudit.stats.moments import OfView, class_scatter, scatter, sums
from tests.disclosure.queries import after_combat, of_site, pooled, withheld

VIEW = Recipe.of("x", 6)
TWENTY = Recipe.of("x", 20)
PATIENTS = TRAINING_ROWS.where("patient")
VARIABLES = {"age": {}, "sex": {"levels": ["F", "M"]}, "diagnosis": {"levels": ["control", "patient"]}}


def site(train=(30, 30), test=(10, 10), women=None, **policy):
    """The controls and the patients in each part. ``women`` counts the training rows' women, by default half."""
    people = []
    for split, counts in (("train", train), ("test", test)):
        diagnoses = ["control"] * counts[0] + ["patient"] * counts[1]
        for place, diagnosis in enumerate(diagnoses):
            is_woman = place % 2 == 0 if women is None or split == "test" else place < women
            people.append({"split": split, "diagnosis": diagnosis, "sex": "F" if is_woman else "M", "age": 30.0})
    return people, Policy(**policy)


def plan_of(*sites, width=6, **settings):
    """The sites are named A, B, C and so on, and each has a node of its own."""
    names = "ABCDEFG"[: len(sites)]
    nodes = {name: {"sites": [name], "key": public_line(new_key())} for name in names}
    study = Study.model_validate({"features": ["x"], "variables": VARIABLES, "nodes": nodes, **settings})
    policies = {}
    counts = {}
    for name, (rows, policy) in zip(names, sites, strict=True):
        people = [Participant(f"sub-{name}{place}", {"site": name, **row}) for place, row in enumerate(rows)]
        features = FeatureSet(tuple(person.id for person in people), ("column",), np.zeros((len(people), 1)))
        counts[name] = count_heads(assemble(study, name, people, {"x": features}), study, policy.min_count, ceiling=5)
        policies[name] = policy
    return Plan(study, policies, counts, {"x": width}, {}, dict.fromkeys(names, latest_version()))


def ruling(plan, request):
    """The class of the answer, or the rule that withholds it."""
    try:
        return judge_listed(plan, request)
    except Withheld as refusal:
        return refusal.code


def at_each_site(plan, statistic, view, rows, covariates=()):
    query = OfView(view=view, rows=rows, covariates=covariates)
    return [ruling(plan, Request(statistic, query, (name,), separately=True)) for name in plan.members]


def test_every_rule_is_explained_and_stands_in_an_ordered_list():
    listed = inspect.getsource(rules) + inspect.getsource(private.judge_private)
    found = {}
    for module in pkgutil.iter_modules(rules.__path__, f"{rules.__name__}."):
        found |= dict(inspect.getmembers(importlib.import_module(module.name), inspect.isfunction))
    of_requests = [name for name in found if name.startswith("require_") and name != "require_one_pipeline"]
    assert len(of_requests) > 30
    assert [name for name in of_requests if f"{name}(" not in listed] == []
    assert [name for name in of_requests if not found[name].__doc__] == []


def test_a_remembered_refusal_keeps_its_code_and_its_sites():
    plan = plan_of(site(), site(features=["y"]), site())
    request = pooled(plan, sums, VIEW, TRAINING_ROWS)
    refusals = [withheld(plan, request), withheld(plan, request)]
    assert len(plan.rulings) == 1
    assert [(refusal.code, refusal.sites) for refusal in refusals] == [(Rule.FEATURES_NOT_ALLOWED, ("B",))] * 2


def test_a_site_with_too_few_training_rows_sits_out():
    plan = plan_of(site(train=(2, 2)), site(), site())
    assert {name: reason.code for name, reason in plan.excluded.items()} == {"A": Rule.SMALL_PART}
    assert ruling(plan, of_site(sums, VIEW, TRAINING_ROWS, "A")) is Rule.NOBODY_SELECTED


@pytest.mark.parametrize(
    ("nodes", "policy", "expected"),
    [(3, {}, Release.POOLED), (2, {}, Rule.FULL_WIDTH), (2, {"allow_full_width": True}, Release.SITE)],
)
def test_a_masked_sum_over_two_nodes_counts_as_each_sites_own(nodes, policy, expected):
    plan = plan_of(*[site(**policy)] * nodes)
    assert ruling(plan, pooled(plan, scatter, VIEW, TRAINING_ROWS)) is expected


def test_the_two_smallest_sites_take_on_anothers_limit():
    wide = [site(train=(n, n), allow_full_width=True) for n in (20, 30, 40, 50)]
    plan = plan_of(*wide, site(train=(60, 60)), width=21)
    expected = [Rule.COVERS_LIMIT, Rule.COVERS_LIMIT, Release.SITE, Release.SITE, Rule.FULL_WIDTH]
    assert at_each_site(plan, sums, Recipe.of("x", 21), TRAINING_ROWS) == expected


def test_the_smallest_other_site_covers_a_small_cell():
    plan = plan_of(site(train=(7, 2)), site(train=(30, 30)), site(train=(6, 7)), harmonizers={})
    assert at_each_site(plan, sums, VIEW, PATIENTS) == [Rule.SMALL_SITE_CELL, Release.SITE, Rule.SMALL_SITE_CELL]
    assert at_each_site(plan, sums, VIEW, TRAINING_ROWS) == [Release.SITE] * 3


def test_three_test_patients_close_the_pooled_sum_of_the_test_controls():
    plan = plan_of(*[site(test=(10, 1))] * 3)
    assert ruling(plan, pooled(plan, sums, VIEW, TEST_ROWS.where("control"))) is Rule.SMALL_POOLED_CELL
    assert ruling(plan, pooled(plan, sums, VIEW, TEST_ROWS)) is Release.POOLED


def test_a_strict_sites_only_patient_is_in_raw_sums_of_patients_alone():
    plan = plan_of(site(train=(30, 1), allow_dominant=False), *[site()] * 5)
    assert ruling(plan, pooled(plan, sums, VIEW, PATIENTS)) is Release.POOLED
    assert ruling(plan, pooled(plan, sums, after_combat(VIEW), PATIENTS)) is Rule.STEERABLE_CELL
    centred_on_controls = VIEW.then(WithinSite(rows=TRAINING_ROWS.where("control")))
    assert ruling(plan, pooled(plan, scatter, centred_on_controls, TRAINING_ROWS)) is Rule.SMALL_FITTED_CELL


def test_a_strict_sites_only_woman_is_in_raw_products_with_sex_alone():
    plan = plan_of(site(women=1, allow_dominant=False), *[site()] * 4)
    raw, harmonized = (
        Request(plain_products, OfView(view=view, rows=TRAINING_ROWS, covariates=("sex",)), plan.members)
        for view in (VIEW, after_combat(VIEW))
    )
    assert ruling(plan, raw) is Release.POOLED
    assert ruling(plan, harmonized) is Rule.STEERABLE_CONTRAST


def test_the_smallest_other_site_covers_a_sites_only_woman():
    plan = plan_of(site(women=1), site(train=(40, 40)), site(train=(20, 20)))
    expected = [Rule.SMALL_CONTRAST, Release.SITE, Rule.COVERS_CONTRAST]
    assert at_each_site(plan, sums, VIEW, TRAINING_ROWS, covariates=("sex",)) == expected


def test_a_covariance_of_20_columns_takes_60_people_and_so_do_those_that_are_kept():
    plan = plan_of(*(site(train=(n // 2, n // 2)) for n in (40, 70, 90, 200)), width=20)
    expected = [Rule.SMALL_COVARIANCE, Rule.SMALL_COVARIANCE, Release.SITE, Release.SITE]
    assert at_each_site(plan, class_scatter, TWENTY, TRAINING_ROWS) == expected


@pytest.mark.parametrize(("controls", "expected"), [(10, Rule.SMALL_COVARIANCE), (15, Release.POOLED)])
def test_a_levels_covariance_counts_only_those_who_stay_beside_whole_sites(controls, expected):
    plan = plan_of(*[site(train=(controls, 50))] * 4, width=20)
    assert ruling(plan, pooled(plan, class_scatter, TWENTY, PATIENTS)) is expected


@pytest.mark.parametrize(("width", "expected"), [(5, Release.SITE), (6, Rule.COLUMNS_PER_PERSON)])
def test_100_people_allow_5_columns_of_a_sites_means_by_level(width, expected):
    plan = plan_of(*[site(train=(50, 50), test=(30, 30), max_columns_per_person=0.05)] * 3)
    assert ruling(plan, of_site(sums, Recipe.of("x", width), PATIENTS, "A")) is expected


@pytest.mark.parametrize(("width", "expected"), [(59, Release.POOLED), (60, Rule.WIDE_FEATURES)])
def test_60_test_participants_allow_59_columns(width, expected):
    plan = plan_of(site(), site(), site(), width=width)
    assert ruling(plan, pooled(plan, sums, Recipe.of("x", width), TRAINING_ROWS)) is expected


def test_a_wide_covariance_leaves_for_the_training_rows_alone():
    plan = plan_of(site(), site(), site(), components=5)
    assert ruling(plan, pooled(plan, scatter, VIEW, TRAINING_ROWS)) is Release.POOLED
    assert ruling(plan, pooled(plan, scatter, VIEW, ALL_ROWS)) is Rule.WIDE_COVARIANCE


def test_a_small_probe_half_closes_both_halves():
    plan = plan_of(site(train=(5, 5)), site(), site())
    assert [ruling(plan, pooled(plan, sums, VIEW, half)) for half in HALVES] == [Rule.SMALL_HALF] * 2


def test_a_count_under_min_count_closes_every_level_at_that_site():
    plan = plan_of(site(train=(30, 7), min_count=10), site(), site())
    assert plan.counts["A"].levels["train"] == (10, 1)
    assert ruling(plan, of_site(sums, VIEW, TRAINING_ROWS.where("control"), "A")) is Rule.SMALL_SITE_CELL


def test_a_lone_patient_beside_sites_of_patients_closes_the_patients_total_age():
    only_patients = site(train=(0, 8), test=(0, 4))
    one_patient = site(train=(20, 0), test=(9, 1))
    only_controls = [site(train=(8, 0), test=(4, 0)), site(train=(20, 0), test=(10, 0))]
    plan = plan_of(*[only_patients] * 3, one_patient, *only_controls, harmonizers={})
    query = Query(rows=ALL_ROWS.where("patient"), covariates=("age",))
    assert ruling(plan, Request(variable_moments, query, plan.sites_with(query.rows))) is Rule.LEVEL_BESIDE_SITES
