"""A node charges all that it spends, on disk and first, and never spends more than it has."""

import numpy as np
import pytest

from fedaudit.config.policy import Budget, Policy
from fedaudit.config.study import Study
from fedaudit.disclosure.dp.budget import Account, BudgetTooSmall, Spending
from fedaudit.disclosure.dp.calibration import noise_sd
from fedaudit.disclosure.dp.noise import Noise, epsilon_of, strength
from fedaudit.disclosure.exact import PrivateStudiesOnly
from fedaudit.disclosure.refusals import Rule, Withheld
from fedaudit.errors import FederationError, InputError
from fedaudit.files import read_state
from fedaudit.protocol.registry import Request
from fedaudit.protocol.selection import ALL_ROWS, TEST_ROWS, TRAINING_ROWS, Selection
from fedaudit.stats.private.groups import private_counts
from tests.consortium import consortium, embeddings, people
from tests.disclosure.dp import oracles
from tests.disclosure.dp.conftest import request, results_of

ZERO = np.zeros(2)


def study(epsilon=4, delta=1e-5, **settings):
    nodes = {"N": {"sites": ["A", "B"], "key": "n"}, "M": {"sites": ["C"], "key": "m"}}
    budget = {"epsilon": epsilon, "delta": delta}
    return Study.model_validate(
        {"features": ["x"], "variables": {}, "covariates": [], "nodes": nodes, "dp": budget, **settings}
    )


def counting(share, rows=ALL_ROWS):
    return Request(private_counts, private_counts.query(rows=rows, share=share), ("A", "B", "C"), separately=True)


def release(account, own, asked, site="A"):
    return account.release(asked, site, ZERO, Noise.of(noise_sd(own.dp, asked)), "")


def spend(path, own, limit=None, share=1, data="data"):
    """The account is dropped unclosed, as in a crash."""
    account = Account(path, own, Policy(dp=limit), data)
    answer = release(account, own, counting(share))
    account.save()
    return account, answer


@pytest.fixture
def path(tmp_path):
    return tmp_path / "budget.json"


@pytest.mark.parametrize(("epsilon", "delta"), [(0.01, 1e-2), (0.1, 1e-10), (1, 1e-5), (4, 1e-5), (100, 1e-10)])
def test_a_study_fits_a_budget_of_its_own_size_and_spends_what_the_definition_gives(path, monkeypatch, epsilon, delta):
    sds = []
    monkeypatch.setattr("fedaudit.disclosure.dp.budget.noised", lambda values, noise: sds.append(noise.sd) or values)
    own = study(epsilon, delta)
    spend(path, own)
    true = oracles.epsilon(1 / sds[0], delta)
    assert 0.98 * epsilon < true <= read_state(Spending, path).epsilon(own.dp) <= min(1.005 * true, epsilon)
    assert oracles.delta(epsilon, strength(epsilon, delta)) == pytest.approx(delta, rel=1e-6)
    assert epsilon_of(1 / sds[0], delta) == pytest.approx(true, rel=1e-6)


def test_runs_compose_at_the_sites_own_delta_until_the_budget_refuses(path):
    limit, mu = Budget(epsilon=4, delta=1e-7), oracles.strength(0.99, 1e-5)
    afforded = int((oracles.strength(4, 1e-7) / mu) ** 2)
    for seed in range(afforded):
        spend(path, study(1, seed=seed), limit)
    spent = read_state(Spending, path).epsilon(limit)
    assert afforded > 4 and 0 <= spent - oracles.epsilon(mu * afforded**0.5, 1e-7) < 0.01
    with pytest.raises(BudgetTooSmall, match=f"ε = {spent:.3g} of 4"):
        Account(path, study(1, seed=afforded), Policy(dp=limit), "data")


def test_a_tiny_charge_is_stated_as_a_small_upper_bound(path):
    own = study(1)
    spend(path, own, share=1e-6)
    assert (
        oracles.epsilon(oracles.strength(0.99, 1e-5) / 1000, 1e-5) < read_state(Spending, path).epsilon(own.dp) < 0.01
    )


