"""What stays closed to a coordinator, or another site, that already holds someone's features."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from fedaudit.disclosure.refusals import Rule
from fedaudit.errors import FederationError
from fedaudit.protocol.registry import Scoring
from fedaudit.protocol.selection import ALL_ROWS, TEST_ROWS, TRAINING_ROWS
from fedaudit.protocol.site_data import seeded_projection
from fedaudit.protocol.views import Recipe
from fedaudit.protocol.wire import size_of
from fedaudit.stats.moments import scatter
from fedaudit.verdicts.verdict import Outcome, verdicts
from tests.consortium import consortium, embeddings, people, table
from tests.disclosure.queries import pooled, refused_by, scaled
from tests.disclosure.runs import NEW_SITE, computed, disclosures, exchanges, refusal
from tests.oracles import training

NOT_WIDE = {"allow_wide": False}


@pytest.fixture(scope="module")
def honest_run(tmp_path_factory):
    """Of all analyses, at 50 columns and 5 components: the consortium, and each request with its answer."""
    rng = np.random.default_rng(0)
    frame = people(rng, (90, 100, 110, 120))
    group = consortium(tmp_path_factory.mktemp("run"), frame, embeddings(rng, frame, 50), policy=NOT_WIDE, components=5)
    return group, exchanges(group)


def test_full_width_covariances_leave_for_the_training_rows_alone(honest_run):
    """The test rows' scatter and their patients' sum give each test participant's diagnosis."""
    covariances = [request.query for request, _ in honest_run[1] if request.statistic.is_covariance]
    assert {query.rows for query in covariances if query.view.width > 5} == {TRAINING_ROWS}


@pytest.mark.parametrize("rows", [ALL_ROWS, TEST_ROWS], ids=str)
@pytest.mark.parametrize("each_column", [False, True])
def test_the_gate_refuses_those_of_other_rows(tmp_path, rng, rows, each_column):
    frame = people(rng, (90, 100, 110, 120))
    group = consortium(tmp_path, frame, embeddings(rng, frame, 50), policies={"S0": NOT_WIDE})
    rounds = group.connect()
    request = pooled(rounds.plan, scatter, scaled(Recipe.of("x", 50), rows, each_column), rows)
    assert refused_by(group, rounds, request) is Rule.NOT_LISTED


def test_no_whitening_goes_to_the_sites(honest_run):
    """Beside ComBat's slopes, it gives a known person's age and sex. No array is as large as a covariance."""
    sizes = []
    for request, _ in honest_run[1]:
        steps = [step for view in request.query.views() for step in view.steps()]
        fields = [value for part in (request.query, *steps) for value in vars(part).values()]
        sizes += [value.size for value in fields if isinstance(value, np.ndarray) and 50 in value.shape]
    assert max(sizes) == 50 * 5


def test_no_step_widens_a_view(honest_run):
    """A kernel map did, and its scatter held more sums than the rules had counted."""
    for request, _ in honest_run[1]:
        for view in request.query.views():
            widths = [stage.width for stage in view.lineage()]
            assert widths == sorted(widths, reverse=True)
    assert max(size_of(sent.shapes) for sent in disclosures(honest_run[0])) == 50 * 51 // 2


def test_all_models_but_the_probes_on_all_columns_are_scored_in_the_components(honest_run):
    scored = [request for request, _ in honest_run[1] if isinstance(request.query, Scoring)]
    wider = {request.statistic.name for request in scored if any(view.width > 5 for view in request.query.views())}
    assert wider == {"wide_hits", "disagreements"} and len({request.statistic.name for request in scored}) > 3


@pytest.fixture(scope="module", params=[116, 512])
def capped(request, tmp_path_factory):
    """768 people, as in ADHD-200, under the policy of a new site file."""
    rng = np.random.default_rng(0)
    frame = people(rng, (192,) * 4)
    x = embeddings(rng, frame, request.param, site=0.2, diagnosis=0.02)
    settings = {"policy": NEW_SITE, "analyses": ["permanova", "leakage"], "harmonizers": {}}
    group = consortium(tmp_path_factory.mktemp("capped"), frame, x, **settings)
    return frame, x, group, computed(group)


def test_a_wider_set_is_audited_in_a_labelled_projection(capped):
    _, _, group, results = capped
    assert results.provenance.features["x"].projected_to == 12
    assert [verdict.outcome for verdict in verdicts(results)] == [Outcome.SITE_OUTWEIGHS]
    assert max(size_of(sent.shapes) for sent in disclosures(group) if sent.statistic == "scatter") == 12 * 13 // 2


def test_the_cap_keeps_the_risks_low(capped):
    frame, x, group, results = capped
    estimated = table(results, "membership")
    assert estimated.auc.max() <= 0.65 and estimated.target_auc.max() <= 0.75

    train, is_patient = training(frame), (frame.diagnosis == "patient").to_numpy()

    def attacked(z):
        z = z - z[train].mean(axis=0)
        whitened = z @ np.linalg.pinv(z[train].T @ z[train])
        told = whitened[train] @ z[train & is_patient].sum(axis=0)
        return roc_auc_score(train, -(whitened * z).sum(axis=1)), roc_auc_score(is_patient[train], told)

    membership, diagnosis = attacked(x @ seeded_projection(group.study.seed, x.shape[1], 12))
    assert membership <= 0.65 and diagnosis <= 0.75
    membership, diagnosis = attacked(x)
    assert membership > 0.65 and diagnosis > 0.75


def test_the_gate_refuses_more_columns_than_the_cap(capped):
    _, x, group, _ = capped
    group.restart()
    rounds = group.connect()
    request = pooled(rounds.plan, scatter, scaled(Recipe.of("x", x.shape[1])), TRAINING_ROWS)
    assert "unknown step or view" in refusal(group, rounds, request, error=FederationError)
