"""Each column of variables is one more equation for people's features, whichever query it comes in."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from fedaudit.disclosure.refusals import Rule
from fedaudit.protocol.design import design_columns, design_matrix, with_splines
from fedaudit.protocol.selection import ALL_ROWS, TEST_ROWS, TRAINING_ROWS
from tests.consortium import consortium, embeddings, people
from tests.disclosure.queries import Filler, is_allowed, listed, refused_by, withheld
from tests.disclosure.test_variables import products as variable_products

UNSET = {"allow_wide": False}
STRICT = {"allow_wide": False, "allow_dominant": False, "max_columns_per_person": 0.05}


def with_covariates(folder, count, sizes=(24,) * 3, policy=STRICT, **settings):
    """A third of each site are test participants. The covariates are ``count`` scores."""
    rng = np.random.default_rng(4)
    frame = people(rng, sizes)
    scores = pd.DataFrame(rng.uniform(size=(len(frame), count))).add_prefix("score")
    frame = frame.join(scores)
    x = embeddings(rng, frame, 1)
    return frame, consortium(folder, frame, x, policy=policy, covariates=list(scores), **settings)


def equations(members, frame, rows):
    """How many independent columns the gates multiply with the features of such rows, over all that may be asked."""
    rounds = members.connect()
    requests = Filler(rounds.plan).allowed_requests()
    requests = [each for each in requests if each.query.rows == rows and each.query.covariates and each.query.views()]
    rounds.ask(requests)
    columns = [np.ones((len(frame), 1))]
    for request in requests:
        design = request.query.design()
        matrix = design_matrix(design_columns(members.study.variables, design.covariates), frame, len(frame))
        columns.append(with_splines(matrix, design.splines))
    return np.linalg.matrix_rank(np.hstack(columns)) - 1


def test_a_spline_and_further_variables_add_up(tmp_path):
    """The 48 training participants allow 16 columns. The harmonizer has 15, and PERMANOVA would add three."""
    harmonizers = {"gam": {"method": "combat", "knots": {"score0": list(np.linspace(0.02, 0.9, 16))}}}
    frame, members = with_covariates(tmp_path, 1, policy=UNSET, harmonizers=harmonizers, analyses=["permanova"])
    assert equations(members, frame, TRAINING_ROWS) == 16


def test_the_splines_of_several_harmonizers_add_up(tmp_path):
    """The 48 training participants allow 16 columns. Each harmonizer has 15, and all four would have 57."""
    knots = [np.linspace(0.02, 0.9, 16) + 0.014 * number for number in range(4)]
    harmonizers = {f"h{n}": {"method": "combat", "knots": {"score0": list(at)}} for n, at in enumerate(knots)}
    frame, members = with_covariates(tmp_path, 1, policy=UNSET, harmonizers=harmonizers, analyses=["projections"])
    assert equations(members, frame, TRAINING_ROWS) == 15


def test_the_target_comes_on_top_of_the_limit(tmp_path):
    """The 48 training participants allow 16 columns. If a rule stops the 17th, rewrite docs/rules.md."""
    frame, members = with_covariates(tmp_path, 16, policy=UNSET, analyses=["permanova"])
    assert equations(members, frame, TRAINING_ROWS) == 17


def test_the_splines_of_a_step_count_as_those_of_a_query_do(tmp_path):
    """A covariance after the harmonizer holds the products with each term. The 24 test participants allow 8."""
    harmonizers = {"gam": {"method": "combat", "knots": {"score0": list(np.linspace(0.1, 0.9, 12))}}}
    _, members = with_covariates(tmp_path, 1, policy={"allow_wide": True}, harmonizers=harmonizers)
    rounds = members.connect()
    entry = listed(rounds.plan, "scatter", "x > Combat > Scale", rows=TEST_ROWS)
    assert refused_by(members, rounds, Filler(rounds.plan).request(entry)) == Rule.MANY_VARIABLES


def test_the_people_at_the_coordinators_node_do_not_count(tmp_path):
    """It knows its own share, so 24 columns would give it the 24 test participants of the others."""
    policy = UNSET | {"allow_full_width": True}
    _, members = with_covariates(tmp_path, 23, (24, 24, 24, 180), policy, at_coordinator="S3", harmonizers={})
    rounds = members.connect()
    entry = listed(
        rounds.plan, "within_site_products", rows=ALL_ROWS, covariates=(*members.study.covariates, "diagnosis")
    )
    assert refused_by(members, rounds, Filler(rounds.plan).request(entry)) == Rule.MANY_VARIABLES


def test_products_of_one_level_are_counted_against_each_level(tmp_path):
    """A harmonizer that is fitted on the 24 training controls may have 8 columns, and not the 16 of all 48 people."""
    harmonizers = {"combat": {"method": "combat", "fit_on": "control"}}
    for count, passes in ((8, True), (9, False)):
        _, members = with_covariates(tmp_path / str(count), count, policy=UNSET, harmonizers=harmonizers)
        plan = members.connect().plan
        entry = listed(plan, "within_site_products", rows=TRAINING_ROWS.where("control"))
        assert is_allowed(plan, Filler(plan).request(entry)) == passes


@pytest.mark.parametrize(("size", "passes"), [(22, True), (21, False)])
def test_harmonized_products_are_counted_against_each_strict_site(tmp_path, size, passes):
    """Each harmonizer weighs the sites anew. Two scores, age, sex and diagnosis take 15 training rows at S0."""
    policy = STRICT | {"min_cell": 2}
    _, members = with_covariates(tmp_path, 2, (size, 90, 90), policy, analyses=["leakage"], min_cell=2)
    plan = members.connect().plan
    entries = [entry for entry in plan.releases.values() if entry.statistic.name == "plain_products"]
    requests = [Filler(plan).request(entry) for entry in entries if len(entry.query.covariates) == 5]
    allowed = {request.query.view.is_harmonized: is_allowed(plan, request) for request in requests}
    assert allowed == {False: True, True: passes}


@pytest.mark.parametrize(
    ("sizes", "excused"), [((60, 240), ()), ((60, 120, 120), ("S1",))], ids=["two nodes", "one of three is excused"]
)
def test_harmonized_products_are_counted_against_a_strict_site_if_the_masks_hide_too_little(tmp_path, sizes, excused):
    """The 40 training rows of S0 allow 13 columns, and not 20, although it allows answers of full width."""
    _, members = with_covariates(tmp_path, 17, sizes, STRICT | {"allow_full_width": True}, analyses=["leakage"])
    rounds = members.connect()
    entry = listed(rounds.plan, "plain_products", "x > Combat > Scale", rows=TRAINING_ROWS)
    assert len(entry.query.covariates) == 20
    request = replace(Filler(rounds.plan).request(entry), excused=excused)
    assert refused_by(members, rounds, request) == Rule.MANY_VARIABLES


@pytest.mark.parametrize("policy", [UNSET, STRICT], ids=["unset", "strict"])
def test_three_sites_of_twenty_lose_nothing_to_the_limit(tmp_path, rng, policy):
    frame = people(rng, (20,) * 3)
    results = consortium(tmp_path, frame, embeddings(rng, frame, 2), policy=policy).run()
    assert results.tables["permanova"]
    assert Rule.MANY_VARIABLES not in {note.reason for note in results.coded_notes}


def test_a_refusal_says_how_many_columns_would_pass_and_what_to_do(tmp_path):
    _, members = with_covariates(tmp_path, 10, analyses=["permanova"])
    plan = members.connect().plan
    reason = withheld(plan, Filler(plan).request(listed(plan, "plain_products", rows=ALL_ROWS)))
    assert "at most 8 columns" in str(reason)
    assert "fewer covariates" in str(reason)
    assert Rule.MANY_VARIABLES in {note.reason for note in members.run().coded_notes}


def test_variables_that_vary_at_one_site_alone_give_the_features_of_its_test_participants(tmp_path):
    """The limit looks at head counts, and cannot see this. If a rule stops it, rewrite docs/privacy.md."""
    rng = np.random.default_rng(4)
    frame = people(rng, (18, 60, 60, 60, 60))
    scores = pd.DataFrame(rng.uniform(size=(len(frame), 6))).add_prefix("score")
    scores[frame.site != "S0"] = 0
    x = embeddings(rng, frame, 1)
    members = consortium(tmp_path, frame.join(scores), x, policy=STRICT, analyses=["permanova"], harmonizers={})
    of_all, of_training = (products[-6:] for products in variable_products(members, ALL_ROWS, TRAINING_ROWS))

    is_here = frame.site == "S0"
    is_test = is_here & (frame.split == "test")
    is_training = is_here & ~is_test
    # Products are taken around the site's means, of which that of its training rows may leave as its own.
    around_all = (scores - scores[is_here].mean())[is_test].to_numpy()
    shift = scores[is_training].mean() - scores[is_here].mean()
    known = of_training + np.outer(shift, x[is_training].sum(axis=0))
    assert np.linalg.solve(around_all.T, of_all - known) == pytest.approx(x[is_test])


def test_the_splines_in_a_sites_own_moments_add_up_too(tmp_path):
    """The site's 15 test controls allow 5 columns: the feature, the score, and the first harmonizer's 3 terms."""
    knots = [np.linspace(0.1, 0.8, 5) + 0.05 * number for number in range(2)]
    harmonizers = {f"h{n}": {"method": "combat", "knots": {"score0": list(at)}} for n, at in enumerate(knots)}
    _, members = with_covariates(tmp_path, 1, (90,) * 4, UNSET, harmonizers=harmonizers, refit_without_site=True)
    plan = members.connect().plan
    entries = [entry for entry in plan.releases.values() if entry.statistic.name == "own_moments"]
    of_harmonizers = [entry for entry in entries if entry.query.covariates and entry.query.rows.level == "control"]
    requests = [Filler(plan).request(entry) for entry in of_harmonizers]
    assert [is_allowed(plan, request) for request in requests] == [True, False]