def test_no_order_of_shares_sites_and_parts_costs_anyone_more_than_the_study(tmp_path, rng, monkeypatch):
    sds = []
    monkeypatch.setattr("fedaudit.disclosure.dp.budget.noised", lambda values, noise: sds.append(noise.sd) or values)
    parts = ("fit", "probe", "test")
    choices = {ALL_ROWS: parts, TRAINING_ROWS: parts[:2], **{Selection(parts=(p, p)): (p,) for p in parts}}
    account, costs, refused = Account(tmp_path / "budget.json", study(), Policy(), "data"), np.zeros((2, 3)), 0
    for _ in range(600):
        site, rows = rng.integers(2), list(choices)[rng.integers(len(choices))]
        try:
            release(account, study(), counting(rng.random() ** 5 * 0.9 + 1e-6, rows), "AB"[site])
            costs[site, np.isin(parts, choices[rows])] += sds[-1] ** -2
        except Withheld:
            refused += 1
    assert refused and oracles.epsilon(costs.min() ** 0.5, 1e-5) > 3.9 and oracles.epsilon(costs.max() ** 0.5, 1e-5) < 4


def test_after_a_crash_old_questions_get_their_old_answers_and_new_ones_what_is_left(path):
    _, first = spend(path, study(), share=0.6)
    account, again = spend(path, study(), share=0.6)
    assert first.any() and (first == again).all()
    with pytest.raises(Withheld) as caught:
        release(account, study(), counting(0.5, TEST_ROWS))
    assert caught.value.code is Rule.EPSILON_SPENT
    assert release(account, study(), counting(0.4)).any()


@pytest.mark.parametrize("limit", [None, Budget(epsilon=4)])
@pytest.mark.parametrize("change", ["finished", "data", "seed", "name"])
def test_a_spent_budget_refuses_any_other_run(path, limit, change):
    account, _ = spend(path, study(), limit, share=0.1)
    if change == "finished":
        account.close()
    before, settings = path.read_bytes(), {"seed": {"seed": 1}, "name": {"name": "other"}}.get(change, {})
    with pytest.raises(BudgetTooSmall):
        Account(path, study(**settings), Policy(dp=limit), "other" if change == "data" else "data")
    assert path.read_bytes() == before


def test_a_run_that_another_interrupted_is_charged_anew(path):
    limit = Budget(epsilon=20)
    answers = [spend(path, study(seed=seed), limit)[1] for seed in (0, 1, 0)]
    three = oracles.epsilon(oracles.strength(3.96, 1e-5) * 3**0.5, 1e-5)
    assert (answers[0] != answers[2]).all() and read_state(Spending, path).epsilon(limit) >= three


@pytest.mark.parametrize("text", ["", '{"format_version": 3}', '{"runs": [{}]}'])
def test_a_damaged_budget_is_no_fresh_start(path, text):
    path.write_text(text)
    with pytest.raises(InputError, match="damaged"):
        Account(path, study(), Policy(), "data")


def small(folder, **settings):
    frame = people(rng := np.random.default_rng(0), (9, 9))
    return consortium(folder, frame, embeddings(rng, frame, 2), dp={"epsilon": 4}, **settings)


def test_a_node_that_crashed_right_after_a_reply_has_been_charged(tmp_path):
    group = small(tmp_path)
    group.connect().ask([request(group.study, private_counts, rows=ALL_ROWS, share=1)])
    del group
    with pytest.raises(BudgetTooSmall, match=r"ε = 3\.97 of 4 is spent"):
        small(tmp_path)


def test_a_run_that_is_repeated_after_a_restart_has_the_same_results_and_cost(tmp_path):
    def outcome():
        return results_of(group).tables, [read_state(Spending, path) for path in sorted(tmp_path.rglob("budget.json"))]

    group = small(tmp_path, analyses=["leakage"])
    first = outcome()
    group.restart()
    assert outcome() == first and len(first[1]) == 2


def test_nothing_leaves_if_the_charge_cannot_be_written(tmp_path):
    group = small(tmp_path)
    rounds = group.connect()
    (tmp_path / "node-0/budget.json").mkdir()
    with pytest.raises(FederationError, match="S0 stopped"):
        rounds.ask([request(group.study, private_counts, rows=ALL_ROWS, share=1)])
    assert not [reply for reply in group.sent["S0"] if b'"slice"' in reply]


def test_a_site_with_a_budget_serves_no_exact_study_and_no_larger_one(tmp_path, rng):
    frame = people(rng, (9, 9))
    with pytest.raises(PrivateStudiesOnly):
        consortium(tmp_path, frame, embeddings(rng, frame), policies={"S1": {"dp": {"epsilon": 4}}})
    with pytest.raises(BudgetTooSmall):
        small(tmp_path, policies={"S1": {"dp": {"epsilon": 3.9}}})
