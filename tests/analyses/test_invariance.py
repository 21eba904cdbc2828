"""The answer belongs to the data, and not to how they are spread, named or ordered."""

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from fedaudit.disclosure import gate
from tests.consortium import consortium, embeddings, people

RNG = np.random.default_rng(2)
FRAME = people(RNG, (40, 47, 53, 61, 33, 36))
X = embeddings(RNG, FRAME, 24)


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    return consortium(tmp_path_factory.mktemp("reference"), FRAME, X).run()


@settings(max_examples=6, phases=[Phase.generate])
@given(st.lists(st.integers(0, 4), min_size=6, max_size=6).filter(lambda nodes: len(set(nodes)) >= 3))
def test_any_spread_of_sites_over_nodes_gives_the_same_bits(tmp_path_factory, reference, nodes):
    hosts = {f"N{node}": [f"S{site}" for site, host in enumerate(nodes) if host == node] for node in set(nodes)}
    results = consortium(tmp_path_factory.mktemp("run"), FRAME, X, hosts).run()
    assert results.tables == reference.tables


def test_slicing_changes_neither_the_answer_nor_the_rounds(tmp_path_factory, reference, monkeypatch):
    expected = reference
    monkeypatch.setattr(gate, "SLICE_BYTES", 20_000)
    group = consortium(tmp_path_factory.mktemp("run"), FRAME, X)
    results = group.run()
    assert (results.tables, results.rounds) == (expected.tables, expected.rounds)
    assert len(group.sent["S0"]) > results.rounds + 20
    assert max(map(len, group.sent["S0"])) < 30_000


def test_renamed_sites_and_reordered_rows_give_the_same_results(tmp_path_factory, reference):
    order = np.random.default_rng(3).permutation(len(FRAME))
    frame = FRAME.assign(
        site=FRAME.site.map(dict(zip(FRAME.site.unique(), ["3", "10", "7", "z", "a", "1"], strict=True)))
    )
    results, expected = (
        consortium(tmp_path_factory.mktemp("run"), frame.iloc[order], X[order]).run(),
        reference,
    )
    for name, columns in (("permanova", ["pseudo_f", "p_value"]), ("classifiers", ["accuracy", "balanced_accuracy"])):
        for column in columns:
            assert [row[column] for row in results.tables[name]] == pytest.approx(
                [row[column] for row in expected.tables[name]]
            )


@pytest.mark.parametrize("policy", [{}, {"allow_wide": False}, {"allow_wide": False, "max_columns_per_person": 0.1}])
def test_the_default_audit_takes_ten_rounds_and_says_so_beforehand(tmp_path, policy):
    told = []
    results = consortium(tmp_path, FRAME, X, policy=policy).run(progress=lambda *round_: told.append(round_[:2]))
    assert results.rounds == 10 and told[2:] == [(number, 10) for number in range(3, 11)]


def test_another_feature_set_adds_bytes_and_not_rounds(tmp_path_factory, reference):
    results = consortium(tmp_path_factory.mktemp("run"), FRAME, {"x": X, "copy": X, "another": X}).run()
    assert results.rounds == reference.rounds
