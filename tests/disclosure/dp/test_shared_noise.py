"""Shared noise is as large as each site asked for, whoever is absent and however often a sum is asked."""

import json
import shutil
from dataclasses import replace
from pathlib import Path
from statistics import NormalDist

import numpy as np
import pytest

from fedaudit.config.policy import Budget, Policy
from fedaudit.coordinator.rounds import Rounds
from fedaudit.disclosure.dp import budget
from fedaudit.disclosure.dp.budget import Account, BudgetTooSmall, Spending
from fedaudit.disclosure.dp.mode import PrivateMode
from fedaudit.disclosure.dp.promise import SharedNoiseNotAllowed, promise
from fedaudit.disclosure.refusals import Rule
from fedaudit.enrolment.join import describe_study
from fedaudit.errors import FederationError, PolicyError
from fedaudit.files import read_state
from fedaudit.protocol.masking import Masks
from fedaudit.protocol.replies import Reply, Slice
from fedaudit.protocol.rings import WideRing
from fedaudit.protocol.selection import ALL_ROWS
from fedaudit.protocol.wire import decode
from fedaudit.report.summary import summary
from fedaudit.site.ledger_text import describe_ledger
from fedaudit.stats.private.groups import private_counts, private_scatter
from tests.consortium import consortium, embeddings, people
from tests.disclosure.dp import oracles
from tests.disclosure.dp.conftest import projected, request

SHARED = {"epsilon": 1, "noise": "shared"}
MU = oracles.strength(0.99, 1e-5)


def five(folder, honest_nodes=4, width=2, **settings):
    frame = people(rng := np.random.default_rng(0), (9,) * 5)
    policy = {"honest_nodes": honest_nodes, "min_nodes": 2, **settings.pop("policy", {})}
    return consortium(folder, frame, embeddings(rng, frame, width), policy=policy, **{"dp": SHARED, **settings})


def count(group, share=0.25, absent=()):
    rounds = Rounds(group.study, group.transport(), absent=absent)
    rounds.shake_hands()
    asked = request(group.study, private_counts, separately=False, rows=ALL_ROWS, share=share)
    return rounds.ask([replace(asked, sites=rounds.plan.members)])[0].values


def cost(folder):
    return sum(run.cost for run in read_state(Spending, folder / "budget.json").runs) / MU**2


@pytest.fixture
def drawn(monkeypatch):
    """The noise and the noisy values of each share."""
    calls, noised = [], budget.noised
    monkeypatch.setattr(budget, "noised", lambda *args: calls.append((args[1], noised(*args))) or calls[-1][1])
    return calls


@pytest.mark.parametrize(
    ("settings", "absent", "trusted"),
    [
        ({}, (), 4),
        ({"policies": {"S3": {"honest_nodes": 2}}}, (), 2),
        ({}, ("S4",), 3),
        ({"honest_nodes": 2}, ("S2", "S3", "S4"), 1),
    ],
)
def test_the_fewest_honest_nodes_that_can_be_present_add_the_whole_noise(tmp_path, drawn, settings, absent, trusted):
    count(five(tmp_path, **settings), absent=absent)
    assert [trusted * noise.sd**2 for noise, _ in drawn] == pytest.approx([1 / (0.25 * MU**2)] * (5 - len(absent)))


def test_the_sites_of_one_node_divide_its_share_and_the_total_is_the_exact_sum_on_one_grid(tmp_path, drawn):
    total = count(five(tmp_path, 2, hosts={"N": ["S0", "S1", "S2"], "M": ["S3"], "O": ["S4"]}))
    variances = sorted(noise.sd**2 * 0.25 * MU**2 for noise, _ in drawn)
    assert variances == pytest.approx([1 / 6] * 3 + [1 / 2] * 2)
    assert len({noise.grid for noise, _ in drawn}) == 1
    assert total.tolist() == np.sum([values for _, values in drawn], axis=0).tolist()


