import itertools

import numpy as np
import pytest

from fedaudit.analyses.permanova.compute import BORROWED_SPECTRUM
from fedaudit.protocol.selection import ALL_ROWS
from fedaudit.stats.moments import centred
from fedaudit.stats.permutation import Spectrum, p_value, permutation_moments, spectrum
from fedaudit.verdicts.verdict import Outcome, verdicts
from tests.consortium import consortium, embeddings, one, people, table
from tests.oracles import pooled_combat, pooled_permanova, training


def gram_of(x):
    x = x - x.mean(axis=0)
    values = np.linalg.eigvalsh(x @ x.T)[::-1]
    return Spectrum(
        len(x), values.sum(), values @ values, (np.square(x).sum(axis=1) ** 2).sum(), values[:20][: len(x) - 1]
    )


def between(x, groups):
    return sum((groups == g).sum() * np.square(x[groups == g].mean(axis=0) - x.mean(axis=0)).sum() for g in set(groups))


def s_of(groups):
    sizes = np.bincount(groups)
    return (sizes * (1 / sizes - 1 / len(groups)) ** 2).sum()


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-6, 0), (1, 1e6)])
def test_pseudo_f_equals_scikit_bio_at_any_scale(tmp_path, rng, scale, offset):
    frame = people(rng)
    x = embeddings(rng, frame) * scale + offset
    results = consortium(tmp_path, frame, x, analyses=["permanova"]).run()
    for term in ("site", "diagnosis"):
        row = one(results, "permanova", rows="all", term=term, adjusted_for="none")
        assert row.pseudo_f == pytest.approx(pooled_permanova(x, frame[term])[0], rel=1e-9)


def test_harmonized_features_are_judged_on_test_rows_without_a_p_value_for_site(tmp_path, rng):
    frame = people(rng)
    x, test = embeddings(rng, frame), ~training(frame)
    results = consortium(tmp_path, frame, x, analyses=["permanova"]).run()
    for name, values in (("none", x), ("combat", pooled_combat(x, frame, ~test))):
        for term in ("site", "diagnosis"):
            row = one(results, "permanova", harmonization=name, rows="test", term=term, adjusted_for="none")
            assert row.pseudo_f == pytest.approx(pooled_permanova(values[test], frame[term][test])[0], rel=1e-6)
            assert np.isnan(row.p_value) == (name == "combat" and term == "site")


@pytest.mark.parametrize("width", [30, 2100])
def test_p_values_are_close_to_true_permutations(tmp_path, rng, width):
    frame = people(rng)
    x = embeddings(rng, frame, width, site=0.03, diagnosis=0.03, spread=0)
    results = consortium(tmp_path, frame, x, analyses=["permanova"]).run()
    for term in ("site", "diagnosis"):
        true = pooled_permanova(x, frame[term], 4999)[1]
        assert true > 0.005
        assert one(results, "permanova", rows="all", term=term, adjusted_for="none").p_value == pytest.approx(
            true, abs=0.03
        )


@pytest.mark.parametrize("allow_wide", [True, False])
@pytest.mark.parametrize("term", ["site", "diagnosis"])
def test_p_values_under_a_hundredth_are_close_to_true_permutations(tmp_path, rng, term, allow_wide):
    """The labels are those of shuffles whose true p-values are known from 50,000 others."""
    frame = people(rng)
    x = embeddings(rng, frame, site=0, diagnosis=0, spread=0) * np.exp(0.3 * rng.normal(size=(len(frame), 1)))
    x -= x.mean(axis=0)
    codes = np.unique(frame[term], return_inverse=True)[1]
    indicators = np.eye(codes.max() + 1)[codes] / np.sqrt(np.bincount(codes))
    orders = [rng.permutation(len(x)) for _ in range(50_000)]
    ranking = np.argsort([-np.square(indicators.T @ x[order]).sum() for order in orders])
    for true in (0.008, 0.002):
        shuffled = x[orders[ranking[round(true * len(orders))]]]
        settings = {"analyses": ["permanova"], "harmonizers": {}, "policy": {"allow_wide": allow_wide}}
        results = consortium(tmp_path / str(true), frame, shuffled, **settings).run()
        row = one(results, "permanova", rows="all", term=term, adjusted_for="none")
        assert true / 1.5 < row.p_value < true * 1.5
        assert (row.p_method == BORROWED_SPECTRUM) != allow_wide


def test_moments_are_those_of_all_permutations(rng):
    x, groups = rng.standard_t(3, size=(7, 4)), np.array([0, 0, 0, 1, 1, 2, 2])
    sums = [between(x, np.array(order)) for order in set(itertools.permutations(groups))]
    assert permutation_moments(gram_of(x), 2, s_of(groups)) == pytest.approx((np.mean(sums), np.var(sums)))


def test_five_percent_of_true_nulls_are_rejected(rng):
    x = rng.normal(size=(90, 5)) @ rng.normal(size=(5, 40)) + rng.standard_t(5, size=(90, 40))
    groups = np.repeat([0, 1, 2], [15, 30, 45])
    null, gram = [between(x, rng.permutation(groups)) for _ in range(4000)], gram_of(x)
    # The p-value falls as the sum grows, so the rejection rate lies between these quantiles' levels.
    rare, common = (p_value(gram, np.quantile(null, 1 - rate), 2, s_of(groups), 0) for rate in (0.035, 0.065))
    assert rare < 0.05 < common


@pytest.mark.parametrize("structure", [0, 0.05, 1])
def test_wide_spectrum_gives_the_permutation_variance_even_when_it_is_flat(tmp_path, rng, structure):
    frame = people(rng)
    x = rng.normal(size=(len(frame), 12_000))
    x += structure * (rng.normal(size=(len(frame), 60)) / np.arange(1, 61)) @ rng.normal(size=(60, x.shape[1]))

    async def job(federation):
        return await spectrum(federation, await centred(federation, federation.view("x"), ALL_ROWS))

    estimated, exact = (
        permutation_moments(g, 1, 1 / len(x)) for g in (consortium(tmp_path, frame, x).compute(job), gram_of(x))
    )
    assert np.sqrt(estimated[1]) / estimated[0] == pytest.approx(np.sqrt(exact[1]) / exact[0], rel=0.04)


@pytest.mark.parametrize(
    ("site", "diagnosis", "shuffled", "outcome"),
    [
        (0.5, 0.2, False, Outcome.SITE_OUTWEIGHS),
        (0.4, 1.5, False, Outcome.TARGET_OUTWEIGHS),
        (0.5, 0.2, True, Outcome.NO_SITE_EFFECT),
    ],
)
def test_verdict(tmp_path, rng, site, diagnosis, shuffled, outcome):
    frame = people(rng)
    x = embeddings(rng, frame, site=site, diagnosis=diagnosis)
    results = consortium(tmp_path, frame, rng.permutation(x) if shuffled else x, analyses=["permanova"]).run()
    assert [verdict.outcome for verdict in verdicts(results)] == [outcome]


def test_two_nodes_with_small_test_cells_fall_back_to_training_rows(tmp_path, rng):
    frame = people(rng, (24, 24))
    x, train = embeddings(rng, frame, 25), training(frame)
    results = consortium(tmp_path, frame, x, policy={"allow_full_width": True}, covariates=["age"]).run()
    assert table(results, "permanova", rows="all").empty
    row = one(results, "permanova", rows="train", term="diagnosis", adjusted_for="none")
    assert row.pseudo_f == pytest.approx(pooled_permanova(x[train], frame.diagnosis[train])[0], rel=1e-9)
    assert "permanova_on_training_rows" in [note.code for note in results.coded_notes]
