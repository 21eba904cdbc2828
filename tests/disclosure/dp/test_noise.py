"""The Gaussian mechanism, and what it leaves to someone who knows everyone's rows."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from fedaudit.analyses.permanova.private.rows import private_offset
from fedaudit.disclosure.dp.noise import Noise, noised
from fedaudit.protocol.selection import ALL_ROWS
from fedaudit.stats.private.groups import private_sums
from tests.consortium import consortium, people
from tests.disclosure.dp import oracles
from tests.disclosure.dp.conftest import projected, request

EPSILON, DELTA, TRIALS = 1, 1e-5, 600


def test_the_noise_is_gaussian_independent_and_on_a_grid():
    noise = (noised(np.full(100_000, np.pi), Noise.of(3.0)) - np.pi) / 3
    assert stats.kstest(noise, "norm").pvalue > 0.01
    assert abs(noise.std() - 1) < 0.01 and abs(np.corrcoef(noise[1:], noise[:-1])[0, 1]) < 0.01
    assert not (noised(np.full(100, np.pi), Noise.of(3.0)) * 2**9 % 1).any()


def test_the_noise_reaches_far_enough_for_the_largest_epsilon(monkeypatch):
    monkeypatch.setattr("fedaudit.disclosure.dp.noise.token_bytes", bytes)
    assert 20 < noised(np.zeros(1), Noise.of(1.0))[0] < np.inf


def test_no_seed_repeats_the_noise():
    code = (
        "import random, numpy; from fedaudit.disclosure.dp.noise import Noise, noised; random.seed(0);"
        "numpy.random.seed(0); print(noised(numpy.zeros(20), Noise.of(1.0)))"
    )
    env = os.environ | {"PYTHONHASHSEED": "0"}
    first, second = (subprocess.check_output([sys.executable, "-c", code], env=env) for _ in range(2))
    assert first != second


def test_a_sum_of_rounded_shares_is_the_gaussian_mechanism_with_more_rounding():
    """The distribution of the sum depends on the values only through their total, even on a coarse grid."""
    grid = np.arange(-60, 61)

    def of_sum(values):
        shares = [np.diff(stats.norm.cdf(np.append(grid, 61) - 0.5, value, 3)) for value in values]
        return np.convolve(np.convolve(shares[0], shares[1]), shares[2])

    assert np.abs(of_sum([0.5, 0.5, 0.3]) - of_sum([0, -2, 3.3])).sum() < 1e-13
    assert np.abs(of_sum([0.5, 0.5, 0.3]) - of_sum([0, -2, 3.4])).sum() > 0.01


AUDITS = {
    "a site's own sum": (private_sums, {"by_level": False}, "local"),
    "a masked sum": (private_sums, {"by_level": False}, "shared"),
    "a masked total of offsets": (private_offset, {"bound": 1}, "shared"),
}


@pytest.fixture(params=AUDITS)
def audited(request):
    return AUDITS[request.param]


@pytest.fixture
def shown_epsilon(audited, tmp_path, rng):
    """A lower confidence bound on the ε of one answer, from telling whether an extreme participant is at a site.

    A study at ε = 100 affords many answers that are each meant to have ``EPSILON``, and each one is a trial. The
    participant lies opposite to all others, which moves either statistic by its whole sensitivity.
    """
    statistic, options, noise = audited
    frame = people(rng, (60, 12, 12))
    x = np.full((len(frame), 1), -5.0)
    x[0] = 1e15
    share = (oracles.strength(EPSILON, DELTA) / oracles.strength(100, DELTA)) ** 2
    query = {"view": projected(1), "centre": np.zeros(1), "radius": 1, "rows": ALL_ROWS, **options}
    settings = {"dp": {"epsilon": 100, "delta": DELTA, "noise": noise}, "policy": {"honest_nodes": 3}}

    def answers(first):
        group = consortium(tmp_path / str(first), frame[first:], x[first:], **settings)
        # Were the shares equal, the question would be one, with one answer.
        shares = share - 1e-15 * np.arange(TRIALS)
        asked = [request(group.study, statistic, noise == "local", share=own, **query) for own in shares]
        got = group.connect().ask(asked)
        return np.array([(answer["S0"] if noise == "local" else answer).values.item() for answer in got])

    def audit():
        without, with_ = answers(1), answers(0)
        sign = np.sign(with_.mean() - without.mean())
        threshold = 0.5 + without.std()
        counts = (int((sign * (own - without.mean()) > threshold).sum()) for own in (without, with_))
        false, true = (stats.binomtest(count, TRIALS).proportion_ci(0.999) for count in counts)
        return np.log((true.low - DELTA) / false.high)

    return audit


def test_an_extreme_participant_stays_within_the_bound(shown_epsilon):
    assert shown_epsilon() <= EPSILON


def test_with_a_tenth_of_the_noise_the_same_attack_breaks_the_bound(shown_epsilon, monkeypatch):
    def too_little(values, noise):
        return noised(values, replace(noise, sd=noise.sd / 10))

    monkeypatch.setattr("fedaudit.disclosure.dp.budget.noised", too_little)
    assert shown_epsilon() > EPSILON