def test_the_total_has_the_noise_that_the_coordinator_allows_for_and_no_share_can_be_read(tmp_path):
    group = five(tmp_path, width=60)
    query = {"view": projected(60), "centre": np.zeros(60), "radius": 1e9, "rows": ALL_ROWS, "share": 0.25}
    total, sd = group.compute(lambda federation: federation.noisy_sum(private_scatter, private_scatter.query(**query)))
    assert sd == pytest.approx(np.sqrt(5 / 4) / (0.5 * MU))
    assert total.values.std() == pytest.approx(sd, rel=0.04)
    (reply,) = [reply for data in group.sent["S0"] if isinstance(reply := decode(Reply, data).root, Slice)]
    assert np.abs(WideRing().read(WideRing().from_bytes(reply.segments[0].data))).min() > 1e20


def test_a_repeat_among_the_same_nodes_gives_the_same_sum_at_no_cost(tmp_path):
    group = five(tmp_path)
    first = count(group)
    group.restart()
    assert count(group).tolist() == first.tolist() and cost(tmp_path / "node-0") == pytest.approx(0.25)


@pytest.mark.parametrize("change", ["drop-out", "lost budget", "other study in between"])
def test_if_any_other_share_could_differ_every_node_draws_and_pays_anew(tmp_path, drawn, change):
    group = five(tmp_path, policy={"dp": {"epsilon": 4}})
    count(group)
    other = tmp_path / "node-4/budget.json"
    if change == "lost budget":
        other.unlink()
    elif change == "other study in between":
        Account(other, group.study.model_copy(update={"name": "other"}), Policy(dp={"epsilon": 4}), "").save()
    group.restart()
    count(group, absent=["S4"] if change == "drop-out" else [])
    assert len(drawn) == (9 if change == "drop-out" else 10)
    assert cost(tmp_path / "node-0") == pytest.approx(0.5)


def test_retries_cannot_take_a_run_beyond_its_budget(tmp_path):
    group = five(tmp_path)
    count(group, share=0.6)
    with pytest.raises(PolicyError):
        count(group, share=0.6, absent=["S4"])
    assert group.nodes["S0"].node.cause.code is Rule.EPSILON_SPENT


@pytest.mark.parametrize(("dp", "bound"), [({"epsilon": 1}, None), (SHARED, 1e30)])
def test_a_masked_sum_needs_shared_noise_and_takes_no_bound(tmp_path, dp, bound):
    group = five(tmp_path, dp=dp)
    asked = replace(request(group.study, private_counts, separately=False, rows=ALL_ROWS, share=1), bound=bound)
    with pytest.raises(PolicyError):
        group.connect().ask([asked])
    assert group.nodes["S0"].node.cause.code is Rule.NOT_SHARED


@pytest.mark.parametrize(
    "settings", [{"honest_nodes": None}, {"honest_nodes": 6}, {"honest_nodes": 5, "at_coordinator": "S0"}]
)
def test_a_node_does_not_start_without_trust_in_nodes_that_the_roster_has(tmp_path, settings):
    with pytest.raises(SharedNoiseNotAllowed, match="honest_nodes"):
        five(tmp_path, **settings)


def test_every_output_states_epsilon_with_the_assumption_and_without(tmp_path):
    frame = people(rng := np.random.default_rng(0), (200,) * 4)
    settings = {"dp": SHARED, "policy": {"honest_nodes": 4}, "analyses": ["permanova"]}
    group = consortium(tmp_path, frame, embeddings(rng, frame, 2), **settings)
    results = group.run()
    group.nodes["S0"].write_report()
    alone = oracles.epsilon(2 * MU, 1e-5)
    assert results.provenance.shared_noise.epsilon_without_trust == pytest.approx(alone) and 2.13 < alone < 2.14
    pages = [path for path in (tmp_path / "node-0").rglob("*") if path.suffix in (".html", ".svg")]
    texts = [summary(results), " ".join(promise(group.study, Policy(honest_nodes=4)))]
    texts.append(" ".join(describe_study(group.study, "127.0.0.1")))
    texts.append(" ".join(" ".join(describe_ledger(tmp_path / "node-0/ledger.jsonl", each=False)).split()))
    assert len(pages) >= 2
    for text in [*texts, *(path.read_text() for path in pages)]:
        assert "ε = 1" in text and "2.14" in text


