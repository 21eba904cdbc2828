"""Plain products less those within sites weigh each site's sum by its mean of the covariate.

Such equations must not single out a site's test rows, where those are fewer than ``min_cell``.
"""

import numpy as np
import pytest

from fedaudit.analyses.leakage.biology import Predicted
from fedaudit.disclosure import rules
from fedaudit.disclosure.refusals import Rule
from fedaudit.protocol.registry import Request
from fedaudit.protocol.selection import ALL_ROWS, TEST_ROWS
from fedaudit.protocol.views import Recipe
from fedaudit.stats.covariates import Regression, plain_products, within_site_products
from fedaudit.stats.moments import OfView, sums
from tests.consortium import consortium, embeddings, people, table
from tests.disclosure.queries import is_allowed, refused_by, scaled, withheld
from tests.disclosure.runs import NEW_SITE, computed, keep_one

OLD_SITE = {"allow_wide": False}
WIDTH = 4
FEATURES = Recipe.of("x", WIDTH)


def with_one_test_participant(tmp_path, frame, analysis, policy=NEW_SITE):
    """A connected consortium in which S0 has one test participant, all rows of features, and that person's place."""
    person = keep_one(frame, frame.site == "S0", "split", "test", "train")
    x = embeddings(np.random.default_rng(1), frame, width=WIDTH)
    group = consortium(tmp_path, frame, x, policy=policy, analyses=[analysis])
    return group, group.connect(), x, person


def products(plan, rows, covariates, within_view, plain_view):
    sites = plan.sites_with(rows)
    within = Request(within_site_products, Regression(view=within_view, rows=rows, covariates=covariates), sites)
    plain = Request(plain_products, OfView(view=plain_view, rows=rows, covariates=covariates), sites)
    return within, plain


def of_biology(plan):
    """The products of the test rows with diagnosis, where the predictions are the features themselves."""
    views = []
    for within_sites in (True, False):
        step = Predicted(variable="diagnosis", within_sites=within_sites, weights=np.eye(WIDTH))
        views.append(scaled(FEATURES).then(step))
    return products(plan, TEST_ROWS, ("diagnosis",), *views)


def of_permanova(plan):
    view = scaled(FEATURES, ALL_ROWS, each_column=False)
    return products(plan, ALL_ROWS, ("age", "sex", "diagnosis"), view, view)


def balanced_sites():
    """Half of each site's test participants are patients."""
    return people(np.random.default_rng(0), sizes=(72,) * 5)


def four_unlike_sites():
    rng = np.random.default_rng(0)
    frame = people(rng, sizes=(72, 90, 96, 102))
    frame["sex"] = rng.choice(["F", "M"], len(frame))
    frame["diagnosis"] = rng.choice(["control", "patient"], len(frame))
    return frame


def test_without_its_rule_biology_gives_the_row_of_a_lone_test_participant(tmp_path, monkeypatch):
    monkeypatch.setattr(rules.pooled, "require_people_to_centre_at_each_site", lambda plan, request: None)
    _, rounds, x, person = with_one_test_participant(tmp_path, balanced_sites(), "leakage")
    within, plain = rounds.ask(of_biology(rounds.plan))
    # Every other site's sum has the weight ½ in the difference, and that of the one control has none.
    assert plain.x - 2 * (plain.zx[0] - within.zx[0]) == pytest.approx(x[person])


def test_products_within_sites_are_refused_if_a_site_has_too_few_of_the_rows(tmp_path):
    group, rounds, _, _ = with_one_test_participant(tmp_path, balanced_sites(), "leakage")
    within, plain = of_biology(rounds.plan)
    assert is_allowed(rounds.plan, plain)
    assert refused_by(group, rounds, within) is Rule.TOO_FEW_TO_CENTRE


def test_without_its_rule_permanova_gives_the_sum_of_a_site_with_a_lone_test_participant(tmp_path, monkeypatch):
    """The site's sum over its training rows leaves as its own, so the difference would be that person's row."""
    monkeypatch.setattr(rules.hiding, "_has_small_part", lambda plan, rows: False)
    frame = four_unlike_sites()
    _, rounds, x, _ = with_one_test_participant(tmp_path, frame, "permanova", OLD_SITE)
    within, plain = rounds.ask(of_permanova(rounds.plan))
    # The cohort table has these means.
    known = frame.assign(one=1, sex=frame.sex == "M", diagnosis=frame.diagnosis == "patient")
    weights = known.groupby("site")[["one", "age", "sex", "diagnosis"]].mean().to_numpy().T
    site_sums = np.linalg.solve(weights, np.vstack([plain.x, plain.zx - within.zx]))
    assert site_sums[0] == pytest.approx(x[frame.site == "S0"].sum(axis=0))


def test_narrow_products_need_more_sites_than_equations_if_a_site_has_a_small_part(tmp_path):
    group, rounds, _, _ = with_one_test_participant(tmp_path / "small", four_unlike_sites(), "permanova", OLD_SITE)
    _, plain = of_permanova(rounds.plan)
    assert refused_by(group, rounds, plain) is Rule.FULL_WIDTH

    frame = four_unlike_sites()
    x = embeddings(np.random.default_rng(1), frame, width=WIDTH)
    plan = consortium(tmp_path / "large", frame, x, policy=NEW_SITE, analyses=["permanova"]).connect().plan
    assert all(is_allowed(plan, request) for request in of_permanova(plan))


def one_site_out_of_balance():
    """Half of every other site are patients, and 36 of S0's 73."""
    return people(np.random.default_rng(0), sizes=(73, 72, 72, 72, 72, 72))


def with_diagnosis_within_sites(plan):
    view = scaled(FEATURES, ALL_ROWS, each_column=False)
    return Request(within_site_products, Regression(view=view, rows=ALL_ROWS, covariates=("diagnosis",)), plan.members)


def test_balanced_sites_cancel_and_leave_the_sum_of_one_that_is_not_strict(tmp_path):
    _, rounds, x, _ = with_one_test_participant(tmp_path, one_site_out_of_balance(), "permanova", OLD_SITE)
    request = with_diagnosis_within_sites(rounds.plan)
    of_patients = Request(sums, OfView(view=request.query.view, rows=ALL_ROWS.where("patient")), request.sites)
    within, patients = rounds.ask([request, of_patients])
    site_sum = (patients.total - within.zx[0] - within.x / 2) / (36 / 73 - 1 / 2)
    assert site_sum == pytest.approx(x[:73].sum(axis=0))


def test_a_strict_site_with_a_small_part_is_not_weighed_however_many_sites_there_are(tmp_path):
    group, rounds, _, _ = with_one_test_participant(tmp_path, one_site_out_of_balance(), "permanova")
    for request in of_permanova(rounds.plan):
        assert withheld(rounds.plan, request).code is Rule.WEIGHS_SMALL_PART
    assert refused_by(group, rounds, with_diagnosis_within_sites(rounds.plan)) is Rule.WEIGHS_SMALL_PART


def test_an_audit_goes_on_without_those_products_and_says_why(tmp_path):
    frame = one_site_out_of_balance()
    keep_one(frame, frame.site == "S0", "split", "test", "train")
    x = embeddings(np.random.default_rng(1), frame, width=WIDTH)
    results = computed(consortium(tmp_path, frame, x, policy=NEW_SITE, analyses=["permanova", "leakage"]))
    assert {Rule.TOO_FEW_TO_CENTRE, Rule.WEIGHS_SMALL_PART} <= {note.reason for note in results.coded_notes}
    assert len(table(results, "permanova", term="site")) and len(table(results, "identifiability"))
