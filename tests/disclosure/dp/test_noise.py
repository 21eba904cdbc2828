"""The Gaussian mechanism, and what it leaves to someone who knows everyone's rows."""

import os
import subprocess
import sys

import numpy as np
from scipy import stats

from fedaudit.disclosure.dp.noise import noised
from fedaudit.protocol.selection import ALL_ROWS
from fedaudit.stats.private.groups import private_sums
from tests.consortium import consortium, embeddings, people
from tests.disclosure.dp import oracles
from tests.disclosure.dp.conftest import request, sketched, switch_noise_off

EPSILON, DELTA, TRIALS = 1, 1e-5, 600


def test_the_noise_is_gaussian_independent_and_on_a_grid():
    noise = (noised(np.full(100_000, np.pi), 3.0) - np.pi) / 3
    assert stats.kstest(noise, "norm").pvalue > 0.01
    assert abs(noise.std() - 1) < 0.01 and abs(np.corrcoef(noise[1:], noise[:-1])[0, 1]) < 0.01
    assert not (noised(np.full(100, np.pi), 3.0) * 2**9 % 1).any()


def test_the_noise_reaches_far_enough_for_the_largest_epsilon(monkeypatch):
    monkeypatch.setattr("fedaudit.disclosure.dp.noise.token_bytes", bytes)
    assert 20 < noised(np.zeros(1), 1.0)[0] < np.inf


def test_no_seed_repeats_the_noise():
    code = (
        "import random, numpy; from fedaudit.disclosure.dp.noise import noised; random.seed(0); numpy.random.seed(0);"
        "print(noised(numpy.zeros(20), 1.0))"
    )
    env = os.environ | {"PYTHONHASHSEED": "0"}
    first, second = (subprocess.check_output([sys.executable, "-c", code], env=env) for _ in range(2))
    assert first != second


def shown_epsilon(folder, rng):
    """A lower confidence bound on the ε of one answer, from telling whether an extreme participant is at a site.

    A study at ε = 100 affords many answers that are each meant to have ``EPSILON``, and each one is a trial.
    """
    frame = people(rng, (12, 12))
    x = embeddings(rng, frame, 2)
    x[0] = 1e15, -1e15
    share = (oracles.strength(EPSILON, DELTA) / oracles.strength(100, DELTA)) ** 2
    query = {"view": sketched(2), "centre": np.zeros(4), "rows": ALL_ROWS, "by_level": False}
    scores = []
    for first in (1, 0):
        group = consortium(folder / str(first), frame[first:], x[first:], dp={"epsilon": 100, "delta": DELTA})
        # Were the shares equal, the question would be one, with one answer.
        asked = [request(group.study, private_sums, share=share - 1e-15 * trial, **query) for trial in range(TRIALS)]
        sums = np.array([answer["S0"].values[0] for answer in group.connect().ask(asked)])
        scores.append((sums - oracles.sketch(x[1:12]).sum(axis=0)) @ oracles.sketch(x[:1])[0])
    threshold = 0.5 + scores[0].std()
    false, true = (stats.binomtest(int((own > threshold).sum()), TRIALS).proportion_ci(0.999) for own in scores)
    return np.log((true.low - DELTA) / false.high)


def test_an_extreme_participant_stays_within_the_bound(tmp_path, rng):
    assert shown_epsilon(tmp_path, rng) <= EPSILON


def test_without_noise_the_same_attack_breaks_the_bound(tmp_path, rng, monkeypatch):
    switch_noise_off(monkeypatch)
    assert shown_epsilon(tmp_path, rng) > 4 * EPSILON


def test_with_a_tenth_of_the_noise_it_breaks_the_bound_too(tmp_path, rng, monkeypatch):
    monkeypatch.setattr("fedaudit.disclosure.dp.budget.noised", lambda values, sd: noised(values, sd / 10))
    assert shown_epsilon(tmp_path, rng) > EPSILON
