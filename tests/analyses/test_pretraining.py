"""Effective rank against NumPy, and what the report says of pretraining on planted embeddings."""

import numpy as np
import pytest

from fedaudit.analyses.permanova import analysis
from fedaudit.analyses.permanova.pretraining.comparison import Role, comparisons
from fedaudit.analyses.permanova.pretraining.rank import EffectiveRank
from fedaudit.config.models import METHODS_FACT
from fedaudit.inputs.feature_tables import FeatureSet
from fedaudit.report.manuscript import methods
from fedaudit.report.sections import sections
from fedaudit.verdicts.findings import findings_in
from tests.consortium import column_names, consortium, embeddings, people

ONLY = {"analyses": ["permanova"], "harmonizers": {}}
PLUGIN = {"name": "plugin"}
UNTRAINED = PLUGIN | {"untrained": True}


def adjusted_r2(x, site):
    within = sum(((x[site == s] - x[site == s].mean(0)) ** 2).sum() for s in set(site))
    return 1 - within / (len(x) - len(set(site))) / x.var(0, ddof=1).sum()


def collapsed_onto_one_direction(rng, frame, width):
    return np.outer(rng.normal(size=len(frame)), rng.normal(size=width)) + 0.3 * rng.normal(size=(len(frame), width))


@pytest.fixture(scope="module")
def audit(tmp_path_factory):
    """Plug-ins a, b and c, with site effects of planted sizes. Only a and b have untrained controls."""
    rng = np.random.default_rng(0)
    frame = people(rng)
    planted = {
        "a": ("a", PLUGIN, 0.8),
        "a_untrained": ("a", UNTRAINED, 0.3),
        "a_untrained_1": ("a", UNTRAINED | {"seed": 1}, 0.4),
        "a_untrained_slow": ("a", UNTRAINED | {"tr": 3}, 2),
        "a_input": ("a", PLUGIN | {"layer": "input"}, 0.2),
        "b": ("b", PLUGIN, 0.3),
        "b_untrained": ("b", UNTRAINED, 0.8),
        "c": ("c", PLUGIN, None),
    }
    values = {"fnc": embeddings(rng, frame, 10)}
    features = dict(values)
    for name, (plugin, _, site) in planted.items():
        x = embeddings(rng, frame, 20, site) if site else collapsed_onto_one_direction(rng, frame, 20)
        fingerprint = {"model": f"plugin {plugin}", METHODS_FACT: f"It is <{plugin}>."}
        values[name] = x
        features[name] = FeatureSet(tuple(frame.participant_id), column_names(x), x, fingerprint)
    embedding = {"scaling": "none", "models": {name: model for name, (_, model, _) in planted.items()}}
    results = consortium(tmp_path_factory.mktemp("run"), frame, features, embedding=embedding, **ONLY).run()
    return results, values, frame.site.to_numpy()


def test_effective_rank_is_that_of_the_pooled_covariance(audit):
    results, values, _ = audit
    for name, x in values.items():
        (row,) = results.rows(EffectiveRank, features=name)
        eigenvalues = np.linalg.eigvalsh(np.cov(x.T))
        assert row.effective_rank == pytest.approx(eigenvalues.sum() ** 2 / (eigenvalues**2).sum(), rel=1e-8)
        assert row.first_share == pytest.approx(eigenvalues[-1] / eigenvalues.sum(), rel=1e-8)
        assert not row.is_estimate
    assert [finding.features for finding in findings_in(results) if finding.rule == "collapsed"] == ["c"]


def test_a_model_is_set_against_its_own_controls_and_input_alone(audit):
    results, values, site = audit
    a, b, c = comparisons(results)
    names = [{role: [each.features for each in found] for role, found in one.baselines.items()} for one in (a, b, c)]
    assert [each[Role.UNTRAINED] for each in names] == [["a_untrained", "a_untrained_1"], ["b_untrained"], []]
    assert [each[Role.INPUT] for each in names] == [["a_input"], [], []]
    assert [each[Role.SUMMARY] for each in names] == [["fnc"]] * 3
    for baseline in (*a.baselines[Role.UNTRAINED], *a.baselines[Role.INPUT]):
        expected = adjusted_r2(values["a"], site) - adjusted_r2(values[baseline.features], site)
        assert a.added(baseline) == pytest.approx(expected, abs=1e-8)
    assert [finding.features for finding in findings_in(results) if finding.rule == "pretraining"] == ["a"]
    assert "took from" in b.statement
    assert "is unknown" in c.statement


def test_the_report_and_the_methods_say_it(audit):
    results, _, _ = audit
    html = sections(results, [], {})["permanova"].html
    assert html.count("What pretraining added") == html.count("<h3>Effective rank") == 1
    assert "pretraining added to the site" in html
    paragraph, _ = methods(results)
    assert "b came from a plug-in encoder. It is <b>." in paragraph
    assert "For a_untrained_slow, series were first resampled to a TR of 3 s" in paragraph


def test_projected_features_are_labelled_and_do_not_blame_pretraining(tmp_path, rng):
    frame = people(rng)
    features = {"m": embeddings(rng, frame, 200, site=1), "m_untrained": embeddings(rng, frame, 200, site=0)}
    embedding = {"scaling": "none", "models": {"m": PLUGIN, "m_untrained": UNTRAINED}}
    policy = {"allow_wide": False, "max_columns_per_person": 0.2}
    results = consortium(tmp_path, frame, features, policy=policy, embedding=embedding, **ONLY).run()
    (comparison,) = comparisons(results)
    assert comparison.is_rough and not comparison.adds_site_effect
    ranks = results.rows(EffectiveRank)
    assert len(ranks) == 2
    assert all(row.is_projected and row.is_estimate and not row.collapsed for row in ranks)


def test_nothing_more_leaves_a_site_for_the_effective_rank(tmp_path, rng, monkeypatch):
    async def nothing(federation):
        return []

    frame = people(rng)
    x = embeddings(rng, frame, 8)
    asked = []
    for number in range(2):
        made = consortium(tmp_path / str(number), frame, x, **ONLY)
        results = made.run()
        # The first two replies are the handshake, whose keys and times differ.
        asked.append(([len(reply) for reply in made.sent["S0"][2:]], len(results.rows(EffectiveRank))))
        monkeypatch.setattr(analysis, "effective_ranks", nothing)
    (with_rank, rows), (without, no_rows) = asked
    assert with_rank == without
    assert (rows, no_rows) == (1, 0)
