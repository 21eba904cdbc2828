"""Floating-point arithmetic gives a coordinator nothing that an affine map would not."""

import numpy as np
import pytest

from fedaudit.disclosure.refusals import Rule
from fedaudit.federation.federation import Refusal
from fedaudit.protocol.replies import Objection
from fedaudit.protocol.selection import TRAINING_ROWS
from fedaudit.protocol.site_data import SiteData
from fedaudit.protocol.views import Recipe
from fedaudit.protocol.wire import Malformed, decode, encode
from fedaudit.stats.covariates import WithinSite
from fedaudit.stats.moments import Linear, OfView, scatter, sums
from tests.consortium import consortium, embeddings, people
from tests.disclosure.queries import after_combat, of_site, pooled, scaled
from tests.disclosure.runs import disclosures, refused_by
from tests.disclosure.twins import difference, twins

FRAME = people(np.random.default_rng(0), (60, 66, 72))
X = embeddings(np.random.default_rng(1), FRAME, 6)
FULL = Recipe.of("x", 6)


def test_adding_a_huge_number_and_taking_it_off_rounds_nobody(tmp_path):
    """Done to each row, it would leave whole numbers, whose sums count the people above a threshold."""
    view = scaled(scaled(FULL, centre=-(2.0**52), factor=1), centre=2.0**52)
    group = consortium(tmp_path, FRAME, X)
    rounded = (X + 2.0**52) - 2.0**52
    assert (2 * rounded % 1 == 0).all()
    answer = scatter.at(SiteData(group.cohorts[0], group.study), OfView(view=view, rows=TRAINING_ROWS))
    assert (4 * answer.values % 1 != 0).all()


def test_a_large_offset_changes_the_answer_by_no_more_than_its_rounding(tmp_path):
    view = scaled(scaled(FULL, centre=-(2.0**22), factor=1), centre=2.0**22)
    answers = [
        scatter.at(SiteData(group.cohorts[0], group.study), OfView(view=of, rows=TRAINING_ROWS))
        for group, of in zip(twins(tmp_path, FRAME, {"x": X}), (view, FULL), strict=True)
    ]
    assert difference(*answers) < 1e-8


@pytest.mark.parametrize("number", [1e31, -1e300, np.inf, np.nan])
def test_a_huge_number_in_a_query_is_refused(number):
    step = Linear.model_construct(most=20, weights=np.full((6, 2), number))
    with pytest.raises(Malformed):
        decode(Linear, encode(step))


@pytest.mark.parametrize("number", [1e31, np.inf, np.nan])
def test_a_huge_number_is_refused_in_32_bits_too(number):
    step = Linear.model_construct(most=20, weights=np.full((6, 2), number, np.float32))
    with pytest.raises(Malformed):
        decode(Linear, encode(step))


@pytest.mark.parametrize("kind", [np.int8, np.int16, np.float32])
def test_short_weights_act_as_floats_and_are_pinned_apart_from_them(tmp_path, kind):
    weights = np.tile([[-128, 127]], (6, 1)).astype(kind)
    group = consortium(tmp_path, FRAME, X)
    rounds = group.connect()
    short, as_floats = (
        of_site(sums, scaled(FULL).then(Linear(most=20, weights=given)), TRAINING_ROWS, "S0")
        for given in (weights, weights.astype(float))
    )
    (answer,) = rounds.ask([short])
    rows = X[(FRAME.split == "train") & (FRAME.site == "S0")]
    assert answer["S0"].total == pytest.approx(rows.sum(axis=0) @ weights, rel=1e-12)
    assert refused_by(group, rounds, as_floats) is Rule.VIEW_CHANGED


def test_a_step_that_only_shifts_leaves_the_view_before_it_as_it_was(tmp_path):
    """Its map hands back the cached array of that view, which offsets and blur must not be added to."""
    group = consortium(tmp_path, FRAME, X)
    data = SiteData(group.cohorts[0], group.study)
    query = OfView(view=FULL, rows=TRAINING_ROWS)
    moments, rows = scatter.at(data, query).values, data.evaluate(FULL).copy()
    shifted = FULL.then(WithinSite(rows=TRAINING_ROWS))
    assert data.moments(shifted, TRAINING_ROWS).mean == pytest.approx(0, abs=1e-12)
    assert (data.evaluate(shifted) != rows).all()
    assert (scatter.at(data, query).values == moments).all() and (data.evaluate(FULL) == rows).all()


def test_a_tiny_number_in_a_query_counts_as_zero():
    step = Linear.model_construct(most=20, weights=np.full((6, 2), 1e-200))
    assert not decode(Linear, encode(step)).weights.any()


def test_a_view_that_would_overflow_is_declined_by_every_site(tmp_path):
    """Otherwise only the sites, or the people, with small enough values would stay in the sum."""
    group = consortium(tmp_path, FRAME, X)
    rounds = group.connect()
    view = scaled(after_combat(FULL, alpha=1e30, sd=1e30), factor=1e30).then(Linear(most=20, weights=1e30 * np.eye(6)))
    (answer,) = rounds.ask([pooled(rounds.plan, scatter, view, TRAINING_ROWS)])
    assert isinstance(answer, Refusal)
    assert [disclosures(group, site)[0].declined for site in group.nodes] == [Objection.RANGE] * 3
