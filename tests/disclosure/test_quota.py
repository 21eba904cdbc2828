"""A node answers each entry of its list only so often, whatever the coordinator does in between."""

from dataclasses import replace

import numpy as np
import pytest

from fedaudit.config.embedding import SERIES
from fedaudit.disclosure.quota import AnotherRun
from fedaudit.disclosure.refusals import Rule
from fedaudit.embedding.scaling import POOLED_FRAMES
from fedaudit.errors import FederationError
from fedaudit.protocol.registry import EXCEPTIONS, Request, Scoring
from fedaudit.protocol.selection import TRAINING_ROWS
from fedaudit.protocol.views import Recipe
from fedaudit.stats.moments import Linear, OfView, sums
from tests.consortium import consortium, embeddings, people
from tests.disclosure.queries import Filler, listed, scaled
from tests.disclosure.runs import disclosures, refusal, refused_by, resume
from tests.disclosure.twins import difference

FRAME = people(np.random.default_rng(0), (60, 66, 72))
X = embeddings(np.random.default_rng(1), FRAME, 6)
WITHOUT_NUMBERS = [
    "clipped_levels",
    "cross_counts",
    "disagreements",
    "distances_to_own_mean",
    "fourth_powers",
    "gaps",
    "mean_frames",
    "remainder_lengths",
    "tail_weight",
    "wide_hits",
]


def small(folder, **settings):
    return consortium(folder, FRAME, {"alff": X}, components=3, harmonizers={}, **settings)


def with_entry(folder, name):
    """A consortium that has shaken hands, and an entry of its list for this statistic."""
    if name == "region_histograms":
        series = np.random.default_rng(2).normal(size=(len(FRAME), POOLED_FRAMES))
        group = consortium(folder, FRAME, {"x": X, SERIES: series}, analyses=["cohort"], harmonizers={})
        rounds = group.connect()
        return group, rounds, listed(rounds.plan, name, is_fine=True)
    if name == "disagreements":  # it is between two spaces
        group = consortium(folder, FRAME, {"alff": X}, components=3, policy={"allow_full_width": True})
        rounds = group.connect()
        return group, rounds, listed(rounds.plan, name)
    target = "age" if name == "trend_influence" else "diagnosis"
    group = small(folder, policy={"allow_full_width": True}, target=target)
    rounds = group.connect()
    return group, rounds, listed(rounds.plan, name)


def one_too_many(plan, entry):
    """Requests that differ in their numbers or, where the query has none, in the bound on their values."""
    filler = Filler(plan)
    requests = [filler.request(entry) for _ in range(entry.times + 1)]
    if entry.statistic.name in WITHOUT_NUMBERS:
        return [replace(request, bound=1e9 + number) for number, request in enumerate(requests)]
    return requests


@pytest.mark.parametrize("name", EXCEPTIONS)
def test_an_exception_is_refused_beyond_its_count(tmp_path, name):
    group, rounds, entry = with_entry(tmp_path, name)
    assert refused_by(group, rounds, *one_too_many(rounds.plan, entry)) is Rule.ENTRY_SPENT


@pytest.mark.parametrize("name", EXCEPTIONS)
def test_a_spent_exception_answers_the_same_query_and_no_other_also_after_a_restart(tmp_path, name):
    group, rounds, entry = with_entry(tmp_path, name)
    *allowed, another = one_too_many(rounds.plan, entry)
    rule = Rule.SCORING_OVER if isinstance(entry.query, Scoring) else Rule.ENTRY_SPENT
    answer = rounds.ask(allowed)[0]
    assert difference(answer, rounds.ask(allowed)[0]) == 0
    assert refused_by(group, rounds, another) is rule
    resume(group, rounds)
    assert difference(answer, rounds.ask(allowed)[0]) == 0
    assert refused_by(group, rounds, another) is rule


@pytest.mark.parametrize("name", WITHOUT_NUMBERS)
def test_an_exception_without_numbers_has_no_second_query(tmp_path, name):
    """The list fixes each field of the query, except the numbers of its view, and those are pinned."""
    group, rounds, entry = with_entry(tmp_path, name)
    assert vars(entry.query).keys() == entry.statistic.query.model_fields.keys()
    first, second = (Filler(rounds.plan, seed).request(entry) for seed in (0, 1))
    rounds.ask([first])
    if entry.query.steps():
        assert refused_by(group, rounds, second) is Rule.VIEW_CHANGED
    else:
        assert first.digest == second.digest


def site_mean(columns):
    """Of S0, in a projection onto these three columns."""
    view = scaled(Recipe.of("alff", 6)).then(Linear(most=3, weights=np.eye(6)[:, columns]))
    return Request(sums, OfView(view=view, rows=TRAINING_ROWS), ("S0",), separately=True)


FIRST_HALF, SECOND_HALF = site_mean([0, 1, 2]), site_mean([3, 4, 5])


@pytest.mark.parametrize("restarts", [False, True])
def test_new_projections_do_not_add_up_to_a_sites_full_mean(tmp_path, restarts):
    group = small(tmp_path)
    rounds = group.connect()
    (answer,) = rounds.ask([FIRST_HALF])
    assert answer["S0"].mean == pytest.approx(X[(FRAME.site == "S0") & (FRAME.split == "train"), :3].mean(axis=0))
    if restarts:
        resume(group, rounds)
    assert refused_by(group, rounds, SECOND_HALF) is Rule.VIEW_CHANGED


def test_a_view_is_pinned_for_every_statistic_and_within_a_round(tmp_path):
    group = small(tmp_path)
    rounds = group.connect()
    other = Filler(rounds.plan).request(listed(rounds.plan, "tail_weight", rows=TRAINING_ROWS))
    assert refused_by(group, rounds, FIRST_HALF, other) is Rule.VIEW_CHANGED


def test_counts_of_predictions_cannot_be_chosen_in_the_light_of_earlier_ones(tmp_path):
    """Even an entry that is not spent is refused after the one round of scoring. Moments are not."""
    group = small(tmp_path)
    rounds = group.connect()
    filler = Filler(rounds.plan)
    names = ("confusion", "class_scatter", "site_predictions")
    scoring, moments, more_scoring = (filler.request(listed(rounds.plan, name)) for name in names)
    rounds.ask([scoring])
    rounds.ask([moments])
    assert refused_by(group, rounds, more_scoring) is Rule.SCORING_OVER


def test_a_refused_round_spends_nothing(tmp_path):
    group = small(tmp_path)
    rounds = group.connect()
    refusal(group, rounds, FIRST_HALF, SECOND_HALF)
    resume(group, rounds)
    assert rounds.ask([SECOND_HALF])[0]["S0"].n == 40


def test_another_name_for_the_run_lifts_nothing_until_the_operator_starts_the_node_again(tmp_path):
    group = small(tmp_path)
    group.connect().ask([FIRST_HALF])
    refusal(group, group.connect(), SECOND_HALF, error=FederationError)
    cause = group.nodes["S0"].node.cause
    assert isinstance(cause, AnotherRun) and cause.__cause__.code is Rule.VIEW_CHANGED
    group.restart()
    group.connect().ask([SECOND_HALF])
    assert len(disclosures(group)) == 2


def test_max_runs_counts_new_runs_and_not_resumed_ones(tmp_path):
    group = small(tmp_path, policies={"S0": {"max_runs": 2}})
    for request in (FIRST_HALF, SECOND_HALF):
        rounds = group.connect()
        rounds.ask([request])
        resume(group, rounds)
        rounds.ask([request])
        group.restart()
    assert refused_by(group, group.connect(), FIRST_HALF) is Rule.MAX_RUNS
