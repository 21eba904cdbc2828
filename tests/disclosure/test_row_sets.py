"""Every sum counts each person of its group once, and all groups are unions of the cells of one partition."""

from dataclasses import replace

import numpy as np
import pytest

from fedaudit.disclosure.refusals import Rule
from fedaudit.protocol.registry import STATISTICS
from fedaudit.protocol.selection import ALL_ROWS, TEST_ROWS, TRAINING_ROWS
from fedaudit.protocol.site_data import SiteData
from fedaudit.protocol.views import STEPS, Recipe
from fedaudit.stats.classifiers.predictions import confusion
from fedaudit.stats.moments import scatter, sums
from fedaudit.stats.private.space import Projection
from tests.consortium import consortium, embeddings, people
from tests.disclosure.queries import Filler, listed, pooled, refused_by
from tests.disclosure.runs import computed, disclosures

FRAME = people(np.random.default_rng(0), (60, 66, 72, 78))
X = embeddings(np.random.default_rng(1), FRAME, 6)


def test_gradients_and_kernel_maps_do_not_exist():
    assert "softmax_sums" not in STATISTICS and "Nystrom" not in STEPS
    assert {"scatter"} <= STATISTICS.keys() and {"Linear"} <= STEPS.keys()


@pytest.mark.parametrize("statistic", [sums, scatter], ids=lambda statistic: statistic.name)
def test_no_sum_of_normalized_or_clipped_rows_leaves(tmp_path, statistic):
    """Beside the plain sum it would give the rows, or those that were clipped. Only dp mode's step changes lengths."""
    group = consortium(tmp_path, FRAME, X)
    rounds = group.connect()
    normalized = Recipe.of("x", 6).then(Projection())
    assert refused_by(group, rounds, pooled(rounds.plan, statistic, normalized, TRAINING_ROWS)) is Rule.NOT_LISTED


def test_every_listed_view_is_affine(tmp_path):
    """So no view weighs one person more than another. The image of a mean is the mean of the images."""
    group = consortium(tmp_path, FRAME, {"alff": X}, components=3)
    plan, data = group.connect().plan, SiteData(group.cohorts[0], group.study)
    filler = Filler(plan)
    views = {filler.view(view) for entry in plan.releases.values() for view in entry.query.views()}
    assert len(views) > 10
    for view in views:
        of_rows = data.evaluate(view)[data.mask(TEST_ROWS)].mean(axis=0)
        np.testing.assert_allclose(of_rows, data.moments(view, TEST_ROWS).mean, rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize("settings", [{}, {"folds": 3}, {"protocol": "disjoint"}], ids=str)
def test_the_listed_row_sets_differ_by_nobody_or_by_a_whole_cell(tmp_path, settings):
    group = consortium(tmp_path, FRAME, X, components=3, **settings)
    plan, data = group.connect().plan, SiteData(group.cohorts[0], group.study)
    selections = {request.query.rows.where(None) for request in Filler(plan).allowed_requests()}
    memberships = np.column_stack([data.mask(rows) for rows in selections])
    sizes = np.unique(memberships, axis=0, return_counts=True)[1]
    assert len(sizes) >= 3 and sizes.min() >= 5


def test_someone_who_lacks_a_variable_is_in_no_sum(tmp_path):
    """All, less those with an age, would be that person."""
    frame = FRAME.astype({"age": object})
    frame.loc[0, "age"] = None
    variables = {"age": {}, "sex": {"levels": ["F", "M"]}, "diagnosis": {"levels": ["control", "patient"]}}
    group = consortium(tmp_path, frame, X, variables=variables, analyses=["cohort", "permanova"], harmonizers={})
    computed(group)
    assert {sent.people["S0"] for sent in disclosures(group) if sent.rows == ALL_ROWS.name} == {59}


def test_predictions_are_not_counted_for_a_few_people(tmp_path):
    frame = FRAME.copy()
    frame.loc[(frame.site == "S0") & (frame.index > 8), "split"] = "train"
    group = consortium(tmp_path, frame, X, components=3)
    rounds = group.connect()
    filler = Filler(rounds.plan)
    request = filler.request(listed(rounds.plan, "site_hits"))
    assert request.separately
    assert refused_by(group, rounds, request) is Rule.TOO_FEW_SCORED


def test_predictions_are_not_counted_over_chosen_sites(tmp_path):
    """Two such sums would differ by one site's few people."""
    group = consortium(tmp_path, FRAME, X, components=3)
    rounds = group.connect()
    request = Filler(rounds.plan).request(listed(rounds.plan, confusion.name))
    assert refused_by(group, rounds, replace(request, sites=("S0", "S1", "S2"))) is Rule.ONLY_AS_TOTAL


def test_head_counts_are_not_summed_over_chosen_sites(tmp_path):
    group = consortium(tmp_path, FRAME, X, components=3)
    rounds = group.connect()
    request = Filler(rounds.plan).request(listed(rounds.plan, "cross_counts"))
    assert refused_by(group, rounds, replace(request, sites=("S0", "S1", "S2"))) is Rule.ONLY_AS_TOTAL