def test_a_site_that_withdraws_its_trust_counts_earlier_runs_without_it(tmp_path):
    """The stored budget has one whole run at ε = 1, which relied on four nodes. Never change budget_v2.json."""
    path = shutil.copy(Path(__file__).parents[2] / "formats/budget_v2.json", tmp_path / "budget.json")
    study, limit = five(tmp_path, dp={"epsilon": 1}).study, {"epsilon": 2}
    assert json.loads(path.read_text())["format_version"] == 2
    statement = Account(path, study, Policy(dp=limit, honest_nodes=4), "").statement()
    assert "ε = 0.99" in statement and "at most ε = 2.14" in statement
    with pytest.raises(BudgetTooSmall, match=r"ε = 2\.14 of 2"):
        Account(path, study, Policy(dp=limit, honest_nodes=3), "")


def test_the_second_epsilon_is_stated_however_large_it_is():
    run = {"study": "", "data": "", "started": 0, "spent": {"S0": {"fit": 110}}, "honest_nodes": 20}
    mu = (20 * 110) ** 0.5
    # At such a strength, δ is nearly the chance that the privacy loss exceeds ε. That loss is N(μ²/2, μ²).
    nearly = NormalDist(mu**2 / 2, mu).inv_cdf(1 - 1e-5)
    assert Spending(runs=[run]).epsilon(Budget(epsilon=100)) == pytest.approx(nearly, rel=1e-3)


@pytest.mark.parametrize("change", ["budget", "trust"])
def test_a_later_process_does_not_go_on_with_a_handshake_that_is_no_longer_true(tmp_path, change):
    group = five(tmp_path)
    hellos = group.connect().hellos
    state = tmp_path / "node-0"
    data = read_state(Spending, state / "budget.json").runs[-1].data

    def later_process(honest_nodes):
        return PrivateMode(group.study, Policy(honest_nodes=honest_nodes), group.nodes["S0"].sites, state, data)

    later_process(4).adopt_hellos("S0", hellos)
    if change == "budget":
        (state / "budget.json").unlink()
    else:
        # Another node can sign a copy of this one's token, with any policy.
        hellos["S1"] = hellos["S0"].model_copy(update={"policy": Policy(honest_nodes=3)})
    with pytest.raises(FederationError, match="changed since"):
        later_process(4 if change == "budget" else 3).adopt_hellos("S0", hellos)


def test_a_node_that_signs_another_nodes_masking_key_does_not_unmask_a_third(tmp_path, drawn, monkeypatch):
    """S1 subtracts the mask that it has with S0, and adds that with S2. If the two were equal, they would cancel."""
    frame = people(rng := np.random.default_rng(0), (9,) * 3)
    group = consortium(tmp_path, frame, embeddings(rng, frame, 2), dp=SHARED, policy={"honest_nodes": 2})
    made = {}

    def masks_of(node):
        masks = made[node] = Masks(node)
        if node == "S2":
            masks.public = made["S0"].public
        return masks

    monkeypatch.setattr("fedaudit.disclosure.gate.Masks", masks_of)
    with pytest.raises(FederationError, match="too large to be exact"):
        count(group)
    (reply,) = [reply for data in group.sent["S1"] if isinstance(reply := decode(Reply, data).root, Slice)]
    assert len(drawn) == 3
    assert np.abs(WideRing().read(WideRing().from_bytes(reply.segments[0].data))).min() > 1e20


def test_a_node_states_what_its_own_handshake_gives_whatever_the_results_say(tmp_path, monkeypatch):
    monkeypatch.setattr("fedaudit.coordinator.run.shared_noise", lambda plan: None)
    group = five(tmp_path, analyses=["permanova"], dp={"epsilon": 30, "noise": "shared"})
    assert group.run().provenance.shared_noise is None
    stated = group.nodes["S0"].finished.results.provenance.shared_noise
    assert stated is not None and stated.honest_nodes == 4
